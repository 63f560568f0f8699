//! Slices that share a card.

use gpuslice_ledger::pace::{MICROSECOND, MILLISECOND};
use gpuslice_ledger::{Flags, Limits};

use crate::alone::add_ranks;
use crate::world::{Op, SECOND, STEP, World, program};
use crate::{Program, assert_near, mixed, steady, steps};

const PLAIN: Flags = Flags::empty();

/// Large kernels, a graph, kernels as short as their launch, or a mixture. Each keeps the card busy when alone.
fn saturating(random: &mut fastrand::Rng) -> Program {
    match random.u32(..5) {
        0 => steps(random.u64(1..8) * MILLISECOND, 4),
        1 => steps(4 * MILLISECOND, 1),
        2 => steps(STEP, 2000),
        3 => steady(random.u64(10..30) * MILLISECOND, 0),
        _ => mixed(random.fork()),
    }
}

fn crowd(seed: u64, shares: &[u32], flags: Flags) -> World {
    let (mut world, mut random) = (World::new(), fastrand::Rng::with_seed(seed));
    for &share in shares {
        world.tenant(share, flags, saturating(&mut random));
    }
    world.run(SECOND);
    world
}

fn random_shares(seed: u64, total: u32) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(seed);
    let parts: Vec<u32> = (0..random.usize(2..=6)).map(|_| random.u32(1..10)).collect();
    parts.iter().map(|part| (total * part / parts.iter().sum::<u32>()).min(99)).collect()
}

fn scaled(shares: &[u32], factor: f64) -> Vec<f64> {
    shares.iter().map(|&share| f64::from(share) * factor).collect()
}

#[test]
fn shares_that_fit_are_met() {
    for seed in 0..10 {
        let shares = random_shares(seed, [60, 90, 100][seed as usize % 3]);
        assert_near(&crowd(seed, &shares, PLAIN).run(8 * SECOND), &scaled(&shares, 1.0), 2.5);
    }
}

#[test]
fn shares_that_do_not_fit_shrink_in_proportion() {
    for seed in 10..15 {
        let shares = random_shares(seed, 160);
        let factor = 99.0 / f64::from(shares.iter().sum::<u32>());
        assert_near(&crowd(seed, &shares, PLAIN).run(8 * SECOND), &scaled(&shares, factor), 2.0);
    }
}

#[test]
fn burst_slices_fill_the_card_in_proportion() {
    let shares = [2, 4, 4, 5, 5, 8, 10, 12];
    let got = crowd(20, &shares, Flags::BURST).run(8 * SECOND);
    assert_near(&got, &scaled(&shares, 2.0), 2.0);
    assert!(got.iter().sum::<f64>() > 97.0, "{got:.1?}");
}

#[test]
fn a_burst_slice_gives_time_back_at_once() {
    let mut world = World::new();
    world.tenant(20, Flags::BURST, steps(MILLISECOND, 8));
    world.tenant(70, PLAIN, program([Op::Think(3 * SECOND)].into_iter().chain(steps(MILLISECOND, 2))));
    assert_near(&world.run(3 * SECOND), &[100.0, 0.0], 1.5);
    assert!(world.run(100 * MILLISECOND)[1] > 65.0);
    assert!(world.outcome(1, 0).latencies[0] < 8 * MILLISECOND, "{:?}", world.outcome(1, 0));
    assert_near(&world.run(5 * SECOND), &[29.0, 70.0], 2.0);
}

#[test]
fn a_newcomer_does_not_shut_out_those_who_were_there() {
    for (share, wanted) in [(10, [33.0; 3]), (80, [10.0, 10.0, 80.0])] {
        let mut world = crowd(21, &[10, 10], Flags::BURST);
        world.run(4 * SECOND);
        world.tenant(share, Flags::BURST, steps(MILLISECOND, 4));
        assert_near(&world.run(SECOND), &wanted, 6.0);
    }
}

#[test]
fn slices_with_no_share_split_what_is_left() {
    assert_near(&crowd(22, &[60, 0, 0], PLAIN).run(6 * SECOND), &[60.0, 19.5, 19.5], 2.0);
}

#[test]
fn a_neighbour_with_very_long_kernels_takes_only_its_share() {
    for (length, flags) in [(100, PLAIN), (600, PLAIN), (200, Flags::BURST)] {
        let mut world = World::new();
        world.tenant(25, flags, steps(length * MILLISECOND, 1));
        world.tenant(70, PLAIN, steps(MILLISECOND, 4));
        world.run(2 * SECOND);
        let got = world.run(16 * SECOND);
        assert_near(&got, &[if flags == PLAIN { 25.0 } else { 29.0 }, 70.0], 3.0);
    }
}

#[test]
fn a_program_with_gaps_keeps_its_turn_but_not_the_card() {
    let gappy = || program([Op::Kernel(100 * MICROSECOND), Op::Sync, Op::Think(200 * MICROSECOND)].into_iter().cycle());
    let mut world = World::new();
    world.tenant(30, PLAIN, gappy());
    world.tenant(60, PLAIN, steps(MILLISECOND, 4));
    world.run(SECOND);
    assert_near(&world.run(6 * SECOND), &[12.0, 60.0], 2.0);
}

/// The 99th percentile of the time, in µs, that a 2 ms request takes beside two trainers whose kernels take 1 ms.
fn requests(flags: Flags) -> u64 {
    let (mut world, mut random) = (World::new(), fastrand::Rng::with_seed(23));
    let request = move || [Op::Think((-20e6 * random.f64().ln()) as u64), Op::Kernel(2 * MILLISECOND), Op::Sync];
    world.tenant(20, flags, program(std::iter::repeat_with(request).flatten()));
    for _ in 0..2 {
        world.tenant(40, Flags::BURST, steps(MILLISECOND, 30));
    }
    world.run(SECOND);
    let got = world.run(20 * SECOND);
    assert!(got[1] + got[2] > 78.0, "{got:.1?}");
    let mut latencies = world.outcome(0, 0).latencies.clone();
    latencies.sort_unstable();
    latencies[latencies.len() * 99 / 100] / MICROSECOND
}

#[test]
fn high_priority_goes_first() {
    let p99 = [Flags::HIGH_PRIORITY, PLAIN].map(requests);
    assert!(p99[0] < 3700 && p99[1] > 2 * p99[0], "{p99:?}");
}

#[test]
fn high_priority_lasts_for_a_long_request_that_is_within_the_share() {
    // One keeps the card busy, and one is bound by its launches. Each takes 10 ms when alone.
    for token in [vec![Op::Kernel(MILLISECOND); 10], [Op::Kernel(STEP), Op::Think(5 * STEP)].repeat(200)] {
        let request = [token, vec![Op::Sync]].concat().repeat(20);
        let mut world = World::new();
        let server = [vec![Op::Think(800 * MILLISECOND)], request].concat();
        world.tenant(30, Flags::HIGH_PRIORITY, program(server.into_iter().cycle()));
        world.tenant(70, PLAIN, steps(MILLISECOND, 30));
        let trainer = world.run(8400 * MILLISECOND)[1];
        let tokens = world.outcome(0, 0).latencies.len();
        assert!(tokens == 160 && (67.0..72.0).contains(&trainer), "{tokens}, {trainer}");
    }
}

#[test]
fn high_priority_saves_up_only_by_resting_and_only_so_much() {
    for (rest, wanted) in [(0, 31.5), (5, 42.0)] {
        let mut world = World::new();
        let work = [Op::Think(rest * SECOND)].into_iter().chain(steps(MILLISECOND, 2));
        world.tenant(30, Flags::HIGH_PRIORITY, program(work));
        world.run(rest * SECOND);
        assert_near(&world.run(2 * SECOND), &[wanted], 1.5);
    }
}

#[test]
fn high_priority_ends_at_the_share() {
    for flags in [Flags::HIGH_PRIORITY, Flags::HIGH_PRIORITY | Flags::BURST] {
        let mut world = World::new();
        world.tenant(20, flags, steps(MILLISECOND, 2));
        world.tenant(80, PLAIN, steps(MILLISECOND, 4));
        world.run(SECOND);
        assert_near(&world.run(6 * SECOND), &[20.0, 78.5], 2.0);
    }
}

#[test]
fn a_neighbour_that_stops_at_any_moment_holds_nobody_up() {
    for stop in (0..60).step_by(3) {
        let mut world = World::new();
        world.tenant(50, Flags::BURST | Flags::HIGH_PRIORITY, steps(MILLISECOND, 4)).life.end =
            (200 + stop) * MILLISECOND;
        world.tenant(50, Flags::BURST, steps(MILLISECOND, 4));
        world.run((240 + stop) * MILLISECOND);
        assert_near(&world.run(200 * MILLISECOND), &[0.0, 100.0], 2.0);
    }
}

#[test]
fn a_kernel_that_never_ends_holds_nobody_up() {
    let mut world = World::new();
    world.tenant(50, PLAIN, steps(1000 * SECOND, 1));
    world.tenant(30, PLAIN, steps(MILLISECOND, 4));
    world.run(SECOND);
    assert_near(&world.run(5 * SECOND)[1..], &[30.0], 3.0);
}

#[test]
fn slices_compete_only_on_the_cards_that_they_share() {
    let mut world = World::new();
    for card in 0..2 {
        let slice = world.slice(80, PLAIN);
        world.process(slice, card, vec![steps(MILLISECOND, 4)]);
    }
    assert_near(&world.run(4 * SECOND), &[80.0; 2], 2.5);
}

#[test]
fn ranks_get_their_turns_on_both_cards_together() {
    let mut world = World::new();
    add_ranks(&mut world, 40, [4, 4], MILLISECOND, 10);
    for (card, share) in [(0, 50), (1, 30)] {
        let slice = world.slice(share, PLAIN);
        world.process(slice, card, vec![steps(MILLISECOND, 4)]);
    }
    world.run(2 * SECOND);
    let got = world.run(10 * SECOND);
    assert_near(&[world.outcome(0, 0).worked as f64 / 1e8, got[2], got[3]], &[39.5, 50.0, 30.0], 3.0);
}

#[test]
fn new_shares_hold_at_once() {
    let mut world = crowd(24, &[20, 70], PLAIN);
    for (slice, share) in world.slices.iter().zip(["70", "20"]) {
        slice.resize(Limits { memory: None, compute: share.parse().ok() }, world.now());
    }
    world.run(100 * MILLISECOND);
    assert_near(&world.run(2 * SECOND), &[70.0, 20.0], 4.0);
}

#[test]
fn a_damaged_board_breaks_no_cap_and_mends_itself() {
    let (mut world, mut random) = (crowd(25, &[20, 70], PLAIN), fastrand::Rng::with_seed(25));
    let board = world.folder.path().join("turns-1");
    let mut total = [0.0; 2];
    for round in 0..40 {
        let length = if round % 2 == 0 { 0 } else { random.usize(..20_000) };
        std::fs::write(&board, std::iter::repeat_with(|| random.u8(..)).take(length).collect::<Vec<_>>()).unwrap();
        total.iter_mut().zip(world.run(100 * MILLISECOND)).for_each(|(sum, got)| *sum += got / 40.0);
    }
    assert_near(&total, &[18.0, 68.0], 3.0);
    std::fs::remove_file(&board).unwrap();
    world.run(SECOND);
    assert!(board.exists());
}

#[test]
fn a_damaged_level_is_soon_forgotten() {
    const ROW: usize = 128;
    let mut world = crowd(27, &[30, 30], Flags::BURST);
    // The first row holds the bell, and a notice's level is its fourth word.
    let board = world.folder.path().join("turns-1");
    let mut rows = std::fs::read(&board).unwrap();
    rows.chunks_exact_mut(ROW).skip(1).for_each(|row| row[24..32].fill(0x7f));
    std::fs::write(&board, rows).unwrap();
    world.tenant(30, Flags::BURST, steps(MILLISECOND, 4));
    world.run(6 * SECOND);
    assert_near(&world.run(2 * SECOND), &[33.0; 3], 5.0);
}

#[test]
fn a_neighbour_that_is_resumed_is_owed_nothing() {
    let mut world = crowd(26, &[50], Flags::BURST);
    world.tenant(50, Flags::BURST, steps(MILLISECOND, 4));
    world.run(SECOND);
    world.stop_for(1, 4 * SECOND);
    assert_near(&world.run(SECOND), &[50.0; 2], 10.0);
}

#[test]
fn a_neighbours_work_on_one_card_makes_no_other_card_cheaper() {
    let mut world = World::new();
    let (wide, other) = (world.slice(30, PLAIN), world.slice(50, PLAIN));
    world.process(wide, 0, vec![steps(MILLISECOND, 4)]);
    world.process(wide, 1, vec![steady(STEP, 200 * MILLISECOND)]);
    world.process(other, 1, vec![steps(1000 * SECOND, 1)]);
    world.run(2 * SECOND);
    assert_near(&world.run(8 * SECOND)[..1], &[30.0], 3.0);
}
