//! Turns on several cards, and on a board that others may damage.

use std::fs;
use std::time::Instant;

use crate::any_card::neighbours::{assert_within, compete};
use crate::commands::nested;
use crate::support::{Machine, Tenant, build, processor};

#[test]
fn slices_on_different_cards_do_not_compete() {
    let (_alone, machine) = (processor(), Machine::simulated());
    let mut tenants = [0, 1].map(|card| machine.tenant(&format!("--device {card} --compute 80%")));
    assert_within(compete(tenants.each_mut(), ["kernel"; 2]), [68..=84, 68..=84]);
}

#[test]
fn programs_in_no_slice_split_a_simulated_card_evenly() {
    let (_alone, machine) = (processor(), Machine::simulated());
    let mut tenants = [(); 2].map(|()| Tenant::open(&mut machine.bare(build::tenant())));
    assert_within(compete(tenants.each_mut(), ["kernel"; 2]), [40..=60, 40..=60]);
}

#[test]
fn ranks_on_two_cards_are_paced_in_phase() {
    let _alone = processor();
    let seconds = |options: &str| {
        let machine = Machine::simulated();
        let mut first = machine.tenant(&format!("--device 0,1 --name ranks {options}"));
        let mut second = Tenant::start(&mut machine.run("--join ranks", build::tenant()));
        second.must("open 1");
        let [pid, fd] = first.must("share handle 2")[..] else { panic!() };
        second.must(&format!("import handle {pid} {fd} 2"));
        let start = Instant::now();
        first.send("rank 0 500");
        assert_eq!((second.must("rank 1 500"), first.reply()), (vec![500], (0, vec![500])));
        start.elapsed().as_secs_f64()
    };
    assert_within([(100.0 * seconds("") / seconds("--compute 40%")) as u64], [32..=48]);
}

#[test]
fn a_board_that_is_cut_short_kills_nobody_and_lifts_no_cap() {
    let (_alone, machine) = (processor(), Machine::simulated());
    let mut tenants = [(); 2].map(|()| machine.tenant("--device 0 --compute 25%"));
    tenants.iter_mut().for_each(|tenant| tenant.send("work kernel 2000 1500"));
    for round in 0..300 {
        fs::write(machine.path().join("turns-1"), vec![0xFF; round % 2 * 1000]).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(4));
    }
    assert_within(tenants.map(|mut tenant| tenant.reply().1[0]), [10..=30, 10..=30]);
}

#[test]
fn a_link_in_the_boards_place_is_not_written_through() {
    for hard in [false, true] {
        let machine = Machine::simulated();
        let [precious, board] = ["precious", "turns-1"].map(|name| machine.path().join(name));
        fs::write(&precious, "keep").unwrap();
        if hard { fs::hard_link(&precious, board) } else { std::os::unix::fs::symlink(&precious, board) }.unwrap();
        machine.tenant("--compute 50%").must("work kernel 1000 20");
        assert_eq!(fs::read_to_string(precious).unwrap(), "keep");
    }
}

#[test]
fn slices_within_a_slice_are_together_owed_no_more_than_it_is() {
    let (_alone, machine) = (processor(), Machine::simulated());
    let _outer = machine.tenant("--device 0 --compute 20% --burst --name outer");
    let [mut a, mut b, mut c] =
        [(); 3].map(|()| Tenant::open(&mut nested(&machine, "--join outer", "--compute 20% --burst")));
    let mut neighbour = machine.tenant("--device 0 --compute 80%");
    assert_within(compete([&mut a, &mut b, &mut c, &mut neighbour], ["kernel"; 4]), [2..=14, 2..=14, 2..=14, 66..=84]);
}

#[test]
fn a_link_to_the_board_does_not_end_the_turns() {
    let machine = Machine::simulated();
    drop(machine.tenant(""));
    fs::hard_link(machine.path().join("turns-1"), machine.path().join("copy")).unwrap();
    assert!(gpuslice_ledger::Board::in_folder(machine.path()).check().is_ok());
}
