//! The node agents, with a test in kubelet's place and another in the container runtime's.
//!
//! Those under `dra` need a control plane, which `.ci/cluster` gives them.

mod containers;
mod device_plugin;
mod dra {
    mod chart;
    mod claims;
    mod recovery;
    mod scale;
}
mod start;
mod support {
    pub mod cluster;
    pub mod container;
    pub mod grpc;
    pub mod kubelet;
    pub mod node;
}
