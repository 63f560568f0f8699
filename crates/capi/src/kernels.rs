//! The code that tasks run.

use std::ffi::{c_char, c_int, c_void};

use gpuslice::runner::{Entries, Kernel, Module};
use gpuslice::{Card, Result};

use crate::arguments::{array, utf8};
use crate::handles::Handles;
use crate::status::{attempt, give};

/// Code on a card. It stays loaded while any kernel or graph has it.
pub struct gpuslice_module;
/// A kernel, or a device function.
pub struct gpuslice_kernel;

static MODULES: Handles<gpuslice_module, Module> = Handles::new("module");
pub static KERNELS: Handles<gpuslice_kernel, Kernel> = Handles::new("kernel");

/// What to take from a source. Each list ends in NULL, or is NULL.
#[repr(C)]
pub struct gpuslice_entries {
    /// `__global__` functions.
    kernels: *const *const c_char,
    /// `__device__` functions, each of which all threads of one block call.
    functions: *const *const c_char,
    /// The size of that block. 0 is 256.
    threads: u32,
    /// For NVRTC.
    options: *const *const c_char,
}

/// # Safety
/// It is null, or C strings up to a null, which outlive the result.
unsafe fn list<'a>(start: *const *const c_char) -> Result<Vec<&'a str>> {
    // SAFETY: the caller vouches for the list, and nothing after its null is read.
    unsafe {
        let texts = (0..).map_while(|at| (!start.is_null()).then(|| *start.add(at)).filter(|text| !text.is_null()));
        texts.map(|text| utf8(text, "name")).collect()
    }
}

/// PTX, a cubin or a fat binary; a HIP code object; or an Ascend binary. It is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuslice_module_load(
    card: u32,
    image: *const c_void,
    bytes: usize,
    out: Option<&mut *mut gpuslice_module>,
) -> c_int {
    // SAFETY: the C caller vouches for the range.
    give(out, || MODULES.add(unsafe { Module::load(Card::new(card)?, array(image.cast(), bytes, "image")?.as_ref()) }?))
}

/// Compiles CUDA C with NVRTC.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuslice_module_compile(
    card: u32,
    source: *const c_char,
    entries: gpuslice_entries,
    out: Option<&mut *mut gpuslice_module>,
) -> c_int {
    // SAFETY: the C caller passes strings, and lists of them.
    give(out, || unsafe {
        let [kernels, functions, options] = [list(entries.kernels)?, list(entries.functions)?, list(entries.options)?];
        let threads = if entries.threads == 0 { Entries::default().threads } else { entries.threads };
        let entries = Entries { kernels: &kernels, functions: &functions, threads, options: &options };
        MODULES.add(Module::compile(Card::new(card)?, utf8(source, "source")?, &entries)?)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuslice_module_kernel(
    module: *mut gpuslice_module,
    name: *const c_char,
    out: Option<&mut *mut gpuslice_kernel>,
) -> c_int {
    // SAFETY: the C caller passes a string.
    give(out, || KERNELS.add(MODULES.get(module)?.kernel(unsafe { utf8(name, "name") }?)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_module_release(module: *mut gpuslice_module) -> c_int {
    attempt(|| MODULES.remove(module).map(drop))
}

/// From a CUfunction, as cudaGetFuncBySymbol gives, or a hipFunction_t. It must stay loaded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuslice_kernel_from_handle(
    card: u32,
    handle: *mut c_void,
    name: *const c_char,
    out: Option<&mut *mut gpuslice_kernel>,
) -> c_int {
    // SAFETY: the C caller's promise is passed on.
    give(out, || KERNELS.add(unsafe { Kernel::from_raw(Card::new(card)?, handle as usize, utf8(name, "name")?) }?))
}

#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_kernel_release(kernel: *mut gpuslice_kernel) -> c_int {
    attempt(|| KERNELS.remove(kernel).map(drop))
}
