//! A process with a root of its own, and with the variables, mounts and groups that a runtime would give it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::support::{Tenant, build};

/// Takes the root, then mounts in threes, then `--` and the command.
const ENTER: &str = r#"set -e; root=$1; shift
    while [ "$1" != -- ]; do
        if [ -d "$1" ]; then mkdir -p "$root$2"; else mkdir -p "$root${2%/*}"; touch "$root$2"; fi
        mount -n -o "$3" "$1" "$root$2"; shift 3
    done
    shift; exec "$@""#;

#[derive(Clone)]
pub struct Container {
    root: PathBuf,
    pub env: Vec<String>,
    pub mounts: Vec<(PathBuf, PathBuf, String)>,
    pub groups: Vec<String>,
    pub user: u32,
}

pub fn each(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}

impl Container {
    /// Its image is this machine's programs, and those of the tests.
    pub fn new(within: &Path) -> Self {
        let root = tempfile::tempdir_in(within).unwrap().keep().join("root");
        fs::create_dir_all(root.join("dev")).unwrap();
        let image = ["/usr", "/bin", "/lib", "/lib64", "/proc"].map(PathBuf::from).into_iter();
        let image = image.chain([build::source("")]).filter(|folder| folder.exists());
        let mounts = image.map(|folder| (folder.clone(), folder, "rbind".into())).collect();
        Self { root, env: Vec::new(), mounts, groups: vec!["0".into()], user: 0 }
    }

    /// Applies the specs in `folder` for `devices`. Their paths are below `host`.
    pub fn with_devices(mut self, host: &Path, folder: &Path, devices: &[String]) -> Self {
        let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        let files = files.filter(|file| file.extension().is_some_and(|it| it == "json"));
        let specs: Vec<Value> = files.map(|file| serde_json::from_slice(&fs::read(file).unwrap()).unwrap()).collect();
        for (kind, name) in devices.iter().map(|device| device.split_once('=').unwrap()) {
            let all = specs.iter().flat_map(|spec| each(&spec["devices"]).map(move |device| (spec, device)));
            let found: Vec<_> = all.filter(|(spec, device)| spec["kind"] == kind && device["name"] == name).collect();
            let [(spec, device)] = found[..] else { panic!("{} specs have {kind}={name}", found.len()) };
            let has_groups = !device["containerEdits"]["additionalGids"].is_null();
            assert_eq!(spec["cdiVersion"], if has_groups { "0.7.0" } else { "0.5.0" });
            [spec, device].iter().for_each(|it| self.edit(host, &it["containerEdits"]));
        }
        self
    }

    fn edit(&mut self, host: &Path, edits: &Value) {
        self.env.extend(each(&edits["env"]).map(|variable| text(variable).into()));
        self.groups.extend(each(&edits["additionalGids"]).map(Value::to_string));
        let options = |mount: &Value| each(&mount["options"]).map(text).collect::<Vec<_>>().join(",");
        let mounts = each(&edits["mounts"]).map(|it| (&it["hostPath"], &it["containerPath"], options(it)));
        let nodes = each(&edits["deviceNodes"]).map(|it| (&it["hostPath"], &it["path"], "bind".into()));
        for (from, to, options) in mounts.chain(nodes) {
            self.mounts.retain(|(_, earlier, _)| earlier != Path::new(text(to)));
            self.mounts.push((host.join(&text(from)[1..]), text(to).into(), options));
        }
    }

    /// Each process gets the mounts anew, as the same files.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-c", ENTER, "sh"]).arg(&self.root);
        for (from, to, options) in &self.mounts {
            command.args([from, to]).arg(options);
        }
        command.args(["--", "env", "-i"]).args(&self.env).arg("/usr/sbin/chroot");
        command.args([format!("--userspec={0}:{0}", self.user), format!("--groups={}", self.groups.join(","))]);
        command.arg(&self.root).arg(program.as_ref());
        command
    }

    pub fn tenant(&self) -> Tenant {
        Tenant::open(&mut self.command(build::tenant()))
    }

    pub fn succeeds(&self, script: &str) -> bool {
        self.command("/bin/sh").args(["-c", script]).output().unwrap().status.success()
    }
}
