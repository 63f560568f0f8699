//! The pacing rules on a virtual clock.

mod alone;
mod neighbours;
mod world;

use gpuslice_ledger::pace::MICROSECOND;
use world::{Op, program};

type Program = Box<dyn Iterator<Item = Op>>;

/// Never synchronizes.
fn steady(kernel: u64, gap: u64) -> Program {
    program([Op::Kernel(kernel), Op::Think(gap)].into_iter().cycle())
}

/// Synchronizes after each `count` kernels.
fn steps(kernel: u64, count: usize) -> Program {
    program([vec![Op::Kernel(kernel); count], vec![Op::Sync]].concat().into_iter().cycle())
}

/// Kernels of 20 µs to 2.5 ms.
fn mixed(mut random: fastrand::Rng) -> Program {
    program(std::iter::repeat_with(move || Op::Kernel((20 * MICROSECOND) << random.u32(0..8))))
}

#[track_caller]
fn assert_near(got: &[f64], wanted: &[f64], tolerance: f64) {
    assert_eq!(got.len(), wanted.len());
    assert!(
        got.iter().zip(wanted).all(|(got, wanted)| (got - wanted).abs() <= tolerance),
        "{got:.1?}, not {wanted:.1?}"
    );
}
