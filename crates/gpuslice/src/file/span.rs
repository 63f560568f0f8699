//! The memory of a request, and the one check of its bounds.

use std::collections::BTreeMap;

use parking_lot::RwLock;

use super::Part;
use crate::residency::{Kind, extent};
use crate::{Address, Card, Error, Result, StreamRef, residency};

static REGISTERED: RwLock<BTreeMap<Address, usize>> = RwLock::new(BTreeMap::new());

/// A buffer of any kind. Its IO starts once the work that its stream has been given is done.
#[derive(Clone, Copy, Debug)]
pub struct Span<'a> {
    address: Address,
    len: Option<usize>,
    place: Place,
    stream: Option<StreamRef<'a>>,
}

/// What is known without asking the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    Unknown,
    PlainHost,
    Card(Card),
    /// Work that could not be waited for may be using it.
    InUse,
}

/// What the driver has said of a span. Nothing here calls it again.
#[derive(Clone, Copy, Debug)]
pub(super) struct Located {
    pub address: Address,
    /// `None` for pageable memory, whose allocations nobody lists.
    extent: Option<usize>,
    /// The card that copies it. The CPU reaches all other memory.
    pub copier: Option<Card>,
    /// The card whose streams may be using it.
    pub user: Option<Card>,
}

impl<'a> Span<'a> {
    /// It reaches to the end of its allocation, or as far as was registered for this address.
    pub fn at(address: Address) -> Self {
        Self { address, len: None, place: Place::Unknown, stream: Some(StreamRef::DEFAULT) }
    }

    /// For a buffer that knows its size.
    pub fn sized(address: Address, len: usize) -> Self {
        Self { len: Some(len), ..Self::at(address) }
    }

    /// Host memory that no stream is using. It needs no card, and starts no driver.
    pub fn host(address: Address, len: usize) -> Self {
        Self { address, len: Some(len), place: Place::PlainHost, stream: None }
    }

    /// In place of the default stream. With `None`, the IO waits for nothing.
    pub fn after(self, stream: Option<StreamRef<'a>>) -> Self {
        Self { stream, ..self }
    }

    /// For a sized buffer whose [`Self::card`] is known. That saves a call to the driver.
    pub fn on(self, card: Card) -> Self {
        Self { place: Place::Card(card), ..self }
    }

    pub(super) fn in_use(self) -> Self {
        Self { place: Place::InUse, ..self }
    }

    pub fn address(self) -> Address {
        self.address
    }

    /// The card whose streams its IO is queued on. For host memory, any will do.
    pub fn card(self) -> Result<Option<Card>> {
        Ok(self.locate(0)?.copier)
    }

    pub(super) fn stream(self) -> Option<StreamRef<'a>> {
        self.stream
    }

    /// Refuses a part that would pass the end of the buffer, or the largest file offset.
    pub fn check(self, part: Part) -> Result {
        self.locate(part.reach())?.check(part)
    }

    /// Whether what was `located` for `self` serves `other` too, as far as `reach`.
    pub(super) fn serves(self, other: Self, reach: usize, located: Located) -> bool {
        (self.address, self.len, self.place) == (other.address, other.len, other.place)
            && located.extent.is_none_or(|extent| reach <= extent)
    }

    /// The extent is exact if it is below `reach`.
    pub(super) fn locate(self, reach: usize) -> Result<Located> {
        let on_host = Located { address: self.address, extent: self.len, copier: None, user: None };
        if self.address == 0 {
            return Ok(Located { extent: Some(0), ..on_host });
        }
        match (self.place, self.len) {
            (Place::Card(card), Some(_)) => return Ok(Located { copier: Some(card), user: Some(card), ..on_host }),
            (Place::InUse, _) => {
                let why = "another thread has used the buffer, and the card cannot be waited for, as during a capture";
                return Err(Error::Invalid(why.into()));
            }
            _ => {}
        }
        let registered = self.len.is_none().then(|| REGISTERED.read().get(&self.address).copied()).flatten();
        let found = match (self.place != Place::PlainHost).then(|| residency(self.address)) {
            None | Some(Err(Error::NoCard(_))) => return Ok(Located { extent: self.len.or(registered), ..on_host }),
            Some(found) => found?,
        };
        let extent = match self.len {
            Some(len) => Some(len),
            None => extent(self.address, found, reach)?.into_iter().chain(registered).min(),
        };
        let user = (found.kind != Kind::Pageable).then(|| found.card.map_or_else(Card::current, Ok)).transpose()?;
        Ok(Located { extent, copier: user.filter(|_| found.kind != Kind::Pinned), user, ..on_host })
    }
}

impl Part {
    pub(super) fn reach(self) -> usize {
        self.buffer_offset.saturating_add(self.size)
    }
}

impl Located {
    pub fn at_most(self, bytes: usize) -> usize {
        self.extent.map_or(bytes, |extent| extent.min(bytes))
    }

    pub fn check(self, part: Part) -> Result {
        let (Part { size, file_offset, buffer_offset }, address) = (part, self.address);
        if file_offset.checked_add(size as u64).is_none_or(|end| end > i64::MAX as u64) {
            return Err(Error::Invalid(format!("{size} bytes at file offset {file_offset} pass the largest offset")));
        }
        let problem = match (buffer_offset.checked_add(size), self.extent) {
            (Some(end), Some(extent)) if end <= extent => return Ok(()),
            (Some(end), None) if is_mapped(address, end) => return Ok(()),
            (_, Some(0)) => "is empty, null or freed".into(),
            (_, Some(extent)) => format!("has {extent}"),
            (_, None) => "is not mapped that far; it may be freed".into(),
        };
        Err(Error::Invalid(format!(
            "{size} bytes at offset {buffer_offset} do not fit: the buffer at {address:#x} {problem}"
        )))
    }
}

fn is_mapped(address: Address, bytes: usize) -> bool {
    let before = address as usize % rustix::param::page_size();
    // SAFETY: with this flag the call only looks the range up.
    let ask = |length| unsafe { libc::msync((address as usize - before) as *mut _, length, libc::MS_ASYNC) } == 0;
    bytes <= isize::MAX as usize && ask(bytes + before)
}

/// Ends the buffer at exactly `address` after `len` bytes, until [`deregister`]. That is all that it does: IO needs no
/// registration, and is no faster for one. Tells whether the address was new.
pub fn register(address: Address, len: usize) -> Result<bool> {
    if REGISTERED.read().contains_key(&address) {
        return Ok(false);
    }
    Span::at(address).check(Part::new(len.max(1), 0))?;
    let mut registered = REGISTERED.write();
    let is_new = !registered.contains_key(&address);
    registered.entry(address).or_insert(len);
    Ok(is_new)
}

/// Tells whether the address was registered.
pub fn deregister(address: Address) -> bool {
    REGISTERED.write().remove(&address).is_some()
}
