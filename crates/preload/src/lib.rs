//! The library that holds a process to its slice. Its vendor adapters translate calls into ledger operations.
//!
//! It is a guest in every process of the slice. Until a GPU is used it starts no thread and loads no driver. It exports
//! only its hooks, prints nothing when all is well, preserves `errno`, and never unwinds into its host.

#[macro_use]
mod hook;

mod audit;
mod cann;
mod charge;
mod checks;
mod cuda;
mod dlsym;
mod dlvsym;
mod exec;
mod guest;
mod hami;
mod hip;
mod ioctl;
mod kube;
mod link_map;
mod loader;
mod managed;
mod pacer;
mod placement;
mod process;
mod vnpu;

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn on_load() {
        let _errno = guest::KeptErrno::now();
        // An auditor is started before the program is linked, and an old loader crashes if that is looked at.
        if link_map::is_apart() {
            return;
        }
        exec::prepare();
        placement::stay_in_slice();
    }
    on_load
};
