//! `gpuslice set`: changes a running slice.

use std::str::FromStr;
use std::time::Duration;

use gpuslice_driver::{Vendor, label};
use gpuslice_ledger::{CardUse, Error, Flags, Limits, Quota, Share, Slice, Snapshot, pace};

use crate::books::Books;
use crate::failure::{Failure, Outcome};
use crate::run::{self, Priority};
use crate::simulate;
use crate::{admission, cards, inventory};

/// Change the limits of a running slice
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("change").required(true).multiple(true),
    after_help = "\
Examples:
  gpuslice set train --compute 60%
  gpuslice set train --memory 12GiB --burst
  gpuslice set train --compute none

A quota under the present use takes nothing away; the slice just cannot grow.

Exit status: 2 for a wrong command line; 75 where the card has no room; 78 where a limit is \
malformed, or may not be set."
)]
pub struct Options {
    /// A slice of yours, as in `gpuslice list`
    name: String,
    /// The memory quota on each card, like 8GiB or 25%, or none
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true, group = "change")]
    memory: Option<String>,
    /// The share of each card's time, like 30%, or none
    #[arg(long, value_name = "SHARE", allow_hyphen_values = true, group = "change")]
    compute: Option<String>,
    /// Also use time that other slices leave idle
    #[arg(long, group = "change", conflicts_with = "no_burst")]
    burst: bool,
    /// Make the share a cap again
    #[arg(long, group = "change")]
    no_burst: bool,
    /// With high, the slice's work goes first, within its share
    #[arg(long, ignore_case = true, group = "change")]
    priority: Option<Priority>,
    /// Raise the quota even if the card has no room for it
    #[arg(long)]
    overcommit: bool,
}

fn changed<T: FromStr<Err = Error>>(text: Option<&str>, present: Option<T>) -> Result<Option<T>, Error> {
    match text {
        None => Ok(present),
        Some(text) if text.trim().eq_ignore_ascii_case("none") => Ok(None),
        Some(text) => text.parse().map(Some),
    }
}

pub fn set(options: &Options) -> Outcome {
    let chain = Slice::join(&run::parse_name(&options.name)?)?.with_ancestors()?;
    let (slice, enclosing, old) = (&chain[0], &chain[1..], chain[0].limits());
    let new = Limits {
        memory: changed(options.memory.as_deref(), old.memory)?,
        compute: changed(options.compute.as_deref(), old.compute)?,
    };
    let mut flags = slice.flags();
    flags.set(Flags::BURST, options.burst || flags.contains(Flags::BURST) && !options.no_burst);
    options.priority.inspect(|&priority| flags.set(Flags::HIGH_PRIORITY, priority == Priority::High));
    let state = Snapshot::take(slice.path(), &[])?.ok_or_else(|| Error::NoSuchSlice(slice.name()))?;

    let more_memory = raises_quota(old, new, &state);
    let more_time = new.compute.unwrap_or(Share::WHOLE) > old.compute.unwrap_or(Share::WHOLE);
    if more_memory || more_time || !slice.flags().contains(flags) {
        check_may_raise(&chain)?;
    }
    check_metered(slice, old, new)?;
    run::check_within(enclosing, new, flags)?;
    if let Some(quota) = new.memory.filter(|_| new.memory != old.memory) {
        let guard = enclosing.iter().find(|outer| outer.limits().memory.is_some());
        check_quota(quota, &state, guard)?;
        let held = |card: &CardUse| card.memory_limit.unwrap_or(0).max(card.memory_used);
        let promises_more = state.cards.iter().any(|card| quota.bytes(card.memory_total) > held(card));
        if promises_more && guard.is_none() && !options.overcommit {
            claim_room(slice, quota, &state)?;
        }
    }
    slice.resize(new, pace::now());
    slice.ask_for(None, 0);
    [Flags::BURST, Flags::HIGH_PRIORITY].into_iter().for_each(|flag| slice.set_flags(flag, flags.contains(flag)));
    Ok(())
}

/// On any of the slice's cards. One whose size is not known yet may have any.
fn raises_quota(old: Limits, new: Limits, slice: &Snapshot) -> bool {
    let bytes = |limits: Limits, total| limits.memory.map_or(u64::MAX, |quota| quota.bytes(total));
    let is_raised = |total| bytes(new, total) > bytes(old, total);
    let mut totals = slice.cards.iter().map(|card| card.memory_total).chain(slice.cards.is_empty().then_some(0));
    totals.any(|total| is_raised(total) || total == 0 && is_raised(u64::MAX))
}

/// From inside a slice, only those within it can be raised, since its own limits cover them.
fn check_may_raise(chain: &[Slice]) -> Outcome {
    let name = chain[0].name();
    if chain[0].flags().contains(Flags::SCHEDULED) {
        return Err(Failure::unenforceable(format!("{name:?} has its limits from the cluster; raise them there")));
    }
    match run::enclosing()?.first() {
        Some(own) if !chain[1..].iter().any(|outer| outer.address() == own.address()) => Err(Failure::unenforceable(
            format!("a program in the slice {:?} cannot raise the limits of {name:?}; do it from outside", own.name()),
        )),
        _ => Ok(()),
    }
}

fn check_metered(slice: &Slice, old: Limits, new: Limits) -> Outcome {
    let unseen = match slice.flags() {
        flags if flags.contains(Flags::UNSEEN_MEMORY) && new.memory.is_some() && new.memory != old.memory => "memory",
        flags if flags.contains(Flags::UNSEEN_WORK) && new.compute.is_some() && new.compute != old.compute => "work",
        _ => return Ok(()),
    };
    Err(Failure::unenforceable(format!(
        "a program in {:?} gets its {unseen} to the GPU past the meter, so the limit would not hold; `gpuslice doctor` \
         shows what does",
        slice.name()
    )))
}

/// `guard` is the nearest slice around this one that has a quota.
fn check_quota(quota: Quota, slice: &Snapshot, guard: Option<&Slice>) -> Outcome {
    if let (Quota::OfCard(share), Some(card)) = (quota, slice.cards.iter().find(|card| card.memory_total == 0)) {
        return Err(Failure::unenforceable(format!(
            "the slice does not know the size of {}, so {share} of it cannot be told; give a size, like 8GiB",
            label(card.uuid)
        )));
    }
    let around = guard.map(|outer| Snapshot::take(outer.path(), &[])).transpose()?.flatten();
    for card in slice.cards.iter().filter(|card| card.memory_total > 0) {
        let outer = around.iter().flat_map(|outer| &outer.cards).find(|it| it.uuid == card.uuid);
        let most = outer.and_then(|it| it.memory_limit).unwrap_or(card.memory_total);
        cards::check_size(quota.bytes(card.memory_total), most, &label(card.uuid), guard)?;
    }
    Ok(())
}

/// The claim is shown before the books are read, so of two that race, at least one sees the other, and tries again.
fn claim_room(slice: &Slice, quota: Quota, state: &Snapshot) -> Outcome {
    const CLAIM_LIFE: u64 = 5000 * pace::MILLISECOND;
    simulate::follow(state.cards.iter().map(|card| card.uuid))?;
    let Some(vendor) = state.cards.first().map(|card| Vendor::of(card.uuid)) else { return Ok(()) };
    let mut why = String::new();
    for _ in 0..4 {
        let mut cards = inventory::of(vendor)?;
        cards.retain(|card| state.cards.iter().any(|it| it.uuid == card.uuid));
        slice.ask_for(Some(quota), pace::now() + CLAIM_LIFE);
        let others = |other: &Snapshot| other.serial != state.serial;
        let Some(objection) = admission::objection(&Books::read()?, &cards, Some(quota), others) else { return Ok(()) };
        why = objection;
        slice.ask_for(None, 0);
        std::thread::sleep(Duration::from_millis(fastrand::u64(..40)));
    }
    Err(Failure::no_room(format!("{why}; ask for less, or use --overcommit")))
}
