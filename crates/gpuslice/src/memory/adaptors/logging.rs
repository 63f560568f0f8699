use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;

use crate::memory::{Resource, Shared};
use crate::{Address, Result, StreamRef};

/// Writes each allocation and free as a line of RMM's CSV format, which `gpuslice replay` reads.
pub struct Logging {
    upstream: Shared,
    log: Mutex<Log>,
}

struct Log {
    writer: Box<dyn Write + Send>,
    /// The first since the last flush. A full disk does not fail an allocation.
    failure: Option<io::Error>,
    /// The frees that the upstream is doing and that are not written yet, each with its number.
    frees_under_way: Vec<(u64, Entry)>,
    frees_begun: u64,
}

#[derive(Clone, Copy)]
struct Entry {
    thread: libc::c_long,
    address: Address,
    bytes: usize,
    stream: usize,
}

impl Logging {
    pub const HEADER: &str = "Thread,Time,Action,Pointer,Size,Stream";

    pub fn new(upstream: Shared, mut writer: impl Write + Send + 'static) -> Result<Self> {
        writeln!(writer, "{}", Self::HEADER)?;
        let log = Log { writer: Box::new(writer), failure: None, frees_under_way: Vec::new(), frees_begun: 0 };
        Ok(Self { upstream, log: Mutex::new(log) })
    }

    /// Replaces the file. Each line is written at once, so the log is whole however the process ends.
    pub fn to_file(upstream: Shared, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let explain = |why: io::Error| io::Error::new(why.kind(), format!("cannot write the log {path:?}: {why}"));
        Self::new(upstream, File::create(path).map_err(explain)?)
    }

    /// Fails if any line could not be written since the last call.
    pub fn flush(&self) -> Result {
        let mut log = self.log.lock();
        Ok(log.failure.take().map_or_else(|| log.writer.flush(), Err)?)
    }
}

impl Entry {
    fn new(address: Address, bytes: usize, stream: StreamRef<'_>) -> Self {
        // SAFETY: the call takes no argument, and cannot fail.
        let thread = unsafe { libc::syscall(libc::SYS_gettid) };
        Self { thread, address, bytes, stream: stream.raw().0 }
    }
}

impl Log {
    fn begin_free(&mut self, entry: Entry) -> u64 {
        self.frees_begun += 1;
        self.frees_under_way.push((self.frees_begun, entry));
        self.frees_begun
    }

    fn take_free(&mut self, is_it: impl Fn(&(u64, Entry)) -> bool) -> Option<Entry> {
        self.frees_under_way.iter().position(is_it).map(|at| self.frees_under_way.remove(at).1)
    }

    /// A free whose memory is handed out again has succeeded, and goes first though its thread has yet to return.
    fn write_allocation(&mut self, entry: Entry) {
        let end = |it: &Entry| it.address.saturating_add(it.bytes as u64);
        while let Some(free) = self.take_free(|(_, free)| free.address < end(&entry) && entry.address < end(free)) {
            self.write("free", free);
        }
        self.write("allocate", entry);
    }

    fn write(&mut self, action: &str, Entry { thread, address, bytes, stream }: Entry) {
        let (pointer, stream) = (hex(address, "(nil)"), hex(stream as u64, "0"));
        let line = format!("{thread},{},{action},{pointer},{bytes},{stream}\n", time_of_day());
        if let Err(failure) = self.writer.write_all(line.as_bytes()) {
            self.failure.get_or_insert(failure);
        }
    }
}

/// RMM prints a block with `printf` and a stream with `iostream`, which spell null differently.
fn hex(value: u64, null: &str) -> String {
    if value == 0 { null.into() } else { format!("{value:#x}") }
}

fn time_of_day() -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    // SAFETY: all zeros are a valid `tm`, and both pointers are to live locals.
    let local = unsafe {
        let mut local = std::mem::zeroed();
        libc::localtime_r(&(now.as_secs() as _), &mut local);
        local
    };
    format!("{:02}:{:02}:{:02}.{:06}", local.tm_hour, local.tm_min, local.tm_sec, now.subsec_micros())
}

// SAFETY: Every block is the upstream's, passed on whole.
unsafe impl Resource for Logging {
    as_upstream!();

    fn allocate(&self, bytes: usize, alignment: usize, stream: StreamRef<'_>) -> Result<Address> {
        let outcome = self.upstream.allocate(bytes, alignment, stream);
        match outcome {
            Ok(address) => self.log.lock().write_allocation(Entry::new(address, bytes, stream)),
            Err(_) => self.log.lock().write("allocate failure", Entry::new(0, bytes, stream)),
        }
        outcome
    }

    unsafe fn deallocate(&self, address: Address, bytes: usize, alignment: usize, stream: StreamRef<'_>) -> Result {
        // The log is not locked meanwhile, since the upstream may wait for a stream, or call back.
        let number = self.log.lock().begin_free(Entry::new(address, bytes, stream));
        // SAFETY: the caller's promise is passed on.
        let outcome = unsafe { self.upstream.deallocate(address, bytes, alignment, stream) };
        let mut log = self.log.lock();
        if let Some(entry) = log.take_free(|free| free.0 == number).filter(|_| outcome.is_ok()) {
            log.write("free", entry);
        }
        outcome
    }
}
