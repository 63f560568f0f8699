//! Taking memory and giving it back.

use gpuslice_driver::hip::abi::*;
use gpuslice_driver::simulated;

use super::runtime::ask;
use crate::cuda::Outcome;
use crate::cuda::memory::Kind;
use crate::ffi::Out;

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
    hipPointerGetAttributes(found: Out<PointerAttributes>, pointer: u64) => |_| {
        let kind = ask(|call| Ok(call.engine.memory.find(pointer).map(|(_, mapping)| mapping.kind)))?;
        let number = kind.map_or(0, |kind| match kind {
            Kind::Pinned => 1,
            Kind::Device => 2,
            Kind::Managed => 3,
        });
        let is_managed = (kind == Some(Kind::Managed)).into();
        found.set(PointerAttributes { kind: number, is_managed, ..Default::default() })
    };
}

/// The real runtime asks itself for the figures of its log.
fn explain(status: Status) -> Outcome {
    let (mut free, mut total) = (0, 0);
    own!(hipMemGetInfo(Out::to(&mut free), Out::to(&mut total))).and(Err(status))
}
