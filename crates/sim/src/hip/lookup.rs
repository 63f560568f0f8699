//! Lookups among the exports.

use std::ffi::{c_char, c_void};

use gpuslice_driver::hip::abi::*;

use super::{Null, devices, files, memory, streams, work};
use crate::cuda::Outcome;
use crate::ffi::{In, Out};

calls! {
    hipGetProcAddress hipGetProcAddress_spt(
        name: In<c_char>, found: Out<*mut c_void>, version: i32, flags: u64, why: Out<i32>
    ) => |null| look_up(&name.text()?, version, null, found, why);
    hipGetDriverEntryPoint hipGetDriverEntryPoint_spt(
        name: In<c_char>, found: Out<*mut c_void>, flags: u64, why: Out<i32>
    ) => |null| look_up(&name.text()?, 700, null, found, why);
}

fn look_up(name: &str, version: i32, null: Null, found: Out<*mut c_void>, why: Out<i32>) -> Outcome {
    let all = [EXPORTS, devices::EXPORTS, files::EXPORTS, memory::EXPORTS, streams::EXPORTS, work::EXPORTS].concat();
    let endings = [if version >= 600 { "R0600" } else { "" }, if null.0 == PER_THREAD_STREAM { "_spt" } else { "" }];
    let mut names = endings.into_iter().filter(|it| !it.is_empty()).chain([""]).map(|it| format!("{name}{it}"));
    let address = names.find_map(|wanted| all.iter().find(|(name, _)| *name == wanted).map(|&(_, address)| address));
    let _ = why.set(address.is_none().into());
    found.set(address.ok_or(INVALID_VALUE)?)
}
