//! Checks requests, and cuts them into parcels.

use std::borrow::Borrow;
use std::collections::hash_map::Entry;
use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::cache::CacheView;
use super::parcels::{Parcels, Piece, Way};
use super::span::Located;
use super::tally::Tally;
use super::{BLOCK, Direction, File, Part, lane};
use crate::Result;

/// A smaller parcel is not worth waking a thread for, and a smaller job not worth a look at the page cache.
pub const SMALL: usize = 256 << 10;

/// A request whose memory is located.
pub(super) type Placed<F> = (Direction, F, Located, Part);

pub(super) struct Plan {
    pub files: Vec<(File, OnceLock<CacheView>)>,
    pub parcels: Parcels,
    pub bytes: usize,
}

impl Plan {
    pub fn of(requests: impl IntoIterator<Item = Result<Placed<impl Borrow<File>>>>, threads: usize) -> (Self, Tally) {
        let (mut files, mut sizes, mut known) = (Vec::<(File, _)>::new(), Vec::new(), FxHashMap::default());
        let (mut tally, mut wholes) = (Tally::default(), Vec::new());
        for (request, placed) in requests.into_iter().enumerate() {
            let checked = placed.and_then(|(direction, file, located, part)| {
                let file: &File = file.borrow();
                located.check(part).and(file.check_rights(direction))?;
                if let Entry::Vacant(entry) = known.entry(file.handle()) {
                    sizes.push(file.size()?);
                    entry.insert(files.len());
                    files.push((file.clone(), OnceLock::new()));
                }
                let (file, buffer) = (known[&file.handle()], located.address);
                let len = if direction == Direction::Read { part.within(sizes[file]) } else { part.size };
                let (offset, address) = (part.file_offset, buffer + part.buffer_offset as u64);
                wholes.push((
                    Way { direction, file, copier: located.copier },
                    Piece { request, offset, address, len, buffer },
                ));
                Ok(len)
            });
            tally.push(checked);
        }
        let bytes = wholes.iter().fold(0usize, |sum, (_, whole)| sum.saturating_add(whole.len));
        // Each thread gets a few parcels, so that its copies overlap its reads.
        let capacity = (bytes / threads / 4).clamp(SMALL, lane::SLOT).next_multiple_of(BLOCK);
        let mut parcels = Parcels::default();
        for (way, whole) in wholes {
            tally.expect_pieces(whole.request, parcels.add(way, whole, capacity));
        }
        (Self { files, parcels, bytes }, tally)
    }
}
