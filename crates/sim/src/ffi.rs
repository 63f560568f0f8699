//! Pointers that a C caller has passed. They are made only by that call, so their safe methods rest on its contract.

use std::ffi::{CStr, c_char};

/// The status for a null pointer, in CUDA.
const INVALID: i32 = gpuslice_driver::cuda::abi::INVALID_VALUE;

#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T> Clone for Out<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Out<T> {}

impl<T> Out<T> {
    /// For an output whose type another argument tells.
    pub fn cast<U>(self) -> Out<U> {
        Out(self.0.cast())
    }

    /// For a call that one simulated library makes of another, while `value` lives.
    pub fn to(value: &mut T) -> Self {
        Self(value)
    }

    pub fn set(&self, value: T) -> Result<(), i32> {
        // SAFETY: the C caller passes null, or room for a `T`.
        (!self.0.is_null()).then(|| unsafe { self.0.write_unaligned(value) }).ok_or(INVALID)
    }

    /// The call's contract says how much room there is.
    pub fn set_all(&self, values: impl IntoIterator<Item = T>) -> Result<(), i32> {
        values.into_iter().enumerate().try_for_each(|(at, value)| Out(self.0.wrapping_add(at)).set(value))
    }

    pub fn replace(&self, value: T) -> Result<T, i32> {
        // SAFETY: the C caller passes null, or a `T` that can be read and written.
        (!self.0.is_null()).then(|| unsafe { self.0.replace(value) }).ok_or(INVALID)
    }
}

impl Out<u8> {
    /// Cuts the text short if it does not fit.
    pub fn set_text(&self, capacity: usize, text: &str) -> Result<(), i32> {
        self.set_all(text.bytes().take(capacity.checked_sub(1).ok_or(INVALID)?).chain([0]))
    }
}

#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct In<T>(*const T);

impl<T: Copy> In<T> {
    /// For a call that one simulated library makes of another, while `value` lives.
    pub fn of(value: &T) -> Self {
        Self(value)
    }

    pub fn get(self) -> Result<T, i32> {
        self.nth(0)
    }

    /// The call's contract says how many there are.
    pub fn nth(self, at: usize) -> Result<T, i32> {
        // SAFETY: the C caller passes null, or an array that is long enough.
        (!self.0.is_null()).then(|| unsafe { self.0.add(at).read_unaligned() }).ok_or(INVALID)
    }
}

impl In<c_char> {
    pub fn text(self) -> Result<String, i32> {
        // SAFETY: the C caller passes null or a C string.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_string_lossy().into_owned()).ok_or(INVALID)
    }
}

/// The function that another library would reach under `name`: a preloaded one, or else `own`.
///
/// # Safety
/// `F` is the function pointer type of that name.
pub unsafe fn as_the_loader_binds<F: Copy>(found: &std::sync::OnceLock<usize>, name: &CStr, own: F) -> F {
    // SAFETY: this is the handle of the program. With `RTLD_DEFAULT`, this library would find itself first.
    let look_up = || unsafe { libc::dlsym(libc::dlopen(std::ptr::null(), libc::RTLD_LAZY), name.as_ptr()) as usize };
    // SAFETY: this drops the message about a name that the program does not have.
    let look_up = || (look_up(), unsafe { libc::dlerror() }).0;
    match found.get_or_init(look_up) {
        0 => own,
        // SAFETY: the caller vouches for the type.
        address => unsafe { std::mem::transmute_copy(address) },
    }
}
