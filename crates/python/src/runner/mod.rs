//! Task graphs.

pub mod graph;
pub mod kernels;
pub mod runs;
