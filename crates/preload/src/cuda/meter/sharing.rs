//! Memory that gets a second holder: a duplicate, a descriptor, or another process. It is charged once, while it
//! exists.

use std::mem::offset_of;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::{Arc, Mutex};

use gpuslice_driver::cuda::rm::{
    Argument, Control, DmaBuf, Dup, Export, ExportMany, Import, ImportMany, Share, control,
};
use gpuslice_ledger::anchor::{self, Anchor, Token};

use super::Request;
use super::objects::{Id, Role};
use crate::charge::Allocation;
use crate::guest::lock;

/// Descriptors that cannot be tied to the anchor, such as a dma-buf's. Their memory stays charged while this process
/// has them open.
#[derive(Default)]
pub struct Descriptors(Mutex<Vec<(RawFd, u64, Arc<Allocation>)>>);

/// The descriptor is only ever passed to `fstat` and `fcntl`, for which one that has been closed is just an error.
fn borrow(fd: RawFd) -> Option<BorrowedFd<'static>> {
    // SAFETY: see above; the number is not -1.
    (fd >= 0).then(|| unsafe { BorrowedFd::borrow_raw(fd) })
}

impl Descriptors {
    fn keep(&self, descriptor: BorrowedFd<'_>, allocation: Arc<Allocation>) {
        lock(&self.0).extend(anchor::identity(descriptor).map(|it| (descriptor.as_raw_fd(), it, allocation)));
    }

    pub fn forget_closed(&self) {
        lock(&self.0)
            .retain(|&(fd, was, _)| borrow(fd).is_some_and(|fd| anchor::identity(fd).is_ok_and(|it| it == was)));
    }
}

/// The token under which both sides of a duplication know an object.
fn token_of(id: Id) -> Token {
    Token::from_key(u64::from(id.0) << 32 | u64::from(id.1))
}

/// The handles of a request, each with its position in the descriptor.
fn positioned(handles: &[u32], count: u16, first: u16) -> Vec<(u16, u32)> {
    (first..=u16::MAX).zip(handles.iter().copied()).take(count.into()).collect()
}

impl Request<'_> {
    fn allocation(&self, id: Id) -> Option<Arc<Allocation>> {
        lock(&self.meter().objects).allocation(id)
    }

    fn foreign(&self, token: Token) -> Role {
        Allocation::imported(&self.process.member, token).map_or(Role::Other, |it| Role::Memory(Arc::new(it)))
    }

    pub(super) fn share(&mut self) {
        let asked: Share = self.read();
        let id = Id(asked.client, asked.handle);
        if self.succeeds(offset_of!(Share, status)) {
            self.allocation(id).and_then(|allocation| allocation.share(token_of(id)));
        }
    }

    pub(super) fn duplicate(&mut self) {
        let asked: Dup = self.read();
        let source = Id(asked.source_client, asked.source_handle);
        let own = lock(&self.meter().objects).role(source).map(|role| match role {
            Role::Memory(allocation) => Role::Memory(allocation.clone()),
            &Role::Device { instance, card } => Role::Device { instance, card },
            _ => Role::Other,
        });
        // Held from before the request, in case the owner frees it meanwhile.
        let role = own.unwrap_or_else(|| self.foreign(token_of(source)));
        if self.succeeds(offset_of!(Dup, status)) {
            self.adopt(Id(asked.client, self.read::<Dup>().handle), asked.parent, role);
        }
    }

    pub(super) fn exported(&self, done: &Control, params: Argument) {
        let export = match done.command {
            control::EXPORT => params.read::<Export>().map(|it| (it.fd, vec![(0, it.handle)])),
            _ => params.read::<ExportMany>().map(|it| (it.fd, positioned(&it.handles, it.count, it.index))),
        };
        let Some((descriptor, handles)) = export.and_then(|(fd, handles)| Some((borrow(fd)?, handles))) else { return };
        let before = Anchor::tied_to(descriptor);
        for (position, handle) in handles {
            before.get(&position).inspect(|&&replaced| Anchor::untie(descriptor, position, replaced));
            let Some(allocation) = self.allocation(Id(done.client, handle)) else { continue };
            let token = allocation.share(Token::from_key(fastrand::u64(..) ^ u64::from(std::process::id())));
            if !token.zip(self.process.member.anchor()).is_some_and(|(token, it)| it.tie(descriptor, position, token)) {
                self.meter().descriptors.keep(descriptor, allocation);
            }
        }
    }

    pub(super) fn imported(&self, done: &Control, params: Argument) {
        let import = match done.command {
            control::IMPORT => params.read::<Import>().map(|it| (it.fd, it.parent, vec![(0, it.handle)])),
            _ => params.read::<ImportMany>().map(|it| (it.fd, it.parent, positioned(&it.handles, it.count, it.index))),
        };
        let Some((fd, parent, handles)) = import else { return };
        let tied = borrow(fd).map(Anchor::tied_to).unwrap_or_default();
        for (position, handle) in handles {
            tied.get(&position).inspect(|&&token| self.adopt(Id(done.client, handle), parent, self.foreign(token)));
        }
    }

    pub(super) fn exported_dma_buf(&self) {
        let done: DmaBuf = self.read();
        let Some(descriptor) = borrow(done.fd) else { return };
        let handles = done.handles.iter().take(done.count as usize);
        for allocation in handles.filter_map(|&handle| self.allocation(Id(done.client, handle))) {
            self.meter().descriptors.keep(descriptor, allocation);
        }
    }
}
