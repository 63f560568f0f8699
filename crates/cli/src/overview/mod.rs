//! The machine at one moment, card by card: what the ledger and the driver tell, joined. `top` and `metrics` show it.

mod processes;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use gpuslice_driver::{Activity, Card, Uuid};
use gpuslice_ledger::{CardUse, MAX_DEPTH, Name, Snapshot};

use crate::failure::Outcome;
use crate::{inventory, list, text};
pub use processes::Process;

pub struct Overview {
    /// The driver's cards in its order, then those that only slices name.
    pub cards: Vec<CardView>,
    pub slices: Vec<Rc<Slice>>,
    /// Why a card, or all of them, could not be asked.
    pub driver_faults: Vec<String>,
    /// Why each slice that is left out could not be read.
    pub unreadable: Vec<String>,
}

pub struct Slice {
    pub name: Name,
    pub user: String,
    pub state: Snapshot,
}

pub struct CardView {
    pub uuid: Uuid,
    /// Its index for `--device`, and its description, if the driver knows it.
    pub known: Option<(usize, Card)>,
    /// In percent.
    pub busy: Option<f64>,
    /// By name, with each nested slice after its parent.
    pub tenants: Vec<Tenant>,
    /// The processes that are in none of the slices.
    pub outsiders: Vec<Process>,
}

/// One slice on one card.
pub struct Tenant {
    pub slice: Rc<Slice>,
    card: usize,
    /// How many slices it is within.
    pub depth: usize,
    /// In percent: the meter's figure, else the driver's for its processes.
    pub compute: Option<f64>,
    /// Without those of the slices within it.
    pub processes: Vec<Process>,
}

impl Overview {
    /// What is missing from it and why, a printable line each.
    pub fn faults(&self) -> impl Iterator<Item = String> {
        self.driver_faults.iter().chain(&self.unreadable).map(|fault| text::printable(fault))
    }
}

impl Tenant {
    pub fn usage(&self) -> &CardUse {
        &self.slice.state.cards[self.card]
    }
}

impl CardView {
    /// Unless the driver has no figures for its memory.
    pub fn measured(&self) -> Option<&Card> {
        self.known.as_ref().map(|(_, card)| card).filter(|card| card.memory.total > 0)
    }

    /// Their figures include those of the slices within them.
    pub fn outermost(&self) -> impl Iterator<Item = &Tenant> {
        self.tenants.iter().filter(|tenant| tenant.depth == 0)
    }

    /// The bytes that no slice accounts for. They do not depend on the driver's list of processes, which a container hides.
    pub fn outside(&self) -> Option<u64> {
        let used = self.measured()?.used;
        Some(self.outermost().fold(used, |rest, tenant| rest.saturating_sub(tenant.usage().memory_used)))
    }
}

/// The sum of their compute, if there are any and it is known for each.
pub fn compute_of<'a>(processes: impl IntoIterator<Item = &'a Process>) -> Option<f64> {
    let sum = processes.into_iter().map(|process| process.usage.busy).reduce(|sum, next| Some(sum? + next?));
    sum.flatten().map(|sum| sum.min(100.0))
}

/// Keeps what is slow to get from one look to the next.
#[derive(Default)]
pub struct Watcher {
    users: HashMap<u32, String>,
}

impl Watcher {
    pub fn look(&mut self) -> Outcome<Overview> {
        let unreadable = RefCell::new(Vec::new());
        let running = list::running(|error| unreadable.borrow_mut().push(error.to_string()))?;
        let slice = |(name, state): (_, Snapshot)| Rc::new(Slice { name, user: self.user_name(state.owner), state });
        let slices: Vec<_> = running.into_iter().map(slice).collect();

        let (mut cards, mut driver_faults) = (Vec::new(), Vec::new());
        let survey = inventory::survey(&inventory::candidates()?)
            .map_err(|absence| driver_faults.push(format!("no figures for the cards: {}", absence.cause)));
        for (index, answer) in survey.into_iter().flatten().enumerate() {
            match answer {
                Ok((card, activity)) => cards.push(join(card.uuid, Some((index, card)), activity, &slices)),
                Err(error) => driver_faults.push(format!("no figures for card {index}: {error}")),
            }
        }
        for uuid in slices.iter().flat_map(|slice| &slice.state.cards).map(|card| card.uuid) {
            if cards.iter().all(|card| card.uuid != uuid) {
                cards.push(join(uuid, None, Activity::default(), &slices));
            }
        }
        Ok(Overview { cards, slices, driver_faults, unreadable: unreadable.into_inner() })
    }

    /// Each name is looked up once, since that may ask a server.
    pub fn user_name(&mut self, user: u32) -> String {
        self.users.entry(user).or_insert_with(|| text::user_name(user)).clone()
    }
}

fn join(uuid: Uuid, known: Option<(usize, Card)>, activity: Activity, slices: &[Rc<Slice>]) -> CardView {
    let mut tenants = tenants_of(uuid, slices);
    let outsiders = processes::place(activity.processes, &mut tenants);
    for at in 0..tenants.len() {
        let within = tenants[at + 1..].iter().take_while(|other| other.depth > tenants[at].depth);
        let processes = within.chain([&tenants[at]]).flat_map(|tenant| &tenant.processes);
        tenants[at].compute = tenants[at].usage().compute_used.or_else(|| compute_of(processes));
    }
    CardView { uuid, known, busy: activity.busy, tenants, outsiders }
}

fn tenants_of<'a>(card: Uuid, slices: &'a [Rc<Slice>]) -> Vec<Tenant> {
    let position = |slice: &Slice| slice.state.cards.iter().position(|usage| usage.uuid == card);
    let present: Vec<_> = slices.iter().filter_map(|slice| Some((slice, position(slice)?))).collect();
    let by_serial: BTreeMap<_, _> = present.iter().map(|&(slice, _)| (slice.state.serial, slice)).collect();
    let lineage = |slice: &'a Rc<Slice>| {
        let parent = |inner: &&'a Rc<Slice>| by_serial.get(&inner.state.parent_serial?).copied();
        // The files are untrusted, and could name each other as parents.
        let inner_first = std::iter::successors(Some(slice), parent).take(MAX_DEPTH + 1);
        inner_first.map(|slice| &slice.name).collect::<Vec<_>>().into_iter().rev().collect::<Vec<_>>()
    };
    let mut ranked: Vec<_> = present.iter().map(|&(slice, card)| (lineage(slice), slice, card)).collect();
    ranked.sort_by(|one, other| one.0.cmp(&other.0));
    let tenant = |(lineage, slice, card): (Vec<_>, &Rc<Slice>, _)| Tenant {
        slice: slice.clone(),
        card,
        depth: lineage.len() - 1,
        compute: None,
        processes: Vec::new(),
    };
    ranked.into_iter().map(tenant).collect()
}
