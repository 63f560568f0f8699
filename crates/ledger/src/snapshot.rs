//! A look at a slice from outside. Its file is untrusted input, so it is copied and never mapped.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use uuid::Uuid;

use crate::anchor::{Anchor, Token};
use crate::layout::Mapped;
use crate::locks::{self, Mode};
use crate::member::ticket_byte;
use crate::slice::{MEMBERS, open_file};
use crate::{Error, Name, Share, pace};

pub struct Snapshot {
    pub pids: Vec<u32>,
    pub parent: Option<Name>,
    pub cards: Vec<CardUse>,
}

pub struct CardUse {
    pub uuid: Uuid,
    pub memory_limit: Option<u64>,
    pub memory_used: u64,
    pub compute_limit: Option<Share>,
    /// In percent. GPU time is metered only under a cap.
    pub compute_used: Option<f64>,
}

impl Snapshot {
    /// `None` if the slice is not running. Shared memory counts as held unless one of `anchors` shows otherwise.
    pub fn take(path: &Path, anchors: &[Anchor]) -> Result<Option<Self>, Error> {
        let failed = |error| Error::storage(path)(error);
        let Ok(file) = open_file(path, false) else { return Ok(None) };
        if locks::holder(&file, MEMBERS).map_err(failed)?.is_none_or(|lock| lock.mode == Mode::Exclusive) {
            return Ok(None);
        }
        let copy = Mapped::copy_of(&file).map_err(failed)?;
        copy.check(path)?;
        if file.metadata().map_err(failed)?.len() != Mapped::BYTES {
            return Err(Error::Damaged(path.into()));
        }
        copy.account.sweep_slots(|ticket| locks::held(&file, ticket_byte(ticket)));
        if let Some(anchor) = anchors.iter().find(|anchor| anchor.identity == copy.anchor.load(Relaxed)) {
            copy.account.sweep_records(|token| anchor.is_held(Token(token)));
        }
        let members = locks::all_held(&file, MEMBERS.start + 1..MEMBERS.end).map_err(failed)?;
        let single = members.iter().filter(|bytes| bytes.end - bytes.start == 1);
        let mut pids: Vec<u32> = single.map(|byte| (byte.start - MEMBERS.start) as u32).collect();
        pids.sort_unstable();
        let now = pace::now();
        let cards = copy.uuids().enumerate().map(|(at, uuid)| CardUse {
            uuid,
            memory_limit: copy.quota(at),
            memory_used: copy.account.used(at),
            compute_limit: copy.limits().compute,
            compute_used: copy.cap().map(|_| copy.cards[at].meter.recent_percent(now)),
        });
        Ok(Some(Self {
            pids,
            parent: copy.parent().and_then(|parent| Name::of_file(&parent.path)),
            cards: cards.collect(),
        }))
    }
}
