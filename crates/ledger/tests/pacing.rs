//! The pacing rules on a virtual clock, driven as the preload library drives them.

use gpuslice_ledger::Share;
use gpuslice_ledger::backlog::{Backlog, Verdict};
use gpuslice_ledger::pace::{self, Activity, Gate, MICROSECOND, MILLISECOND, Meter, Sampling};

const STEP: u64 = 5 * MICROSECOND;
const SECOND: u64 = 1000 * MILLISECOND;

/// A program with one stream, in a process of its own. A marker is the time at which its launch ends.
struct Stream {
    /// Gives the length of the next kernel, and the program's own time before the one after.
    next: Box<dyn FnMut() -> (u64, u64)>,
    backlog: Backlog<u64>,
    sampling: Sampling,
    ready_at: u64,
    busy_from: u64,
    busy_until: u64,
}

impl Stream {
    fn new(next: impl FnMut() -> (u64, u64) + 'static) -> Self {
        Self {
            next: Box::new(next),
            backlog: Backlog::default(),
            sampling: Sampling::default(),
            ready_at: 0,
            busy_from: 0,
            busy_until: 0,
        }
    }

    fn steady(kernel: u64, gap: u64) -> Self {
        Self::new(move || (kernel, gap))
    }
}

/// For each stream and then for all together, the percentage of the time in which it had work.
fn busy_percent(percent: u32, length: u64, mut streams: Vec<Stream>) -> Vec<f64> {
    let share: Share = percent.to_string().parse().unwrap();
    let (gate, meter, start) = (Gate::default(), Meter::default(), 1000 * SECOND);
    let (mut busy, mut tick) = (vec![0; streams.len() + 1], pace::next_tick(0, start));
    for now in (start..start + length).step_by(STEP as usize) {
        let sampled = pace::sampling_time(tick) <= now;
        for (lane, stream) in (0..).zip(&mut streams) {
            let (outlook, done) = (gate.outlook(now, share, lane), |&end: &u64| end <= now);
            if sampled {
                stream.backlog.settle(now, done, || stream.busy_until <= now);
                let activity: Option<Activity> = stream.backlog.activity(now, outlook.debt, lane);
                stream.sampling.observe(tick, activity).inspect(|sample| gate.charge(&meter, share, sample));
            }
            if now >= stream.ready_at {
                if stream.backlog.verdict(now, outlook) == Verdict::Crowded {
                    stream.backlog.make_room(now, done);
                }
                if stream.backlog.verdict(now, outlook) == Verdict::Go || stream.backlog.force(now) {
                    let (kernel, gap) = (stream.next)();
                    let (key, arrival) = (kernel.ilog2().into(), now + 2 * STEP);
                    stream.busy_from = if stream.busy_until < arrival { arrival } else { stream.busy_from };
                    (stream.busy_until, stream.ready_at) = (stream.busy_until.max(arrival) + kernel, now + gap);
                    let marker = stream.backlog.wants_marker(key, now).then_some(stream.busy_until);
                    stream.backlog.push(marker, key, now);
                }
            }
        }
        tick += u64::from(sampled);
        let working = |stream: &Stream| (stream.busy_from..stream.busy_until).contains(&now);
        let each: Vec<bool> = streams.iter().map(working).collect();
        for (count, &is_busy) in busy.iter_mut().zip(each.iter().chain([&each.contains(&true)])) {
            *count += u64::from(is_busy);
        }
    }
    busy.into_iter().map(|steps| 100.0 * (steps * STEP) as f64 / length as f64).collect()
}

#[track_caller]
fn assert_near(busy: &[f64], percent: u32, tolerance: f64) {
    let all = busy[busy.len() - 1];
    assert!((all - f64::from(percent)).abs() <= tolerance, "{all:.1}% under a cap of {percent}%");
}

#[test]
fn random_programs_get_their_share() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let percent = random.u32(5..=90);
        let streams = (0..random.usize(1..=3)).map(|_| {
            let mut random = random.fork();
            Stream::new(move || ((20 * MICROSECOND) << random.u32(0..8), random.u64(1..10) * STEP))
        });
        assert_near(&busy_percent(percent, 5 * SECOND, streams.collect()), percent, 2.0);
    }
}

#[test]
fn a_program_that_keeps_no_queue_is_not_overcharged() {
    assert_near(&busy_percent(40, 10 * SECOND, vec![Stream::steady(150 * MICROSECOND, 200 * MICROSECOND)]), 40, 1.5);
}

#[test]
fn a_program_under_its_cap_is_left_alone() {
    assert_near(&busy_percent(50, 2 * SECOND, vec![Stream::steady(20 * MILLISECOND, 50 * MILLISECOND)]), 40, 0.5);
}

#[test]
fn long_kernels_that_overlap_still_come_to_rest() {
    let streams = (0..4).map(|lane| Stream::steady((20 + 7 * lane) * MILLISECOND, STEP));
    assert_near(&busy_percent(25, 10 * SECOND, streams.collect()), 25, 3.0);
}

#[test]
fn an_endless_kernel_neither_blocks_nor_frees_the_other_streams() {
    let streams = vec![Stream::steady(1000 * SECOND, 1000 * SECOND), Stream::steady(MILLISECOND, STEP)];
    assert_near(&busy_percent(30, 5 * SECOND, streams)[..2], 30, 2.0);
}

#[test]
fn the_wait_behind_a_stalled_launch_is_bounded() {
    let mut backlog = Backlog::default();
    backlog.push(Some(()), 0, 0);
    let mut passed_by = |now| std::iter::from_fn(|| backlog.force(now).then_some(())).count();
    assert_eq!(passed_by(300 * MILLISECOND), 0);
    assert_eq!(passed_by(500 * MILLISECOND), 1);
    assert!(passed_by(5 * SECOND) > 1000);
}

#[test]
fn a_queue_of_very_long_kernels_does_not_grow() {
    let launched = std::rc::Rc::new(std::cell::Cell::new(0));
    let count = launched.clone();
    busy_percent(20, 12 * SECOND, vec![Stream::new(move || (count.set(count.get() + 1), (2 * SECOND, STEP)).1)]);
    assert!(launched.get() <= 20, "{}", launched.get());
}

#[test]
fn time_spent_stopped_is_not_charged() {
    let busy_since = |since| Some(Activity { since, stalled_lane: None, moving: true });
    let mut sampling = Sampling::default();
    sampling.observe(1, busy_since(0));
    let span = sampling.observe(60 * SECOND / pace::TICK, busy_since(60 * SECOND)).unwrap().span;
    assert!(span.end - span.start < 200 * MILLISECOND);
}
