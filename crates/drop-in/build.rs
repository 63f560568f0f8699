fn main() {
    // `gpuslice libs` writes the other name over this one. The crew's threads run this code, so it is never unloaded.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libhipfile.so.0,-z,nodelete");
    // So that it loads in an image without `libgcc_s`.
    println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    println!("cargo::rerun-if-changed=build.rs");
}
