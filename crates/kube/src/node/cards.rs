//! The cards that can be given to pods now.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use gpuslice_driver::{Card, Uuid, label};
use tokio::sync::watch;

use crate::cdi::{Access, VendorSpecs};

/// A driver whose card has failed may never answer.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Asks the driver. Each card that does not answer, or the driver itself, gives a line that says why.
pub type Survey = fn() -> Vec<Result<Card, String>>;

/// What was first offered of each card while it had this total. An offer must not waver.
type Sizes = BTreeMap<(Uuid, u64), u64>;

#[derive(Clone, PartialEq)]
pub struct Offer {
    pub card: Uuid,
    pub model: String,
    /// What programs can have of it, in whole MiB.
    pub bytes: u64,
    pub access: Access,
}

#[derive(Clone, Default, PartialEq)]
pub struct Cards {
    pub offers: Vec<Offer>,
    /// Why the others are not offered.
    pub faults: Vec<String>,
}

impl Offer {
    /// As a DNS label.
    pub fn name(&self) -> String {
        label(self.card).to_ascii_lowercase()
    }
}

impl Cards {
    pub fn named(&self, name: &str) -> crate::Result<&Offer> {
        self.offers.iter().find(|offer| offer.name() == name).ok_or_else(|| {
            let faults: String = self.faults.iter().map(|fault| format!("; {fault}")).collect();
            crate::Error::Refused(format!("the card {name:?} has been withdrawn, or is not on this node{faults}"))
        })
    }

    fn look(survey: Survey, folders: &[PathBuf], sizes: &mut Sizes) -> Self {
        let (specs, mut cards) = (VendorSpecs::read(folders), Self::default());
        for answer in survey() {
            match answer.and_then(|card| offer(&card, &specs, sizes)) {
                Ok(offer) => cards.offers.push(offer),
                Err(fault) => cards.faults.push(fault),
            }
        }
        cards
    }
}

fn offer(card: &Card, specs: &VendorSpecs, sizes: &mut Sizes) -> Result<Offer, String> {
    let withheld = |why| format!("{} is not offered: {why}", label(card.uuid));
    if card.memory.total == 0 {
        return Err(withheld("it has unified memory, where a quota cannot be enforced".into()));
    }
    // The total includes the driver's own reserve.
    let usable = card.memory.total.min(card.memory.free.saturating_add(card.used)) >> 20 << 20;
    let bytes = *sizes.entry((card.uuid, card.memory.total)).or_insert(usable);
    Ok(Offer { card: card.uuid, model: card.name.clone(), bytes, access: specs.access(card.uuid).map_err(withheld)? })
}

/// Returns after the first look. While a look takes longer than `patience`, no card is offered.
pub fn watch(survey: Survey, folders: Vec<PathBuf>, interval: Duration, patience: Duration) -> watch::Receiver<Cards> {
    let (report, reports) = mpsc::channel();
    thread::spawn(move || {
        let mut sizes = Sizes::new();
        while report.send(Cards::look(survey, &folders, &mut sizes)).is_ok() {
            thread::sleep(interval);
        }
    });
    let next = move || match reports.recv_timeout(interval + patience) {
        Err(mpsc::RecvTimeoutError::Timeout) => {
            let fault = format!("no card is offered: the driver has not answered for {} s", patience.as_secs());
            Some(Cards { offers: Vec::new(), faults: vec![fault] })
        }
        report => report.ok(),
    };
    let (sender, receiver) = watch::channel(next().unwrap_or_default());
    thread::spawn(move || {
        while let Some(now) = next() {
            sender.send_if_modified(|cards| std::mem::replace(cards, now.clone()) != now);
        }
    });
    receiver
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;
    use std::time::Instant;

    use gpuslice_driver::Memory;
    use gpuslice_driver::simulated::{CARD_BYTES, card_uuid};

    use super::*;

    /// The driver hangs while the test has this.
    static DRIVER: Mutex<()> = Mutex::new(());

    fn survey() -> Vec<Result<Card, String>> {
        drop(DRIVER.lock());
        let memory = Memory { total: CARD_BYTES, free: CARD_BYTES };
        vec![Ok(Card { uuid: card_uuid(0), name: "card".into(), memory, used: 0 })]
    }

    #[test]
    fn no_card_is_offered_while_the_driver_hangs() {
        let specs = tempfile::tempdir().unwrap();
        crate::describe_simulated(specs.path(), vec![(card_uuid(0), Vec::new())], &[]).unwrap();
        let cards = watch(survey, vec![specs.path().into()], Duration::from_millis(10), Duration::from_secs(1));
        let faults_at = |offers: usize| {
            let start = Instant::now();
            loop {
                let now = cards.borrow().clone();
                if now.offers.len() == offers {
                    return now.faults;
                }
                assert!(start.elapsed() < Duration::from_secs(30), "there never were {offers} offers");
                thread::sleep(Duration::from_millis(10));
            }
        };
        assert!(faults_at(1).is_empty());
        let hang = DRIVER.lock();
        assert_eq!(faults_at(0), ["no card is offered: the driver has not answered for 1 s"]);
        drop(hang);
        assert!(faults_at(1).is_empty());
    }
}
