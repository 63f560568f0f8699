fn main() {
    // The address of a hook must be ours, even where the program has a symbol of the same name.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic");
    // In an image without `libgcc_s`, the loader would skip this library, and the program would run unlimited.
    println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    println!("cargo::rerun-if-changed=build.rs");
}
