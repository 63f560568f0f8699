//! What a pointer is, and who can touch it. Nothing else in the project reads a pointer's attributes.

mod addressing;
mod extent;
mod joint;
mod operations;
mod staging;
mod view;

use gpuslice_driver::device::Addressing;
pub use gpuslice_driver::device::Kind;

pub(crate) use addressing::addressing;
pub use extent::extent;
pub use joint::{Joint, joint};
pub use operations::{copy, fill, prefetch, zero};
pub use staging::{Batch, Staging, stage};
pub use view::DeviceView;

use crate::memory::pool;
use crate::{Address, Card, Error, Result, runtime};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Residency {
    pub kind: Kind,
    /// The card that it was made for. Pageable memory has none.
    pub card: Option<Card>,
    /// Whether the CPU may touch it. An address that the driver does not know is taken to be the program's own.
    pub on_host: bool,
    /// Whether a kernel may touch it.
    pub on_device: bool,
}

/// Takes any address on any thread, reads nothing there, and makes no context.
#[inline]
pub fn residency(address: Address) -> Result<Residency> {
    match pool::card_of(address) {
        Some(card) => Ok(Residency { kind: Kind::Device, card: Some(card), on_host: false, on_device: true }),
        None => ask_driver(address),
    }
}

fn ask_driver(address: Address) -> Result<Residency> {
    let found = runtime::get()?.pointer(address)?;
    let (kind, card) = (found.kind, found.card.map(Card::new).transpose()?);
    let on_device = kind == Kind::Pinned && found.is_mapped || device_address(address, kind, None)?.is_some();
    Ok(Residency { kind, card, on_host: kind != Kind::Device, on_device })
}

/// Where a kernel may use memory of this kind, if it may. It runs on `user`, or else on the thread's card.
///
/// The kind decides. Under HMM, pageable memory has a device address too, and a fill of it can hang for ever.
#[inline]
fn device_address(address: Address, kind: Kind, user: Option<Card>) -> Result<Option<Address>> {
    Ok(match kind {
        Kind::Device | Kind::Managed => Some(address),
        Kind::Pageable if address == 0 || !uses_host_page_tables(user)? => None,
        Kind::Pinned | Kind::Pageable => runtime::get()?.device_address(address)?,
    })
}

#[inline]
fn uses_host_page_tables(user: Option<Card>) -> Result<bool> {
    // On most machines no card does, which spares asking for the thread's.
    Ok(addressing::any_has_ats()? && addressing(user.map_or_else(Card::current, Ok)?)? == Addressing::Ats)
}

/// Gives the last byte of a range that is not empty.
fn check_range(address: Address, bytes: usize) -> Result<Address> {
    match address.checked_add(bytes as u64) {
        _ if address == 0 => Err(Error::Invalid(format!("a null pointer was given with a size of {bytes}"))),
        Some(end) => Ok(end - 1),
        None => Err(Error::Invalid(format!("{bytes} bytes at {address:#x} run past the end of the address space"))),
    }
}
