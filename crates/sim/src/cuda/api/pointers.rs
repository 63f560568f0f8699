//! What an address is, and the moving of memory that can move.

use gpuslice_driver::cuda::abi::*;
use gpuslice_driver::device::Addressing;

use crate::cuda::Outcome;
use crate::cuda::driver::Call;
use crate::cuda::memory::{Kind, addressing};
use crate::ffi::{In, Out};

const POINTER_CONTEXT: i32 = 1;
const NO_ORDINAL: Ordinal = -2;

exports! {
    cuPointerGetAttribute(value: Out<u32>, attribute: i32, pointer: u64) => |call| {
        call.engine.memory.find(pointer).ok_or(INVALID_VALUE)?;
        describe(call, pointer, attribute, value)
    };
    cuPointerGetAttributes(count: u32, attributes: In<i32>, values: In<Out<u32>>, pointer: u64) => |call| {
        (0..count as usize).try_for_each(|at| describe(call, pointer, attributes.nth(at)?, values.nth(at)?))
    };
    cuMemPrefetchAsync_v2 cuMemPrefetchAsync_v2_ptsz(
        start: u64, bytes: u64, to: Location, flags: u32, stream: Handle
    ) => |call| {
        check_movable(call, start, bytes, to)?;
        call.queue(stream, None).map(drop)
    };
    cuMemAdvise_v2(start: u64, bytes: u64, advice: i32, place: Location) => |call| {
        check_movable(call, start, bytes, place)
    };
}

fn describe(call: &Call, pointer: u64, attribute: i32, value: Out<u32>) -> Outcome {
    let memory = &call.engine.memory;
    let mapping = memory.find(pointer).map(|(_, mapping)| mapping);
    let kind = mapping.map(|mapping| mapping.kind);
    match attribute {
        POINTER_CONTEXT => value.cast().set(mapping.map_or(0, |mapping| mapping.context)),
        POINTER_IS_MANAGED => value.set((kind == Some(Kind::Managed)).into()),
        POINTER_MEMORY_TYPE => {
            value.set(kind.map_or(0, |kind| if kind == Kind::Pinned { MEMORY_TYPE_HOST } else { MEMORY_TYPE_DEVICE }))
        }
        POINTER_ORDINAL => value.cast().set(mapping.map_or(NO_ORDINAL, |mapping| mapping.block.device)),
        POINTER_ON_DEVICE => {
            let reaches_pageable = match addressing() {
                Addressing::None => false,
                Addressing::Hmm => memory.has_touched_pageable,
                Addressing::Ats => true,
            };
            let has_one = mapping.is_some() || reaches_pageable && memory.is_pageable(pointer);
            value.cast().set(if has_one { pointer } else { 0 })
        }
        _ => Err(NOT_SUPPORTED),
    }
}

fn check_movable(call: &mut Call, start: u64, bytes: u64, place: Location) -> Outcome {
    if place.kind == LOCATION_DEVICE {
        call.card(place.id)?;
    }
    let memory = &mut call.engine.memory;
    let can_move = match memory.find(start) {
        Some((base, mapping)) => mapping.kind == Kind::Managed && bytes <= base + mapping.bytes - start,
        None => memory.is_pageable(start) && addressing() != Addressing::None,
    };
    memory.has_touched_pageable |= can_move && memory.is_pageable(start);
    (can_move && bytes > 0).then_some(()).ok_or(INVALID_VALUE)
}
