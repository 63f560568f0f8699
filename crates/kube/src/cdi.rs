//! CDI specs: the vendor's, which give a container a card and its driver, and ours, which hold it to its part.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gpuslice_driver::hip::topology;
use gpuslice_driver::{Uuid, Vendor, label};
use serde::{Deserialize, Serialize};

use crate::{DRIVER, Error, Result, write_file};

pub const KIND: &str = "gpuslice/slice";

/// Only the fields that we read or write.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    cdi_version: String,
    kind: String,
    devices: Vec<Device>,
    #[serde(default, skip_serializing)]
    container_edits: Edits,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Device {
    pub name: String,
    pub container_edits: Edits,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Edits {
    #[serde(skip_deserializing, skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<String>,
    #[serde(skip_deserializing)]
    pub mounts: Vec<Mount>,
    #[serde(skip_deserializing, skip_serializing_if = "Vec::is_empty")]
    pub additional_gids: Vec<u32>,
    #[serde(skip_serializing)]
    pub device_nodes: Option<Vec<DeviceNode>>,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Mount {
    host_path: PathBuf,
    container_path: PathBuf,
    options: [&'static str; 4],
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeviceNode {
    path: PathBuf,
    host_path: Option<PathBuf>,
    file_mode: Option<u32>,
    uid: Option<u32>,
    gid: Option<u32>,
}

impl Mount {
    pub fn new(host: impl Into<PathBuf>, container: impl Into<PathBuf>, writable: bool) -> Self {
        let options = ["bind", if writable { "rw" } else { "ro" }, "nosuid", "nodev"];
        Self { host_path: host.into(), container_path: container.into(), options }
    }
}

impl Edits {
    fn nodes(&self) -> &[DeviceNode] {
        self.device_nodes.as_deref().unwrap_or_default()
    }
}

impl DeviceNode {
    fn on_host(&self) -> &Path {
        self.host_path.as_ref().unwrap_or(&self.path)
    }

    /// The group that a container must be in to open it, if any.
    fn group(&self) -> std::result::Result<Option<u32>, String> {
        let found = fs::metadata(self.on_host()).ok();
        let mode = self.file_mode.or(found.as_ref().map(|it| it.mode())).unwrap_or(0o666) & 0o777;
        let uid = self.uid.or(found.as_ref().map(|it| it.uid())).unwrap_or(0);
        let gid = self.gid.or(found.as_ref().map(|it| it.gid())).unwrap_or(0);
        match (mode & 0o006, mode & 0o060) {
            (0o006, _) => Ok(None),
            (_, 0o060) => Ok(Some(gid).filter(|&gid| gid != 0)),
            _ if uid == 0 => Ok(None),
            _ => Err(format!(
                "{:?} has mode {mode:04o} and belongs to {uid}:{gid}, so containers have no permission to open it; \
                 let its group read and write it",
                self.on_host()
            )),
        }
    }
}

pub fn write(path: &Path, kind: &str, devices: Vec<Device>) -> Result {
    // A runtime refuses a version that it does not know, so this is the oldest that has the fields.
    let has_groups = devices.iter().any(|device| !device.container_edits.additional_gids.is_empty());
    let cdi_version = if has_groups { "0.7.0" } else { "0.5.0" }.into();
    let spec = Spec { cdi_version, kind: kind.into(), devices, container_edits: Edits::default() };
    write_file(path, &serde_json::to_vec_pretty(&spec).map_err(|why| Error::file(path)(why.into()))?)
}

/// Does for simulated cards what a vendor's tool does for real ones. Each card comes with its variables.
pub fn describe_simulated(folder: &Path, cards: Vec<(Uuid, Vec<String>)>, folders: &[(&Path, bool)]) -> Result {
    let device = |(card, env)| {
        let mounts = folders.iter().map(|&(path, writable)| Mount::new(path, path, writable)).collect();
        Device { name: label(card), container_edits: Edits { env, mounts, ..Edits::default() } }
    };
    fs::create_dir_all(folder).map_err(Error::file(folder))?;
    write(&folder.join("simulated-cards.json"), "simulated/card", cards.into_iter().map(device).collect())
}

/// How a container gets a card.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct Access {
    /// Like `nvidia.com/gpu=GPU-…`.
    pub device: String,
    pub groups: Vec<u32>,
}

/// The node's specs, but for our own.
pub struct VendorSpecs<'a> {
    folders: &'a [PathBuf],
    specs: Vec<Spec>,
    unreadable: Vec<String>,
}

impl<'a> VendorSpecs<'a> {
    pub fn read(folders: &'a [PathBuf]) -> Self {
        let (mut specs, mut unreadable) = (Vec::new(), Vec::new());
        // As in the runtimes, a later folder goes before an earlier one.
        for folder in folders.iter().rev() {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            let of_others = entries.filter(|entry| !entry.file_name().to_string_lossy().starts_with(DRIVER));
            let mut paths: Vec<_> = of_others.map(|entry| entry.path()).collect();
            paths.retain(|path| path.extension().is_some_and(|it| it == "json" || it == "yaml"));
            paths.sort();
            for path in paths {
                match parse(&path) {
                    Ok(spec) => specs.push(spec),
                    Err(why) => unreadable.push(format!("; {path:?} cannot be read: {why}")),
                }
            }
        }
        Self { folders, specs, unreadable }
    }

    pub fn access(&self, card: Uuid) -> std::result::Result<Access, String> {
        let (name, file) = (label(card), device_file(card));
        let is_card = |device: &Device| {
            let has_file = device.container_edits.nodes().iter().any(|node| Some(node.on_host()) == file.as_deref());
            device.name == name || has_file && device.name != "all"
        };
        let devices = self.specs.iter().flat_map(|spec| spec.devices.iter().map(move |device| (spec, device)));
        // Other plugins write specs for their own use, under longer kinds, and some devices stand for several cards.
        let best = devices
            .filter(|(_, device)| is_card(device))
            .min_by_key(|(spec, device)| (spec.kind.len(), device.container_edits.nodes().len()));
        let (spec, device) = best.ok_or_else(|| {
            let or_file = file.as_ref().map(|file| format!(" or with {file:?}")).unwrap_or_default();
            let (folders, unreadable) = (self.folders, self.unreadable.concat());
            format!(
                "no CDI spec in {folders:?} has a device named {name}{or_file}{unreadable}; make one with the \
                 vendor's container toolkit, or give --cdi-dir"
            )
        })?;
        let mut groups = Vec::new();
        for node in spec.container_edits.nodes().iter().chain(device.container_edits.nodes()) {
            groups.extend(node.group()?.filter(|group| !groups.contains(group)));
        }
        Ok(Access { device: format!("{}={}", spec.kind, device.name), groups })
    }
}

fn parse(path: &Path) -> std::result::Result<Spec, String> {
    let text = fs::read_to_string(path).map_err(|why| why.to_string())?;
    match path.extension().is_some_and(|it| it == "json") {
        true => serde_json::from_str(&text).map_err(|why| why.to_string()),
        // The lines after the first quote the file.
        false => serde_saphyr::from_str(&text).map_err(|why| why.to_string().lines().take(1).collect()),
    }
}

/// For the vendors whose specs name a card by an index, which may not be ours.
fn device_file(card: Uuid) -> Option<PathBuf> {
    let vendor = Vendor::of(card);
    let number = vendor.number(card)?;
    if *vendor == gpuslice_driver::hip::VENDOR {
        let node = topology::nodes().into_iter().find(|node| node.gpu_id == number)?;
        return Some(format!("{}{}", topology::RENDER_FILE, node.render_minor).into());
    }
    Some(format!("/dev/{}{number}", vendor.device_files).into())
}
