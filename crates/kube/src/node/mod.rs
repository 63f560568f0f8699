//! What both agents keep of a node: its cards, and what has been leased of them.

mod cards;
mod lease;
mod store;

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use cards::Survey;
pub(crate) use cards::{Cards, Offer};
use gpuslice_ledger::Name;
pub use lease::Holder;
pub(crate) use lease::{Lease, Origin, Part, Slot};
pub(crate) use store::Store;
use tokio::sync::watch;

use crate::Result;

pub struct Settings {
    /// The state folder. The container runtime must find it, and the next two, under the same paths.
    pub state: PathBuf,
    /// Where the runtime looks for CDI specs. There is at least one, and ours go in the last.
    pub cdi: Vec<PathBuf>,
    pub kubelet: PathBuf,
    /// The time between two looks at the cards.
    pub interval: Duration,
    pub library: &'static [u8],
    /// What containers preload after it.
    pub further_preloads: Vec<PathBuf>,
}

pub struct Node {
    pub(crate) settings: Settings,
    store: Mutex<Store>,
    pub(crate) cards: watch::Receiver<Cards>,
}

impl Node {
    /// Takes up the leases of an earlier agent, and starts to watch the cards.
    pub fn open(settings: Settings, survey: Survey) -> Result<Self> {
        let store = Mutex::new(Store::open(&settings)?);
        let cards = cards::watch(survey, settings.cdi.clone(), settings.interval, cards::PATIENCE);
        Ok(Self { cards, store, settings })
    }

    pub(crate) fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The containers that have the slice of this name, if it is one of ours.
    pub fn holders(&self, slice: &Name) -> Option<Vec<Holder>> {
        let store = self.store();
        let mut slots = store.leases().flat_map(|lease| &lease.slots);
        Some(slots.find(|slot| slot.slice == slice.as_str())?.holders.clone())
    }

    /// With no card, an agent is of use only to the pods that it already has.
    pub(crate) fn check_useful(&self) -> Result {
        let cards = self.cards.borrow();
        match cards.offers.is_empty() && self.store().leases().next().is_none() {
            true => Err(crate::Error::Refused(cards.faults.first().cloned().unwrap_or("there is no card".into()))),
            false => Ok(()),
        }
    }

    /// Logs each card that is withdrawn or offered. It never returns.
    pub(crate) async fn log_cards(&self) -> Result {
        let (mut cards, mut faults, mut logged) = (self.cards.clone(), crate::Faults::default(), Vec::new());
        loop {
            let now = cards.borrow_and_update().clone();
            faults.now(&now.faults);
            for offer in now.offers.iter().filter(|offer| !logged.contains(*offer)) {
                let (model, size) = (&offer.model, gpuslice_ledger::Bytes(offer.bytes));
                crate::log(format_args!("offering {size} of a {model} through {}", offer.access.device));
            }
            logged = now.offers;
            cards.changed().await.map_err(|_| crate::Error::Refused("the cards are no longer watched".into()))?;
        }
    }
}
