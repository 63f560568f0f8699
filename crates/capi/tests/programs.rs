//! C programs, linked to the library that `cargo build` has made. Their sources are built in, so that the tests can be
//! carried to a machine that has only a C compiler.

#[allow(dead_code)]
#[path = "../../gpuslice/tests/library/support.rs"]
mod support;

use std::fs;
use std::process::Command;

use support::Cards;

#[track_caller]
fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    let [out, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{command:?}: {}\n{out}{errors}", output.status);
}

fn run(source: &str, machines: impl IntoIterator<Item = Cards>) {
    run_with(&["cc", "-Wall", "-Werror", "-pthread", "-Wl,--as-needed"], "main.c", source, machines);
}

fn run_with(compiler: &[&str], main: &str, source: &str, machines: impl IntoIterator<Item = Cards>) {
    let (folder, library) = (tempfile::tempdir().unwrap(), support::gpuslice().with_file_name("libgpuslice.so"));
    let headers = [
        ("gpuslice.h", include_str!("../include/gpuslice.h")),
        ("gpuslice.hpp", include_str!("../include/gpuslice.hpp")),
        ("gpuslice_thrust.hpp", include_str!("../include/gpuslice_thrust.hpp")),
        ("check.h", include_str!("c/check.h")),
    ];
    for (name, text) in headers.into_iter().chain([(main, source)]) {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let mut command = Command::new(compiler[0]);
    command.current_dir(&folder).args(&compiler[1..]).args([main, &format!("-DLIBRARY={library:?}")]);
    succeed(command.args(["-ldl", "-Xlinker"]).arg(library));
    for cards in machines {
        let state = tempfile::tempdir().unwrap();
        succeed(cards.command(state.path(), "timeout").args(["--signal=KILL", "100", "./a.out"]).current_dir(&folder));
    }
}

#[test]
fn any_card_pools_adaptors_and_the_current_resource() {
    run(include_str!("c/resources.c"), Cards::all());
}

#[test]
fn any_card_buffers_streams_and_events() {
    run(include_str!("c/buffers.c"), [Cards::any()]);
}

#[test]
fn any_card_residency_and_what_is_built_on_it() {
    run(include_str!("c/residency.c"), Cards::all());
}

#[test]
fn any_card_files_in_every_form() {
    run(include_str!("c/files.c"), Cards::all());
}

#[test]
fn any_card_a_graph_runs_again_with_new_arguments() {
    let kernels = format!("#define KERNELS {:?}\n", include_str!("../../driver/src/cuda/kernels.ptx"));
    run(&(kernels + include_str!("c/runner.c")), Cards::all());
}

#[test]
fn any_card_bad_arguments_are_errors() {
    run(include_str!("c/bad_arguments.c"), [Cards::any()]);
}

#[test]
fn any_card_a_process_exits_cleanly_with_a_pool_installed() {
    run(include_str!("c/exit.c"), [Cards::any()]);
}

#[test]
fn any_card_allocating_and_freeing_take_nothing_from_the_heap() {
    run(include_str!("c/no_heap.c"), [Cards::any()]);
}

#[test]
fn any_card_cpp_containers_and_the_standard_allocator() {
    run_with(&["c++", "-std=c++17", "-Wall", "-Werror"], "main.cpp", include_str!("c/containers.cpp"), [Cards::any()]);
}

#[test]
#[ignore = "needs nvcc and a real card"]
fn any_card_thrust_draws_on_a_resource() {
    run_with(&["nvcc", "-std=c++17", "-arch=native"], "main.cu", include_str!("c/thrust.cu"), [Cards::any()]);
}

/// Linked as with the vendor's library, which the program's own header describes.
#[test]
fn any_card_a_program_for_cufile_or_hipfile_runs_on_the_drop_ins() {
    let folder = tempfile::tempdir().unwrap();
    succeed(Command::new(support::gpuslice()).arg("libs").arg(folder.path()));
    let libraries = folder.path().join("file").display().to_string();
    let interfaces = [("cu", Cards::any()), ("hip", Cards::of("hip")), ("hip", Cards::of("cuda"))];
    for (prefix, cards) in interfaces.into_iter().take(if support::is_real() { 1 } else { 3 }) {
        let flags = format!("-D{prefix} -L{libraries} -Wl,-rpath={libraries},--no-as-needed -l{prefix}file");
        let compiler: Vec<_> = ["cc", "-Wall", "-Werror", "-pthread"].into_iter().chain(flags.split(' ')).collect();
        run_with(&compiler, "main.c", include_str!("c/drop_in.c"), [cards]);
    }
}

#[test]
fn the_library_stays_loaded_once_closed() {
    run(include_str!("c/unload.c"), [Cards::of("cuda")]);
}

#[test]
fn the_manuals_example_runs() {
    let mut blocks = include_str!("../../../docs/c.md").split("```");
    run(blocks.find_map(|block| block.strip_prefix("c\n")).unwrap(), [Cards::of("cuda")]);
}

#[test]
fn the_header_is_current_and_plain_c_and_cpp() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let (path, config) = (root.join("include/gpuslice.h"), cbindgen::Config::from_root_or_default(root));
    let bindings = cbindgen::Builder::new().with_config(config).with_src(root.join("src/lib.rs")).generate().unwrap();
    assert!(!bindings.write_to_file(&path), "the header was out of date, and has been rewritten; commit it");
    for language in [["-xc", "-std=c99"], ["-xc++", "-std=c++11"]] {
        succeed(Command::new("cc").args(language).args(["-fsyntax-only", "-Wall", "-pedantic", "-Werror"]).arg(&path));
    }
}
