//! Writes a task's memory arguments as `.npy` files, before it and after it.

use parking_lot::Mutex;
use serde::Serialize;

use super::{MANIFEST, Prefix};
use crate::Result;
use crate::file::{Direction, File, Part, Span, perform};
use crate::runner::config::Config;
use crate::runner::graph::Takes;
use crate::runner::{Dump, Graph, Layout};

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
struct Entry<'a> {
    task: u32,
    name: &'a str,
    argument: usize,
    file: String,
    when: &'static str,
    access: &'static str,
}

pub struct Dumper<'a> {
    graph: &'a Graph,
    config: &'a Config,
    prefix: &'a Prefix,
    entries: Mutex<Vec<Entry<'a>>>,
}

/// Version 1.0. A layout that is not a plain type, or not of this size, gives a row of bytes.
fn header(layout: Option<&Layout>, len: u64) -> Vec<u8> {
    let fits = |layout: &&Layout| {
        let is_plain =
            matches!(layout.element.as_bytes(), [b'<' | b'>' | b'|', b'b' | b'i' | b'u' | b'f' | b'c' | b'V', ..]);
        let size = layout.element.get(2..).and_then(|size| size.parse::<u64>().ok()).filter(|_| is_plain);
        size.and_then(|size| layout.shape.iter().try_fold(size, |all, &count| all.checked_mul(count as u64)))
            == Some(len)
    };
    let bytes = Layout { element: "|u1".into(), shape: vec![len as usize] };
    let Layout { element, shape } = layout.filter(fits).filter(|it| it.shape.len() <= 64).unwrap_or(&bytes);
    let shape: String = shape.iter().map(|count| format!("{count},")).collect();
    let text = format!("{{'descr': '{element}', 'fortran_order': False, 'shape': ({shape})}}");
    let padded = (text.len() + 11).next_multiple_of(64) - 10;
    [b"\x93NUMPY\x01\x00", &(padded as u16).to_le_bytes()[..], format!("{text:0$}\n", padded - 1).as_bytes()].concat()
}

impl<'a> Dumper<'a> {
    pub fn of(graph: &'a Graph, config: &'a Config) -> Option<Self> {
        let prefix = config.prefix.as_ref().filter(|_| config.dump != Dump::Off)?;
        Some(Self { graph, config, prefix, entries: Mutex::default() })
    }

    pub fn wants(&self, task: u32) -> bool {
        self.config.dump == Dump::All || self.graph.nodes[task as usize].is_marked
    }

    /// Nothing is writing the arguments before `work`, or once it has returned.
    pub fn around(&self, task: u32, arguments: &[u64], work: impl FnOnce() -> Result) -> Result {
        self.save(task, arguments, "before").and_then(|()| work()).and_then(|()| self.save(task, arguments, "after"))
    }

    fn save(&self, task: u32, arguments: &[u64], when: &'static str) -> Result {
        for (argument, (used, &address)) in self.graph.arguments(task).iter().zip(arguments).enumerate() {
            let operand = self.graph.operands[used.operand()];
            if self.graph.slots.get(operand.slot as usize).and_then(|slot| slot.takes()) != Some(Takes::Memory) {
                continue;
            }
            let header = header(self.config.layouts.get(&(operand.slot, operand.start, operand.len)), operand.len);
            let (name, len) = (format!("{task}-{argument}-{when}.npy"), operand.len as usize);
            let file = File::create(self.prefix.path(MANIFEST).with_file_name(&name))?;
            file.write(&header, Part::new(header.len(), 0))?;
            let (span, part) = (Span::sized(address, len).after(None), Part::new(len, header.len() as u64));
            // SAFETY: the memory is the task's.
            unsafe { perform(file.request(Direction::Write, span, part)) }?;
            let access = if used.is_write() { "write" } else { "read" };
            self.entries.lock().push(Entry { task, name: self.graph.name(task), argument, file: name, when, access });
        }
        Ok(())
    }

    pub fn write_manifest(&self) -> Result {
        let mut entries = self.entries.lock();
        entries.sort();
        self.prefix.write(MANIFEST, |out| Ok(serde_json::to_writer_pretty(out, &*entries)?))
    }
}
