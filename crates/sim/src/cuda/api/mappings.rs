//! Reserved addresses, and the pages that are mapped there.

use gpuslice_driver::cuda::abi::*;

use super::memory::block_of;
use crate::cuda::memory::{Kind, Mapping, PAGE};
use crate::ffi::{In, Out};

exports! {
    cuMemAddressReserve(pointer: Out<u64>, bytes: u64, alignment: u64, hint: u64, flags: u64) => |call| {
        (bytes > 0 && bytes.is_multiple_of(PAGE)).then_some(()).ok_or(INVALID_VALUE)?;
        let start = call.engine.memory.reserve(Some(bytes).filter(|&it| it < 1 << 46).ok_or(OUT_OF_MEMORY)?);
        call.engine.memory.reservations.insert(start, bytes);
        pointer.set(start)
    };
    cuMemAddressFree(start: u64, bytes: u64) => |call| {
        let memory = &mut call.engine.memory;
        let is_free = memory.reservations.get(&start) == Some(&bytes) && !memory.overlaps(start, bytes);
        is_free.then(|| memory.reservations.remove(&start)).map(drop).ok_or(INVALID_VALUE)
    };
    cuMemMap(at: u64, bytes: u64, offset: u64, handle: Handle, flags: u64) => |call| {
        let block = Some(block_of(call, handle)?).filter(|it| offset == 0 && bytes <= it.len()).ok_or(INVALID_VALUE)?;
        let memory = &mut call.engine.memory;
        let (start, length) = memory.reservations.range(..=at).next_back().ok_or(INVALID_VALUE)?;
        let fits = bytes > 0 && (at | bytes).is_multiple_of(PAGE) && at.saturating_add(bytes) <= start + length;
        (fits && !memory.overlaps(at, bytes)).then_some(()).ok_or(INVALID_VALUE)?;
        memory.mappings.insert(at, Mapping { users: 0, ..Mapping::of(block, bytes, Kind::Device) });
        Ok(())
    };
    cuMemSetAccess(start: u64, bytes: u64, rights: In<Access>, count: usize) => |call| {
        let run = call.engine.memory.run(start, bytes)?;
        for at in 0..count {
            let Access { location, flags } = rights.nth(at)?;
            let user = call.card(location.id).map(|_| 1 << location.id)?;
            for (_, mapping) in call.engine.memory.mappings.range_mut(start..).take(run.len()) {
                mapping.users = if flags == 0 { mapping.users & !user } else { mapping.users | user };
            }
        }
        Ok(())
    };
    // It waits for nothing, so work that still uses the range faults.
    cuMemUnmap(start: u64, bytes: u64) => |call| {
        call.engine.advance();
        let memory = &mut call.engine.memory;
        memory.run(start, bytes).map(|run| run.iter().for_each(|at| drop(memory.mappings.remove(at))))
    };
}
