fn main() {
    // So that it loads in an image without `libgcc_s`.
    println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    println!("cargo::rerun-if-changed=build.rs");
}
