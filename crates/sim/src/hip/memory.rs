//! Taking memory and giving it back.

use gpuslice_driver::cuda::abi as cuda;
use gpuslice_driver::device::Place;
use gpuslice_driver::hip::abi::*;
use gpuslice_driver::simulated;

use super::runtime::ask;
use crate::cuda::Outcome;
use crate::cuda::memory::{Kind, PAGE};
use crate::ffi::{In, Out};

calls! {
    hipMemGetInfo(free: Out<u64>, total: Out<u64>) => |_| {
        let (mut left, mut size) = (0, 0);
        cuda!(memory::cuMemGetInfo_v2(Out::to(&mut left), Out::to(&mut size)))?;
        let scratch = simulated::fault("scratch-in-use").map_or(0, |mebibytes| (mebibytes as u64) << 20);
        // Either may be null.
        let _ = (free.set(left.wrapping_sub(scratch)), total.set(size));
        Ok(())
    };
    hipMalloc hipExtMallocWithFlags(pointer: Out<u64>, bytes: u64) => |_| {
        if bytes == 0 { pointer.set(0) } else { cuda!(memory::cuMemAlloc_v2(pointer, bytes)).or_else(explain) }
    };
    hipMallocPitch(pointer: Out<u64>, pitch: Out<u64>, width: u64, height: u64) => |_| {
        cuda!(memory::cuMemAllocPitch_v2(pointer, pitch, width, height, 4))
    };
    hipMallocAsync(pointer: Out<u64>, bytes: u64, stream: Handle) => |_| {
        cuda!(memory::cuMemAllocAsync(pointer, bytes, stream)).or_else(explain)
    };
    hipMallocManaged(pointer: Out<u64>, bytes: u64, flags: u32) => |_| {
        cuda!(memory::cuMemAllocManaged(pointer, bytes, flags))
    };
    __hipRegisterManagedVar(module: usize, pointer: Out<u64>, initial: usize, name: usize, bytes: u64) => |_| {
        own!(hipMallocManaged(pointer, bytes, ATTACH_GLOBAL))
    };
    hipHostMalloc(pointer: Out<u64>, bytes: u64) => |_| cuda!(memory::cuMemHostAlloc(pointer, bytes));
    hipFree hipHostFree(pointer: u64) => |_| {
        if pointer == 0 { super::runtime::bind_context() } else { cuda!(memory::cuMemFree_v2(pointer)) }
    };
    hipFreeAsync(pointer: u64, stream: Handle) => |_| cuda!(memory::cuMemFreeAsync(pointer, stream));
    hipHostRegister(start: u64, bytes: u64, flags: u32) => |_| cuda!(memory::cuMemHostRegister_v2(start, bytes, flags));
    hipHostUnregister(start: u64) => |_| cuda!(memory::cuMemHostUnregister(start));

    hipMemPoolCreate(pool: Out<Handle>, properties: In<AllocationProperties>) => |_| {
        cuda!(memory::cuMemPoolCreate(pool, properties))
    };
    hipMemPoolSetAttribute(pool: Handle, attribute: i32, value: In<u64>) => |_| {
        cuda!(memory::cuMemPoolSetAttribute(pool, attribute, value))
    };
    hipMallocFromPoolAsync(pointer: Out<u64>, bytes: u64, pool: Handle, stream: Handle) => |_| {
        cuda!(memory::cuMemAllocFromPoolAsync(pointer, bytes, pool, stream))
    };
    hipMemPoolDestroy hipMemRelease(handle: Handle) => |_| ask(|call| call.remove(handle));

    hipMemGetAllocationGranularity(bytes: Out<u64>) => |_| bytes.set(PAGE);
    hipMemCreate(page: Out<Handle>, bytes: u64, properties: In<AllocationProperties>, flags: u64) => |_| {
        cuda!(memory::cuMemCreate(page, bytes, properties, flags))
    };
    hipMemAddressReserve(start: Out<u64>, bytes: u64) => |_| cuda!(mappings::cuMemAddressReserve(start, bytes, 0, 0, 0));
    hipMemAddressFree(start: u64, bytes: u64) => |_| cuda!(mappings::cuMemAddressFree(start, bytes));
    hipMemMap(at: u64, bytes: u64, offset: u64, page: Handle, flags: u64) => |_| {
        cuda!(mappings::cuMemMap(at, bytes, offset, page, flags))
    };
    hipMemSetAccess(start: u64, bytes: u64, rights: In<Access>, count: usize) => |_| {
        cuda!(mappings::cuMemSetAccess(start, bytes, rights, count))
    };
    // ROCm 6 would lose all pages of a run but the first.
    hipMemUnmap(start: u64, bytes: u64) => |_| {
        ask(|call| call.engine.memory.run(start, bytes).and_then(|run| (run.len() == 1).then_some(()).ok_or(INVALID_VALUE)))?;
        cuda!(mappings::cuMemUnmap(start, bytes))
    };

    hipPointerGetAttributes(found: Out<PointerAttributes>, pointer: u64) => |_| {
        (pointer != 0).then_some(()).ok_or(INVALID_VALUE)?;
        let known = ask(|call| Ok(call.engine.memory.find(pointer).map(|(_, it)| (it.kind, it.block.device))))?;
        found.set(known.map_or(PointerAttributes { device: -2, ..Default::default() }, |(kind, device)| {
            let (kind, host_pointer) = match kind {
                Kind::Pinned => (MEMORY_HOST, pointer),
                Kind::Device => (MEMORY_DEVICE, 0),
                Kind::Managed => (MEMORY_MANAGED, pointer),
            };
            let is_managed = (kind == MEMORY_MANAGED).into();
            PointerAttributes { kind, device, device_pointer: pointer, host_pointer, is_managed, flags: 0 }
        }))
    };
    hipMemGetAddressRange(start: Out<u64>, bytes: Out<u64>, pointer: u64) => |_| {
        cuda!(pointers::cuMemGetAddressRange_v2(start, bytes, pointer))
    };
    hipMemGetAccess(flags: Out<u64>, user: usize, pointer: u64) => |_| cuda!(pointers::cuMemGetAccess(flags, user, pointer));
    hipMemPrefetchAsync(start: u64, bytes: u64, to: Ordinal, stream: Handle) => |_| {
        cuda!(pointers::cuMemPrefetchAsync_v2(start, bytes, location(to), 0, stream))
    };
    hipMemAdvise(start: u64, bytes: u64, advice: i32, place: Ordinal) => |_| {
        cuda!(pointers::cuMemAdvise_v2(start, bytes, advice, location(place)))
    };
}

fn location(device: Ordinal) -> cuda::Location {
    cuda::Location::of(if device == HOST { Place::Host } else { Place::Card }, device)
}

/// The real runtime asks itself for the figures of its log.
fn explain(status: Status) -> Outcome {
    let (mut free, mut total) = (0, 0);
    own!(hipMemGetInfo(Out::to(&mut free), Out::to(&mut total))).and(Err(status))
}
