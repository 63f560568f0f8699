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
}

impl Logging {
    pub const HEADER: &str = "Thread,Time,Action,Pointer,Size,Stream";

    pub fn new(upstream: Shared, mut writer: impl Write + Send + 'static) -> Result<Self> {
        writeln!(writer, "{}", Self::HEADER)?;
        Ok(Self { upstream, log: Mutex::new(Log { writer: Box::new(writer), failure: None }) })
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

impl Log {
    fn write(&mut self, action: &str, address: Address, bytes: usize, stream: StreamRef<'_>) {
        // SAFETY: the call takes no argument, and cannot fail.
        let thread = unsafe { libc::syscall(libc::SYS_gettid) };
        let (pointer, stream) = (hex(address, "(nil)"), hex(stream.raw().0 as u64, "0"));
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
        let (action, address) = outcome.as_ref().map_or(("allocate failure", 0), |&address| ("allocate", address));
        self.log.lock().write(action, address, bytes, stream);
        outcome
    }

    unsafe fn deallocate(&self, address: Address, bytes: usize, alignment: usize, stream: StreamRef<'_>) -> Result {
        // Held throughout, or another thread could log its allocation of this address ahead of the free.
        let mut log = self.log.lock();
        // SAFETY: the caller's promise is passed on.
        unsafe { self.upstream.deallocate(address, bytes, alignment, stream) }?;
        log.write("free", address, bytes, stream);
        Ok(())
    }
}
