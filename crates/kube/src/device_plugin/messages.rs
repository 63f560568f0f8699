//! The messages of kubelet's device plugin and pod resources services, with the fields that we use.

use prost::Message;

pub const VERSION: &str = "v1beta1";
pub const REGISTER: &str = "/v1beta1.Registration/Register";
pub const GET_OPTIONS: &str = "/v1beta1.DevicePlugin/GetDevicePluginOptions";
pub const LIST_AND_WATCH: &str = "/v1beta1.DevicePlugin/ListAndWatch";
pub const PREFER: &str = "/v1beta1.DevicePlugin/GetPreferredAllocation";
pub const ALLOCATE: &str = "/v1beta1.DevicePlugin/Allocate";
pub const LIST_PODS: &str = "/v1.PodResourcesLister/List";

#[derive(Message)]
pub struct Registration {
    #[prost(string, tag = "1")]
    pub version: String,
    #[prost(string, tag = "2")]
    pub socket: String,
    #[prost(string, tag = "3")]
    pub resource: String,
    #[prost(message, optional, tag = "4")]
    pub options: Option<Options>,
}

#[derive(Message)]
pub struct Options {
    #[prost(bool, tag = "2")]
    pub has_preferences: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Devices {
    #[prost(message, repeated, tag = "1")]
    pub devices: Vec<Device>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Device {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub health: String,
}

#[derive(Message)]
pub struct Choices {
    #[prost(message, repeated, tag = "1")]
    pub containers: Vec<Choice>,
}

#[derive(Message)]
pub struct Choice {
    #[prost(string, repeated, tag = "1")]
    pub available: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub required: Vec<String>,
    #[prost(int32, tag = "3")]
    pub count: i32,
}

/// Both the answer to [`Choices`] and the request to allocate.
#[derive(Message)]
pub struct Picks {
    #[prost(message, repeated, tag = "1")]
    pub containers: Vec<Pick>,
}

#[derive(Message)]
pub struct Pick {
    #[prost(string, repeated, tag = "1")]
    pub ids: Vec<String>,
}

#[derive(Message)]
pub struct Allocations {
    #[prost(message, repeated, tag = "1")]
    pub containers: Vec<Allocation>,
}

#[derive(Message)]
pub struct Allocation {
    #[prost(message, repeated, tag = "5")]
    pub cdi_devices: Vec<CdiDevice>,
}

#[derive(Message)]
pub struct CdiDevice {
    #[prost(string, tag = "1")]
    pub name: String,
}

#[derive(Message)]
pub struct Pods {
    #[prost(message, repeated, tag = "1")]
    pub pods: Vec<Pod>,
}

#[derive(Message)]
pub struct Pod {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub namespace: String,
    #[prost(message, repeated, tag = "3")]
    pub containers: Vec<Container>,
}

#[derive(Message)]
pub struct Container {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, repeated, tag = "2")]
    pub holdings: Vec<Holding>,
}

#[derive(Message)]
pub struct Holding {
    #[prost(string, tag = "1")]
    pub resource: String,
    #[prost(string, repeated, tag = "2")]
    pub ids: Vec<String>,
}
