//! What depends on the processor or on the loader.

use super::hami::audited;
use super::{machine, program};
use crate::any_card::compute::assert_held;
use crate::support::{GIB, OUT_OF_MEMORY, Tenant, build, platform, stdout};

/// The ways of `hip.h` to launch a kernel.
pub const KERNELS: [&str; 16] = [
    "kernel",
    "null",
    "legacy",
    "thread",
    "cooperative",
    "ext",
    "module",
    "threads",
    "mangled",
    "config",
    "multi",
    "pointer",
    "graph",
    "dlsym",
    "address",
    "entry",
];

#[test]
fn structures_that_are_passed_by_value_arrive() {
    let machine = machine();
    let mut tenant = Tenant::open(&mut machine.preloaded(program(), &[("GPUSLICE_COMPUTE", "20%")]));
    tenant.must("small 1");
    for how in KERNELS {
        assert_eq!(tenant.must(&format!("effect {how}")), [2 * 3 * 5 * 7 * 11 * 13, 0, 0, 0], "{how}");
    }
    assert_eq!(tenant.must("effect fill"), [0x01_0101, 0, 0x01_0101, 0]);
    assert_held(&mut tenant, "ext", None, "fill");
}

/// The library has a name that the simulator does not.
#[test]
fn symbols_with_versions_reach_the_hooks() {
    let machine = machine();
    let options = "-DLIBRARY -shared -fPIC -Wl,--version-script=versions.map,-soname,libamdhip64.so.5 versions.c";
    build::compile("libamdhip64.so.5", options);
    let program = build::compile("versions", "-fPIC -pie versions.c libamdhip64.so.5");
    let bare = stdout(&mut machine.bare(&program));
    assert_eq!(bare.matches("libamdhip64.so.5, gives 7, error 0").count(), 4, "{bare}");
    let hooked = bare.replace("libamdhip64.so.5, gives 7", "libgpuslice_preload.so, gives 7");
    assert_eq!(stdout(&mut machine.preloaded(&program, &[("GPUSLICE_COMPUTE", "20%")])), hooked);
}

#[test]
fn the_library_enforces_from_ld_audit() {
    // An emulator cannot start the program again.
    if !platform::is_this_processor() {
        return;
    }
    let machine = machine();
    let mut tenant = Tenant::open(&mut audited(&machine, program()));
    assert_eq!((tenant.must("info")[1], tenant.status("take plain 1024")), (GIB, OUT_OF_MEMORY));
    assert_eq!(std::fs::read_to_string(format!("/proc/{}/comm", tenant.pid())).unwrap(), "portable-hip\n");
}
