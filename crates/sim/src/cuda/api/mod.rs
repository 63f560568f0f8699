//! The exported calls, and the lookup among them.

pub mod contexts;
pub mod copies;
pub mod launches;
pub mod mappings;
pub mod memory;
pub mod pointers;
pub mod streams;

use std::ffi::{CStr, c_char, c_void};

use gpuslice_driver::cuda::abi::*;

use super::Outcome;
use crate::ffi::{In, Out};

exports! {
    cuGetProcAddress(name: In<c_char>, found: Out<*mut c_void>, version: i32, flags: u64) => |_| {
        found.set(look_up(&name.text()?, version, flags).ok_or(NOT_FOUND)?)
    };
    cuGetProcAddress_v2(name: In<c_char>, found: Out<*mut c_void>, version: i32, flags: u64, why: Out<i32>) => |_| {
        let address = look_up(&name.text()?, version, flags);
        let _ = why.set(address.is_none().into());
        found.set(address.unwrap_or_default())
    };
    cuGetErrorName cuGetErrorString(status: Status, text: Out<*const c_char>) => |_| {
        text.set(name_of(status)?.as_ptr())
    };
}

/// The CUDA version that brought in the version `suffix` of a call.
fn introduced(name: &str, suffix: &str) -> i32 {
    match (name, suffix) {
        (_, "") => 0,
        ("cuGetProcAddress", _) => 12000,
        ("cuDevicePrimaryCtxRelease" | "cuDevicePrimaryCtxReset", _) => 11000,
        ("cuStreamGetCaptureInfo", "_v2") => 11030,
        ("cuMemPrefetchAsync" | "cuMemAdvise", _) => 12020,
        (_, "_v4") => 12050,
        (_, "_v3") => 11040,
        _ => 3020,
    }
}

fn look_up(name: &str, version: i32, flags: u64) -> Option<*mut c_void> {
    let all = [
        EXPORTS,
        contexts::EXPORTS,
        copies::EXPORTS,
        launches::EXPORTS,
        mappings::EXPORTS,
        memory::EXPORTS,
        pointers::EXPORTS,
        streams::EXPORTS,
    ]
    .concat();
    let endings: &[&str] = if flags & LOOKUP_PER_THREAD != 0 { &["_ptsz", "_ptds", ""] } else { &[""] };
    let suffixes = ["_v4", "_v3", "_v2", ""].into_iter().filter(|suffix| introduced(name, suffix) <= version);
    let mut candidates =
        suffixes.flat_map(|suffix| endings.iter().map(move |ending| format!("{name}{suffix}{ending}")));
    candidates.find_map(|wanted| all.iter().find(|(name, _)| *name == wanted).map(|&(_, address)| address))
}

fn name_of(status: Status) -> Outcome<&'static CStr> {
    Ok(match status {
        SUCCESS => c"CUDA_SUCCESS",
        INVALID_VALUE => c"CUDA_ERROR_INVALID_VALUE",
        OUT_OF_MEMORY => c"CUDA_ERROR_OUT_OF_MEMORY",
        NOT_INITIALIZED => c"CUDA_ERROR_NOT_INITIALIZED",
        NO_DEVICE => c"CUDA_ERROR_NO_DEVICE",
        INVALID_DEVICE => c"CUDA_ERROR_INVALID_DEVICE",
        INVALID_CONTEXT => c"CUDA_ERROR_INVALID_CONTEXT",
        INVALID_HANDLE => c"CUDA_ERROR_INVALID_HANDLE",
        NOT_FOUND => c"CUDA_ERROR_NOT_FOUND",
        NOT_READY => c"CUDA_ERROR_NOT_READY",
        ILLEGAL_ADDRESS => c"CUDA_ERROR_ILLEGAL_ADDRESS",
        ALREADY_REGISTERED => c"CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED",
        NOT_REGISTERED => c"CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED",
        NOT_SUPPORTED => c"CUDA_ERROR_NOT_SUPPORTED",
        CAPTURE_UNSUPPORTED => c"CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED",
        CAPTURE_INVALIDATED => c"CUDA_ERROR_STREAM_CAPTURE_INVALIDATED",
        CAPTURE_MERGE => c"CUDA_ERROR_STREAM_CAPTURE_MERGE",
        CAPTURE_UNMATCHED => c"CUDA_ERROR_STREAM_CAPTURE_UNMATCHED",
        CAPTURE_UNJOINED => c"CUDA_ERROR_STREAM_CAPTURE_UNJOINED",
        CAPTURE_ISOLATION => c"CUDA_ERROR_STREAM_CAPTURE_ISOLATION",
        CAPTURE_IMPLICIT => c"CUDA_ERROR_STREAM_CAPTURE_IMPLICIT",
        CAPTURED_EVENT => c"CUDA_ERROR_CAPTURED_EVENT",
        _ => return Err(INVALID_VALUE),
    })
}
