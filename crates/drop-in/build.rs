fn main() {
    // `gpuslice libs` writes the other name over this one. The crew's threads run this code, so it is never unloaded.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libhipfile.so.0,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
