//! Mutated `ioctl` requests, sent through the meters to the simulated kernel driver.

use std::ffi::c_ulong;

use fastrand::Rng;
use gpuslice_driver::cuda::rm::{self, class, control};
use gpuslice_driver::hip::kfd;
use gpuslice_driver::simulated::{CARD_BYTES, card_number};

use super::fuzzing::{edgy, pick, rounds};
use super::slice_or_refusal;
use crate::replay::RECORDING;
use crate::support::{GIB, Machine, build};

/// Where the buffers of `c/requests.c` end. Whatever reads past one of them is killed.
const ARGUMENT_END: u32 = 0x2001_0000;
const PARAMS_END: u32 = 0x2003_0000;
const WRAPPER_END: u32 = 0x2005_0000;
/// That program puts the handle of its first, second or later client, and an open descriptor, in the place of these.
const CLIENT: u32 = 0xC1D0_0000;
const DESCRIPTOR: u32 = 0x7DFD_FDFD;

#[derive(Clone, Default)]
struct Request {
    /// Without the size.
    code: u32,
    argument: Vec<u32>,
    params: Vec<u32>,
    /// Where a wrapper says that the argument is, as an offset from where it is.
    wrapped: Option<u32>,
}

fn start(end: u32, words: &[u32]) -> u32 {
    end - size_of_val(words) as u32
}

impl Request {
    fn new(code: c_ulong, argument: &[u32]) -> Self {
        Self { code: code as u32 & !(0x3FFF << 16), argument: argument.into(), ..Self::default() }
    }

    fn nvidia(number: u8, argument: &[u32]) -> Self {
        Self::new(rm::request::<()>(number), argument)
    }

    fn with_params(mut self, params: Vec<u32>) -> Self {
        if let Some(at) = self.params_size_at() {
            self.argument[4..6].copy_from_slice(&[start(PARAMS_END, &params), 0]);
            self.argument[at] = size_of_val(&*params) as u32;
        }
        Self { params, ..self }
    }

    fn params_size_at(&self) -> Option<usize> {
        let found = [(rm::ALLOC, 8), (rm::CONTROL, 6)].into_iter().find(|it| it.0 == self.code as u8);
        found.map(|(_, at)| at).filter(|&at| at < self.argument.len())
    }

    /// `known` are words that mean something to the driver, such as handles. `numbers` are other requests that this
    /// may become, with their sizes.
    fn mutate(&mut self, rng: &mut Rng, known: &[u32], numbers: &[(u8, usize)]) {
        match rng.u8(..16) {
            0 if !numbers.is_empty() => {
                let (number, bytes) = pick(rng, numbers);
                self.code = self.code & !0xFF | u32::from(number);
                self.argument.resize(bytes / 4, 0);
            }
            1 if rng.u8(..4) == 0 => self.argument.resize(rng.usize(..50), 0),
            2 if rm::decode(self.code.into()).is_some() => self.wrapped = Some(pick(rng, &[0, 0, 4, 0x1000])),
            3 => *self = self.clone().with_params(self.params[..rng.usize(..=self.params.len())].into()),
            choice => {
                let words = if choice < 8 && !self.params.is_empty() { &mut self.params } else { &mut self.argument };
                let reach = words.len().min(pick(rng, &[6, 18, 1000]));
                let value = if rng.bool() { pick(rng, known).into() } else { edgy(rng) };
                let halves = [value as u32, (value >> 32) as u32].into_iter().take(rng.usize(1..=2));
                words.iter_mut().skip(rng.usize(..reach.max(1))).zip(halves).for_each(|(word, half)| *word = half);
            }
        }
    }

    fn append_to(mut self, entries: &mut Vec<u32>) {
        // The simulated driver trusts this size, where a real one would find that the memory is not there.
        if let Some(at) = self.params_size_at() {
            let is_there = self.argument[5] == 0 && (PARAMS_END - 0x1000..PARAMS_END).contains(&self.argument[4]);
            self.argument[at] = self.argument[at].min(if is_there { PARAMS_END - self.argument[4] } else { 0 });
        }
        let mut place = |end, words: &[u32], code: Option<u32>| {
            let bytes = size_of_val(words) as u32;
            entries.extend([start(end, words), bytes, code.map_or(0, |code| code | bytes << 16)].iter().chain(words));
        };
        place(PARAMS_END, &self.params, None);
        place(ARGUMENT_END, &self.argument, self.wrapped.is_none().then_some(self.code));
        if let Some(offset) = self.wrapped {
            let address = start(ARGUMENT_END, &self.argument);
            let wrapper = [self.code & 0xFF, ARGUMENT_END - address, address + offset, 0];
            place(WRAPPER_END, &wrapper, Some(Self::nvidia(rm::TRANSFER, &[]).code));
        }
    }
}

/// A byte string of `c/record.c`.
fn words(field: &str) -> Vec<u32> {
    let (length, digits) = field.split_once(':').unwrap();
    let byte = |at: usize| digits.get(2 * at..2 * at + 2).map_or(0, |it| u8::from_str_radix(it, 16).unwrap());
    let word = |at: usize| u32::from_le_bytes(std::array::from_fn(|part| byte(4 * at + part)));
    (0..length.parse::<usize>().unwrap() / 4).map(word).collect()
}

/// The recording, with a duplicate and an import of all that it shares, which takes a second process on a real card.
fn recorded() -> Vec<Request> {
    let (mut requests, mut clients) = (Vec::new(), Vec::new());
    for fields in RECORDING.lines().map(|line| line.split(' ').collect::<Vec<_>>()).filter(|it| it[0] == "ioctl") {
        let mut request = Request::new(c_ulong::from_str_radix(fields[2], 16).unwrap(), &words(fields[3]));
        let (number, mut params) = (request.code as u8, words(fields[4]));
        if number == rm::ALLOC && class::CLIENTS.contains(&request.argument[3]) {
            clients.push(words(fields[5])[2]);
        }
        for word in request.argument.iter_mut().chain(&mut params) {
            *word = clients.iter().position(|it| it == word).map_or(*word, |at| CLIENT + at as u32);
        }
        let [client, object, command] = request.argument[..3].try_into().unwrap();
        let copy = 0xABC0_0000 + requests.len() as u32;
        let sequel = match (number, command) {
            (rm::SHARE, _) => Some(Request::nvidia(rm::DUP, &[client, client, copy, client, object, 0, 0])),
            (rm::CONTROL, control::EXPORT_MANY) => {
                params[0] = DESCRIPTOR;
                let import = [&[DESCRIPTOR, client, copy][..], &[0; 159], &[1]].concat();
                let argument = [client, object, control::IMPORT_MANY, 0, 0, 0, 0, 0];
                Some(Request::nvidia(rm::CONTROL, &argument).with_params(import))
            }
            _ => None,
        };
        requests.extend([request.with_params(params)].into_iter().chain(sequel));
    }
    requests
}

/// `closing` frees all, so that a refund too many shows as an account that has wrapped.
fn assert_meter_survives(vendor: &'static str, sound: &[Request], closing: &[Request], numbers: &[(u8, usize)]) {
    let program = build::compile("requests", "requests.c");
    let known: Vec<u32> = sound.iter().flat_map(|request| request.argument.iter().take(10)).copied().collect();
    let (mut rounds, mut charged) = (rounds(60), 0);
    for (round, rng) in rounds.iter_mut().enumerate() {
        let (machine, mut requests, mut entries) = (Machine::of(vendor), sound.to_vec(), Vec::new());
        // A quota stops the program at the first request that cannot be metered, so those rounds have fewer.
        let (variable, most, mutations) = match rng.bool() {
            true => (("GPUSLICE_MEMORY", "1GiB"), GIB, sound.len() / 20),
            false => (("GPUSLICE_NAME", "unlimited"), CARD_BYTES, sound.len() / 2),
        };
        for _ in 0..rng.usize(1..mutations) {
            // Copies leave the sound requests, on which the later ones depend.
            let at = rng.usize(..requests.len());
            let mut mutant = requests[at].clone();
            (0..rng.u8(1..4)).for_each(|_| mutant.mutate(rng, &known, numbers));
            requests.insert(at + rng.usize(..2), mutant);
        }
        requests.into_iter().chain(closing.iter().cloned()).for_each(|request| request.append_to(&mut entries));
        let file = machine.path().join(format!("round-{round}"));
        std::fs::write(&file, entries.iter().flat_map(|word| word.to_ne_bytes()).collect::<Vec<_>>()).unwrap();
        if let Ok(slice) = slice_or_refusal(&machine, machine.preloaded(&program, &[variable]).arg(file)) {
            let peak = slice.cards.iter().map(|card| card.memory_peak).max().unwrap_or(0);
            assert!(peak <= most, "round {round}: {peak} bytes were charged");
            charged += usize::from(peak > 0);
        }
    }
    assert!(charged > rounds.len() / 2, "only {charged} rounds were charged and ran to their end");
}

#[test]
fn nvidias_meter_survives_mutated_requests() {
    let closing: Vec<_> = (CLIENT..CLIENT + 16).map(|it| Request::nvidia(rm::FREE, &[it, it, it, 0])).collect();
    let numbers = [
        (rm::ALLOC, size_of::<rm::Alloc>()),
        (rm::ALLOC, size_of::<rm::AllocLong>()),
        (rm::FREE, size_of::<rm::Free>()),
        (rm::CONTROL, size_of::<rm::Control>()),
        (rm::DUP, size_of::<rm::Dup>()),
        (rm::SHARE, size_of::<rm::Share>()),
        (rm::HEAP, size_of::<rm::Heap>()),
        (rm::TRANSFER, size_of::<rm::Transfer>()),
        (rm::CARD_INFO, size_of::<rm::CardInfo>()),
        (rm::EXPORT_DMA_BUF, size_of::<rm::DmaBuf>()),
    ];
    assert_meter_survives("cuda", &recorded(), &closing, &numbers);
}

/// There is no recording of an AMD card.
#[test]
fn amds_meter_survives_mutated_requests() {
    let free = |at: u32| Request::new(kfd::FREE, &[at / 2, card_number(at % 2)]);
    let step = |at: u32| {
        let card = card_number(at % 2);
        [
            Request::new(kfd::ALLOC, &[0, 0, (at + 1) << 24, 0, 0, 0, 0, 0, card, kfd::VRAM]),
            Request::new(kfd::AVAILABLE, &[0, 0, card, 0]),
            Request::new(kfd::CREATE_QUEUE, &[&[0; 9][..], &[card], &[0; 12]].concat()),
            free(at / 3),
        ]
    };
    let (sound, closing): (Vec<_>, Vec<_>) = ((0..20).flat_map(step).collect(), (0..128).map(free).collect());
    assert_meter_survives("hip", &sound, &closing, &[]);
}
