//! A [`Layout`] in memory: a slice's own file, or a private copy of one.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use memmap2::{MmapMut, MmapOptions, MmapRaw};

use crate::layout::Layout;

pub struct Mapped(MmapRaw);

/// # Safety
/// `start` is that of a page-aligned mapping of a whole `Layout`, which outlives `'a`.
#[inline]
unsafe fn view<'a>(start: *const u8) -> &'a Layout {
    // SAFETY: the fields are all atomics, so any content is valid and other processes may write to it.
    unsafe { &*start.cast() }
}

impl Mapped {
    pub const BYTES: u64 = size_of::<Layout>() as u64;

    /// The file must be [`Self::BYTES`] long. The mapping keeps the locks of `file` alive.
    pub fn shared(file: &File) -> io::Result<Self> {
        MmapOptions::new().len(size_of::<Layout>()).map_raw(file).map(Self)
    }

    /// For a file of somebody else's, whose truncation would kill a process that had mapped it. Only the parts in use
    /// are read, and the rest is zero.
    pub fn copy_of(file: &File) -> io::Result<Self> {
        const ACCOUNT: usize = offset_of!(Layout, account);
        let mut copy = MmapOptions::new().len(size_of::<Layout>()).map_anon()?;
        let read = |copy: &mut MmapMut, part: Range<usize>| file.read_at(&mut copy[part.clone()], part.start as u64);
        read(&mut copy, 0..ACCOUNT + 2 * size_of::<u64>())?;
        // SAFETY: the mapping was made above, and is not written while it is viewed.
        for part in unsafe { view(copy.as_ptr()) }.account.bytes_in_use() {
            read(&mut copy, ACCOUNT + part.start..ACCOUNT + part.end)?;
        }
        Ok(Self(copy.into()))
    }
}

impl std::ops::Deref for Mapped {
    type Target = Layout;

    #[inline]
    fn deref(&self) -> &Layout {
        // SAFETY: both constructors map a whole `Layout`, which lives as long as `self`.
        unsafe { view(self.0.as_ptr()) }
    }
}
