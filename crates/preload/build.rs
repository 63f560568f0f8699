fn main() {
    // The address of a hook must be ours, even where the program has a symbol of the same name.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic");
    println!("cargo::rerun-if-changed=build.rs");
}
