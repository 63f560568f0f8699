use super::live::LiveBlocks;
use super::{ALIGNMENT, Kind, Resource};
use crate::{Address, Card, Error, Result, StreamRef};

type Allocate = dyn Fn(usize, StreamRef<'_>) -> Result<Address> + Send + Sync;
type Free = dyn Fn(Address, usize, StreamRef<'_>) -> Result + Send + Sync;

/// Takes its memory from two functions. They see no request for 0 bytes, and no bad free.
pub struct Callback {
    card: Card,
    kind: Kind,
    allocate: Box<Allocate>,
    free: Box<Free>,
    live: LiveBlocks,
}

impl Callback {
    /// `allocate` may give the address 0 when it is out of memory.
    ///
    /// # Safety
    /// `allocate` gives blocks of this kind and card that nothing else uses, valid on the stream until they are freed.
    pub unsafe fn new(
        card: Card,
        kind: Kind,
        allocate: impl Fn(usize, StreamRef<'_>) -> Result<Address> + Send + Sync + 'static,
        free: impl Fn(Address, usize, StreamRef<'_>) -> Result + Send + Sync + 'static,
    ) -> Self {
        Self { card, kind, allocate: Box::new(allocate), free: Box::new(free), live: LiveBlocks::default() }
    }
}

// SAFETY: Whoever made it has promised the same of its functions.
unsafe impl Resource for Callback {
    fn card(&self) -> Card {
        self.card
    }

    fn kind(&self) -> Kind {
        self.kind
    }

    fn allocate(&self, bytes: usize, alignment: usize, stream: StreamRef<'_>) -> Result<Address> {
        self.live.allocate(bytes, alignment, || match (self.allocate)(bytes, stream)? {
            0 => Err(Error::OutOfMemory { bytes, detail: "the callback gave a null pointer".into() }),
            address if address.is_multiple_of(ALIGNMENT as u64) => Ok(address),
            address => {
                (self.free)(address, bytes, stream)?;
                Err(Error::Invalid(format!("the callback gave {address:#x}, which is not aligned to {ALIGNMENT}")))
            }
        })
    }

    unsafe fn deallocate(&self, address: Address, bytes: usize, _: usize, stream: StreamRef<'_>) -> Result {
        self.live.free(address, bytes, |()| (self.free)(address, bytes, stream))
    }
}
