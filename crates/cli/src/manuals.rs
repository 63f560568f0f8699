//! `gpuslice manuals`.

use std::path::Path;
use std::{fs, io};

use clap_complete::Shell;

use crate::failure::{Failure, Outcome};

/// Where each shell looks, below a prefix.
const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "share/bash-completion/completions", "gpuslice"),
    (Shell::Zsh, "share/zsh/site-functions", "_gpuslice"),
    (Shell::Fish, "share/fish/vendor_completions.d", "gpuslice.fish"),
];

pub fn write_out(command: clap::Command, prefix: &Path) -> Outcome {
    let folder = |name| fs::create_dir_all(prefix.join(name)).map(|()| prefix.join(name));
    let write = || -> io::Result<()> {
        for (shell, place, name) in COMPLETIONS {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command.clone(), "gpuslice", &mut script);
            fs::write(folder(place)?.join(name), script)?;
        }
        clap_mangen::generate_to(command, folder("share/man/man1")?)
    };
    write().map_err(|why| Failure::unwritable(prefix, why))
}
