//! Lets a new slice onto its cards only where what it is promised is there.
//!
//! There is no lock for a stopped command to hold. An applicant makes its slice and then reads the books, so of two
//! that race, at least one sees the other.

use std::thread::sleep;
use std::time::{Duration, Instant};

use gpuslice_driver::Card;
use gpuslice_ledger::{Error, Flags, Folder, Quota, Slice, Snapshot};

use crate::books::Books;
use crate::cards::Wish;
use crate::failure::{Failure, Outcome};
use crate::inventory;
use crate::queue::Ticket;

/// Other applicants decide in milliseconds. One that takes longer is stopped, and counts as admitted.
const PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(200);

pub struct Application {
    pub wish: Wish,
    /// The quota that there must be room for.
    pub needs: Option<Quota>,
}

enum Verdict {
    Admitted(Slice),
    Refused(String),
    TryAgain,
}

/// Why `needs` does not fit on `cards` beside the slices that `count`, if so.
pub fn objection(
    books: &Books,
    cards: &[Card],
    needs: Option<Quota>,
    count: impl Fn(&Snapshot) -> bool,
) -> Option<String> {
    cards.iter().find_map(|card| {
        let mut page = books.page(card);
        page.keep(&count);
        page.objection(needs.map_or(0, |quota| quota.bytes(card.memory.total)))
    })
}

fn is_admitted(slice: &Snapshot) -> bool {
    !slice.flags.contains(Flags::APPLYING)
}

impl Application {
    /// `create` makes the slice on the given cards, with [`Flags::APPLYING`].
    pub fn admit(&mut self, wait: bool, create: impl Fn(&[Card]) -> Outcome<Slice>) -> Outcome<Slice> {
        if !wait {
            let remedy =
                if self.needs.is_some() { "ask for less, or use --wait or --overcommit" } else { "use --wait" };
            return self.decide(&create, None)?.map_err(|why| Failure::no_room(format!("{why}; {remedy}")));
        }
        let folder = Folder::chosen().create()?;
        let cards = self.wish.candidates.iter().map(|card| card.uuid).collect();
        let ticket = Ticket::take(&folder, cards).map_err(Error::storage(&folder))?;
        let told = std::sync::Once::new();
        loop {
            let why = match ticket.ahead().map_err(Error::storage(&folder))? {
                0 => match self.decide(&create, Some(&ticket))? {
                    Ok(slice) => return Ok(slice),
                    Err(why) => why,
                },
                ahead => format!("{ahead} ahead in the queue"),
            };
            told.call_once(|| eprintln!("gpuslice: waiting: {why}"));
            sleep(POLL);
        }
    }

    fn decide(
        &mut self,
        create: &impl Fn(&[Card]) -> Outcome<Slice>,
        ticket: Option<&Ticket>,
    ) -> Outcome<Result<Slice, String>> {
        let (start, mut second_thoughts) = (Instant::now(), 2);
        loop {
            ticket.map(Ticket::refresh);
            match self.apply(start + PATIENCE, create, ticket)? {
                Verdict::Admitted(slice) => return Ok(Ok(slice)),
                Verdict::Refused(why) if second_thoughts == 0 => return Ok(Err(why)),
                // The memory of a slice that has just ended looks like an outsider's for a moment.
                Verdict::Refused(_) => second_thoughts -= 1,
                Verdict::TryAgain => {}
            }
            sleep(Duration::from_millis(fastrand::u64(10..40)));
        }
    }

    fn apply(
        &mut self,
        deadline: Instant,
        create: &impl Fn(&[Card]) -> Outcome<Slice>,
        ticket: Option<&Ticket>,
    ) -> Outcome<Verdict> {
        if self.needs.is_some() || self.wish.has_choice() {
            inventory::refresh(&mut self.wish.candidates)?;
        }
        let books = Books::read()?;
        let cards = self.wish.pick(&books);
        let counts = |other: &Snapshot| is_admitted(other) || Instant::now() > deadline;
        if let Some(why) = objection(&books, &cards, self.needs, counts) {
            return Ok(Verdict::Refused(why));
        }
        let slice = create(&cards)?;
        let serial = slice.address().serial;
        loop {
            let books = Books::read()?;
            let fits_beside = |count: &dyn Fn(&Snapshot) -> bool| {
                objection(&books, &cards, self.needs, |other| other.serial != serial && count(other)).is_none()
            };
            if fits_beside(&|_| true) {
                slice.set_flags(Flags::APPLYING, false);
                return Ok(Verdict::Admitted(slice));
            }
            // Of those that do not all fit, the ones with the higher numbers withdraw.
            if !fits_beside(&|other| counts(other) || other.serial < serial) {
                return Ok(Verdict::TryAgain);
            }
            ticket.map(Ticket::refresh);
            sleep(Duration::from_millis(5));
        }
    }
}
