//! The requests that the simulated kernel driver answers, and this process's objects in it.

use std::collections::BTreeMap;
use std::mem::offset_of;
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use gpuslice_driver::cuda::rm::{self, *};
use gpuslice_driver::simulated::{self, CARD_BYTES, UNSEEN_MEMORY};
use rustix::fs::{SeekFrom, seek};

use crate::control_descriptor;
use crate::memory::{self, Block, CLIENT_BITS};

const PAGE: u64 = 2 << 20;
/// What the kernel driver takes for each context without being asked, as a real one does.
const CONTEXT_BUFFERS: u64 = 6 << 20;

struct Object {
    parent: u32,
    card: u32,
    block: Option<Block>,
}

/// By client and handle.
static OBJECTS: Mutex<BTreeMap<(u32, u32), Object>> = Mutex::new(BTreeMap::new());

struct Kernel<'a> {
    control: BorrowedFd<'a>,
    objects: &'a mut BTreeMap<(u32, u32), Object>,
}

/// The error is the request's status.
type Outcome = Result<(), u32>;

/// `None` for a request that the driver does not know.
pub fn answer(control: BorrowedFd<'_>, number: u8, argument: Argument) -> Option<()> {
    let mut objects = OBJECTS.lock().unwrap_or_else(PoisonError::into_inner);
    let mut kernel = Kernel { control, objects: &mut objects };
    let (outcome, status_at) = match number {
        rm::ALLOC => (kernel.alloc(argument.read()?, argument), offset_of!(AllocLong, status)),
        rm::FREE => (kernel.free(argument.read()?), offset_of!(Free, status)),
        rm::CONTROL => (kernel.control(argument.read()?), offset_of!(Control, status)),
        rm::SHARE => {
            let Share { client, handle, .. } = argument.read()?;
            let outcome = kernel.share(client, handle).map(drop);
            // Host memory is no block of a card's.
            (
                outcome.or_else(|status| (status == INVALID_ARGUMENT).then_some(()).ok_or(status)),
                offset_of!(Share, status),
            )
        }
        rm::DUP => {
            let dup: Dup = argument.read()?;
            let id = simulated::block_id(dup.source_client, dup.source_handle);
            (kernel.import(dup.client, dup.parent, dup.handle, id), offset_of!(Dup, status))
        }
        _ => return None,
    };
    argument.skip(status_at).write(outcome.err().unwrap_or(0));
    Some(())
}

impl Kernel<'_> {
    fn object(&self, client: u32, handle: u32) -> Result<&Object, u32> {
        self.objects.get(&(client, handle)).ok_or(OBJECT_NOT_FOUND)
    }

    fn insert(&mut self, client: u32, handle: u32, object: Object) -> Outcome {
        self.objects.insert((client, handle), object);
        Ok(())
    }

    fn share(&mut self, client: u32, handle: u32) -> Result<&Block, u32> {
        let object = self.objects.get_mut(&(client, handle)).ok_or(OBJECT_NOT_FOUND)?;
        let block = object.block.as_mut().ok_or(INVALID_ARGUMENT)?;
        block.share(self.control).then_some(&*block).ok_or(NO_MEMORY)
    }

    fn alloc(&mut self, asked: AllocLong, argument: Argument) -> Outcome {
        if class::CLIENTS.contains(&asked.class) {
            static CLIENTS: AtomicU32 = AtomicU32::new(0);
            let client = std::process::id() << CLIENT_BITS | (CLIENTS.fetch_add(1, Relaxed) % (1 << CLIENT_BITS));
            argument.skip(offset_of!(AllocLong, handle)).write(client);
            return self.insert(client, client, Object { parent: 0, card: 0, block: None });
        }
        let mut object =
            Object { parent: asked.parent, card: self.object(asked.client, asked.parent)?.card, block: None };
        // SAFETY: the simulated libraries state the size of the parameters that they pass.
        let params = unsafe { Argument::new(asked.params, asked.params_size as usize) };
        let id = simulated::block_id(asked.client, asked.handle);
        let take = |card, bytes| Block::take(self.control, asked.client, card, id, bytes).ok_or(NO_MEMORY);
        match asked.class {
            class::DEVICE => {
                object.card = params.read().filter(|&card| card < simulated::card_count()).ok_or(INVALID_ARGUMENT)?;
            }
            class::DEVICE_MEMORY | UNSEEN_MEMORY => {
                let wanted: MemoryParams = params.read().ok_or(INVALID_ARGUMENT)?;
                let size = wanted.size.checked_next_multiple_of(PAGE).ok_or(NO_MEMORY)?;
                object.block = Some(take(object.card, size)?);
                params.write(MemoryParams { size, ..wanted });
            }
            class::CONTEXT_SHARE => object.block = Some(take(object.card, CONTEXT_BUFFERS)?),
            _ => {}
        }
        self.insert(asked.client, asked.handle, object)
    }

    fn free(&mut self, asked: Free) -> Outcome {
        if let Some(status) = simulated::fault("kernel-free") {
            return Err(status as u32);
        }
        let mut pending = vec![asked.handle];
        while let Some(handle) = pending.pop() {
            if let Some(block) = self.objects.remove(&(asked.client, handle)).and_then(|object| object.block) {
                block.release(self.control, self.objects.values().filter_map(|other| other.block.as_ref()));
                continue;
            }
            let of_client = self.objects.range((asked.client, 0)..=(asked.client, u32::MAX));
            pending.extend(of_client.filter(|(_, object)| object.parent == handle).map(|(&(_, child), _)| child));
        }
        Ok(())
    }

    fn import(&mut self, client: u32, parent: u32, handle: u32, id: u32) -> Outcome {
        let card = self.object(client, parent)?.card;
        let block = Some(Block::import(self.control, client, card, id).ok_or(OBJECT_NOT_FOUND)?);
        self.insert(client, handle, Object { parent, card, block })
    }

    fn control(&mut self, asked: Control) -> Outcome {
        let card = self.object(asked.client, asked.object)?.card;
        // SAFETY: the request states the size of its parameters.
        let params = unsafe { Argument::new(asked.params, asked.params_size as usize) };
        match asked.command {
            control::SUBDEVICE_UUID => {
                let mut reply = SubdeviceUuid { length: 16, ..SubdeviceUuid::default() };
                reply.data[..16].copy_from_slice(simulated::card_uuid(card).as_bytes());
                params.write(reply);
            }
            control::FB_INFO_V2 => {
                let count: u32 = params.read().ok_or(INVALID_ARGUMENT)?;
                for at in params.skip(size_of::<u32>()).array::<FbEntry>(count as usize) {
                    let FbEntry { index, .. } = at.read().ok_or(INVALID_ARGUMENT)?;
                    let bytes = if fb::FREES.contains(&index) { memory::free_bytes(card) } else { CARD_BYTES };
                    at.write(FbEntry { index, value: (bytes >> 10) as u32 });
                }
            }
            simulated::LIST_PROCESSES => {
                for (at, (pid, bytes)) in params.array::<u64>(usize::MAX).zip(memory::processes(card)) {
                    at.write(pid);
                    at.skip(size_of::<u32>()).write((bytes >> 10) as u32);
                }
            }
            control::EXPORT_MANY => {
                let export: ExportMany = params.read().ok_or(INVALID_ARGUMENT)?;
                let descriptor = control_descriptor(export.fd).ok_or(INVALID_ARGUMENT)?;
                let block = self.share(asked.client, export.handles[0])?;
                let exported = block.hold(descriptor) && seek(descriptor, SeekFrom::Start(block.id().into())).is_ok();
                exported.then_some(()).ok_or(INVALID_ARGUMENT)?;
            }
            control::IMPORT_MANY => {
                let import: ImportMany = params.read().ok_or(INVALID_ARGUMENT)?;
                let descriptor = control_descriptor(import.fd).ok_or(INVALID_ARGUMENT)?;
                let id = seek(descriptor, SeekFrom::Current(0)).map_err(|_| INVALID_ARGUMENT)?;
                self.import(asked.client, import.parent, import.handles[0], id as u32)?;
            }
            _ => return Err(INVALID_ARGUMENT),
        }
        Ok(())
    }
}
