//! Does one feature twice through the Rust interface, for `interfaces.py`, and prints the seconds of each time.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use gpuslice::file::safetensors::{self, Checkpoint};
use gpuslice::file::{File, Part};
use gpuslice::memory::{ALIGNMENT, Buffer, current};
use gpuslice::runner::{Entries, Graph, Module, Region, Runner, Settings, Task, Work};
use gpuslice::{Card, Result, StreamRef, residency};

const ITEM: usize = 1000;
const ROWS: usize = 999;
const SOURCE: &str = "__device__ void add(char* x, const char* y) { x[threadIdx.x] += y[threadIdx.x]; }";
const STREAM: StreamRef<'static> = StreamRef::DEFAULT;

/// Visits each of `0..count` once.
fn scattered(at: usize, count: usize) -> usize {
    at * 7919 % count
}

fn twice<T>(mut work: impl FnMut() -> Result<T>) -> Result {
    for _ in 0..2 {
        let start = Instant::now();
        let _kept = work()?;
        println!("{}", start.elapsed().as_secs_f64());
    }
    Ok(())
}

fn main() -> Result {
    let [_, feature, count, folder] = &std::env::args().collect::<Vec<_>>()[..] else {
        panic!("usage: features FEATURE COUNT FOLDER");
    };
    let (count, folder, card): (usize, _, _) = (count.parse().expect("a count"), Path::new(folder), Card::new(0)?);
    let (pool, path) = (current(card)?, folder.join(format!("{count}.safetensors")));
    let mut buffer = Buffer::new(pool.clone(), count.max(ROWS) * ITEM, STREAM)?;
    let whole = Part::new(count * ITEM, 13);
    match feature.as_str() {
        "allocate" => twice(|| {
            let size = |at| 1 + scattered(at, 9000);
            let blocks = (0..count).map(|at| pool.allocate(size(at), ALIGNMENT, STREAM)).collect::<Result<Vec<_>>>()?;
            // SAFETY: nothing has used the blocks.
            let free = |at: usize| unsafe { pool.deallocate(blocks[at], size(at), ALIGNMENT, STREAM) };
            (0..count).map(|at| scattered(at, count)).try_for_each(free)
        }),
        "residency" => twice(|| {
            (0..count).try_for_each(|at| residency(buffer.address() + (scattered(at, count) * ITEM) as u64).map(drop))
        }),
        "read" => twice(|| File::open(&path)?.read(&mut buffer, whole)),
        "write" => {
            twice(|| File::with(folder.join("out"), std::fs::File::options().write(true))?.write(&buffer, whole))
        }
        "reads" => {
            let part = |at| Part { buffer_offset: at * ITEM, ..Part::new(ITEM, (scattered(at, count) * ITEM) as u64) };
            let parts: Vec<_> = (0..count).map(part).collect();
            twice(|| File::open(&path)?.read_many(&mut buffer, &parts).into_iter().sum::<Result<usize>>())
        }
        "tensors" => twice(|| safetensors::load(Checkpoint::open(&path)?.tensors(), &pool, STREAM)),
        "fills" | "functions" => {
            let entries = Entries { kernels: &[], functions: &["add"], threads: 256, options: &[] };
            let add = (feature == "functions").then(|| Module::compile(card, SOURCE, &entries)?.kernel("add"));
            let (add, runner) = (add.transpose()?, Runner::new(card, 2)?);
            let row = |at| Region::at(buffer.address() + (scattered(at, ROWS) * ITEM) as u64, ITEM);
            twice(|| {
                let mut graph = Graph::new(card);
                for at in 0..count {
                    match &add {
                        Some(add) => graph.add(Task::new(Work::Function(add), &[row(at).write(), row(at / 3).read()])),
                        None => graph.fill(row(at), 1),
                    }?;
                }
                let graph = Arc::new(graph);
                // SAFETY: each task touches only what it declares.
                unsafe { runner.submit(&graph, &[], &Settings::default(), &[]) }?.wait().map(|_| graph)
            })
        }
        _ => panic!("no such feature: {feature}"),
    }
}
