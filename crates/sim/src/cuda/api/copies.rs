//! Copies and fills.

use std::time::Duration;

use gpuslice_driver::cuda::abi::*;
use gpuslice_driver::device::Addressing;

use crate::cuda::Outcome;
use crate::cuda::client::is_nvidia;
use crate::cuda::driver::Call;
use crate::cuda::engine::{Operation, Progress};
use crate::cuda::memory::addressing;
use crate::ffi::In;

exports! {
    cuMemcpy cuMemcpy_ptds cuMemcpyHtoD_v2 cuMemcpyHtoD_v2_ptds cuMemcpyDtoH_v2 cuMemcpyDtoH_v2_ptds
    cuMemcpyDtoD_v2 cuMemcpyDtoD_v2_ptds(to: u64, from: u64, bytes: u64) => |call| {
        let done = copy(call, to, from, bytes, 0)?;
        call.wait(done)
    };
    cuMemcpyAsync cuMemcpyAsync_ptsz cuMemcpyHtoDAsync_v2 cuMemcpyHtoDAsync_v2_ptsz cuMemcpyDtoHAsync_v2
    cuMemcpyDtoHAsync_v2_ptsz cuMemcpyDtoDAsync_v2 cuMemcpyDtoDAsync_v2_ptsz(
        to: u64, from: u64, bytes: u64, stream: Handle
    ) => |call| {
        let done = copy(call, to, from, bytes, stream)?;
        // A copy to pageable memory is over when the call returns.
        if call.engine.memory.find(to).is_none() { call.wait(done) } else { Ok(()) }
    };
    cuMemcpyBatchAsync_v2(
        to: In<u64>, from: In<u64>, bytes: In<u64>, count: usize, how: usize, firsts: usize, kinds: usize, stream: Handle
    ) => |call| {
        (0..count).rev().try_for_each(|at| copy(call, to.nth(at)?, from.nth(at)?, bytes.nth(at)?, stream).map(drop))
    };
    cuMemsetD8_v2 cuMemsetD8_v2_ptds(to: u64, value: u8, count: u64) => |call| fill(call, to, [value; 4], count, 0);
    cuMemsetD8Async cuMemsetD8Async_ptsz(to: u64, value: u8, count: u64, stream: Handle) => |call| {
        fill(call, to, [value; 4], count, stream)
    };
    cuMemsetD32_v2 cuMemsetD32_v2_ptds(to: u64, value: u32, count: u64) => |call| {
        fill(call, to, value.to_ne_bytes(), count.saturating_mul(4), 0)
    };
    cuMemsetD32Async cuMemsetD32Async_ptsz(to: u64, value: u32, count: u64, stream: Handle) => |call| {
        fill(call, to, value.to_ne_bytes(), count.saturating_mul(4), stream)
    };
}

/// Memory in a graph may not exist yet, so it is checked only when the graph runs.
fn checked(call: &mut Call, stream: Handle, address: u64, bytes: u64) -> Outcome<bool> {
    let stream = call.stream(stream)?;
    let runs_now = call.engine.streams[&stream].capture.is_none();
    if runs_now { call.engine.memory.check(address, bytes).map(|()| true) } else { Ok(false) }
}

fn copy(call: &mut Call, to: u64, from: u64, bytes: u64, stream: Handle) -> Outcome<Progress> {
    checked(call, stream, to, bytes)?;
    let memory = &mut call.engine.memory;
    memory.has_touched_pageable |= memory.is_pageable(to) || memory.is_pageable(from);
    if checked(call, stream, from, bytes)? && call.engine.memory.find(from).is_none() {
        let mut staged = vec![0; bytes as usize];
        call.engine.memory.copy(staged.as_mut_ptr() as u64, from, bytes)?;
        return call.queue(stream, [Operation::Write { to, bytes: staged.into() }]);
    }
    // Where no kernel can be shipped, `doctor` keeps a card busy with copies, so these take a nanosecond a byte.
    let time = (!is_nvidia()).then_some(Operation::Spin(Duration::from_nanos(bytes)));
    call.queue(stream, time.into_iter().chain([Operation::Copy { to, from, bytes }]))
}

fn fill(call: &mut Call, to: u64, pattern: [u8; 4], bytes: u64, stream: Handle) -> Outcome {
    if checked(call, stream, to, bytes)? && call.engine.memory.is_pageable(to) && addressing() == Addressing::None {
        return Err(INVALID_VALUE);
    }
    call.queue(stream, [Operation::Fill { to, pattern, bytes }]).map(drop)
}
