//! Versions, properties and settings. The engine needs no tuning, so a setting is only kept and shown again. The one
//! with an effect is the limit of a batch.

use std::ffi::{CStr, CString, c_char};

use parking_lot::Mutex;

use crate::driver::is_open;
use crate::status::*;

const CUFILE_VERSION: [u32; 2] = [1, 20];
const HIPFILE_VERSION: [u32; 3] = [0, 2, 0];
/// Batches, streams and parallel IO.
const FEATURES: u32 = 0b1110;
const DIRECT_IO_KIB: usize = 5;
const CACHE_KIB: usize = 6;
const BUFFER_CACHE_KIB: usize = 7;
const PINNED_KIB: usize = 8;
const BATCH_SIZE: usize = 9;
const POLL_KIB: usize = 10;
const BATCH_MILLISECONDS: usize = 11;
const POLLS: usize = 0;
const COMPATIBILITY_MODE: usize = 1;
const LARGEST_BATCH: usize = 256;

struct Settings {
    sizes: [usize; 12],
    switches: [bool; 14],
    texts: [Option<CString>; 4],
    /// The sizes and the counts of each kind of slab.
    slabs: [Vec<[usize; 2]>; 2],
}

static SETTINGS: Mutex<Settings> = Mutex::new(Settings {
    sizes: [0, 128, 4, 8 << 10, 4, 16 << 10, 128 << 10, 1 << 10, u32::MAX as usize, 128, 4, 5],
    // Compatibility mode, parallel IO and host memory.
    switches: [false, true, false, false, true, false, true, false, false, false, false, false, false, false],
    texts: [const { None }; 4],
    slabs: [const { Vec::new() }; 2],
});

/// cuFile's has 32 bits for the sizes of the caches, and hipFile's 64.
#[repr(C)]
pub struct Properties<Size> {
    version: [u32; 2],
    poll_and_direct_io_kib: [u64; 2],
    status_control_and_features: [u32; 3],
    cache_buffer_and_pinned_kib: [Size; 3],
    batch_size_and_milliseconds: [u32; 2],
}

const _: () = assert!(size_of::<Properties<u32>>() == 56 && size_of::<Properties<u64>>() == 72);

fn properties<Size>(size: fn(usize) -> Size) -> Properties<Size> {
    let Settings { sizes, switches, .. } = *SETTINGS.lock();
    Properties {
        version: CUFILE_VERSION,
        poll_and_direct_io_kib: [POLL_KIB, DIRECT_IO_KIB].map(|which| sizes[which] as u64),
        status_control_and_features: [
            0,
            u32::from(switches[POLLS]) | u32::from(switches[COMPATIBILITY_MODE]) << 1,
            FEATURES,
        ],
        cache_buffer_and_pinned_kib: [CACHE_KIB, BUFFER_CACHE_KIB, PINNED_KIB].map(|which| size(sizes[which])),
        batch_size_and_milliseconds: [BATCH_SIZE, BATCH_MILLISECONDS].map(|which| narrow(sizes[which])),
    }
}

fn narrow(size: usize) -> u32 {
    size.try_into().unwrap_or(u32::MAX)
}

pub fn batch_limit() -> usize {
    SETTINGS.lock().sizes[BATCH_SIZE]
}

fn range_of(which: usize) -> Outcome<[usize; 2]> {
    SETTINGS.lock().sizes.get(which).ok_or(INVALID_VALUE)?;
    Ok(if which == BATCH_SIZE { [1, LARGEST_BATCH] } else { [0, usize::MAX] })
}

fn set_size(which: usize, value: usize) -> Outcome {
    let [least, most] = range_of(which)?;
    (least..=most).contains(&value).then(|| SETTINGS.lock().sizes[which] = value).ok_or(OVER_LIMIT)
}

fn before_opening(change: impl FnOnce() -> Outcome) -> Status {
    status(|| if is_open() { Err(ALREADY_OPEN) } else { change() })
}

unsafe fn set_slabs(kind: usize, sizes: *const usize, counts: *const usize, len: i32) -> Status {
    before_opening(|| {
        (!sizes.is_null() && !counts.is_null() && len > 0).then_some(()).ok_or(INVALID_VALUE)?;
        // SAFETY: the C caller passes this many.
        let slab = |at| unsafe { [*sizes.add(at), *counts.add(at)] };
        SETTINGS.lock().slabs[kind] = (0..len as usize).map(slab).collect();
        Ok(())
    })
}

unsafe fn get_slabs(kind: usize, sizes: *mut usize, counts: *mut usize, len: i32) -> Status {
    status(|| {
        let slabs = &SETTINGS.lock().slabs[kind];
        (!sizes.is_null() && !counts.is_null() && len as usize == slabs.len()).then_some(()).ok_or(INVALID_VALUE)?;
        for (at, &[size, count]) in slabs.iter().enumerate() {
            // SAFETY: the C caller has room for this many.
            unsafe { (*sizes.add(at), *counts.add(at)) = (size, count) };
        }
        Ok(())
    })
}

exports! {
    cuFileGetVersion(out: Option<&mut u32>) -> Status {
        status(|| give(out, 1000 * CUFILE_VERSION[0] + 10 * CUFILE_VERSION[1]))
    }
    hipFileGetVersion(major: Option<&mut u32>, minor: Option<&mut u32>, patch: Option<&mut u32>) -> Status {
        // Each may be null.
        [major, minor, patch].into_iter().zip(HIPFILE_VERSION).for_each(|(out, part)| _ = give(out, part));
        status(|| Ok(()))
    }
    cuFileDriverGetProperties(out: Option<&mut Properties<u32>>) -> Status { status(|| give(out, properties(narrow))) }
    hipFileDriverGetProperties(out: Option<&mut Properties<u64>>) -> Status {
        status(|| give(out, properties(|size| size as u64)))
    }
    cuFileDriverSetPollMode hipFileDriverSetPollMode(polls: bool, kib: usize) -> Status {
        SETTINGS.lock().switches[POLLS] = polls;
        status(|| set_size(POLL_KIB, kib))
    }
    cuFileDriverSetMaxDirectIOSize hipFileDriverSetMaxDirectIOSize(kib: usize) -> Status { status(|| set_size(DIRECT_IO_KIB, kib)) }
    cuFileDriverSetMaxCacheSize hipFileDriverSetMaxCacheSize(kib: usize) -> Status { status(|| set_size(CACHE_KIB, kib)) }
    cuFileDriverSetMaxPinnedMemSize hipFileDriverSetMaxPinnedMemSize(kib: usize) -> Status { status(|| set_size(PINNED_KIB, kib)) }

    cuFileGetParameterSizeT hipFileGetParameterSizeT(which: u32, out: Option<&mut usize>) -> Status {
        status(|| give(out, *SETTINGS.lock().sizes.get(which as usize).ok_or(INVALID_VALUE)?))
    }
    cuFileGetParameterBool hipFileGetParameterBool(which: u32, out: Option<&mut bool>) -> Status {
        status(|| give(out, *SETTINGS.lock().switches.get(which as usize).ok_or(INVALID_VALUE)?))
    }
    cuFileGetParameterString hipFileGetParameterString(which: u32, out: *mut c_char, room: i32) -> Status {
        status(|| {
            let text = SETTINGS.lock().texts.get(which as usize).ok_or(INVALID_VALUE)?.clone().unwrap_or_default();
            let fits = !out.is_null() && text.count_bytes() < room.max(0) as usize;
            // SAFETY: the C caller has that much room.
            fits.then(|| unsafe { out.copy_from(text.as_ptr(), text.count_bytes() + 1) }).ok_or(INVALID_VALUE)
        })
    }
    cuFileGetParameterMinMaxValue(which: u32, least: Option<&mut usize>, most: Option<&mut usize>) -> Status {
        status(|| range_of(which as usize).and_then(|range| give(least, range[0]).and(give(most, range[1]))))
    }
    cuFileSetParameterSizeT hipFileSetParameterSizeT(which: u32, value: usize) -> Status {
        before_opening(|| set_size(which as usize, value))
    }
    cuFileSetParameterBool hipFileSetParameterBool(which: u32, value: bool) -> Status {
        before_opening(|| give(SETTINGS.lock().switches.get_mut(which as usize), value))
    }
    cuFileSetParameterString hipFileSetParameterString(which: u32, text: *const c_char) -> Status {
        // SAFETY: the C caller passes null or a string.
        let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_owned());
        before_opening(|| give(SETTINGS.lock().texts.get_mut(which as usize).filter(|_| text.is_some()), text))
    }
    cuFileSetParameterPosixPoolSlabArray(sizes: *const usize, counts: *const usize, len: i32) -> Status {
        // SAFETY: the C caller's promise is passed on.
        unsafe { set_slabs(0, sizes, counts, len) }
    }
    cuFileSetParameterGpuBounceBufferSlabArray(sizes: *const usize, counts: *const usize, len: i32) -> Status {
        // SAFETY: the C caller's promise is passed on.
        unsafe { set_slabs(1, sizes, counts, len) }
    }
    cuFileGetParameterPosixPoolSlabArray(sizes: *mut usize, counts: *mut usize, len: i32) -> Status {
        // SAFETY: the C caller's promise is passed on.
        unsafe { get_slabs(0, sizes, counts, len) }
    }
    cuFileGetParameterGpuBounceBufferSlabArray(sizes: *mut usize, counts: *mut usize, len: i32) -> Status {
        // SAFETY: the C caller's promise is passed on.
        unsafe { get_slabs(1, sizes, counts, len) }
    }
    cuFileGetBARSizeInKB cuFileExportPCIeTopology cuFileDriverGetP2PFlags cuFileDriverSetP2PFlags() -> Status {
        status(|| Err(NO_PLATFORM))
    }
}
