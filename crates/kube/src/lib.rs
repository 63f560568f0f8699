//! The Kubernetes node agent: a DRA driver, and a device plugin for clusters that cannot use one.
//!
//! Both turn what the cluster has decided into a lease: files on the node, and a CDI spec that mounts them in the
//! container. The preload library enforces from those files alone, so pods do not need the agent while they run.

mod cdi;
pub mod device_plugin;
pub mod dra;
mod grpc;
mod node;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tokio::signal::unix::{SignalKind, signal};

pub use cdi::describe_simulated;
pub use node::{Holder, Node, Settings, Survey};

/// The name of the DRA driver, the domain of the plugin's resource, and the vendor in our CDI specs.
const DRIVER: &str = "gpuslice";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// One line, with the cause and the remedy.
    #[error("{0}")]
    Refused(String),
    #[error("cannot use {path:?}: {cause}")]
    File { path: PathBuf, cause: io::Error },
    #[error("{0}")]
    Peer(String),
    #[error(transparent)]
    Ledger(#[from] gpuslice_ledger::Error),
}

type Result<T = ()> = std::result::Result<T, Error>;

impl Error {
    fn file(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { path: path.into(), cause }
    }

    /// With all its causes, since the outermost of an HTTP client's says next to nothing.
    fn peer(peer: impl Display, error: &dyn std::error::Error) -> Self {
        let causes = std::iter::successors(Some(error), |error| error.source());
        Self::Peer(causes.fold(format!("cannot reach {peer}"), |text, cause| format!("{text}: {cause}")))
    }
}

/// A log that has been closed must not stop the agent.
fn log(line: impl Display) {
    let escape = |it: char| if it.is_control() { it.escape_debug().to_string() } else { it.into() };
    let line: String = line.to_string().chars().map(escape).collect();
    let _ = io::stderr().write_all(format!("gpuslice: {line}\n").as_bytes());
}

/// Logs a fault once for as long as it lasts.
#[derive(Default)]
struct Faults(BTreeSet<String>);

impl Faults {
    fn now(&mut self, faults: impl IntoIterator<Item = impl Display>) {
        let faults: BTreeSet<_> = faults.into_iter().map(|fault| fault.to_string()).collect();
        faults.difference(&self.0).for_each(log);
        self.0 = faults;
    }
}

/// Replaces the file in one step, unless it is right already. The draft's name is one that no runtime reads.
fn write_file(path: &Path, contents: &[u8]) -> Result {
    use std::os::unix::fs::PermissionsExt;
    if std::fs::read(path).is_ok_and(|present| present == contents) {
        return Ok(());
    }
    let write = || {
        let mut draft = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
        draft.write_all(contents)?;
        draft.as_file().set_permissions(std::fs::Permissions::from_mode(0o644))?;
        draft.persist(path).map(drop).map_err(|failed| failed.error)
    };
    write().map_err(Error::file(path))
}

/// Runs `work` on this thread until it fails, or the agent is told to stop.
fn until_stopped(work: impl Future<Output = Result>) -> Result {
    let failed = |cause: io::Error| Error::Refused(format!("the agent cannot start: {cause}"));
    tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?.block_on(async {
        let mut terminate = signal(SignalKind::terminate()).map_err(failed)?;
        let mut interrupt = signal(SignalKind::interrupt()).map_err(failed)?;
        tokio::select! {
            outcome = work => outcome,
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        }
    })
}
