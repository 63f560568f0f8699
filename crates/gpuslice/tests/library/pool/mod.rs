//! The pool. What it does with streams is judged by the contents of its blocks.

mod graphs;
mod model;
mod sizes;
mod streams;

use std::sync::Arc;
use std::time::Duration;

use gpuslice::memory::{ALIGNMENT, Direct, Pool, PoolSizes, Resource};
use gpuslice::{Address, Card, StreamRef};

const DEFAULT: StreamRef<'static> = StreamRef::DEFAULT;

fn card() -> Card {
    Card::new(0).unwrap()
}

fn mapped(maximum: Option<usize>) -> Arc<Pool> {
    Pool::new(card(), PoolSizes { initial: 0, maximum }).unwrap()
}

/// One that maps pages, and one over plain memory that it has from the start.
fn both(size: usize) -> [Arc<Pool>; 2] {
    let sizes = PoolSizes { initial: size, maximum: Some(size) };
    [mapped(Some(size)), Pool::over(Arc::new(Direct::device(card())), sizes).unwrap()]
}

#[track_caller]
fn take(pool: &Pool, bytes: usize, stream: StreamRef<'_>) -> Address {
    pool.allocate(bytes, ALIGNMENT, stream).unwrap()
}

#[track_caller]
fn give(pool: &Pool, address: Address, stream: StreamRef<'_>) {
    // SAFETY: each test frees a block on the stream that used it last, or has recorded the use.
    unsafe { pool.free(address, stream) }.unwrap();
}

fn stall(stream: StreamRef<'_>, milliseconds: u64) {
    // SAFETY: the stream exists.
    unsafe { card().device().unwrap().spin(Duration::from_millis(milliseconds), stream.raw()) }.unwrap();
}

fn write(address: Address, value: u8, stream: StreamRef<'_>) {
    // SAFETY: the address is in a live block.
    unsafe { card().device().unwrap().fill(address, value, 1, stream.raw()) }.unwrap();
}

fn read(address: Address, stream: StreamRef<'_>) -> u8 {
    let mut value = 0u8;
    // SAFETY: the address is in a live block, and the copy is waited for.
    unsafe { card().device().unwrap().copy(&raw mut value as Address, address, 1, stream.raw()) }.unwrap();
    stream.synchronize(card()).unwrap();
    value
}
