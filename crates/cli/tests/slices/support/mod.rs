//! A machine with a state folder of its own, and programs to run on it.

pub mod build;
pub mod platform;
mod tenant;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;
pub use tenant::Tenant;

pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;
pub const OUT_OF_MEMORY: i64 = 2;
/// What a simulated context is charged.
pub const CONTEXT: u64 = 70 * MIB;

pub struct Machine {
    folder: TempDir,
    vendor: &'static str,
    pub real: bool,
}

impl Machine {
    pub fn simulated() -> Self {
        Self::of("cuda")
    }

    pub fn of(vendor: &'static str) -> Self {
        let folder = TempDir::new().unwrap();
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777)).unwrap();
        fs::create_dir(folder.path().join("simulator")).unwrap();
        fs::write(folder.path().join("simulator").join(vendor), "").unwrap();
        fs::set_permissions(folder.path().join("simulator").join(vendor), fs::Permissions::from_mode(0o666)).unwrap();
        Self { folder, vendor, real: false }
    }

    pub fn any() -> Self {
        Self { real: std::env::var_os("GPUSLICE_TEST_GPU").is_some(), ..Self::simulated() }
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// A program that can use the machine's cards, in no slice.
    pub fn bare(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = platform::command(program);
        command.env("GPUSLICE_DIR", self.path()).env_remove("CUDA_VISIBLE_DEVICES");
        if !self.real {
            command
                .env("GPUSLICE_SIM", self.path().join("simulator").join(self.vendor))
                .env("GPUSLICE_SIM_VENDOR", self.vendor)
                .env("LD_LIBRARY_PATH", build::libraries().join("simulator"))
                .envs(["LD_PRELOAD", "TENANT_PRELOAD"].map(|name| (name, simulated_kernel())));
        }
        command
    }

    /// `words` are split at spaces.
    pub fn gpuslice(&self, words: &str) -> Command {
        let mut command = self.bare(build::gpuslice());
        command.args(words.split_whitespace());
        command
    }

    pub fn run(&self, options: &str, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.gpuslice(&format!("run {options} --"));
        command.arg(program);
        command
    }

    /// A program with the library preloaded and no `gpuslice` command, as in a container.
    pub fn preloaded(&self, program: impl AsRef<OsStr>, variables: &[(&str, &str)]) -> Command {
        let mut command = self.bare(program);
        let own = build::libraries().join("libgpuslice_preload.so");
        let list = if self.real {
            own.display().to_string()
        } else {
            format!("{}:{}", own.display(), simulated_kernel().display())
        };
        command.env("LD_PRELOAD", list).envs(variables.iter().copied());
        command
    }

    /// A tenant with a context on its first card.
    pub fn tenant(&self, options: &str) -> Tenant {
        Tenant::open(&mut self.run(options, build::tenant()))
    }

    /// A tenant that is in no slice, and has no context.
    pub fn observer(&self) -> Tenant {
        Tenant::start(&mut self.bare(build::tenant()))
    }

    pub fn list(&self) -> Vec<Value> {
        serde_json::from_str(&stdout(&mut self.gpuslice("list --json"))).unwrap()
    }

    pub fn slice(&self, name: &str) -> Value {
        self.list().into_iter().find(|slice| slice["name"] == name).expect("the slice is listed")
    }

    /// What `list` shows as used on each card of a slice.
    pub fn used(&self, name: &str) -> Vec<u64> {
        self.slice(name)["cards"].as_array().unwrap().iter().map(|card| card["memory_used"].as_u64().unwrap()).collect()
    }

    /// The exit status and the one line of a command that must refuse.
    pub fn refusal(&self, command: &mut Command) -> String {
        let Output { status, stderr, .. } = command.output().unwrap();
        let message = String::from_utf8(stderr).unwrap().replace(self.path().to_str().unwrap(), "[DIR]");
        let message = message.replace(&format!(" of {} has", user_name()), " of [USER] has");
        assert_eq!(message.lines().count(), 1, "{status}: {message}");
        format!("{} {}", status.code().unwrap(), message.trim_end())
    }
}

fn simulated_kernel() -> PathBuf {
    build::libraries().join("simulator/libgpuslice_sim_kernel.so")
}

/// The output of a command that must succeed without a word on standard error.
pub fn stdout(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let stdout = String::from_utf8(stdout).unwrap();
    assert!(status.success() && stderr.is_empty(), "{status}: {stdout}{}", String::from_utf8_lossy(&stderr));
    stdout
}

/// Tests of several users need root, and otherwise say that they were left out.
pub fn is_root() -> bool {
    let root = rustix::process::geteuid().is_root();
    if !root {
        eprintln!("skipped: this test needs root");
    }
    root
}

pub fn can_make_namespaces() -> bool {
    let tried = Command::new("unshare").args(["--mount", "--pid", "--fork", "--mount-proc", "true"]).output();
    let can = tried.is_ok_and(|it| it.status.success());
    if !can {
        eprintln!("skipped: this test needs the right to make namespaces");
    }
    can
}

pub fn user_name() -> String {
    stdout(Command::new("id").arg("-un")).trim().into()
}

/// Keeps the tests that load the processor apart from those that compare throughputs.
pub fn processor() -> MutexGuard<'static, ()> {
    static PROCESSOR: Mutex<()> = Mutex::new(());
    PROCESSOR.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Only so that a test that hangs fails.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// Tries until it succeeds. The error says what was seen instead.
#[track_caller]
pub fn awaited<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(found) => return found,
            Err(seen) => assert!(start.elapsed() < DEADLINE, "it never came; last seen:\n{seen}"),
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    awaited(|| condition().then_some(()).ok_or_else(String::new));
}

pub fn has_tool(name: &str) -> bool {
    let found = Command::new(name).arg("--help").output().is_ok();
    if !found {
        eprintln!("skipped: this test needs {name}");
    }
    found
}
