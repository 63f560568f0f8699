fn main() {
    // As in NVIDIA's library and CANN's, calls and addresses within it are its own whatever is preloaded.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic");
    println!("cargo::rerun-if-changed=build.rs");
}
