//! Each vendor's ABI, declared once and loaded at run time, and one [`device::Device`] trait over them.
//!
//! Nothing here links to a vendor's library or knows about slices. The hooks on launches are generated from the
//! tables of work here.

#[macro_use]
pub mod argument;
#[macro_use]
mod binding;
pub mod cann;
pub mod cuda;
pub mod device;
pub mod hip;
mod last_error;
pub mod simulated;
pub mod spinner;
pub mod vendor;

pub use uuid::Uuid;
pub use vendor::{VENDORS, Vendor, label};

/// A card as its management library describes it.
#[derive(Clone, Debug)]
pub struct Card {
    pub uuid: Uuid,
    pub name: String,
    pub memory: Memory,
    /// The bytes that processes hold, without the driver's own reserve.
    pub used: u64,
}

/// What runs on a card. A figure that the driver does not give is `None`.
#[derive(Clone, Debug, Default)]
pub struct Activity {
    /// The percentage of recent time in which a kernel was running.
    pub busy: Option<f64>,
    /// In the order of their PIDs. Inside a container the list may be empty, or hold the host's PIDs.
    pub processes: Vec<ProcessUse>,
}

/// One process's use of one card.
#[derive(Clone, Copy, Debug)]
pub struct ProcessUse {
    pub pid: u32,
    /// In bytes.
    pub memory: Option<u64>,
    /// In percent.
    pub busy: Option<f64>,
}

/// The answer to a memory query, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Memory {
    pub total: u64,
    pub free: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} cannot be loaded")]
    NoLibrary(&'static str, #[source] libloading::Error),
    #[error("the {0} driver is not loaded")]
    NoDriver(&'static str),
    #[error("{0} is not supported")]
    Unsupported(&'static str),
    #[error("{0}")]
    Refused(String),
    #[error("out of device memory")]
    OutOfMemory,
    #[error("{call} failed with status {status}")]
    Call { call: &'static str, status: i32 },
}

/// The ways to get device memory that a quota has to meter separately.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Plain,
    StreamOrdered,
    Managed,
}

/// A card that has failed does not hide the others.
pub type PerCard<T> = Vec<Result<T, Error>>;

/// A vendor's management interface. It needs no context, and lists all cards, whatever the visibility variables say.
pub trait Monitor {
    /// A card whose memory cannot be told, as on a unified-memory machine, has a total of 0.
    fn cards(&self) -> Result<PerCard<Card>, Error>;
    /// Each card and what runs on it now.
    fn survey(&self) -> Result<PerCard<(Card, Activity)>, Error>;
}
