//! Seeded graphs, against their tasks done one by one on the host.

use std::os::fd::AsFd;

use gpuslice::file::File;

use super::*;

const WORDS: u64 = 96;
/// Two arrays at fixed addresses, a parameter, a temporary and a file.
const TEMPORARY: usize = 3;
const FILE: usize = 4;

/// One of those, and the first word in it.
type Place = (usize, u64);

#[derive(Clone, Copy, Debug)]
enum Action {
    Mix([Place; 3], u64, Option<u32>),
    Copy(Place, Place, u64),
    Fill(Place, u64, u8),
    /// Adds one to each word.
    Host(Place, u64),
    Pause(Place),
    /// A new scope, with a new temporary that is filled.
    Renew,
}

fn actions(seed: u64, count: usize, is_pure: bool) -> Vec<Action> {
    let mut random = fastrand::Rng::with_seed(seed);
    let action = |_| {
        let longest = [4, 32][random.usize(..2)];
        let (len, kind) = (random.u64(1..=longest), random.u8(..if is_pure { 12 } else { 20 }));
        let mut spaces = [0, 1, 2, if is_pure { 1 } else { TEMPORARY }];
        random.shuffle(&mut spaces[..if is_pure { 3 } else { 4 }]);
        let [out, a, b] = [0, 1, 2].map(|at| (spaces[at], random.u64(..=WORDS - len)));
        match kind {
            ..12 => Action::Mix([out, a, b], len, random.bool().then(|| random.u32(..))),
            12 => Action::Copy(out, a, len),
            13 => Action::Copy(out, (FILE, a.1), len),
            14 => Action::Copy((FILE, out.1), a, len),
            15 => Action::Fill(out, len, random.u8(..)),
            16 => Action::Host(out, len),
            17 | 18 => Action::Pause(out),
            _ => Action::Renew,
        }
    };
    (0..count).map(action).collect()
}

fn serially(actions: &[Action], all: &mut [Vec<u32>; 5], salt: u32) {
    for &action in [Action::Renew].iter().chain(actions) {
        type Formula<'a> = &'a dyn Fn(&dyn Fn(Place) -> u32) -> u32;
        let mut set = |(space, start): Place, len, value: Formula<'_>| {
            for at in 0..len {
                all[space][(start + at) as usize] = value(&|(space, start)| all[space][(start + at) as usize]);
            }
        };
        match action {
            Action::Mix(places, len, own) => set(places[0], len, &|get| {
                let terms = places.into_iter().zip([3, 5, 7]).map(|(place, factor)| get(place).wrapping_mul(factor));
                terms.fold(own.unwrap_or(salt), u32::wrapping_add)
            }),
            Action::Copy(to, from, len) => set(to, len, &|get| get(from)),
            Action::Fill(to, len, byte) => set(to, len, &|_| u32::from_ne_bytes([byte; 4])),
            Action::Host(to, len) => set(to, len, &|get| get(to).wrapping_add(1)),
            Action::Pause(_) => {}
            Action::Renew => set((TEMPORARY, 0), WORDS, &|_| 0x0909_0909),
        }
    }
}

/// With `functions`, each mix is one of them. They take the count of words too.
fn graph_of(actions: &[Action], fixed: [Region; 2], file: &File, functions: &[Kernel]) -> Graph {
    let (mut graph, mix, spin) = (Graph::new(card()), kernel("mix"), kernel("spin"));
    let (given, salt) =
        (graph.parameter("given", 4 * WORDS as usize).unwrap(), graph.scalar_parameter("salt").unwrap());
    let mut spaces = [fixed[0], fixed[1], given, given, graph.file(file)];
    let is_pure = actions.iter().all(|action| matches!(action, Action::Mix(..)));
    graph.enter_scope("first").unwrap();
    for (at, &action) in [Action::Renew].iter().skip(is_pure.into()).chain(actions).enumerate() {
        let part = |(space, start): Place, len| spaces[space].part(4 * start, 4 * len).unwrap();
        match action {
            Action::Mix([out, a, b], len, own) => {
                let salt = own.map_or(Argument::Scalar(salt), Argument::from);
                let arguments = [part(out, len).write(), part(a, len).read(), part(b, len).read(), salt, len.into()];
                match functions.get(at / 9 % functions.len().max(1)) {
                    Some(function) => graph.add(Task::new(Work::Function(function), &arguments)),
                    None => graph.add(Task::new(mixing(&mix, len), &arguments[..4])),
                }
            }
            Action::Copy(to, from, len) => graph.copy(part(to, len), part(from, len)),
            Action::Fill(to, len, byte) => graph.fill(part(to, len), byte),
            Action::Host(to, len) => {
                let increment: HostFunction = Arc::new(move |arguments| {
                    let (mut held, stream) = (vec![0u32; len as usize], gpuslice::Stream::new(card())?);
                    // SAFETY: both sides have this many words.
                    let copy =
                        |to, from| unsafe { gpuslice::residency::copy(to, from, 4 * len as usize, stream.view()) };
                    copy(held.as_mut_ptr() as u64, arguments[0]).and_then(|()| stream.synchronize())?;
                    held.iter_mut().for_each(|word| *word = word.wrapping_add(1));
                    copy(arguments[0], held.as_ptr() as u64).and_then(|()| stream.synchronize())
                });
                graph.add(Task::new(Work::Host(&increment), &[part(to, len).write()]))
            }
            // It holds one stream up, so that a missing wait shows.
            Action::Pause(on) => {
                let (arguments, after) = ([300_000u64.into()], [part(on, 1).write()]);
                graph.add(Task { after: &after, ..Task::new(Work::Kernel(&spin, Shape::new(1, 1)), &arguments) })
            }
            Action::Renew => {
                graph.leave_scope().and_then(|()| graph.enter_scope("next")).unwrap();
                spaces[TEMPORARY] = graph.temporary(4 * WORDS as usize);
                graph.fill(spaces[TEMPORARY], 9)
            }
        }
        .unwrap();
    }
    graph
}

/// Runs it three times, back to back, with new arguments each time.
pub fn check(seed: u64, count: usize, is_pure: bool, functions: &[Kernel], settings: &Settings) {
    let (actions, start) = (actions(seed, count, is_pure), Vec::from_iter(0..WORDS as u32));
    let (plain, runner) = (tempfile::tempfile().unwrap(), Runner::new(card(), 3).unwrap());
    let (file, buffers) = (File::from_fd(plain.as_fd()).unwrap(), [(); 5].map(|()| words(&start)));
    file.write(&buffers[0], gpuslice::file::Part::new(4 * WORDS as usize, 0)).unwrap();
    let graph = Arc::new(graph_of(&actions, [0, 1].map(|at| Region::from(&buffers[at])), &file, functions));
    let bindings = |at: usize| [("given", Binding::from(&buffers[2 + at])), ("salt", Binding::Value(at.into()))];
    let runs = [0, 1, 2].map(|at| submit(&runner, &graph, &bindings(at), settings).unwrap());
    let mut expected = [(); 5].map(|()| start.clone());
    for (at, run) in runs.iter().enumerate() {
        run.wait().unwrap();
        expected[2] = start.clone();
        serially(&actions, &mut expected, at as u32);
        assert_eq!(words_of(&buffers[2 + at]), expected[2], "seed {seed}, run {at}");
    }
    let mut in_file = vec![0; 4 * WORDS as usize];
    file.read(&mut in_file, gpuslice::file::Part::new(4 * WORDS as usize, 0)).unwrap();
    assert_eq!([words_of(&buffers[0]), words_of(&buffers[1])], expected[..2], "seed {seed}");
    assert_eq!(in_file, bytemuck::cast_slice::<u32, u8>(&expected[FILE]), "seed {seed}");
}

#[test]
fn any_card_random_graphs_on_streams_equal_their_tasks_one_by_one() {
    on_each(Cards::all(), || {
        (0..8).for_each(|seed| check(seed, 250, seed == 0, &[], &Settings::default()));
        assert_eq!(default_pool(card()).unwrap().usage().live, 0);
    });
}
