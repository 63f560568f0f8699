//! The C interface. Each function only translates; `include/gpuslice.h` is generated from them and their comments.
//!
//! A pointer that C passes arrives as an `Option` of a reference wherever it can, and a handle is never dereferenced.

#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod adaptors;
mod arguments;
mod buffers;
mod cards;
mod files;
mod graphs;
mod handles;
mod kernels;
mod pools;
mod residency;
mod resources;
mod runs;
mod status;
mod streams;
