//! The error numbers, and the two ways in which a call gives one.

use std::ffi::{CStr, c_char};

use gpuslice::Error;

macro_rules! codes {
    ($($name:ident = $number:literal, $text:literal;)*) => {
        $(pub const $name: Fault = Fault::Code($number, 0);)*

        fn text_of(number: i32) -> &'static CStr {
            match number {
                0 => c"success",
                $($number => $text,)*
                _ => c"an error that gpuslice does not give",
            }
        }
    };
}

codes! {
    NOT_OPEN = 5001, c"the driver is not open";
    OVER_LIMIT = 5003, c"a setting is out of its range";
    CLOSING = 5006, c"the driver or the process is closing";
    NO_PLATFORM = 5007, c"this machine does not support that";
    UNSUPPORTED_FILE = 5008, c"only file descriptors are supported";
    RUNTIME_FAILED = 5011, c"a call of the GPU's runtime failed";
    PAST_ALLOCATION = 5014, c"the range passes the end of its allocation";
    FILE_TYPE = 5018, c"it is not a regular file";
    INVALID_VALUE = 5022, c"an argument is invalid, or the IO would pass the end of its buffer";
    BUFFER_TWICE = 5023, c"the buffer is registered already";
    UNKNOWN_BUFFER = 5024, c"the buffer is not registered";
    ALREADY_OPEN = 5026, c"the driver is open already";
    UNKNOWN_HANDLE = 5027, c"the file is not registered";
    HANDLE_TWICE = 5028, c"the descriptor is registered already";
    NO_DEVICE = 5029, c"there is no such GPU";
    NO_NEW_DESCRIPTOR = 5031, c"the file could not be opened again";
    PINNING_FAILED = 5036, c"there is no pinned memory to stage the IO in";
    BATCH_FULL = 5037, c"the batch is full";
    NO_ASYNC = 5038, c"this runtime cannot order the IO in a stream";
}

#[derive(Clone, Copy)]
pub enum Fault {
    /// With the runtime's own status.
    Code(i32, i32),
    Errno(i32),
}

pub type Outcome<T = ()> = Result<T, Fault>;

#[repr(C)]
pub struct Status(i32, i32);

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error {
            Error::File { cause, .. } | Error::Io(cause) => Self::Errno(cause.raw_os_error().unwrap_or(libc::EIO)),
            Error::Cancelled => Self::Errno(libc::ECANCELED),
            Error::Driver(gpuslice_driver::Error::Call { status, .. }) => Self::Code(RUNTIME_FAILED.number(), status),
            Error::Driver(_) => RUNTIME_FAILED,
            Error::OutOfMemory { .. } => PINNING_FAILED,
            Error::NoCard(_) | Error::NoSuchCard { .. } => NO_DEVICE,
            Error::Unsupported { .. } => NO_PLATFORM,
            Error::Closed(_) => CLOSING,
            _ => INVALID_VALUE,
        }
    }
}

impl Fault {
    pub fn number(self) -> i32 {
        let (Self::Code(number, _) | Self::Errno(number)) = self;
        number
    }
}

pub fn status(call: impl FnOnce() -> Outcome) -> Status {
    match call() {
        Ok(()) => Status(0, 0),
        Err(Fault::Code(number, of_runtime)) => Status(number, of_runtime),
        Err(Fault::Errno(_)) => Status(INVALID_VALUE.number(), 0),
    }
}

/// The count; or -1, with `errno` set; or the negated number.
pub fn count(outcome: Outcome<usize>) -> isize {
    match outcome {
        Ok(bytes) => bytes as isize,
        Err(Fault::Code(number, _)) => -number as isize,
        Err(Fault::Errno(number)) => {
            // SAFETY: this is the thread's own `errno`.
            unsafe { *libc::__errno_location() = number };
            -1
        }
    }
}

pub fn give<T>(out: Option<&mut T>, value: T) -> Outcome {
    out.map(|out| *out = value).ok_or(INVALID_VALUE)
}

exports! {
    hipFileGetOpErrorString(number: i32) -> *const c_char { text_of(number.saturating_abs()).as_ptr() }
}
