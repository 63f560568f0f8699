//! The libraries' side of the kernel interface. The requests are those that NVIDIA's libraries send, through `ioctl`.

use std::fs::File;
use std::io::Seek;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use gpuslice_driver::cuda::abi::{INVALID_VALUE, NO_DEVICE, OUT_OF_MEMORY};
use gpuslice_driver::cuda::rm::{self, *};
use gpuslice_driver::{Memory, Uuid, simulated};

use super::Outcome;
use crate::hip::kfd;

struct Client {
    file: File,
    handle: u32,
    objects_made: AtomicU32,
}

/// An object in the kernel driver, freed when dropped.
pub struct Object {
    client: Arc<Client>,
    pub handle: u32,
    /// On an AMD machine, device memory is this and no object of the client's.
    in_kfd: Option<u64>,
}

pub struct Card {
    pub uuid: Uuid,
    pub total: u64,
    subdevice: Object,
    device: Object,
}

pub fn control_path() -> Outcome<PathBuf> {
    std::env::var_os(simulated::CONTROL_FILE).map(PathBuf::from).ok_or(NO_DEVICE)
}

fn open_control() -> Outcome<File> {
    File::open(control_path()?).map_err(|_| NO_DEVICE)
}

pub fn is_nvidia() -> bool {
    *simulated::vendor() == gpuslice_driver::cuda::VENDOR
}

fn send<T>(file: &File, number: u8, mut argument: T, status: fn(&T) -> u32) -> Outcome<T> {
    let request = rm::request::<T>(number) | if is_nvidia() { 0 } else { simulated::PRIVATE_REQUEST };
    // SAFETY: the request states the size of the argument, which outlives the call, as does all that it points to.
    let result = unsafe { libc::ioctl(file.as_raw_fd(), request, &raw mut argument) };
    match (result, status(&argument)) {
        (0, 0) => Ok(argument),
        (0, NO_MEMORY) => Err(OUT_OF_MEMORY),
        (0, _) => Err(INVALID_VALUE),
        _ => Err(NO_DEVICE),
    }
}

impl Client {
    fn new_handle(&self) -> u32 {
        0x5C00_0001 + self.objects_made.fetch_add(1, Relaxed)
    }

    fn alloc<P>(self: &Arc<Self>, parent: u32, class: u32, mut params: P) -> Outcome<Object> {
        let (handle, params, params_size) = (self.new_handle(), &raw mut params as u64, size_of::<P>() as u32);
        let asked = AllocLong { client: self.handle, parent, handle, class, params, params_size, ..Default::default() };
        if simulated::fault("new-layout").is_some() {
            send(&self.file, rm::ALLOC, (asked, 0u64), |it| it.0.status)?;
        } else {
            send(&self.file, rm::ALLOC, asked, |it| it.status)?;
        }
        Ok(Object { client: self.clone(), handle, in_kfd: None })
    }

    fn control<P>(&self, object: u32, command: u32, mut params: P) -> Outcome<P> {
        let (at, params_size) = (&raw mut params as u64, size_of::<P>() as u32);
        let asked = Control { client: self.handle, object, command, params: at, params_size, ..Default::default() };
        send(&self.file, rm::CONTROL, asked, |it| it.status).map(|_| params)
    }

    fn free(&self, handle: u32) {
        let _ = send(&self.file, rm::FREE, Free { client: self.handle, handle, ..Default::default() }, |it| it.status);
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.free(self.handle);
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        match self.in_kfd {
            Some(handle) => kfd::free(&self.client.file, handle),
            None => self.client.free(self.handle),
        }
    }
}

impl Object {
    pub fn block_id(&self) -> u32 {
        simulated::block_id(self.client.handle, self.handle)
    }

    /// Lets other processes duplicate it. Gives the client that they must name.
    pub fn share(&self) -> Outcome<u32> {
        let asked = Share { client: self.client.handle, handle: self.handle, ..Default::default() };
        send(&self.client.file, rm::SHARE, asked, |it| it.status).map(|it| it.client)
    }

    pub fn export(&self) -> Outcome<File> {
        let file = open_control()?;
        let mut export = ExportMany { fd: file.as_raw_fd(), capacity: 1, count: 1, ..Default::default() };
        export.handles[0] = self.handle;
        self.client.control(self.client.handle, control::EXPORT_MANY, export).map(|_| file)
    }
}

impl Card {
    /// Makes a client, and opens every card with it.
    pub fn open_all() -> Outcome<Vec<Self>> {
        let file = open_control()?;
        let handle = send(&file, rm::ALLOC, AllocLong::default(), |it| it.status)?.handle;
        let client = Arc::new(Client { file, handle, objects_made: AtomicU32::new(0) });
        let open = |instance: u32| {
            let device = client.alloc(handle, class::DEVICE, instance)?;
            let subdevice = client.alloc(device.handle, class::SUBDEVICE, 0u32)?;
            let reply = client.control(subdevice.handle, control::SUBDEVICE_UUID, SubdeviceUuid::default())?;
            let uuid = Uuid::from_slice(&reply.data[..16]).map_err(|_| NO_DEVICE)?;
            let card = Self { uuid, total: 0, subdevice, device };
            Ok(Self { total: card.memory()?.total, ..card })
        };
        (0..simulated::card_count()).map(open).collect()
    }

    /// Its place on the machine.
    pub fn index(&self) -> u32 {
        self.uuid.as_bytes()[15].into()
    }

    /// What the machine's vendor knows it by.
    pub fn identity(&self) -> Uuid {
        if is_nvidia() { self.uuid } else { simulated::vendor().card(simulated::card_number(self.index())) }
    }

    pub fn memory(&self) -> Outcome<Memory> {
        if kfd::is_used() {
            let free = kfd::available(&self.device.client.file, self.index())?;
            return Ok(Memory { total: simulated::CARD_BYTES, free });
        }
        let asked = [3, fb::HEAP_FREE, 0, fb::HEAP_SIZE, 0, fb::TOTAL_RAM, 0];
        let [_, _, free, _, total, ..] =
            self.device.client.control(self.subdevice.handle, control::FB_INFO_V2, asked)?;
        Ok(Memory { total: u64::from(total) << 10, free: u64::from(free) << 10 })
    }

    /// The PID of each process that holds memory on the card, and how many bytes.
    pub fn processes(&self) -> Outcome<Vec<(u32, u64)>> {
        let list = self.device.client.control(self.subdevice.handle, simulated::LIST_PROCESSES, [[0u32; 2]; 2048])?;
        Ok(list.iter().take_while(|[pid, _]| *pid != 0).map(|&[pid, size]| (pid, u64::from(size) << 10)).collect())
    }

    /// An object of a memory class, or of a class that takes no parameters.
    pub fn alloc(&self, class: u32, size: u64) -> Outcome<Object> {
        if kfd::is_used() && [class::DEVICE_MEMORY, class::CONTEXT_SHARE].contains(&class) {
            let (client, is_queue) = (self.device.client.clone(), class == class::CONTEXT_SHARE);
            let handle = kfd::alloc(&client.file, self.index(), if is_queue { kfd::QUEUE_BYTES } else { size })?;
            let object = Object { client, handle: 0, in_kfd: Some(handle) };
            return if is_queue { kfd::create_queue(&object.client.file, self.index()) } else { Ok(()) }
                .map(|()| object);
        }
        let hidden = class == class::DEVICE_MEMORY && simulated::fault("no-device-files").is_some();
        let class = if hidden { simulated::UNSEEN_MEMORY } else { class };
        self.device.client.alloc(self.device.handle, class, MemoryParams { size, ..Default::default() })
    }

    /// Gives the id of the block too.
    pub fn import(&self, fd: RawFd) -> Outcome<(Object, u32)> {
        let client = self.device.client.clone();
        let mut import = ImportMany { fd, parent: self.device.handle, count: 1, ..Default::default() };
        import.handles[0] = client.new_handle();
        client.control(client.handle, control::IMPORT_MANY, import)?;
        let object = Object { client, handle: import.handles[0], in_kfd: None };
        // SAFETY: the kernel driver has just accepted the descriptor, so it is open.
        let copy = unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned();
        Ok((object, copy.and_then(|copy| File::from(copy).stream_position()).map_err(|_| INVALID_VALUE)? as u32))
    }

    pub fn duplicate(&self, source_client: u32, source_handle: u32) -> Outcome<Object> {
        let client = self.device.client.clone();
        let (parent, handle) = (self.device.handle, client.new_handle());
        let asked = Dup { client: client.handle, parent, handle, source_client, source_handle, ..Default::default() };
        send(&client.file, rm::DUP, asked, |it| it.status).map(|_| Object { client, handle, in_kfd: None })
    }
}
