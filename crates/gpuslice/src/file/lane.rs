//! The pinned memory that bytes pass through on their way to a card. There is a fixed most of it.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, LazyLock};

use parking_lot::{Condvar, Mutex};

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
    memory: Buffer<'static>,
    pub streams: [Stream; 2],
    /// Whether a kernel finds the slots at the host's addresses.
    pub is_mapped: bool,
    pub ring: LazyLock<Option<Ring>>,
}

#[derive(Default)]
struct Stock {
    idle: Vec<Lane>,
    /// The card of each lane that exists.
    made: Vec<Card>,
}

static STOCK: Mutex<Stock> = Mutex::new(Stock { idle: Vec::new(), made: Vec::new() });
static RETURNED: Condvar = Condvar::new();

/// Goes back to the stock when dropped.
pub struct Lease(Option<Lane>);

pub fn pinned(card: Card, bytes: usize) -> Result<Buffer<'static>> {
    Buffer::new(Arc::new(HugePinned::new(card)), bytes, StreamRef::DEFAULT)
}

impl Lane {
    /// Waits if the card has all its lanes, and none is idle.
    pub fn lease(card: Card) -> Result<Lease> {
        let mut stock = STOCK.lock();
        loop {
            // The last to return is the likeliest to be in a cache.
            if let Some(at) = stock.idle.iter().rposition(|lane| lane.card() == card) {
                return Ok(Lease(Some(stock.idle.remove(at))));
            }
            if stock.made.iter().filter(|&&other| other == card).count() < MOST {
                break;
            }
            RETURNED.wait(&mut stock);
        }
        stock.made.push(card);
        drop(stock);
        Self::new(card).map(|lane| Lease(Some(lane))).inspect_err(|_| {
            let made = &mut STOCK.lock().made;
            made.iter().position(|&other| other == card).map(|at| made.swap_remove(at));
            RETURNED.notify_all();
        })
    }

    fn new(card: Card) -> Result<Self> {
        let streams = [Stream::new(card)?, Stream::new(card)?];
        let memory = pinned(card, 2 * STRIDE)?;
        let is_mapped =
            DeviceView::new(memory.address(), memory.len(), card).is_ok_and(|it| it.address() == memory.address());
        Ok(Self { memory, streams, is_mapped, ring: LazyLock::new(Ring::new) })
    }

    pub fn card(&self) -> Card {
        self.memory.card()
    }

    pub fn slot(&self, which: usize) -> Address {
        self.memory.address() + (which * STRIDE) as u64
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
