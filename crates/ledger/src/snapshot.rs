//! A look at a slice from outside. Its file is untrusted input, so it is copied and never mapped.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use uuid::Uuid;

use crate::anchor::{Anchor, Token};
use crate::layout::Layout;
use crate::locks::{self, Mode};
use crate::mapped::Mapped;
use crate::member::ticket_byte;
use crate::open::open_file;
use crate::slice::MEMBERS;
use crate::{Error, Flags, Name, Refused, Share, pace};

pub struct Snapshot {
    pub serial: u64,
    pub pids: Vec<u32>,
    pub owner: u32,
    /// The slice that this one is inside, whose use includes this one's.
    pub parent: Option<Name>,
    pub parent_serial: Option<u64>,
    pub flags: Flags,
    /// The time in which launches were held by the cap, and that in which they waited for a turn.
    pub throttled: Duration,
    pub waited: Duration,
    pub cards: Vec<CardUse>,
}

pub struct CardUse {
    pub uuid: Uuid,
    /// The card's own size, or 0 while unknown.
    pub memory_total: u64,
    pub memory_limit: Option<u64>,
    /// The quota, or a higher one that is being applied for.
    pub memory_promised: Option<u64>,
    pub memory_used: u64,
    pub memory_peak: u64,
    pub compute_limit: Option<Share>,
    /// In percent of the last two seconds. Like `gpu_time`, it is `None` where time is not metered.
    pub compute_used: Option<f64>,
    pub gpu_time: Option<Duration>,
    pub refusals: u64,
    pub last_refusal: Option<Refused>,
}

impl CardUse {
    pub(crate) fn all(layout: &Layout) -> Vec<Self> {
        let (now, metered) = (pace::now(), layout.is_metered() && !layout.flags().contains(Flags::UNSEEN_WORK));
        let on_card = |(at, uuid)| {
            let (card, memory_used): (&crate::layout::Card, _) = (&layout.cards[at], layout.account.used(at));
            Self {
                uuid,
                memory_total: card.total.load(Relaxed),
                memory_limit: layout.quota(at),
                memory_promised: layout.quota(at).max(layout.asked(now).map(|it| it.bytes(card.total.load(Relaxed)))),
                memory_used,
                memory_peak: card.tally.peak.load(Relaxed).max(memory_used),
                compute_limit: layout.share_on(at),
                compute_used: metered.then(|| card.meter.recent_percent(now)),
                gpu_time: metered.then(|| Duration::from_nanos(card.meter.total.load(Relaxed))),
                refusals: card.tally.refusals(),
                last_refusal: card.tally.last_refusal(),
            }
        };
        layout.uuids().enumerate().map(on_card).collect()
    }
}

impl Snapshot {
    pub fn bursts(&self) -> bool {
        self.flags.contains(Flags::BURST)
    }

    pub fn has_high_priority(&self) -> bool {
        self.flags.contains(Flags::HIGH_PRIORITY)
    }

    /// As `--priority` spells it.
    pub fn priority(&self) -> &'static str {
        if self.has_high_priority() { "high" } else { "normal" }
    }

    /// `None` if the slice is not running. Shared memory counts as held unless one of `anchors`, or the file
    /// itself, shows otherwise.
    pub fn take(path: &Path, anchors: &[Anchor]) -> Result<Option<Self>, Error> {
        let failed = |error| Error::storage(path)(error);
        let Ok(file) = open_file(path, false) else { return Ok(None) };
        if locks::holder(&file, MEMBERS).map_err(failed)?.is_none_or(|lock| lock.mode == Mode::Exclusive) {
            return Ok(None);
        }
        let copy = Mapped::copy_of(&file).map_err(failed)?;
        copy.check(path)?;
        let found = file.metadata().map_err(failed)?;
        if found.len() != Mapped::BYTES {
            return Err(Error::Damaged(path.into()));
        }
        copy.account.sweep_slots(|ticket| locks::held(&file, ticket_byte(ticket)));
        let tied_to = copy.anchor.load(Relaxed);
        let own = (tied_to != 0).then(|| Anchor::of(file.try_clone().ok()?).ok()).flatten();
        if let Some(anchor) = anchors.iter().chain(&own).find(|anchor| anchor.identity == tied_to) {
            copy.account.sweep_records(|token| anchor.is_held(Token(token)));
        }
        let members = locks::all_held(&file, MEMBERS.start + 1..MEMBERS.end).map_err(failed)?;
        let single = members.iter().filter(|bytes| bytes.end - bytes.start == 1);
        let mut pids: Vec<u32> = single.map(|byte| (byte.start - MEMBERS.start) as u32).collect();
        pids.sort_unstable();
        let parent = copy.parent();
        Ok(Some(Self {
            serial: copy.serial(),
            pids,
            owner: found.uid(),
            parent: parent.as_ref().and_then(|parent| Name::of_file(&parent.path)),
            parent_serial: parent.map(|parent| parent.serial),
            flags: copy.flags(),
            throttled: Duration::from_nanos(copy.seat.throttled.load(Relaxed)),
            waited: Duration::from_nanos(copy.seat.waited.load(Relaxed)),
            cards: CardUse::all(&copy),
        }))
    }
}
