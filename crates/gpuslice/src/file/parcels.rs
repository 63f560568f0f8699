//! Cuts requests into parcels, each of which fits a slot of a lane. Pure logic.

use std::ops::Range;

use super::{BLOCK, Direction};
use crate::{Address, Card};

#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub request: usize,
    pub offset: u64,
    pub address: Address,
    pub len: usize,
    /// The start of its buffer. A copy may span pieces of one buffer only.
    pub buffer: Address,
}

/// What the pieces of a parcel have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Way {
    pub direction: Direction,
    /// Its place among the job's files.
    pub file: usize,
    pub copier: Option<Card>,
}

#[derive(Clone, Copy)]
pub struct Parcel<'a> {
    pub way: Way,
    pub pieces: &'a [Piece],
}

#[derive(Default)]
pub struct Parcels {
    pieces: Vec<Piece>,
    parcels: Vec<(Way, Range<usize>)>,
    /// What is left of the last.
    room: usize,
}

impl Piece {
    /// The bytes before it in its first block.
    pub fn lead(&self) -> usize {
        self.offset as usize % BLOCK
    }

    /// The size of the whole blocks that hold it.
    pub fn window(&self) -> usize {
        (self.lead() + self.len).next_multiple_of(BLOCK)
    }

    pub fn is_aligned(&self) -> bool {
        self.window() == self.len
    }
}

impl Parcels {
    /// `capacity` is a multiple of the block. Gives the number of pieces that `rest` has become.
    pub fn add(&mut self, way: Way, mut rest: Piece, capacity: usize) -> usize {
        let before = self.pieces.len();
        while rest.len > 0 {
            if self.room == 0 || self.parcels.last().is_none_or(|last| last.0 != way) {
                self.parcels.push((way, self.pieces.len()..self.pieces.len()));
                self.room = capacity;
            }
            let piece = Piece { len: rest.len.min(self.room - rest.lead()), ..rest };
            self.room -= piece.window();
            self.pieces.push(piece);
            self.parcels.last_mut().into_iter().for_each(|last| last.1.end += 1);
            let step = piece.len as u64;
            rest =
                Piece { offset: rest.offset + step, address: rest.address + step, len: rest.len - piece.len, ..rest };
        }
        self.pieces.len() - before
    }

    pub fn len(&self) -> usize {
        self.parcels.len()
    }

    pub fn get(&self, at: usize) -> Option<Parcel<'_>> {
        self.parcels.get(at).map(|(way, range)| Parcel { way: *way, pieces: &self.pieces[range.clone()] })
    }
}

impl Parcel<'_> {
    pub fn bytes(self) -> usize {
        self.pieces.iter().map(|piece| piece.len).sum()
    }
}
