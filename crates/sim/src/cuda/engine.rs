//! Streams, and the running of their work. Each keeps its own timeline, so durations hold however late it is looked at.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use gpuslice_driver::cuda::abi::*;

use super::Outcome;
use super::capture::UserObject;
use super::host_calls::HostCall;
use super::memory::AddressSpace;
use super::timeline;

/// How often a kernel that waits for a word looks at it.
const POLL: Duration = Duration::from_micros(200);

/// A stream, and a number of its operations.
pub type Progress = (Handle, u64);

#[derive(Clone)]
pub enum Operation {
    Spin(Duration),
    Add(u64, u32),
    AwaitWord(u64, Duration),
    Mix {
        words: [u64; 3],
        salt: u32,
        threads: u32,
    },
    CopyAsTold(u64),
    Host(HostCall),
    Copy {
        to: u64,
        from: u64,
        bytes: u64,
    },
    /// From pageable memory, which was read during the call.
    Write {
        to: u64,
        bytes: Arc<[u8]>,
    },
    Fill {
        to: u64,
        pattern: [u8; 4],
        bytes: u64,
    },
    /// In a graph only; the memory is taken when the graph is launched.
    Allocate {
        at: DevicePointer,
        bytes: u64,
    },
    Free(DevicePointer),
    Stamp(Arc<OnceLock<Instant>>),
    Wait(Progress),
    /// The last of a graph's operations.
    Keep(#[expect(dead_code)] Arc<UserObject>),
}

pub struct Stream {
    pub context: Handle,
    /// Whether it is ordered with the legacy stream.
    pub blocking: bool,
    pub device: Ordinal,
    /// The handle of the graph that it is being captured into.
    pub capture: Option<Handle>,
    pub destroyed: bool,
    queue: VecDeque<(Operation, Instant)>,
    done: u64,
    free_at: Instant,
    /// The card's number on the machine.
    card: usize,
    /// For the kernel that is running: when its booked part ends, and how much is left after that.
    booked: Option<(Instant, Duration)>,
}

#[derive(Default)]
pub struct Engine {
    pub streams: BTreeMap<Handle, Stream>,
    pub memory: AddressSpace,
    /// An illegal access, which every later wait reports.
    pub fault: Option<Status>,
}

impl Stream {
    pub fn new(context: Handle, device: Ordinal, card: usize, blocking: bool) -> Self {
        Self {
            context,
            device,
            blocking,
            capture: None,
            destroyed: false,
            queue: VecDeque::new(),
            done: 0,
            free_at: Instant::now(),
            card,
            booked: None,
        }
    }

    pub fn push(&mut self, operation: Operation) {
        self.queue.push_back((operation, Instant::now()));
    }

    fn spin(&mut self, start: Instant, duration: Duration, now: Instant) -> Step {
        let (mut end, mut left) = self.booked.take().unwrap_or((start, duration));
        while end <= now && !left.is_zero() {
            let (later, length) = timeline::book(self.card, end, left);
            (end, left) = (later, left - length);
        }
        if end <= now {
            return Step::DoneAt(end);
        }
        self.booked = Some((end, left));
        Step::NotBefore(end)
    }

    pub fn queued(&self) -> u64 {
        self.done + self.queue.len() as u64
    }
}

enum Step {
    DoneAt(Instant),
    NotBefore(Instant),
    Blocked,
}

impl Engine {
    pub fn reached(&self, (stream, count): Progress) -> bool {
        self.streams.get(&stream).is_none_or(|stream| stream.done >= count)
    }

    /// Runs all that is due, and tells when there may be more.
    pub fn advance(&mut self) -> Option<Instant> {
        loop {
            let (now, mut next, mut moved) = (Instant::now(), None::<Instant>, false);
            let busy: Vec<Handle> =
                self.streams.iter().filter(|(_, it)| !it.queue.is_empty()).map(|(&at, _)| at).collect();
            for handle in busy {
                while let Some((operation, queued_at)) = self.streams[&handle].queue.front().cloned() {
                    let start = queued_at.max(self.streams[&handle].free_at);
                    let step = self.run(handle, &operation, start, now).unwrap_or_else(|fault| {
                        self.fault = Some(fault);
                        Step::DoneAt(start)
                    });
                    match (step, self.streams.get_mut(&handle)) {
                        (Step::DoneAt(end), Some(stream)) => {
                            stream.queue.pop_front();
                            (stream.done, stream.free_at, moved) = (stream.done + 1, end, true);
                            continue;
                        }
                        (Step::NotBefore(due), _) => next = Some(next.map_or(due, |next| next.min(due))),
                        _ => {}
                    }
                    break;
                }
            }
            if !moved {
                self.streams.retain(|_, stream| !stream.destroyed || !stream.queue.is_empty());
                return next;
            }
        }
    }

    fn run(&mut self, stream: Handle, operation: &Operation, start: Instant, now: Instant) -> Outcome<Step> {
        let device = self.streams[&stream].device;
        match *operation {
            Operation::Spin(duration) => {
                return self.streams.get_mut(&stream).map(|it| it.spin(start, duration, now)).ok_or(INVALID_HANDLE);
            }
            Operation::AwaitWord(words, patience) => {
                let seen = self.memory.word(device, words)?.load(SeqCst);
                if seen == 0 && now < start + patience {
                    return Ok(Step::NotBefore(now + POLL));
                }
                self.memory.word(device, words + 4)?.store(seen, SeqCst);
                return Ok(Step::DoneAt(now));
            }
            Operation::Wait(progress) if !self.reached(progress) => return Ok(Step::Blocked),
            Operation::Wait((other, _)) => {
                return Ok(Step::DoneAt(self.streams.get(&other).map_or(now, |other| other.free_at).max(start)));
            }
            Operation::Add(word, amount) => drop(self.memory.word(device, word)?.fetch_add(amount, SeqCst)),
            Operation::Mix { words, salt, threads } => (0..u64::from(threads)).try_for_each(|thread| {
                let [out, a, b] = words.map(|start| self.memory.word(device, start + 4 * thread));
                let terms = [(out?, 3), (a?, 5), (b?, 7)].map(|(word, factor)| word.load(SeqCst).wrapping_mul(factor));
                out.map(|out| out.store(terms.into_iter().fold(salt, u32::wrapping_add), SeqCst))
            })?,
            Operation::CopyAsTold(order) => {
                let mut told = [0u64; 3];
                self.memory.check_use(device, order, 24).and(self.memory.copy(told.as_mut_ptr() as u64, order, 24))?;
                let [to, from, bytes] = told;
                self.memory.check_use(device, to, bytes).and(self.memory.check_use(device, from, bytes))?;
                self.memory.copy(to, from, bytes)?;
            }
            Operation::Host(ref call) => {
                return Ok(if call.has_returned() { Step::DoneAt(now) } else { Step::NotBefore(now + POLL) });
            }
            Operation::Copy { to, from, bytes } => self.memory.copy(to, from, bytes)?,
            Operation::Write { to, ref bytes } => self.memory.copy(to, bytes.as_ptr() as u64, bytes.len() as u64)?,
            Operation::Fill { to, pattern, bytes } => {
                self.memory.check_use(device, to, bytes)?;
                self.memory.fill(to, pattern, bytes)?;
            }
            Operation::Free(pointer) => drop(self.memory.mappings.remove(&pointer)),
            Operation::Stamp(ref time) => drop(time.set(start)),
            Operation::Allocate { .. } | Operation::Keep(_) => {}
        }
        Ok(Step::DoneAt(start))
    }
}
