//! Blocks that free themselves.

mod buffer;
mod typed;

pub use buffer::Buffer;
pub use typed::{Scalar, Vector};
