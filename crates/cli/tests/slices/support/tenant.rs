//! Steers one running copy of `c/tenant.c`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::OUT_OF_MEMORY;

/// Killed when dropped.
pub struct Tenant {
    child: Child,
    replies: BufReader<ChildStdout>,
}

impl Tenant {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { replies: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub fn open(command: &mut Command) -> Self {
        let mut tenant = Self::start(command);
        tenant.must("open 0");
        tenant
    }

    /// Returns once the program is running, without its touching a card.
    pub fn idle(command: &mut Command) -> Self {
        let mut tenant = Self::start(command);
        tenant.status("nothing");
        tenant
    }

    /// Sends a command that must end the program.
    pub fn exit_status(&mut self, command: &str) -> i32 {
        self.send(command);
        self.child.wait().unwrap().code().unwrap()
    }

    /// Ends its input, and gives its exit status.
    pub fn finish(&mut self) -> i32 {
        self.child.wait().unwrap().code().unwrap()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn send(&mut self, command: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{command}").unwrap();
    }

    /// The status, and the numbers after it.
    pub fn reply(&mut self) -> (i64, Vec<u64>) {
        let mut line = String::new();
        self.replies.read_line(&mut line).unwrap();
        let mut words = line.split_whitespace();
        let status = words
            .next()
            .and_then(|word| word.parse().ok())
            .unwrap_or_else(|| panic!("{line:?}, {:?}", self.child.wait()));
        (status, words.map(|word| word.parse().unwrap()).collect())
    }

    pub fn status(&mut self, command: &str) -> i64 {
        self.send(command);
        self.reply().0
    }

    #[track_caller]
    pub fn must(&mut self, command: &str) -> Vec<u64> {
        self.send(command);
        let (status, numbers) = self.reply();
        assert_eq!(status, 0, "{command}");
        numbers
    }

    pub fn free(&mut self) -> u64 {
        self.must("info")[0]
    }

    /// What NVML shows as used on the first card.
    pub fn card_used(&mut self) -> u64 {
        self.must("nvml 0")[5]
    }

    /// Takes 64 MiB at a time until it is refused, which must be before 2 GiB. Gives the number of steps.
    #[track_caller]
    pub fn fill(&mut self, route: &str) -> u64 {
        for steps in 0..32 {
            match self.status(&format!("take {route} 64")) {
                0 => {}
                OUT_OF_MEMORY => return steps,
                status => panic!("{route} failed with {status}"),
            }
        }
        panic!("{route} was never refused")
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
