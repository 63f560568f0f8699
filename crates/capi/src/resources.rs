//! What every resource can do, and those that need no upstream.

use std::any::{Any, type_name};
use std::ffi::{c_int, c_void};
use std::sync::Arc;

use gpuslice::memory::*;
use gpuslice::{Address, Card, Error, Result, StreamRef};

use crate::arguments::null;
use crate::handles::Handles;
use crate::status::{attempt, give};
use crate::streams::{borrowed, raw};

/// A reference to a memory resource. Each one that a call gives is released with gpuslice_resource_release.
pub struct gpuslice_resource;

pub static RESOURCES: Handles<gpuslice_resource, Shared> = Handles::new("resource");

/// A kind of memory: one of the constants below.
pub type gpuslice_kind = u32;
/// Ordinary host memory, and any address that the driver does not know.
pub const GPUSLICE_PAGEABLE: gpuslice_kind = 0;
/// Page-locked host memory.
pub const GPUSLICE_PINNED: gpuslice_kind = 1;
pub const GPUSLICE_DEVICE: gpuslice_kind = 2;
pub const GPUSLICE_MANAGED: gpuslice_kind = 3;

pub fn number_of(kind: Kind) -> gpuslice_kind {
    match kind {
        Kind::Pageable => GPUSLICE_PAGEABLE,
        Kind::Pinned => GPUSLICE_PINNED,
        Kind::Device => GPUSLICE_DEVICE,
        Kind::Managed => GPUSLICE_MANAGED,
    }
}

fn kind_of(number: gpuslice_kind) -> Result<Kind> {
    let found =
        [Kind::Pageable, Kind::Pinned, Kind::Device, Kind::Managed].into_iter().find(|&it| number_of(it) == number);
    found.ok_or_else(|| Error::Invalid(format!("{number} is no kind of memory")))
}

pub fn handle(resource: impl Resource) -> Result<*mut gpuslice_resource> {
    RESOURCES.add(Arc::new(resource))
}

pub fn shared(resource: *mut gpuslice_resource) -> Result<Shared> {
    RESOURCES.get(resource).cloned()
}

/// For the calls that only one type of resource has.
#[inline]
pub fn exactly<T: Resource>(resource: *mut gpuslice_resource) -> Result<&'static T> {
    let name = || type_name::<T>().rsplit(':').next().unwrap_or_default().to_lowercase();
    let other = || Error::Invalid(format!("this call needs a handle of the {} resource itself", name()));
    (&**RESOURCES.get(resource)? as &dyn Any).downcast_ref().ok_or_else(other)
}

/// Gives a block that is aligned to 256 bytes, and valid on the stream. 0 bytes give NULL.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_allocate(
    resource: *mut gpuslice_resource,
    bytes: usize,
    stream: *mut c_void,
    out: Option<&mut *mut c_void>,
) -> c_int {
    give(out, || Ok(RESOURCES.get(resource)?.allocate(bytes, ALIGNMENT, borrowed(stream))? as _))
}

/// Frees a block, with the size that was asked for, on the stream that used it last. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuslice_deallocate(
    resource: *mut gpuslice_resource,
    pointer: *mut c_void,
    bytes: usize,
    stream: *mut c_void,
) -> c_int {
    // SAFETY: the C caller's promise is passed on.
    attempt(|| unsafe { RESOURCES.get(resource)?.deallocate(pointer as Address, bytes, ALIGNMENT, borrowed(stream)) })
}

/// An alignment above 256 needs the aligned adaptor. The block is freed like any other.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_allocate_aligned(
    resource: *mut gpuslice_resource,
    bytes: usize,
    alignment: usize,
    stream: *mut c_void,
    out: Option<&mut *mut c_void>,
) -> c_int {
    give(out, || Ok(RESOURCES.get(resource)?.allocate(bytes, alignment, borrowed(stream))? as _))
}

/// Keeps a block, once it is freed, from being reused until this stream has done all that it was given before the free.
/// The stream must exist until then. Only pools, and adaptors over them, support it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuslice_record_use(
    resource: *mut gpuslice_resource,
    pointer: *mut c_void,
    stream: *mut c_void,
) -> c_int {
    // SAFETY: the C caller's promise is passed on.
    attempt(|| unsafe { RESOURCES.get(resource)?.record_use(pointer as Address, borrowed(stream)) })
}

/// The resource goes, and a pool's live blocks with it, once no handle, adaptor, buffer or card refers to it.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_resource_release(resource: *mut gpuslice_resource) -> c_int {
    attempt(|| RESOURCES.remove(resource).map(drop))
}

#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_resource_card(resource: *mut gpuslice_resource, out: Option<&mut u32>) -> c_int {
    give(out, || Ok(RESOURCES.get(resource)?.card().ordinal()))
}

#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_resource_kind(resource: *mut gpuslice_resource, out: Option<&mut gpuslice_kind>) -> c_int {
    give(out, || Ok(number_of(RESOURCES.get(resource)?.kind())))
}

/// Gives NULL if it has none.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_resource_upstream(
    resource: *mut gpuslice_resource,
    out: Option<&mut *mut gpuslice_resource>,
) -> c_int {
    give(out, || RESOURCES.get(resource)?.upstream().map_or(Ok(std::ptr::null_mut()), |it| RESOURCES.add(it.clone())))
}

/// The resource that was set for the card, or else its default pool.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_current_resource(card: u32, out: Option<&mut *mut gpuslice_resource>) -> c_int {
    give(out, || RESOURCES.add(current(Card::new(card)?)?))
}

/// The card keeps a reference of its own.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_set_current_resource(card: u32, resource: *mut gpuslice_resource) -> c_int {
    attempt(|| set_current(Card::new(card)?, shared(resource)?).map(drop))
}

/// Goes back to the card's default pool.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_reset_current_resource(card: u32) -> c_int {
    attempt(|| Card::new(card).map(reset_current).map(drop))
}

/// Takes each block of device, managed or pinned memory from the driver.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_direct_create(
    card: u32,
    kind: gpuslice_kind,
    out: Option<&mut *mut gpuslice_resource>,
) -> c_int {
    give(out, || match kind_of(kind)? {
        Kind::Device => handle(Direct::device(Card::new(card)?)),
        Kind::Managed => handle(Direct::managed(Card::new(card)?)),
        Kind::Pinned => handle(Direct::pinned(Card::new(card)?)),
        Kind::Pageable => Err(Error::Invalid("pageable memory comes from gpuslice_system_create".into())),
    })
}

/// Huge pages of the host, registered with the driver.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_huge_pinned_create(card: u32, out: Option<&mut *mut gpuslice_resource>) -> c_int {
    give(out, || handle(HugePinned::new(Card::new(card)?)))
}

/// Ordinary host memory, where the card can address it.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_system_create(card: u32, out: Option<&mut *mut gpuslice_resource>) -> c_int {
    give(out, || handle(System::new(Card::new(card)?)?))
}

/// The same, advised onto the card as far as that leaves `headroom` bytes free there.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_system_create_with_headroom(
    card: u32,
    headroom: usize,
    out: Option<&mut *mut gpuslice_resource>,
) -> c_int {
    give(out, || handle(System::with_headroom(Card::new(card)?, headroom)?))
}

#[repr(C)]
pub struct gpuslice_async_options {
    /// The bytes to take at once.
    initial: usize,
    /// The free bytes that the pool keeps when a stream is waited for. SIZE_MAX keeps all.
    release_threshold: usize,
    /// Whether the pool can be exported to another process, as a file descriptor.
    exportable: bool,
    /// Whether it can be exported as a fabric handle.
    fabric: bool,
    /// Whether the card's decompression engine can use its memory.
    decompression: bool,
    managed: bool,
}

/// A new stream-ordered pool of the driver. With NULL for the options, it starts empty and keeps all that it takes.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_async_create(
    card: u32,
    options: Option<&gpuslice_async_options>,
    out: Option<&mut *mut gpuslice_resource>,
) -> c_int {
    let options = options.map(
        |&gpuslice_async_options { initial, release_threshold, exportable, fabric, decompression, managed }| {
            AsyncOptions {
                initial,
                release_threshold: Some(release_threshold),
                exportable,
                fabric,
                decompression,
                managed,
            }
        },
    );
    give(out, || handle(Async::new(Card::new(card)?, options.unwrap_or_default())?))
}

/// Uses a cudaMemPool_t or hipMemPool_t of this card and kind, which must outlive the resource.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuslice_async_view(
    card: u32,
    pool: *mut c_void,
    kind: gpuslice_kind,
    out: Option<&mut *mut gpuslice_resource>,
) -> c_int {
    // SAFETY: the C caller's promise is passed on.
    give(out, || handle(unsafe { Async::view(Card::new(card)?, pool as usize, kind_of(kind)?) }?))
}

/// The cudaMemPool_t or hipMemPool_t behind an async resource.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_async_pool(resource: *mut gpuslice_resource, out: Option<&mut *mut c_void>) -> c_int {
    give(out, || Ok(exactly::<Async>(resource)?.handle() as _))
}

/// Gives a block that is aligned to 256 bytes, or NULL when out of memory.
pub type gpuslice_allocate_fn =
    Option<unsafe extern "C" fn(bytes: usize, stream: *mut c_void, user: *mut c_void) -> *mut c_void>;
pub type gpuslice_free_fn =
    Option<unsafe extern "C" fn(pointer: *mut c_void, bytes: usize, stream: *mut c_void, user: *mut c_void)>;

/// Takes its memory from two functions, which any thread may call and which must not throw.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuslice_callback_create(
    card: u32,
    kind: gpuslice_kind,
    allocate: gpuslice_allocate_fn,
    deallocate: gpuslice_free_fn,
    user: *mut c_void,
    out: Option<&mut *mut gpuslice_resource>,
) -> c_int {
    give(out, || {
        let ((allocate, free), user) = (allocate.zip(deallocate).ok_or_else(|| null("callback"))?, user as usize);
        // SAFETY: the C caller vouches for both functions, and for the blocks that they give.
        handle(unsafe {
            let take = move |bytes, stream: StreamRef| Ok(allocate(bytes, raw(stream), user as _) as Address);
            let give_back = move |address, bytes, stream: StreamRef| {
                free(address as _, bytes, raw(stream), user as _);
                Ok(())
            };
            Callback::new(Card::new(card)?, kind_of(kind)?, take, give_back)
        })
    })
}
