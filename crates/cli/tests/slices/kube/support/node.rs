//! A node's folders, and the agent on it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::container::Container;
use super::kubelet::{Kubelet, Plugin};
use crate::support::{Machine, build, can_make_namespaces};

pub struct Node {
    pub machine: Machine,
}

/// Killed when dropped.
pub struct Agent {
    child: Child,
    address: String,
    log: PathBuf,
}

impl Node {
    pub fn of(vendor: &'static str) -> Self {
        let node = Self { machine: Machine::of(vendor) };
        for folder in ["cdi", "kubelet/device-plugins", "kubelet/pod-resources", "kubelet/plugins_registry"] {
            fs::create_dir_all(node.path(folder)).unwrap();
        }
        node
    }

    /// `None` where no container can be made.
    pub fn for_containers(vendor: &'static str) -> Option<Self> {
        can_make_namespaces().then(|| Self::of(vendor))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.machine.path().join(name)
    }

    /// Its NVML follows [`Self::change_cards`].
    pub fn command(&self, words: &str) -> Command {
        let nvml = "-shared -fPIC changing_nvml.c -Llib/simulator -Wl,--no-as-needed -lcuda";
        let folders = [
            build::compile("changing/libnvidia-ml.so.1", nvml).with_file_name(""),
            build::libraries().join("simulator"),
        ];
        let mut command = self.machine.gpuslice(&format!("kube {words}"));
        command.args("--interval 0.1 --listen 127.0.0.1:0 --cdi-dir cdi --kubelet-dir kubelet".split(' '));
        command.env("LD_LIBRARY_PATH", std::env::join_paths(folders).unwrap()).env("CARDS_NOW", self.path("cards"));
        command.current_dir(self.machine.path());
        command
    }

    /// A size of 0 is the simulator's own.
    pub fn change_cards(&self, lost: Option<u32>, mebibytes: u64) {
        fs::write(self.path("next"), format!("{} {mebibytes}", lost.map_or(-1, i64::from))).unwrap();
        fs::rename(self.path("next"), self.path("cards")).unwrap();
    }

    pub fn start(&self, command: &mut Command) -> Agent {
        let log = self.path("log");
        let mut child = command.stdout(Stdio::piped()).stderr(File::create(&log).unwrap()).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().and_then(Result::ok);
        let mut agent = Agent { child, address: String::new(), log };
        agent.address = line.unwrap().split('/').nth(2).unwrap().into();
        agent
    }

    pub fn start_plugin(&self, options: &str) -> (Agent, Kubelet, Plugin) {
        let kubelet = Kubelet::start(self);
        let (agent, plugin) = (self.start(&mut self.command(&format!("device-plugin {options}"))), kubelet.plugin());
        (agent, kubelet, plugin)
    }

    pub fn container(&self, devices: &[String]) -> Container {
        Container::new(self.machine.path()).with_devices(Path::new("/"), &self.path("cdi"), devices)
    }

    pub fn leases(&self) -> PathBuf {
        self.path(&format!("gpuslice-{}/kube/leases", rustix::process::geteuid().as_raw()))
    }

    /// The number of our CDI specs, of leases, and of slice files.
    pub fn leftovers(&self) -> [usize; 3] {
        [(self.path("cdi"), "gpuslice"), (self.leases(), ""), (self.path(""), ".gpuslice")].map(|(folder, part)| {
            let entries = fs::read_dir(folder).unwrap().flatten();
            entries.filter(|entry| entry.file_name().to_str().unwrap().contains(part)).count()
        })
    }
}

impl Agent {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// Gives its exit status.
    pub fn terminate(mut self) -> Option<i32> {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        self.child.wait().unwrap().code()
    }

    pub fn metrics(&self) -> String {
        let (mut stream, mut reply) = (TcpStream::connect(&self.address).unwrap(), String::new());
        stream.write_all(b"GET /metrics HTTP/1.1\r\nHost: test\r\n\r\n").unwrap();
        stream.read_to_string(&mut reply).unwrap();
        reply
    }

    /// A metric of the slice that has this namespace, pod and container. The error is the whole page.
    pub fn sample(&self, metric: &str, [namespace, pod, container]: [&str; 3]) -> Result<f64, String> {
        let (page, labels) = (self.metrics(), format!("namespace={namespace:?},pod={pod:?},container={container:?}"));
        let line =
            page.lines().find(|line| line.starts_with(&format!("gpuslice_slice_{metric}{{")) && line.contains(&labels));
        line.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).ok_or(page)
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("{}", fs::read_to_string(&self.log).unwrap_or_default());
        }
    }
}
