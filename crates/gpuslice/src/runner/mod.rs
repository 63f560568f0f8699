//! Task graphs, and a pipeline that runs them.
//!
//! A [`Graph`] infers its order from what each task reads and writes. Each run has a [configuration](config) of its own,
//! is [planned](plan) and [bound](bindings) to its arguments, [launched](launch), and drained into its
//! [diagnostics](diagnostics).

mod bindings;
mod code;
mod config;
mod diagnostics;
mod footprint;
mod graph;
mod launch;
mod pipeline;
mod plan;
mod program;
mod stages;

pub use bindings::Binding;
pub use code::{Entries, Kernel, Module, Value};
pub use config::{Dump, Engine, Layout, Settings, Timeline};
pub use gpuslice_driver::device::Shape;
pub use graph::{Argument, Graph, HostFunction, Region, Scalar, Task, Work};
pub use pipeline::{Run, Runner};
pub use stages::Report;

/// In the place of the number of a task, a step or a list's entry.
const NONE: u32 = u32::MAX;
