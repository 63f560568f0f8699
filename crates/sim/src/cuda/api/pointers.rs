//! What an address is, and the moving of memory that can move.

use gpuslice_driver::cuda::abi::*;
use gpuslice_driver::device::Addressing;

use crate::cuda::Outcome;
use crate::cuda::driver::Call;
use crate::cuda::memory::{Kind, addressing};
use crate::ffi::{In, Out};

const PREFERRED_LOCATION: i32 = 2;
const LAST_PREFETCH_LOCATION: i32 = 4;
const NO_ORDINAL: Ordinal = -2;

exports! {
    cuPointerGetAttribute(value: Out<u32>, attribute: i32, pointer: u64) => |call| {
        call.engine.memory.find(pointer).ok_or(INVALID_VALUE)?;
        describe(call, pointer, attribute, value)
    };
    cuPointerGetAttributes(count: u32, attributes: In<i32>, values: In<Out<u32>>, pointer: u64) => |call| {
        (0..count as usize).try_for_each(|at| describe(call, pointer, attributes.nth(at)?, values.nth(at)?))
    };
    cuMemGetAddressRange_v2(start: Out<u64>, bytes: Out<u64>, pointer: u64) => |call| {
        let (at, mapping) = call.current().and(call.engine.memory.find(pointer).ok_or(NOT_FOUND))?;
        start.set(at).and(bytes.set(mapping.bytes))
    };
    cuMemGetAccess(flags: Out<u64>, user: usize, pointer: u64) => |call| {
        let memory = &call.engine.memory;
        memory.find(pointer).and(memory.reservation(pointer)).map_or(Err(INVALID_VALUE), |_| flags.set(READ_WRITE as u64))
    };
    cuMemPrefetchAsync_v2 cuMemPrefetchAsync_v2_ptsz(
        start: u64, bytes: u64, to: Location, flags: u32, stream: Handle
    ) => |call| {
        let stream = call.stream(stream)?;
        call.check_not_capturing(stream)?;
        note_place(call, LAST_PREFETCH_LOCATION, start, bytes, to)
    };
    cuMemAdvise_v2(start: u64, bytes: u64, advice: i32, place: Location) => |call| {
        note_place(call, if advice == ADVISE_PREFERRED_LOCATION { PREFERRED_LOCATION } else { 0 }, start, bytes, place)
    };
    cuMemRangeGetAttribute(value: Out<Ordinal>, size: usize, attribute: i32, start: u64, bytes: u64) => |call| {
        let nearest = call.engine.memory.placements.range((attribute, 0)..=(attribute, start)).next_back();
        value.set(nearest.filter(|(_, it)| start.saturating_add(bytes) <= it.0).map_or(NO_ORDINAL, |(_, it)| it.1))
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
        POINTER_RANGE_START | POINTER_RANGE_SIZE => {
            let own = memory.find(pointer).map(|(start, mapping)| (start, mapping.bytes));
            let (start, bytes) = memory.reservation(pointer).or(own).unwrap_or_default();
            value.cast().set(if attribute == POINTER_RANGE_START { start } else { bytes })
        }
        POINTER_ON_DEVICE => {
            call.current()?;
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

fn note_place(call: &mut Call, attribute: i32, start: u64, bytes: u64, place: Location) -> Outcome {
    if place.kind == LOCATION_DEVICE {
        call.card(place.id)?;
    }
    let memory = &mut call.engine.memory;
    let can_move = match memory.find(start) {
        Some((base, mapping)) => mapping.kind == Kind::Managed && bytes <= base + mapping.bytes - start,
        None => memory.is_pageable(start) && addressing() != Addressing::None,
    };
    memory.has_touched_pageable |= can_move && memory.is_pageable(start);
    (can_move && bytes > 0).then_some(()).ok_or(INVALID_VALUE)?;
    let card = if place.kind == LOCATION_DEVICE { place.id } else { -1 };
    memory.placements.insert((attribute, start), (start.saturating_add(bytes), card));
    Ok(())
}
