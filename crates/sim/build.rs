fn main() {
    // As in NVIDIA's library and CANN's, calls and addresses within it are its own whatever is preloaded.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic");
    // So that it loads in an image without `libgcc_s`.
    println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    println!("cargo::rerun-if-changed=build.rs");
}
