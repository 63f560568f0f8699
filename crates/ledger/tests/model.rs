//! The memory account under a model checker, which tries every order of its threads' instructions.

#[allow(dead_code)]
#[path = "../src/account.rs"]
mod account;

use account::{Holding, Record, Slot, Verdict};
use loom::sync::Arc;
use loom::sync::atomic;
use loom::thread::spawn;

type Account = account::Account<3, 1, 1>;
const UNIT: u64 = Record::GRANULE;

fn model(scenario: impl Fn(Arc<Account>) + Send + Sync + 'static) {
    let mut checker = loom::model::Builder::new();
    checker.preemption_bound = Some(3);
    checker.check(move || {
        let zero = || atomic::AtomicU64::new(0);
        let slot = |_| Slot { owner: zero(), holdings: [Holding { claimed: zero(), granted: zero() }] };
        scenario(Arc::new(Account {
            slots_used: zero(),
            records_used: zero(),
            slots: std::array::from_fn(slot),
            records: [zero()],
        }));
    });
}

/// Runs `other` on a second thread and `own` on this one.
fn race<A: 'static, B>(
    account: &Arc<Account>,
    other: impl FnOnce(&Account) -> A + 'static,
    own: impl FnOnce(&Account) -> B,
) -> (A, B) {
    let shared = account.clone();
    let other = spawn(move || other(&shared));
    let own = own(account);
    (other.join().unwrap(), own)
}

fn enter_and_take(account: &Account, ticket: u64, units: u64) -> bool {
    account.reserve(account.enter(ticket).unwrap(), 0, units * UNIT, 3 * UNIT) == Verdict::Granted
}

#[test]
fn two_newcomers_never_exceed_the_quota() {
    model(|account| {
        let (one, other) = race(&account, |it| enter_and_take(it, 1, 2), |it| enter_and_take(it, 2, 2));
        assert!(!(one && other));
        assert_eq!(account.used(0), u64::from(one || other) * 2 * UNIT);
    });
}

#[test]
fn requests_that_fit_together_are_both_granted() {
    model(|account| {
        assert_eq!(race(&account, |it| enter_and_take(it, 1, 1), |it| enter_and_take(it, 2, 2)), (true, true));
    });
}

#[test]
fn memory_that_is_being_shared_is_never_missed() {
    model(|account| {
        assert!(enter_and_take(&account, 1, 2));
        let share = |it: &Account| {
            it.publish(Record::new(0, 2 * UNIT, 7).unwrap()).unwrap();
            it.refund(0, 0, 2 * UNIT);
        };
        assert!(!race(&account, share, |it| enter_and_take(it, 2, 2)).1);
        assert_eq!(account.used(0), 2 * UNIT);
    });
}

#[test]
fn a_slow_sweeper_never_refunds_the_next_owner_of_a_slot() {
    model(|account| {
        assert!(enter_and_take(&account, 1, 3));
        let sweep = |it: &Account| it.sweep_slots(|ticket| ticket != 1);
        let (_, granted) = race(&account, sweep, |it| {
            sweep(it);
            enter_and_take(it, 2, 2)
        });
        assert!(granted);
        assert_eq!(account.used(0), 2 * UNIT);
    });
}

#[test]
fn a_slow_sweeper_never_empties_a_record_that_was_filled_again() {
    model(|account| {
        let record = Record::new(0, UNIT, 7).unwrap();
        let held = Arc::new(loom::sync::Mutex::new(false));
        let sweeper =
            |held: Arc<loom::sync::Mutex<bool>>| move |it: &Account| it.sweep_records(|_| *held.lock().unwrap());
        account.publish(record).unwrap();
        race(&account, sweeper(held.clone()), |it| {
            sweeper(held.clone())(it);
            *held.lock().unwrap() = true;
            it.publish(record).unwrap();
        });
        assert_eq!(account.used(0), UNIT);
    });
}
