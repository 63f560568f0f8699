//! Compiles CUDA C, with the toolkit's library.

use std::ffi::{CStr, CString, c_char};
use std::ptr::null;
use std::sync::OnceLock;

use crate::Error;

type Status = i32;
const SUCCESS: Status = 0;
const OUT_OF_MEMORY: Status = 1;
const NOT_FOUND: Status = -1;
const LIBRARY: &str = "libnvrtc.so.13";

bind! {
    nvrtcCreateProgram(
        program: *mut usize, source: *const c_char, name: *const c_char, headers: i32, texts: *const u8, names: *const u8
    );
    nvrtcDestroyProgram(program: *mut usize);
    nvrtcAddNameExpression(program: usize, expression: *const c_char);
    nvrtcCompileProgram(program: usize, count: i32, options: *const *const c_char);
    nvrtcGetProgramLogSize(program: usize, bytes: *mut usize);
    nvrtcGetProgramLog(program: usize, log: *mut u8);
    nvrtcGetCUBINSize(program: usize, bytes: *mut usize);
    nvrtcGetCUBIN(program: usize, image: *mut u8);
    nvrtcGetLoweredName(program: usize, expression: *const c_char, name: *mut *const c_char);
}

struct Program(&'static Api, usize);

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is ours.
        unsafe { self.0.nvrtcDestroyProgram(&mut self.1) };
    }
}

fn api() -> Result<&'static Api, Error> {
    static API: OnceLock<Api> = OnceLock::new();
    API.get().map_or_else(
        // SAFETY: the symbols come from the library, which stays loaded.
        || super::load_from_toolkit(LIBRARY).map(|find| API.get_or_init(|| unsafe { Api::resolve(find) })),
        Ok,
    )
}

/// Gives the image, and the symbol of each of `kernels`, which are names as the source would write them.
pub fn compile(source: &str, options: &[String], kernels: &[&str]) -> Result<(Vec<u8>, Vec<CString>), Error> {
    let text = |text: &str| CString::new(text).map_err(|_| Error::Refused("the source has a NUL in it".into()));
    let (api, source) = (api()?, text(source)?);
    let options = options.iter().map(|it| text(it)).collect::<Result<Vec<_>, _>>()?;
    let kernels = kernels.iter().map(|it| text(it)).collect::<Result<Vec<_>, _>>()?;
    let (mut program, mut bytes) = (Program(api, 0), 0);
    let pointers: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
    // SAFETY: each text outlives the program, and each output has the size that was asked for before.
    unsafe {
        checked!(api, nvrtcCreateProgram(&mut program.1, source.as_ptr(), c"source".as_ptr(), 0, null(), null()))?;
        kernels.iter().try_for_each(|kernel| checked!(api, nvrtcAddNameExpression(program.1, kernel.as_ptr())))?;
        if api.nvrtcCompileProgram(program.1, pointers.len() as i32, pointers.as_ptr()) != SUCCESS {
            checked!(api, nvrtcGetProgramLogSize(program.1, &mut bytes))?;
            let mut log = vec![0; bytes];
            checked!(api, nvrtcGetProgramLog(program.1, log.as_mut_ptr()))?;
            let log = String::from_utf8_lossy(&log);
            return Err(Error::Refused(format!(
                "the source does not compile:\n{}",
                log.trim_end_matches(['\0', '\n'])
            )));
        }
        checked!(api, nvrtcGetCUBINSize(program.1, &mut bytes))?;
        let mut image = vec![0; bytes];
        checked!(api, nvrtcGetCUBIN(program.1, image.as_mut_ptr()))?;
        let symbol = |kernel: &CString| {
            let mut name = null();
            checked!(api, nvrtcGetLoweredName(program.1, kernel.as_ptr(), &mut name))
                .map(|()| CStr::from_ptr(name).into())
        };
        Ok((image, kernels.iter().map(symbol).collect::<Result<_, _>>()?))
    }
}
