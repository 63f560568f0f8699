//! The arguments of `ioctl` requests, for the meters and for the simulated kernel driver.

/// Declares C structs of integers, each with the size that the driver expects.
macro_rules! layouts {
    ($($(#[$doc:meta])* $name:ident[$bytes:literal] { $($field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$doc])*
        #[repr(C)]
        #[derive(Clone, Copy)]
        pub struct $name { $(pub $field: $type),* }

        const _: () = assert!(size_of::<$name>() == $bytes);

        impl Default for $name {
            fn default() -> Self {
                // SAFETY: every field is made of integers.
                unsafe { std::mem::zeroed() }
            }
        }

        // SAFETY: every field is made of integers.
        unsafe impl $crate::argument::Plain for $name {}
    )*};
}

/// # Safety
/// Any bytes are a valid value of the type.
pub unsafe trait Plain: Copy {}

// SAFETY: an integer.
unsafe impl Plain for u32 {}
// SAFETY: an integer.
unsafe impl Plain for u64 {}

/// A request's argument, or a buffer that it points to: the caller's memory, read and written by value.
#[derive(Clone, Copy)]
pub struct Argument {
    start: *mut u8,
    size: usize,
}

/// The kernel reads a signal mask before it looks at what to do with it, so this finds a bad address without a fault.
fn is_readable(address: u64) -> bool {
    const NO_OPERATION: libc::c_long = -1;
    const MASK_BYTES: u64 = 8;
    let word = (address / MASK_BYTES * MASK_BYTES).max(MASK_BYTES);
    // SAFETY: the kernel checks the address, and changes nothing for an operation that it does not know.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, NO_OPERATION, word, 0usize, MASK_BYTES) };
    std::io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT)
}

impl Argument {
    /// # Safety
    /// `address` is null, or `size` bytes there can be read and written while the result is in use.
    pub unsafe fn new(address: u64, size: usize) -> Self {
        Self { start: address as *mut u8, size: if address == 0 { 0 } else { size } }
    }

    /// For an address that the driver has not yet accepted. `None` if either end cannot be read.
    ///
    /// # Safety
    /// If both ends can be read, the same as for [`Self::new`].
    pub unsafe fn if_readable(address: u64, size: usize) -> Option<Self> {
        let last = address.checked_add(size.saturating_sub(1) as u64)?;
        // SAFETY: the caller's promise.
        (is_readable(address) && is_readable(last)).then(|| unsafe { Self::new(address, size) })
    }

    pub fn size(self) -> usize {
        self.size
    }

    /// The part from `offset` on, which is empty if that is past the end.
    pub fn skip(self, offset: usize) -> Self {
        Self { start: self.start.wrapping_add(offset), size: self.size.saturating_sub(offset) }
    }

    pub fn read<T: Plain>(self) -> Option<T> {
        // SAFETY: the size check keeps the read inside the range that `new` was promised, and `T` takes any bytes.
        (size_of::<T>() <= self.size).then(|| unsafe { self.start.cast::<T>().read_unaligned() })
    }

    /// Does nothing if a `T` does not fit.
    pub fn write<T: Plain>(self, value: T) {
        if size_of::<T>() <= self.size {
            // SAFETY: the size check keeps the write inside the range that `new` was promised.
            unsafe { self.start.cast::<T>().write_unaligned(value) }
        }
    }

    /// Up to `count` consecutive parts, each the size of a `T`.
    pub fn array<T>(self, count: usize) -> impl Iterator<Item = Self> {
        (0..count.min(self.size / size_of::<T>())).map(move |at| self.skip(at * size_of::<T>()))
    }
}
