//! Builds the libraries that the binary carries inside it. Cargo cannot yet depend on a `cdylib`, so this runs it
//! again.

use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

const LIBRARIES: [&str; 4] = ["drop-in", "preload", "sim", "sim-kernel"];

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}

fn main() {
    let workspace = Path::new(&variable("CARGO_MANIFEST_DIR")).join("../..");
    let (target, folder) = (variable("TARGET"), PathBuf::from(variable("OUT_DIR")).join("libraries"));
    let status = Command::new(variable("CARGO"))
        .current_dir(&workspace)
        .args(["build", "--locked", "--profile", "guest", "--target", &target, "--target-dir"])
        .arg(&folder)
        .args(LIBRARIES.map(|name| format!("--package=gpuslice-{name}")))
        // Under clippy the libraries are checked by the outer run, and a shared build folder would be locked by it.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env("CARGO_BUILD_BUILD_DIR", &folder)
        .status()
        .expect("cargo can be run");
    assert!(status.success(), "the libraries did not build");

    let built = folder.join(target).join("guest");
    let mut digest = DefaultHasher::new();
    for name in LIBRARIES {
        let file = built.join(format!("libgpuslice_{}.so", name.replace('-', "_")));
        digest.write(&std::fs::read(file).expect("the library was built"));
    }
    println!("cargo::rustc-env=LIBRARIES_FOLDER={}", built.display());
    println!("cargo::rustc-env=LIBRARIES_DIGEST={:016x}", digest.finish());
    for name in ["driver", "ledger", "gpuslice/src", "gpuslice/Cargo.toml", "link_guest.rs"].iter().chain(&LIBRARIES) {
        println!("cargo::rerun-if-changed={}", workspace.join("crates").join(name).display());
    }
    for name in ["Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", workspace.join(name).display());
    }
}
