fn main() {
    // As in NVIDIA's library, calls and addresses within it are its own whatever is preloaded.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic,-soname,libcuda.so.1");
    println!("cargo::rerun-if-changed=build.rs");
}
