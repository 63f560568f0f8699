//! The pinned memory that bytes pass through on their way to a card. There is a fixed most of it.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, LazyLock};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::ring::Ring;
use crate::memory::{Buffer, HugePinned};
use crate::residency::DeviceView;
use crate::{Address, Card, Result, Stream, StreamRef};

/// Two fill a huge page, and fit a core's cache.
const STRIDE: usize = 1 << 20;
/// The rest is room to align the bytes.
pub const SLOT: usize = STRIDE - super::BLOCK;
/// For each card. A few more than the crew has threads, so that a small request need not wait for a large one.
const MOST: usize = super::crew::MOST + 4;

/// One thread fills a slot while the card copies the other.
pub struct Lane {
    slots: Slots,
    pub streams: [Stream; 2],
    pub ring: LazyLock<Option<Ring>>,
}

/// A lane's part of a block.
#[derive(Clone)]
struct Slots {
    block: Arc<Buffer<'static>>,
    offset: usize,
    is_mapped: bool,
}

struct Stock {
    idle: Vec<Lane>,
    /// Those that no lane has yet.
    spare: Vec<Slots>,
    /// The card of each lane whose slots exist.
    made: Vec<Card>,
    /// The cards for which a thread is pinning more.
    pinning: Vec<Card>,
}

static STOCK: Mutex<Stock> =
    Mutex::new(Stock { idle: Vec::new(), spare: Vec::new(), made: Vec::new(), pinning: Vec::new() });
static RETURNED: Condvar = Condvar::new();

/// Goes back to the stock when dropped.
pub struct Lease(Option<Lane>);

pub fn pinned(card: Card, bytes: usize) -> Result<Buffer<'static>> {
    Buffer::new(Arc::new(HugePinned::new(card)), bytes, StreamRef::DEFAULT)
}

impl Slots {
    /// In one block, since the driver pins one block at a time, and takes far longer for each than for its bytes.
    fn several(card: Card, count: usize) -> Result<impl Iterator<Item = Self>> {
        let block = Arc::new(pinned(card, count * 2 * STRIDE)?);
        let view = DeviceView::new(block.address(), block.len(), card);
        let is_mapped = view.is_ok_and(|it| it.address() == block.address());
        Ok((0..count).map(move |at| Self { block: block.clone(), offset: at * 2 * STRIDE, is_mapped }))
    }
}

impl Lane {
    /// For one of a job's `threads`. Waits if the card has all its lanes, and none is idle.
    pub fn lease(card: Card, threads: usize) -> Result<Lease> {
        let mut stock = STOCK.lock();
        loop {
            // The last to return is the likeliest to be in a cache.
            if let Some(at) = stock.idle.iter().rposition(|lane| lane.card() == card) {
                return Ok(Lease(Some(stock.idle.remove(at))));
            }
            if let Some(at) = stock.spare.iter().position(|slots| slots.block.card() == card) {
                let slots = stock.spare.swap_remove(at);
                let lane = MutexGuard::unlocked(&mut stock, || Self::new(slots.clone()));
                return lane.map(|lane| Lease(Some(lane))).inspect_err(|_| {
                    stock.spare.push(slots);
                    RETURNED.notify_all();
                });
            }
            let made = stock.made.iter().filter(|&&other| other == card).count();
            if made == MOST || stock.pinning.contains(&card) {
                RETURNED.wait(&mut stock);
                continue;
            }
            let count = threads.saturating_sub(made).clamp(1, MOST - made);
            stock.pinning.push(card);
            let fresh = MutexGuard::unlocked(&mut stock, || Slots::several(card, count));
            stock.pinning.retain(|&other| other != card);
            RETURNED.notify_all();
            stock.spare.extend(fresh?);
            stock.made.extend(std::iter::repeat_n(card, count));
        }
    }

    fn new(slots: Slots) -> Result<Self> {
        let card = slots.block.card();
        Ok(Self { slots, streams: [Stream::new(card)?, Stream::new(card)?], ring: LazyLock::new(Ring::new) })
    }

    fn card(&self) -> Card {
        self.slots.block.card()
    }

    /// Whether a kernel finds the slots at the host's addresses.
    pub fn is_mapped(&self) -> bool {
        self.slots.is_mapped
    }

    pub fn slot(&self, which: usize) -> Address {
        self.slots.block.address() + (self.slots.offset + which * STRIDE) as u64
    }
}

impl Deref for Lease {
    type Target = Lane;

    fn deref(&self) -> &Lane {
        self.0.as_ref().expect("only the drop takes it")
    }
}

impl DerefMut for Lease {
    fn deref_mut(&mut self) -> &mut Lane {
        self.0.as_mut().expect("only the drop takes it")
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        STOCK.lock().idle.extend(self.0.take());
        RETURNED.notify_all();
    }
}
