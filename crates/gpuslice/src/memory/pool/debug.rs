//! What a pool tells of its inner state.

use std::fs::File;
use std::io::Write;
use std::sync::LazyLock;

use gpuslice_ledger::Bytes;

use super::Pool;
use super::arena::Key;
use super::heap::{Heap, size_of_range};

const VARIABLE: &str = "GPUSLICE_POOL_LOG";

static LOG: LazyLock<Option<File>> = LazyLock::new(|| {
    let path = std::env::var_os(VARIABLE).filter(|path| !path.is_empty())?;
    let opened = File::options().append(true).create(true).open(&path);
    opened.inspect_err(|why| eprintln!("gpuslice: cannot write {path:?}, which {VARIABLE} names: {why}")).ok()
});

fn free_blocks(heap: &Heap) -> String {
    let sizes: Vec<u64> = heap.free_from(0).map(|(_, block)| size_of_range(&block)).collect();
    let (total, largest) = (sizes.iter().sum(), sizes.iter().copied().max().unwrap_or(0));
    format!("{} free in {} blocks, the largest {}", Bytes(total), sizes.len(), Bytes(largest))
}

impl Pool {
    /// Where the pool's memory is: a line for each stream's arena, and one for what no stream has.
    pub fn dump(&self) -> String {
        let arenas = self.directory.each().filter(|arena| !arena.is_unused()).map(|arena| {
            let owner = match arena.key {
                Key::DEFAULT | Key::Vacant => "the default stream".into(),
                Key::Handle(handle) => format!("stream {handle:#x}"),
                Key::Id(id) => format!("the stream with id {id}"),
                Key::Thread(number) => format!("the stream of thread {number}"),
                Key::Graph { capture, .. } => format!("the graph of capture {capture}"),
            };
            let (live, waiting) =
                (Bytes(arena.live_bytes as u64), arena.waiting.len() + arena.waiting_for_graphs.len());
            let (count, free) = (arena.live.len(), free_blocks(&arena.heap));
            format!("{owner}: {live} live in {count} blocks; {free}; {waiting} wait for other work\n")
        });
        arenas.collect::<String>() + "no stream: " + &free_blocks(&self.clean.lock())
    }

    pub(super) fn log(&self, event: impl FnOnce() -> String) {
        if let Some(mut file) = LOG.as_ref() {
            let (process, card) = (std::process::id(), self.card.ordinal());
            // In one write, so that lines of several processes stay whole. A full disk fails no allocation.
            let _ = file.write_all(format!("process {process}, card {card}, pool {self:p}: {}\n", event()).as_bytes());
        }
    }
}
