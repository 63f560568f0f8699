//! Resources that take their memory from the kernel.

mod huge_pinned;
mod pages;
mod system;

pub use huge_pinned::HugePinned;
pub use system::System;
