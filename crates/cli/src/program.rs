//! Finds the program to run, and refuses one that would leave the slice.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, FileKind, ReadCache, elf};
use rustix::fs::{Access, Mode, access, getxattr};
use rustix::process::{getgid, getuid};

use crate::failure::{Failure, Outcome};

pub const EXIT_NOT_EXECUTABLE: u8 = 126;
pub const EXIT_NOT_FOUND: u8 = 127;

const IN_CONTAINER: &str = "mount the output of `gpuslice libs DIR`, and set LD_PRELOAD=DIR/libgpuslice_preload.so and \
                            GPUSLICE_MEMORY in the container";
const CONTAINER_VERBS: &[&str] = &["run", "exec", "start", "up"];

/// Programs that have the work started elsewhere: the name, the arguments that make it so, and the form that works.
const LAUNCHERS: &[(&str, &[&str], &str)] = &[
    ("docker", CONTAINER_VERBS, IN_CONTAINER),
    ("docker-compose", CONTAINER_VERBS, IN_CONTAINER),
    ("podman", CONTAINER_VERBS, IN_CONTAINER),
    ("nerdctl", CONTAINER_VERBS, IN_CONTAINER),
    ("kubectl", CONTAINER_VERBS, IN_CONTAINER),
    ("sbatch", &[], "put `gpuslice run ... -- PROGRAM` inside the job script"),
    ("srun", &[], "use `srun gpuslice run ... -- PROGRAM`"),
    ("ssh", &[], "use `ssh HOST gpuslice run ... -- PROGRAM`"),
    ("systemd-run", &[], "use `systemd-run gpuslice run ... -- PROGRAM`"),
    ("sudo", &[], "use `sudo gpuslice run ... -- PROGRAM`"),
];
/// Programs that only run the rest of their command line.
const WRAPPERS: &[&str] = &["env", "nice", "nohup", "setsid", "stdbuf", "time", "timeout"];

pub fn file_name(word: &OsStr) -> &str {
    Path::new(word).file_name().and_then(OsStr::to_str).unwrap_or_default()
}

/// `command` is not empty.
pub fn check(command: &[OsString]) -> Outcome {
    let is_own_argument = |word: &OsString| {
        WRAPPERS.contains(&file_name(word))
            || word.as_bytes().contains(&b'=')
            || word.as_bytes().first().is_some_and(|first| *first == b'-' || first.is_ascii_digit())
    };
    let wrapped = WRAPPERS.contains(&file_name(&command[0]));
    let inner = &command[command.iter().take_while(|word| wrapped && is_own_argument(word)).count()..];
    if let [program, arguments @ ..] = inner {
        for (name, verbs, remedy) in LAUNCHERS.iter().filter(|(name, ..)| *name == file_name(program)) {
            if verbs.is_empty() || arguments.iter().any(|word| verbs.iter().any(|verb| word == verb)) {
                return Err(Failure::unenforceable(format!(
                    "{name} would start the program outside the slice; {remedy}"
                )));
            }
        }
        find(program).map_or(Ok(()), |path| check_file(&path, 0))?;
    }
    check_file(&find(&command[0])?, 0)
}

fn find(program: &OsStr) -> Outcome<PathBuf> {
    let candidates: Vec<PathBuf> = if program.as_bytes().contains(&b'/') {
        vec![program.into()]
    } else {
        let search = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
        std::env::split_paths(&search).map(|folder| folder.join(program)).filter(|path| path.is_file()).collect()
    };
    let runnable = candidates.iter().find(|path| path.is_file() && access(*path, Access::EXEC_OK).is_ok());
    runnable.cloned().ok_or_else(|| match candidates.iter().find(|path| path.exists()) {
        Some(path) => Failure::new(
            EXIT_NOT_EXECUTABLE,
            format!("{path:?} is not executable; use chmod +x, or name its interpreter"),
        ),
        None => {
            Failure::new(EXIT_NOT_FOUND, format!("the program {program:?} was not found; check its spelling and PATH"))
        }
    })
}

/// What cannot be read here is left for `exec` to judge.
fn check_file(path: &Path, scripts_deep: u8) -> Outcome {
    /// The kernel's own limits on a `#!` line and on a chain of them.
    const FIRST_LINE: u64 = 256;
    const MAX_SCRIPTS: u8 = 4;
    let refuse = |what: &str, remedy: &str| {
        Err(Failure::unenforceable(format!(
            "{path:?} is {what}, so it would run without the slice's library; {remedy}"
        )))
    };
    let mut start = Vec::new();
    let file = File::open(path).and_then(|file| (&file).take(FIRST_LINE).read_to_end(&mut start).map(|_| file));
    if let Some(line) = start.strip_prefix(b"#!") {
        let interpreter = line.split(u8::is_ascii_whitespace).find(|word| !word.is_empty());
        let interpreter = interpreter.filter(|_| scripts_deep < MAX_SCRIPTS).map(OsStr::from_bytes);
        return interpreter.map_or(Ok(()), |next| check_file(Path::new(next), scripts_deep + 1));
    }
    if gains_privileges(path) {
        return refuse("setuid, setgid or has capabilities", "have it start `gpuslice run ... -- PROGRAM` instead");
    }
    let Ok(data) = file.map(ReadCache::new) else { return Ok(()) };
    match FileKind::parse(&data) {
        Ok(FileKind::Elf32) => refuse("a 32-bit program", "use a 64-bit build"),
        Ok(FileKind::Elf64) if loader(&data).is_some_and(|loader| file_name(loader).starts_with("ld-musl")) => {
            refuse("built for musl", "use a build for glibc, as NVIDIA's driver needs too")
        }
        _ => Ok(()),
    }
}

fn gains_privileges(path: &Path) -> bool {
    let Ok(found) = path.metadata() else { return false };
    let mode = Mode::from_bits_truncate(found.mode());
    mode.contains(Mode::SUID) && found.uid() != getuid().as_raw()
        || mode.contains(Mode::SGID) && found.gid() != getgid().as_raw()
        || !getuid().is_root() && getxattr(path, "security.capability", &mut [0u8; 64]).is_ok()
}

fn loader(data: &ReadCache<File>) -> Option<&OsStr> {
    let header = elf::FileHeader64::<Endianness>::parse(data).ok()?;
    let endian = header.endian().ok()?;
    let segments = header.program_headers(endian, data).ok()?;
    segments.iter().find_map(|segment| segment.interpreter(endian, data).ok()?).map(OsStr::from_bytes)
}
