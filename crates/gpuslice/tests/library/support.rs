//! Starts the running test again, under `gpuslice run`.

use std::path::PathBuf;
use std::process::Command;

pub const MIB: usize = 1 << 20;
pub const GIB: usize = 1 << 30;
const VARIANT: &str = "GPUSLICE_TEST_VARIANT";

/// The machine that a test's body runs on.
#[derive(Clone, Default)]
pub struct Cards {
    vendor: &'static str,
    may_be_real: bool,
    options: &'static str,
    faults: &'static str,
}

/// Beside the test program if that was carried, else where `cargo build` puts it.
pub fn gpuslice() -> PathBuf {
    let own = std::env::current_exe().unwrap();
    let found = own.ancestors().skip(1).take(2).map(|folder| folder.join("gpuslice")).find(|path| path.is_file());
    found.expect("the command is built; run `cargo build` first")
}

pub fn is_real() -> bool {
    std::env::var_os("GPUSLICE_TEST_GPU").is_some()
}

impl Cards {
    pub fn of(vendor: &'static str) -> Self {
        Self { vendor, ..Self::default() }
    }

    /// Simulated CUDA cards, or the real one.
    pub fn any() -> Self {
        Self { may_be_real: true, ..Self::of("cuda") }
    }

    /// [`Self::any`], and each other vendor's simulated cards.
    pub fn all() -> Vec<Self> {
        let others = ["hip", "cann"].into_iter().filter(|_| !is_real()).map(Self::of);
        [Self::any()].into_iter().chain(others).collect()
    }

    /// For `gpuslice run`, split at spaces. The slice is named `test`, and has all cards unless these say otherwise.
    pub fn options(self, options: &'static str) -> Self {
        Self { options, ..self }
    }

    pub fn faults(self, faults: &'static str) -> Self {
        Self { faults, ..self }
    }

    /// `program` in a slice on these cards, with its state in `folder`.
    pub fn command(&self, folder: &std::path::Path, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(gpuslice());
        command.args(["run", "--name", "test"]).args(self.options.split_whitespace());
        command.args(["--device", "all"].iter().filter(|_| !self.options.contains("--device")));
        command.args(["--simulate", self.vendor].iter().filter(|_| !(self.may_be_real && is_real())));
        command.env("GPUSLICE_DIR", folder).env("GPUSLICE_SIM_FAULTS", self.faults).arg("--").arg(program);
        command
    }

    #[track_caller]
    pub fn run(self, body: impl Fn()) {
        on_each([self], body);
    }
}

/// Runs `body` once on each. A test calls this once.
#[track_caller]
pub fn on_each(variants: impl IntoIterator<Item = Cards>, body: impl Fn()) {
    if std::env::var_os(VARIANT).is_some() {
        return body();
    }
    let test = std::thread::current().name().unwrap().to_owned();
    for cards in variants {
        let folder = tempfile::tempdir().unwrap();
        let mut command = cards.command(folder.path(), "timeout");
        command.args(["--signal=KILL", "100"]).arg(std::env::current_exe().unwrap());
        let output = command
            .args(["--exact", &test, "--nocapture", "--include-ignored"])
            .env(VARIANT, cards.vendor)
            .output()
            .unwrap();
        let [out, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        let label = format!("{} {} {}", cards.vendor, cards.options, cards.faults);
        assert!(output.status.success() && out.contains("1 passed"), "on {label}: {}\n{errors}", output.status);
        eprint!("{errors}");
    }
}
