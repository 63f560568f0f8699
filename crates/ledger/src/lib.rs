//! Slices in shared memory, and the quota and pacing rules. It knows no vendor.
//!
//! A slice is one file, mapped by its own processes only. There is no daemon and no mutex in it: every change is one
//! atomic instruction, ordered so that a process may be killed or stopped between any two. Whether something is alive
//! is told by a kernel file lock, never by a PID.

mod account;
pub mod anchor;
pub mod backlog;
mod checked;
mod error;
mod folder;
pub mod grant;
mod layout;
mod limits;
pub mod locks;
mod mapped;
mod member;
mod name;
mod open;
pub mod pace;
pub mod setting;
mod slice;
mod snapshot;
mod tally;
mod turn;

pub use error::Error;
pub use folder::Folder;
pub use layout::{Flags, MAX_CARDS, MAX_PROCESSES};
pub use limits::{Bytes, Limits, Quota, Share};
pub use member::{Member, Refusal, Room};
pub use name::Name;
pub use open::{open_file, open_or_make_file};
pub use slice::{Address, MAX_DEPTH, Slice, Terms, is_running};
pub use snapshot::{CardUse, Snapshot};
pub use tally::Refused;
pub use turn::Board;
pub use uuid::Uuid;

/// The model checker compiles `account` against its own atomics under this name.
use std::sync::atomic;

/// Exit status where a limit is malformed or cannot be enforced.
pub const EXIT_CANNOT_ENFORCE: u8 = 78;
