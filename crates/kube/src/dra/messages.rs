//! The messages of kubelet's plugin registration and of its DRA service, with the fields that we use.

use std::collections::BTreeMap;

use prost::Message;

pub const GET_INFO: &str = "/pluginregistration.Registration/GetInfo";
pub const NOTIFY: &str = "/pluginregistration.Registration/NotifyRegistrationStatus";
pub const PREPARE: &str = "/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin/NodePrepareResources";
pub const UNPREPARE: &str = "/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin/NodeUnprepareResources";

/// With no endpoint, kubelet goes on using the socket that it asked on.
#[derive(Message)]
pub struct Introduction {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, repeated, tag = "4")]
    pub services: Vec<String>,
}

#[derive(Message)]
pub struct Reception {
    #[prost(bool, tag = "1")]
    pub is_registered: bool,
    #[prost(string, tag = "2")]
    pub error: String,
}

/// To be prepared, or unprepared.
#[derive(Message)]
pub struct Claims {
    #[prost(message, repeated, tag = "1")]
    pub claims: Vec<ClaimName>,
}

#[derive(Message)]
pub struct ClaimName {
    #[prost(string, tag = "1")]
    pub namespace: String,
    #[prost(string, tag = "2")]
    pub uid: String,
    #[prost(string, tag = "3")]
    pub name: String,
}

#[derive(Message)]
pub struct AllPrepared {
    #[prost(btree_map = "string, message", tag = "1")]
    pub by_uid: BTreeMap<String, Prepared>,
}

#[derive(PartialEq, Message)]
pub struct Prepared {
    #[prost(message, repeated, tag = "1")]
    pub devices: Vec<Device>,
    #[prost(string, tag = "2")]
    pub error: String,
}

#[derive(PartialEq, Message)]
pub struct Device {
    #[prost(string, repeated, tag = "1")]
    pub requests: Vec<String>,
    #[prost(string, tag = "2")]
    pub pool: String,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(string, repeated, tag = "4")]
    pub cdi_devices: Vec<String>,
    #[prost(string, optional, tag = "5")]
    pub share: Option<String>,
}

#[derive(Message)]
pub struct AllUnprepared {
    #[prost(btree_map = "string, message", tag = "1")]
    pub by_uid: BTreeMap<String, Unprepared>,
}

#[derive(PartialEq, Message)]
pub struct Unprepared {
    #[prost(string, tag = "1")]
    pub error: String,
}
