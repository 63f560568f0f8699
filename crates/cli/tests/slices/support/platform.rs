//! The processor and C library that the C programs and the libraries are built for: this machine's, unless variables
//! name another. That suits the tests that start only such programs, and never the command.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// A build of the command whose libraries are to be tested.
pub fn gpuslice() -> Option<PathBuf> {
    variable("GPUSLICE_TEST_BUILD").map(PathBuf::from)
}

pub fn compiler() -> Command {
    from_words(&variable("GPUSLICE_TEST_CC").unwrap_or("cc".into()))
}

/// An emulator, which must be linked statically, or it would itself be given `LD_PRELOAD`.
fn runner() -> Option<String> {
    variable("GPUSLICE_TEST_RUNNER")
}

pub fn is_this_processor() -> bool {
    runner().is_none()
}

pub fn command(program: impl AsRef<OsStr>) -> Command {
    let Some(runner) = runner() else { return Command::new(program) };
    let mut command = from_words(&runner);
    command.arg(program);
    command
}

/// What the programs should find when they run, like 17 for glibc 2.17.
pub fn glibc_minor_version() -> Option<u64> {
    variable("GPUSLICE_TEST_GLIBC").map(|version| version.strip_prefix("2.").unwrap().parse().unwrap())
}

fn from_words(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    command
}
