//! Kernels and device functions.

mod image;
mod source;
mod values;

use std::ffi::{CStr, CString};
use std::sync::Arc;

use gpuslice_driver::device::{RawKernel, RawModule};
pub use source::Entries;
pub(super) use values::Type;
pub use values::Value;

use crate::{Card, Error, Result};

pub(super) const MOST_ARGUMENTS: usize = 64;

/// Code on a card. It stays loaded while any kernel or graph has it.
pub struct Module {
    loaded: Arc<Loaded>,
    /// Those of a source. An image's are looked up.
    entries: Vec<Kernel>,
}

struct Loaded {
    card: Card,
    raw: RawModule,
    _image: Vec<u8>,
}

/// A kernel, or a device function, which runs on one block.
#[derive(Clone)]
pub struct Kernel(pub(super) Arc<Code>);

pub(super) struct Code {
    pub name: String,
    pub card: Card,
    /// For a device function, a kernel that takes its arguments as one array and only calls it.
    pub raw: RawKernel,
    /// `None` where the runtime does not tell.
    pub parameters: Option<Vec<Type>>,
    /// A device function's scheduler, and its number there.
    pub resident: Option<(Scheduler, u32)>,
    _module: Option<Arc<Loaded>>,
}

/// The resident kernel of one source.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Scheduler {
    pub kernel: RawKernel,
    pub threads: u32,
    /// The blocks that the card holds at once.
    pub room: u32,
}

impl Module {
    /// PTX, a cubin or a fat binary; a HIP code object; or an Ascend binary.
    ///
    /// # Safety
    /// A binary image is a compiler's. The runtime trusts the sizes in it, though a cubin, a fat binary or an ELF
    /// file that is cut short is refused.
    pub unsafe fn load(card: Card, image: &[u8]) -> Result<Self> {
        image::check_whole(image)?;
        Ok(Self { loaded: Loaded::new(card, image)?, entries: Vec::new() })
    }

    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        if let Some(entry) = self.entries.iter().find(|entry| entry.name() == name) {
            return Ok(entry.clone());
        }
        let raw = self.loaded.find(&CString::new(name).unwrap_or_default())?;
        // SAFETY: the kernel is this card's, and keeps its module.
        unsafe { Kernel::described_by_runtime(self.loaded.card, raw, name, Some(self.loaded.clone())) }
    }
}

impl Loaded {
    fn new(card: Card, image: &[u8]) -> Result<Arc<Self>> {
        let image = [image, &[0]].concat();
        // SAFETY: the image ends in a NUL, and is kept with the module. The runtime trusts the sizes within a binary one.
        let raw =
            card.beside_captures(|device| unsafe { device.load_module(&image) }.map_err(card.explain(image.len())))?;
        Ok(Arc::new(Self { card, raw, _image: image }))
    }

    fn find(&self, symbol: &CStr) -> Result<RawKernel> {
        // SAFETY: the module is loaded.
        let found = unsafe { self.card.device()?.kernel(self.raw, symbol) }?;
        found.ok_or_else(|| Error::Invalid(format!("the module has no kernel {symbol:?}")))
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: no graph has its code, so no run is using it.
        let _ = self.card.beside_captures(|device| Ok(unsafe { device.unload_module(self.raw) }?));
    }
}

impl Kernel {
    /// From a `CUfunction` or a `hipFunction_t`.
    ///
    /// # Safety
    /// It is loaded on this card, for as long as the result is used.
    pub unsafe fn from_raw(card: Card, handle: usize, name: &str) -> Result<Self> {
        if handle == 0 {
            return Err(Error::Invalid(format!("the handle of the kernel {name:?} is null")));
        }
        // SAFETY: the caller's promise is passed on.
        unsafe { Self::described_by_runtime(card, RawKernel(handle), name, None) }
    }

    /// # Safety
    /// The kernel is loaded on this card, for as long as the result is used.
    unsafe fn described_by_runtime(
        card: Card,
        raw: RawKernel,
        name: &str,
        module: Option<Arc<Loaded>>,
    ) -> Result<Self> {
        // SAFETY: the caller vouches for the kernel.
        let sizes = unsafe { card.device()?.parameter_sizes(raw) };
        let parameters = sizes.map(|sizes| sizes.into_iter().map(|bytes| Type::Sized(bytes.min(255) as u8)).collect());
        Self::checked(Code { name: name.into(), card, raw, parameters, resident: None, _module: module })
    }

    fn checked(code: Code) -> Result<Self> {
        let parameters = code.parameters.as_deref().unwrap_or_default();
        if parameters.len() > MOST_ARGUMENTS || parameters.iter().any(|it| matches!(it, Type::Sized(9..))) {
            let limit = format!("at most {MOST_ARGUMENTS} parameters of at most 8 bytes");
            return Err(Error::Invalid(format!("{:?} cannot be a task, which has {limit}", code.name)));
        }
        Ok(Self(Arc::new(code)))
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }
}
