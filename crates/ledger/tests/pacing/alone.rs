//! One slice, and its cap.

use gpuslice_ledger::Flags;
use gpuslice_ledger::backlog::Backlog;
use gpuslice_ledger::pace::{self, Activity, MICROSECOND, MILLISECOND, Sampling};

use crate::world::{Op, SECOND, World, program};
use crate::{Program, assert_near, mixed, steady, steps};

fn with_streams(percent: u32, programs: Vec<Program>) -> World {
    let mut world = World::new();
    let slice = world.slice(percent, Flags::empty());
    world.process(slice, 0, programs);
    world
}

#[test]
fn random_programs_get_their_share() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let percent = random.u32(5..=90);
        let programs = (0..random.usize(1..=3)).map(|_| mixed(random.fork())).collect();
        assert_near(&with_streams(percent, programs).run(5 * SECOND), &[percent.into()], 2.0);
    }
}

#[test]
fn a_kernel_whose_length_varies_is_charged_fairly() {
    let mut random = fastrand::Rng::with_seed(1);
    let round = move || [Op::Kernel(random.u64(2100..4100) * MICROSECOND), Op::Sync, Op::Think(300 * MICROSECOND)];
    assert_near(
        &with_streams(50, vec![program(std::iter::repeat_with(round).flatten())]).run(10 * SECOND),
        &[50.0],
        1.5,
    );
}

#[test]
fn a_program_that_keeps_no_queue_is_not_overcharged() {
    assert_near(&with_streams(40, vec![steady(150 * MICROSECOND, 200 * MICROSECOND)]).run(10 * SECOND), &[40.0], 1.5);
}

#[test]
fn a_program_under_its_cap_is_left_alone() {
    assert_near(&with_streams(50, vec![steady(20 * MILLISECOND, 50 * MILLISECOND)]).run(2 * SECOND), &[40.0], 0.5);
}

#[test]
fn long_kernels_that_overlap_still_come_to_rest() {
    let programs = (0..4).map(|lane| steady((20 + 7 * lane) * MILLISECOND, 0));
    assert_near(&with_streams(25, programs.collect()).run(10 * SECOND), &[25.0], 3.0);
}

#[test]
fn an_endless_kernel_neither_blocks_nor_frees_the_other_streams() {
    let mut world = with_streams(30, vec![steady(1000 * SECOND, 1000 * SECOND), steady(MILLISECOND, 0)]);
    world.run(5 * SECOND);
    assert_near(&[world.outcome(0, 1).worked as f64 / (50 * MILLISECOND) as f64], &[30.0], 2.0);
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
    let mut world = with_streams(20, vec![steady(2 * SECOND, 0)]);
    world.run(12 * SECOND);
    assert!(world.outcome(0, 0).launches <= 20, "{:?}", world.outcome(0, 0));
}

#[test]
fn a_long_kernel_that_has_just_finished_lets_no_launch_pass() {
    assert_near(&with_streams(25, vec![steps(600 * MILLISECOND, 1)]).run(12 * SECOND), &[25.0], 3.0);
}

#[test]
fn a_kernel_is_slept_through_only_once_it_has_been_long_twice() {
    let slack_after = |lengths: &[u64]| {
        let (mut backlog, mut now) = (Backlog::default(), SECOND);
        for length in lengths {
            backlog.push(Some(()), 0, now);
            now += length * MICROSECOND;
            backlog.settle(now, |_| false, || false);
            backlog.settle(now, |_| true, || true);
        }
        backlog.push(Some(()), 0, now);
        backlog.slack(now) / MICROSECOND
    };
    assert_eq!([&[9000][..], &[9000, 30], &[9000, 9000]].map(slack_after), [0, 10, 3000]);
}

#[test]
fn time_spent_stopped_is_not_charged() {
    let busy_since = |since| Some(Activity { since, stall: None, moving: true });
    let mut sampling = Sampling::default();
    sampling.observe(1, busy_since(0));
    let span = sampling.observe(60 * SECOND / pace::TICK, busy_since(60 * SECOND)).unwrap().span;
    assert!(span.end - span.start < 200 * MILLISECOND);
}

#[test]
fn a_burst_slice_has_all_of_an_idle_card() {
    let mut world = World::new();
    world.tenant(10, Flags::BURST, steps(MILLISECOND, 8));
    assert_near(&world.run(2 * SECOND), &[100.0], 0.5);
}

/// Two ranks, each with so many kernels of such a length between meetings. They synchronize after `layers` meetings.
pub fn add_ranks(world: &mut World, percent: u32, kernels: [usize; 2], length: u64, layers: u64) {
    let slice = world.slice(percent, Flags::empty());
    for (card, count) in kernels.into_iter().enumerate() {
        let layer = move |number: u64| {
            let sync = Some(Op::Sync).filter(|_| number.is_multiple_of(layers));
            std::iter::repeat_n(Op::Kernel(length), count).chain([Op::Meet(2 * number)]).chain(sync)
        };
        world.process(slice, card, vec![program((1..).flat_map(layer))]);
    }
}

#[test]
fn ranks_that_wait_for_each_other_keep_their_share() {
    let shapes =
        [([2, 8], 500, u64::MAX), ([1, 1], 2000, 1), ([4, 4], 1000, 10), ([1, 3], 5000, 2), ([10, 10], 30, 32)];
    let throughput = |percent, (kernels, length, layers)| {
        let mut world = World::new();
        add_ranks(&mut world, percent, kernels, length * MICROSECOND, layers);
        world.run(if percent == 0 { SECOND } else { 10 * SECOND });
        world.outcome(1, 0).worked as f64
    };
    assert_near(&shapes.map(|shape| 10.0 * throughput(40, shape) / throughput(0, shape)), &[39.5; 5], 2.5);
}
