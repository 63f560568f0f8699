//! A machine on a virtual clock. Its processes drive the ledger as the preload library does, and its cards switch among
//! them as real ones do.

use std::collections::VecDeque;
use std::ops::Range;

use gpuslice_ledger::backlog::{Backlog, Verdict};
use gpuslice_ledger::pace::{self, Activity, MICROSECOND, MILLISECOND, Sampling};
use gpuslice_ledger::{Flags, Folder, Limits, Member, Slice, Terms, Uuid};

pub const STEP: u64 = 10 * MICROSECOND;
pub const SECOND: u64 = 1000 * MILLISECOND;
const START: u64 = 1000 * SECOND;
const TIME_SLICE: u64 = 2 * MILLISECOND;
const SWITCH: u64 = 60 * MICROSECOND;
/// The time in which a sleeping thread gets going.
const WAKE: u64 = 100 * MICROSECOND;

#[derive(Clone, Copy)]
pub enum Op {
    Kernel(u64),
    /// A kernel that runs until this many of its kind have started in the slice.
    Meet(u64),
    Sync,
    Think(u64),
}

/// A thread, and its stream. A marker is the number of launches before it.
struct Lane {
    program: Box<dyn Iterator<Item = Op>>,
    next: Option<Op>,
    ready_at: u64,
    backlog: Backlog<u64>,
    queue: VecDeque<(Op, u64)>,
    head_started: bool,
    done: u64,
    outcome: Outcome,
    round_began: u64,
}

#[derive(Clone, Default, Debug)]
pub struct Outcome {
    /// The time for which its kernels ran, meetings aside.
    pub worked: u64,
    pub launches: u64,
    /// For each synchronization, the time since the thread last thought or synchronized.
    pub latencies: Vec<u64>,
}

pub struct Process {
    member: Member,
    slice: usize,
    card: usize,
    lanes: Vec<Lane>,
    sampling: Sampling,
    tick: u64,
    sample_at: u64,
    /// When it runs, from the start of the world. Before, it has no context. After, it is stopped.
    pub life: Range<u64>,
    /// The time for which the card ran any of its kernels.
    busy: u64,
}

#[derive(Default, Clone)]
struct Card {
    serving: usize,
    since: u64,
}

pub struct World {
    pub folder: tempfile::TempDir,
    pub slices: Vec<Slice>,
    meetings: Vec<u64>,
    processes: Vec<Process>,
    cards: Vec<Card>,
    now: u64,
}

fn uuid(card: usize) -> Uuid {
    Uuid::from_u128(card as u128 + 1)
}

pub fn program(ops: impl IntoIterator<Item = Op, IntoIter: 'static>) -> Box<dyn Iterator<Item = Op>> {
    Box::new(ops.into_iter())
}

impl Lane {
    fn settle(&mut self, now: u64) {
        let (done, drained) = (self.done, self.queue.is_empty());
        self.backlog.settle(now, |&marker| marker <= done, || drained);
    }

    /// Tells whether it has launched.
    fn run_thread(&mut self, member: &Member, card: usize, tag: u64, now: u64) -> bool {
        let Some(op) = self.next.take().or_else(|| self.program.next()) else { return false };
        let key = match op {
            Op::Kernel(length) => length.ilog2().into(),
            Op::Meet(_) => 99,
            Op::Think(time) => {
                (self.ready_at, self.round_began) = (now + time, now + time);
                return false;
            }
            Op::Sync => {
                self.next = Some(op).filter(|_| !self.queue.is_empty());
                if self.next.is_none() {
                    self.outcome.latencies.push(now - std::mem::replace(&mut self.round_began, now));
                }
                return false;
            }
        };
        let (outlook, done) = (member.ask(now, uuid(card), tag), self.done);
        if self.backlog.wants_settling(now, &outlook) {
            self.backlog.settle(now, |&marker| marker <= done, || false);
        }
        if self.backlog.verdict(key, now, &outlook) == Verdict::Crowded {
            self.backlog.make_room(now, |&marker| marker <= done);
        }
        let verdict = self.backlog.verdict(key, now, &outlook);
        if verdict != Verdict::Go && !self.backlog.force(now) {
            let pause = match verdict {
                Verdict::Held if outlook.stall.is_none() && outlook.debt > 0 => outlook.debt.min(MILLISECOND),
                Verdict::Held => WAKE,
                _ => self.backlog.slack(now),
            };
            (self.next, self.ready_at) = (Some(op), now + pause);
            return false;
        }
        self.queue.push_back((op, now + STEP));
        self.outcome.launches += 1;
        if self.backlog.must_count(key, now, &outlook) {
            self.backlog.push(self.backlog.wants_marker(key, now).then_some(self.outcome.launches), key, now);
        } else {
            self.backlog.push_uncounted(now);
        }
        true
    }

    fn has_work(&self, now: u64) -> bool {
        self.queue.front().is_some_and(|&(_, arrival)| arrival <= now)
    }

    fn run_on_card(&mut self, meetings: &mut u64) {
        let Some((op, _)) = self.queue.front_mut() else { return };
        let first = !std::mem::replace(&mut self.head_started, true);
        let finished = match op {
            Op::Kernel(left) => {
                self.outcome.worked += STEP;
                *left = left.saturating_sub(STEP);
                *left == 0
            }
            Op::Meet(count) => {
                *meetings += u64::from(first);
                *meetings >= *count
            }
            _ => unreachable!(),
        };
        if finished {
            self.queue.pop_front();
            (self.done, self.head_started) = (self.done + 1, false);
        }
    }
}

impl Process {
    fn run_threads(&mut self, number: usize, now: u64) {
        let tags = (number as u64) << 8..;
        for (tag, lane) in tags.clone().zip(&mut self.lanes) {
            let was_idle = lane.backlog.busy_since().is_none();
            if now >= lane.ready_at && lane.run_thread(&self.member, self.card, tag, now) && was_idle {
                self.member.note_work(now, true, &[uuid(self.card)]);
            }
        }
        if now < self.sample_at {
            return;
        }
        self.lanes.iter_mut().for_each(|lane| lane.settle(now));
        let found = tags.zip(&self.lanes).filter_map(|(tag, lane)| lane.backlog.activity(now, tag));
        self.tick = pace::last_tick_due(self.tick, now);
        if let Some(sample) = self.sampling.observe(self.tick, found.reduce(Activity::and)) {
            self.member.charge(uuid(self.card), &sample);
        }
        let busy = self.lanes.iter().filter(|lane| lane.backlog.busy_since().is_some());
        let slack = busy.map(|lane| lane.backlog.slack(now)).min();
        self.member.note_work(now, slack.is_some(), slack.map(|_| uuid(self.card)).as_slice());
        self.member.tend(now);
        self.tick = pace::next_tick(self.tick, now + slack.unwrap_or(0).saturating_sub(pace::TICK));
        self.sample_at = pace::sampling_time(self.tick);
    }

    fn has_work(&self, card: usize, now: u64) -> bool {
        self.card == card && self.lanes.iter().any(|lane| lane.has_work(now))
    }
}

impl World {
    pub fn new() -> Self {
        let (folder, cards) = (tempfile::tempdir().unwrap(), vec![Card::default(); 2]);
        Self { folder, slices: Vec::new(), meetings: Vec::new(), processes: Vec::new(), cards, now: START }
    }

    /// A share of 0 is none.
    pub fn slice(&mut self, percent: u32, flags: Flags) -> usize {
        let limits = Limits { memory: None, compute: percent.to_string().parse().ok() };
        let (folder, name) = (Folder::named(self.folder.path()), self.slices.len().to_string().parse().unwrap());
        self.slices.push(Slice::create(&folder, &name, &Terms { limits, flags, ..Terms::default() }).unwrap());
        self.meetings.push(0);
        self.slices.len() - 1
    }

    pub fn process(&mut self, slice: usize, card: usize, programs: Vec<Box<dyn Iterator<Item = Op>>>) -> &mut Process {
        let lane = |program| Lane {
            program,
            next: None,
            ready_at: 0,
            backlog: Backlog::default(),
            queue: VecDeque::new(),
            head_started: false,
            done: 0,
            outcome: Outcome::default(),
            round_began: self.now,
        };
        let member = Member::enter(vec![Slice::open(&self.slices[slice].address()).unwrap()], self.folder.path());
        self.processes.push(Process {
            member: member.unwrap(),
            slice,
            card,
            lanes: programs.into_iter().map(lane).collect(),
            sampling: Sampling::default(),
            tick: 0,
            sample_at: 0,
            life: self.now - START..u64::MAX,
            busy: 0,
        });
        self.processes.last_mut().unwrap()
    }

    /// A slice with one thread, on the first card.
    pub fn tenant(&mut self, percent: u32, flags: Flags, program: Box<dyn Iterator<Item = Op>>) -> &mut Process {
        let slice = self.slice(percent, flags);
        self.process(slice, 0, vec![program])
    }

    /// For each process, the percentage of the time in which the card ran its kernels.
    pub fn run(&mut self, length: u64) -> Vec<f64> {
        for process in &mut self.processes {
            process.busy = 0;
            process.lanes.iter_mut().for_each(|lane| (lane.outcome.worked, lane.outcome.latencies) = (0, Vec::new()));
        }
        for now in (self.now..self.now + length).step_by(STEP as usize) {
            for (number, process) in self.processes.iter_mut().enumerate() {
                if now - START == process.life.start {
                    process.member.arrive(uuid(process.card), now);
                }
                if process.life.contains(&(now - START)) {
                    process.run_threads(number, now);
                }
            }
            (0..self.cards.len()).for_each(|card| self.run_card(card, now));
        }
        self.now += length;
        self.processes.iter().map(|process| 100.0 * process.busy as f64 / length as f64).collect()
    }

    fn run_card(&mut self, number: usize, now: u64) {
        let (card, count) = (&mut self.cards[number], self.processes.len());
        if !self.processes[card.serving].has_work(number, now) || now > card.since + TIME_SLICE {
            let mut others = (1..count).map(|ahead| (card.serving + ahead) % count);
            if let Some(next) = others.find(|&other| self.processes[other].has_work(number, now)) {
                *card = Card { serving: next, since: now + SWITCH };
            }
        }
        let process = &mut self.processes[card.serving];
        if now >= card.since && process.has_work(number, now) {
            process.busy += STEP;
            let working = process.lanes.iter_mut().filter(|lane| lane.has_work(now));
            working.for_each(|lane| lane.run_on_card(&mut self.meetings[process.slice]));
        }
    }

    pub fn stop_for(&mut self, process: usize, length: u64) {
        self.processes[process].life.end = self.now - START;
        self.run(length);
        self.processes[process].life.end = u64::MAX;
    }

    pub fn now(&self) -> u64 {
        self.now
    }

    pub fn outcome(&self, process: usize, lane: usize) -> &Outcome {
        &self.processes[process].lanes[lane].outcome
    }
}
