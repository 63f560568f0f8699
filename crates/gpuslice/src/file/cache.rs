//! Whether a file's bytes are in the page cache. A wrong answer costs only speed.

use memmap2::{MmapOptions, MmapRaw};

use super::File;

/// A mapping that is never touched. It sees through overlay file systems, and starts no read-ahead.
pub struct CacheView(Option<MmapRaw>);

impl CacheView {
    pub fn of(file: &File) -> Self {
        Self(MmapOptions::new().map_raw_read_only(file.cached()).ok())
    }

    /// The kernel says yes to a process that neither owns the file nor may write it.
    pub fn has(&self, offset: u64) -> bool {
        let page = offset as usize - offset as usize % rustix::param::page_size();
        let Some(mapping) = self.0.as_ref().filter(|mapping| page < mapping.len()) else { return true };
        let mut is_there = 1u8;
        // SAFETY: the page lies in the mapping, and the answer for one page is one byte.
        unsafe { libc::mincore(mapping.as_mut_ptr().add(page).cast(), 1, &mut is_there) };
        is_there & 1 != 0
    }
}
