//! `execl`, `execlp` and `execle`. Stable Rust cannot define a variadic function, so a few instructions store the
//! arguments that came in registers just below those that came on the stack, which makes one array of them all.

use std::arch::naked_asm;
use std::ffi::c_int;

use super::environment::{Strings, entries};
use super::{Text, execv, execve, execvp};

macro_rules! gather_arguments {
    ($($name:ident => $target:ident),*) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            naked_asm!(
                "pop rax", "push r9", "push r8", "push rcx", "push rdx", "push rsi", "mov rsi, rsp", "push rax",
                "call {target}", "pop rcx", "add rsp, 40", "push rcx", "ret",
                target = sym $target
            );
            #[cfg(target_arch = "aarch64")]
            naked_asm!(
                "stp x29, x30, [sp, #-80]!", "stp x1, x2, [sp, #24]", "stp x3, x4, [sp, #40]", "stp x5, x6, [sp, #56]",
                "str x7, [sp, #72]", "add x1, sp, #24", "bl {target}", "ldp x29, x30, [sp], #80", "ret",
                target = sym $target
            );
        }
    )*};
}

gather_arguments!(execl => execv, execlp => execvp, execle => exec_with_trailing_environment);

unsafe extern "C" fn exec_with_trailing_environment(path: Text, arguments: Strings) -> c_int {
    // SAFETY: the caller of `execle` puts the environment after the null that ends the arguments.
    unsafe { execve(path, arguments, *arguments.add(entries(arguments).count() + 1).cast::<Strings>()) }
}
