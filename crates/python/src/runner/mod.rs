//! Task graphs.

pub mod arguments;
pub mod graph;
pub mod kernels;
pub mod runs;
