//! Reads an event log in RMM's format, and checks that it tells a possible story.

use std::collections::HashMap;
use std::io::Read;

use csv::{ByteRecord, ReaderBuilder, Trim};
use gpuslice::memory::Logging;

#[derive(Clone, Copy)]
pub struct Step {
    pub is_free: bool,
    /// Blocks and streams are numbered from 0, in the order in which they appear. Stream 0 is the default one.
    pub block: usize,
    pub stream: usize,
    pub bytes: usize,
    pub line: u64,
}

#[derive(Default)]
pub struct Log {
    pub steps: Vec<Step>,
    pub blocks: usize,
    /// The requests that failed when they were logged. They are not replayed.
    pub failures: usize,
    pub peak_live: u128,
    /// The number of steps after which that peak is first reached.
    pub steps_to_peak: usize,
    live_bytes: u128,
    live: HashMap<u64, Step>,
    other_streams: HashMap<u64, usize>,
}

const COLUMNS: [&str; 4] = ["Action", "Pointer", "Size", "Stream"];

impl Log {
    pub fn read(source: impl Read) -> Result<Self, String> {
        // With the default terminator, the reader's line numbers lag behind in a file with CRLF. `trim` drops the CR.
        let mut builder = ReaderBuilder::new();
        builder.terminator(csv::Terminator::Any(b'\n')).has_headers(false).flexible(true).trim(Trim::All);
        let (mut reader, mut record) = (builder.from_reader(source.chain(&b"\n"[..])), ByteRecord::new());
        let (mut log, mut header) = (Self::default(), None);
        while reader.read_byte_record(&mut record).map_err(|why| why.to_string())? {
            // A record's own position is ahead of the empty lines that precede it.
            let line = reader.position().line() - 1;
            let outcome = match header {
                _ if record.iter().all(<[u8]>::is_empty) => Ok(()),
                None => columns(&record).map(|found| header = Some((found, record.len()))),
                Some((_, width)) if record.len() != width => {
                    Err(format!("there are {} fields, but the header has {width}", record.len()))
                }
                Some((columns, _)) => log.add(columns.map(|at| String::from_utf8_lossy(&record[at])), line),
            };
            outcome.map_err(|problem| format!("line {line}: {problem}"))?;
        }
        if log.steps.is_empty() { Err("it holds no allocation to replay".into()) } else { Ok(log) }
    }

    /// The default one too.
    pub fn streams(&self) -> usize {
        self.other_streams.len() + 1
    }

    /// The allocations that are never freed.
    pub fn unfreed(&self) -> impl ExactSizeIterator<Item = &Step> {
        self.live.values()
    }

    fn add(&mut self, fields: [impl AsRef<str>; 4], line: u64) -> Result<(), String> {
        let [action, pointer, size, stream] = fields.each_ref().map(AsRef::as_ref);
        let bytes = size.parse().map_err(|_| format!("the size {} is not a number of bytes", quoted(size)))?;
        let (pointer, stream) = (hex("pointer", pointer)?, hex("stream", stream)?);
        let is_free = match action {
            "allocate" => false,
            "free" => true,
            "allocate failure" => {
                self.failures += 1;
                return Ok(());
            }
            _ => return Err(format!("the action {} is not allocate, free or allocate failure", quoted(action))),
        };
        if pointer == 0 {
            let holds_nothing = is_free || bytes == 0;
            return holds_nothing.then_some(()).ok_or_else(|| format!("{bytes} bytes are allocated at a null pointer"));
        }
        let unused = self.streams();
        let stream = if stream <= 1 { 0 } else { *self.other_streams.entry(stream).or_insert(unused) };
        let step = Step { is_free, block: self.blocks, stream, bytes, line };
        if is_free { self.free(pointer, step) } else { self.allocate(pointer, step) }
    }

    fn allocate(&mut self, pointer: u64, step: Step) -> Result<(), String> {
        if let Some(earlier) = self.live.insert(pointer, step) {
            return Err(format!("{pointer:#x} is allocated while it is still live from line {}", earlier.line));
        }
        self.steps.push(step);
        self.blocks += 1;
        self.live_bytes += step.bytes as u128;
        if self.live_bytes > self.peak_live {
            (self.peak_live, self.steps_to_peak) = (self.live_bytes, self.steps.len());
        }
        Ok(())
    }

    fn free(&mut self, pointer: u64, step: Step) -> Result<(), String> {
        let unknown =
            || format!("{pointer:#x} is freed, but is not allocated; the log must begin before its blocks do");
        let Step { block, bytes, line, .. } = self.live.remove(&pointer).ok_or_else(unknown)?;
        if bytes != step.bytes {
            return Err(format!("{pointer:#x} is freed with a size of {}, but line {line} has {bytes}", step.bytes));
        }
        self.steps.push(Step { block, ..step });
        self.live_bytes -= bytes as u128;
        Ok(())
    }
}

fn columns(header: &ByteRecord) -> Result<[usize; 4], String> {
    let mut found = [0; 4];
    for (at, name) in found.iter_mut().zip(COLUMNS) {
        let missing = || format!("the header has no column {name}; it should be {}", Logging::HEADER);
        *at = header.iter().position(|field| field.eq_ignore_ascii_case(name.as_bytes())).ok_or_else(missing)?;
    }
    Ok(found)
}

fn hex(what: &str, text: &str) -> Result<u64, String> {
    let digits =
        if text == "(nil)" { "0" } else { text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text) };
    u64::from_str_radix(digits, 16).map_err(|_| format!("the {what} {} is not a hexadecimal number", quoted(text)))
}

fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(40).collect::<String>())
}
