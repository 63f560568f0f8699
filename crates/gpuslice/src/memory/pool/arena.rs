//! The part of a pool that one stream draws on. What the stream frees it may reuse at once, and others only after a fence.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::allowance::Allowance;
use super::heap::{Heap, NodeId};
use crate::memory::ALIGNMENT;
use crate::{Address, Card, Event, Result, StreamRef};

/// What tells a stream from all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    /// No stream has the arena.
    Vacant,
    /// A stream that is never destroyed, or whose vendor has no ids, and waits for a stream's work when it destroys it.
    Handle(usize),
    Id(u64),
    Thread(u64),
    /// A stream within one capture.
    Graph {
        capture: u64,
        handle: usize,
    },
}

impl Key {
    pub const DEFAULT: Self = Self::Handle(0);
}

/// Set once a graph, and all that was made from it, is gone.
pub type GraphEnd = Arc<AtomicBool>;

#[derive(Clone, Copy)]
pub struct Block {
    pub bytes: usize,
    /// `None` if it has an [`Intricacy`].
    pub node: Option<std::num::NonZero<NodeId>>,
}

/// What few blocks have.
#[derive(Default)]
pub struct Intricacy {
    pub nodes: Vec<NodeId>,
    /// Whether the block's address is a second one for the pages of its nodes.
    pub is_stitched: bool,
    pub other_streams: Vec<StreamRef<'static>>,
}

/// A freed block that other streams or graphs may still use.
pub struct Waiting {
    pub address: Address,
    pub block: Intricacy,
    pub events: Vec<Event>,
    pub graphs: Vec<GraphEnd>,
}

#[repr(align(128))]
pub struct Arena {
    pub key: Key,
    pub heap: Heap,
    pub live: FxHashMap<Address, Block>,
    pub live_bytes: usize,
    pub intricacies: FxHashMap<Address, Intricacy>,
    /// Those that wait only for events, from the oldest.
    pub waiting: VecDeque<Waiting>,
    pub waiting_for_graphs: Vec<Waiting>,
    /// Counts the frees, to tell whether there was one while the arena was unlocked.
    pub frees: u64,
    pub graph: Option<GraphEnd>,
    pub robbed_at: Option<Instant>,
    /// Whether all uses of the free blocks come before `fence`, or are over if there is none.
    pub is_fenced: bool,
    pub fence: Option<Arc<Event>>,
    fences: Allowance,
}

impl Default for Arena {
    fn default() -> Self {
        Self {
            key: Key::Vacant,
            heap: Heap::default(),
            live: FxHashMap::default(),
            live_bytes: 0,
            intricacies: FxHashMap::default(),
            waiting: VecDeque::new(),
            waiting_for_graphs: Vec::new(),
            frees: 0,
            graph: None,
            robbed_at: None,
            is_fenced: true,
            fence: None,
            // An event costs about 200 ns.
            fences: Allowance::new(1024, Duration::from_micros(10)),
        }
    }
}

impl Arena {
    #[inline]
    pub fn take(&mut self, bytes: usize) -> Option<Address> {
        self.heap.take(bytes.next_multiple_of(ALIGNMENT) as u64).map(|node| self.admit(node, bytes))
    }

    #[inline]
    pub fn admit(&mut self, node: NodeId, bytes: usize) -> Address {
        self.list(self.heap.range(node).start, Block { bytes, node: node.try_into().ok() })
    }

    #[inline]
    pub fn list(&mut self, address: Address, block: Block) -> Address {
        self.live_bytes += block.bytes;
        self.live.insert(address, block);
        address
    }

    /// Makes a live block one with an [`Intricacy`].
    pub fn intricacy(&mut self, address: Address) -> Option<&mut Intricacy> {
        let node = self.live.get_mut(&address)?.node.take();
        let intricacy = self.intricacies.entry(address).or_default();
        intricacy.nodes.extend(node.map(NodeId::from));
        Some(intricacy)
    }

    /// To be called when `stream`, the arena's own, has freed a block. Another thread cannot fence it later, since it
    /// may be destroyed or capturing by then. So it is fenced now, unless its frees come in a flood.
    #[inline]
    pub fn note_free(&mut self, card: Card, stream: StreamRef<'_>) {
        (self.is_fenced, self.frees) = (false, self.frees + 1);
        if self.key == Key::DEFAULT || self.graph.is_some() {
            return;
        }
        if self.fences.spend(1) || self.frees.is_multiple_of(32) && self.fences.update().spend(1) {
            // If this fails, the blocks stay the stream's own.
            let _ = self.place_fence(card, stream);
            if !self.fences.has(1) {
                self.fences.update();
            }
        }
    }

    #[inline(never)]
    pub fn place_fence(&mut self, card: Card, stream: StreamRef<'_>) -> Result {
        let fence = self.fence.take().map_or_else(|| Event::new(card).map(Arc::new), Ok)?;
        self.fence.insert(fence).record(stream).map(|()| self.is_fenced = true)
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty() || !self.waiting_for_graphs.is_empty()
    }

    pub fn is_of_living_graph(&self) -> bool {
        self.graph.as_ref().is_some_and(|ended| !ended.load(Acquire))
    }

    pub fn is_unused(&self) -> bool {
        self.heap.is_empty() && self.live.is_empty() && !self.has_waiting()
    }
}
