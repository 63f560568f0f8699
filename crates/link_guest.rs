//! The build script of each library that the command carries, and that is loaded into other people's programs.

fn main() {
    // In an image without `libgcc_s`, the loader would skip a preloaded library, and the program would run unlimited.
    println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    let options = match env!("CARGO_PKG_NAME") {
        // The address of a hook must be ours, even where the program has a symbol of the same name.
        "gpuslice-preload" => Some("-Bsymbolic"),
        // As in NVIDIA's library and CANN's, calls and addresses within it are its own whatever is preloaded.
        "gpuslice-sim" => Some("-Bsymbolic"),
        // `gpuslice libs` writes the other name over this one. Its threads run its code, so it is never unloaded.
        "gpuslice-drop-in" => Some("-soname,libhipfile.so.0,-z,nodelete"),
        _ => None,
    };
    options.inspect(|options| println!("cargo::rustc-cdylib-link-arg=-Wl,{options}"));
    println!("cargo::rerun-if-changed=../link_guest.rs");
}
