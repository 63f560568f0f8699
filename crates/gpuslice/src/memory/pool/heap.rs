//! A set of address ranges, from which blocks are taken and to which they return in constant time. Pure logic.
//!
//! Free blocks are in bins that are indexed like a float, with a bit for each bin that has any. Neighbours are linked,
//! so a block that returns is joined with them at once. Ranges can also enter and leave the heap, to move elsewhere.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::Address;
use crate::memory::ALIGNMENT;

/// No block is larger.
pub const MOST: u64 = 1 << 47;
const MANTISSA_BITS: u32 = 5;
const WORDS: usize = 19;
const NONE: NodeId = 0;
/// In the place of the link to the previous free block.
const TAKEN: NodeId = NodeId::MAX;
/// An empty node at an end of a range, where another may join it.
const EDGE: NodeId = NodeId::MAX - 1;
/// The same at an end of a chunk, which nothing joins.
const SEAM: NodeId = NodeId::MAX - 2;

pub type NodeId = u32;

/// A range on its way between heaps.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    pub range: Range<Address>,
    /// Whether a chunk begins with it, and whether one ends with it.
    pub seams: [bool; 2],
}

impl From<Range<Address>> for Piece {
    fn from(range: Range<Address>) -> Self {
        Self { range, seams: [false; 2] }
    }
}

pub fn size_of_range(range: &Range<Address>) -> u64 {
    range.end.saturating_sub(range.start)
}

/// The whole pages within a range, which may be none.
pub fn whole_pages(range: &Range<Address>, page: u64) -> Range<Address> {
    range.start.next_multiple_of(page)..range.end / page * page
}

#[derive(Clone, Copy, Default)]
struct Node {
    start: Address,
    size: u64,
    before: NodeId,
    after: NodeId,
    previous_free: NodeId,
    next_free: NodeId,
}

pub struct Heap {
    /// The first stands for none, and takes the writes to it.
    nodes: Vec<Node>,
    unused: Vec<NodeId>,
    bins: Box<[NodeId; WORDS * 64]>,
    filled_bins: [u64; WORDS],
    filled_words: u32,
    /// The edges at which ranges begin and end, by address.
    edges: [FxHashMap<Address, NodeId>; 2],
}

impl Default for Heap {
    fn default() -> Self {
        Self {
            nodes: vec![Node { previous_free: TAKEN, ..Node::default() }],
            unused: Vec::new(),
            bins: Box::new([NONE; WORDS * 64]),
            filled_bins: [0; WORDS],
            filled_words: 0,
            edges: Default::default(),
        }
    }
}

#[inline]
fn bin_of(size: u64) -> usize {
    let units = size / ALIGNMENT as u64;
    let exponent = (units | 1 << MANTISSA_BITS).ilog2() - MANTISSA_BITS;
    ((u64::from(exponent) << MANTISSA_BITS) + (units >> exponent)) as usize
}

impl Heap {
    #[inline]
    fn node(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id as usize]
    }

    #[inline]
    pub fn range(&self, id: NodeId) -> Range<Address> {
        let Node { start, size, .. } = self.nodes[id as usize];
        start..start + size
    }

    #[inline]
    fn is_free(&self, id: NodeId) -> bool {
        self.nodes[id as usize].previous_free < SEAM
    }

    pub fn has_free(&self) -> bool {
        self.filled_words != 0
    }

    /// Whether it has no range at all.
    pub fn is_empty(&self) -> bool {
        self.nodes.len() == self.unused.len() + 1
    }

    /// Makes a node that is not free, between two others.
    #[inline]
    fn insert(&mut self, range: Range<Address>, before: NodeId, after: NodeId, state: NodeId) -> NodeId {
        let node = Node {
            start: range.start,
            size: range.end - range.start,
            before,
            after,
            previous_free: state,
            next_free: NONE,
        };
        let id = self.unused.pop().unwrap_or_else(|| {
            self.nodes.push(node);
            (self.nodes.len() - 1) as NodeId
        });
        *self.node(id) = node;
        self.node(before).after = id;
        self.node(after).before = id;
        id
    }

    #[inline]
    fn delete(&mut self, id: NodeId) {
        let Node { before, after, .. } = *self.node(id);
        self.node(before).after = after;
        self.node(after).before = before;
        self.unused.push(id);
    }

    #[inline]
    fn list(&mut self, id: NodeId) {
        let bin = bin_of(self.node(id).size);
        let next = std::mem::replace(&mut self.bins[bin], id);
        (self.node(id).previous_free, self.node(id).next_free) = (NONE, next);
        if next != NONE {
            self.node(next).previous_free = id;
        }
        self.filled_bins[bin / 64] |= 1 << (bin % 64);
        self.filled_words |= 1 << (bin / 64);
    }

    #[inline]
    fn unlist(&mut self, id: NodeId) {
        let Node { size, previous_free, next_free, .. } = *self.node(id);
        self.node(id).previous_free = TAKEN;
        if next_free != NONE {
            self.node(next_free).previous_free = previous_free;
        }
        if previous_free != NONE {
            self.node(previous_free).next_free = next_free;
            return;
        }
        let bin = bin_of(size);
        self.bins[bin] = next_free;
        self.filled_bins[bin / 64] &= !(u64::from(next_free == NONE) << (bin % 64));
        self.filled_words &= !(u32::from(self.filled_bins[bin / 64] == 0) << (bin / 64));
    }

    #[inline]
    fn filled_bin_from(&self, bin: usize) -> Option<usize> {
        let in_word = self.filled_bins[bin / 64] >> (bin % 64);
        if in_word != 0 {
            return Some(bin + in_word.trailing_zeros() as usize);
        }
        let later = self.filled_words >> (bin / 64) >> 1;
        let word = (later != 0).then(|| bin / 64 + 1 + later.trailing_zeros() as usize)?;
        Some(word * 64 + self.filled_bins[word].trailing_zeros() as usize)
    }

    /// `size` is a multiple of the alignment, from 1 to [`MOST`]. A block within 3% of it may be overlooked.
    #[inline]
    pub fn take(&mut self, size: u64) -> Option<NodeId> {
        let bin = bin_of(size);
        let near = self.bins[bin];
        let id = if self.node(near).size >= size { near } else { self.bins[self.filled_bin_from(bin + 1)?] };
        let start = self.node(id).start;
        Some(self.carve(id, start..start + size))
    }

    /// The free blocks of `size` or more, from the smallest bin up.
    pub fn free_from(&self, size: u64) -> impl Iterator<Item = (NodeId, Range<Address>)> {
        let bins = std::iter::successors(self.filled_bin_from(bin_of(size)), |bin| self.filled_bin_from(bin + 1));
        let next = |&id: &NodeId| Some(self.nodes[id as usize].next_free).filter(|&next| next != NONE);
        let ids = bins.flat_map(move |bin| std::iter::successors(Some(self.bins[bin]), next));
        ids.map(|id| (id, self.range(id))).filter(move |(_, range)| size_of_range(range) >= size)
    }

    /// The free bytes at the end of a range that ends at `address`.
    pub fn free_before(&self, address: Address) -> u64 {
        let last = self.edges[1].get(&address).map(|&edge| self.nodes[edge as usize].before);
        last.filter(|&last| self.is_free(last)).map_or(0, |last| self.nodes[last as usize].size)
    }

    /// Takes `part` of the free block `id`.
    #[inline]
    pub fn carve(&mut self, id: NodeId, part: Range<Address>) -> NodeId {
        self.unlist(id);
        let (whole, Node { before, after, .. }) = (self.range(id), *self.node(id));
        (self.node(id).start, self.node(id).size) = (part.start, part.end - part.start);
        if whole.start < part.start {
            let rest = self.insert(whole.start..part.start, before, id, TAKEN);
            self.list(rest);
        }
        if part.end < whole.end {
            let rest = self.insert(part.end..whole.end, id, after, TAKEN);
            self.list(rest);
        }
        id
    }

    #[inline]
    pub fn put(&mut self, id: NodeId) {
        let Node { before, after, .. } = *self.node(id);
        for neighbour in [before, after] {
            if self.is_free(neighbour) {
                self.unlist(neighbour);
                self.delete(neighbour);
                let Node { start, size, .. } = *self.node(neighbour);
                let joined = self.node(id);
                (joined.start, joined.size) = (joined.start.min(start), joined.size + size);
            }
        }
        self.list(id);
    }

    /// Adds a free range, which joins those that it touches.
    pub fn give(&mut self, Piece { range, seams }: Piece) {
        let touched = |heap: &mut Self, side: usize, address| {
            let edge = if seams[side] { None } else { heap.edges[1 - side].remove(&address) }?;
            heap.unused.push(edge);
            Some(if side == 0 { heap.node(edge).before } else { heap.node(edge).after })
        };
        let neighbours = [touched(self, 0, range.start), touched(self, 1, range.end)];
        let id = self.insert(range.clone(), neighbours[0].unwrap_or(NONE), neighbours[1].unwrap_or(NONE), TAKEN);
        for (side, address) in [range.start, range.end].into_iter().enumerate() {
            if neighbours[side].is_none() {
                self.close(side, address, id, seams[side]);
            }
        }
        self.put(id);
    }

    /// Makes `id` the first (side 0) or the last block of its range.
    fn close(&mut self, side: usize, address: Address, id: NodeId, is_seam: bool) {
        let (before, after) = if side == 0 { (NONE, id) } else { (id, NONE) };
        let edge = self.insert(address..address, before, after, if is_seam { SEAM } else { EDGE });
        if !is_seam {
            self.edges[side].insert(address, edge);
        }
    }

    /// Has `part` of the free block `id` leave the heap.
    pub fn extract(&mut self, id: NodeId, part: Range<Address>) -> Piece {
        self.carve(id, part.clone());
        let (Node { before, after, .. }, mut seams) = (*self.node(id), [false; 2]);
        for (side, (neighbour, address)) in [(before, part.start), (after, part.end)].into_iter().enumerate() {
            match self.node(neighbour).previous_free {
                state @ (EDGE | SEAM) => {
                    seams[side] = state == SEAM;
                    self.edges[side].remove(&address);
                    self.unused.push(neighbour);
                }
                _ => self.close(1 - side, address, neighbour, false),
            }
        }
        self.unused.push(id);
        Piece { range: part, seams }
    }

    /// Has the parts that `choose` picks of the free blocks of `size` or more leave the heap.
    pub fn extract_all(&mut self, size: u64, mut choose: impl FnMut(Range<Address>) -> Range<Address>) -> Vec<Piece> {
        let chosen: Vec<_> = self.free_from(size).map(|(id, range)| (id, choose(range))).collect();
        chosen.into_iter().filter(|(_, part)| !part.is_empty()).map(|(id, part)| self.extract(id, part)).collect()
    }
}
