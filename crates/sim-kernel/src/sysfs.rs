//! The files in which AMD's kernel driver describes its cards. They hide those of real cards, on any simulated machine.
//!
//! Only the two calls by which gpuslice itself opens them are answered.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::IntoRawFd;

use gpuslice_driver::hip;
use gpuslice_driver::hip::topology::{KFD, RENDER_FILE, RENDER_FOLDER};
use gpuslice_driver::simulated::{self, CARD_BYTES};
use libc::{ENOENT, EPERM};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::{fail, kfd, memory};

const FIRST_MINOR: u32 = 128;

/// # Safety
/// `path` is null or a C string.
unsafe fn of_driver<'a>(path: *const c_char) -> Option<&'a str> {
    // SAFETY: the caller vouches for the string.
    let path = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) })?.to_str().ok()?;
    let is_ours = [KFD, RENDER_FOLDER, RENDER_FILE].iter().any(|start| path.starts_with(start));
    (is_ours && std::env::var_os(simulated::CONTROL_FILE).is_some()).then_some(path)
}

/// On both architectures, the variadic mode travels like a fixed one.
#[unsafe(no_mangle)]
unsafe extern "C" fn open64(path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
    // SAFETY: the arguments are the caller's.
    let Some(path) = (unsafe { of_driver(path) }) else {
        // SAFETY: as above.
        return unsafe { libc::openat(libc::AT_FDCWD, path, flags, mode) };
    };
    let file_of = |text: String| {
        let mut file = File::from(memfd_create("sysfs", MemfdFlags::CLOEXEC).ok()?);
        writeln!(file, "{text}").and_then(|()| file.rewind()).ok().map(|()| file.into_raw_fd())
    };
    let text = if *simulated::vendor() == hip::VENDOR { contents(path) } else { Err(ENOENT) };
    text.and_then(|text| file_of(text).ok_or(libc::EMFILE)).unwrap_or_else(fail)
}

/// The driver has a folder for each of its processes, named like those in `/proc`.
#[unsafe(no_mangle)]
unsafe extern "C" fn opendir(path: *const c_char) -> *mut libc::DIR {
    // SAFETY: the path is the caller's or a literal, and the descriptor is new.
    unsafe {
        let lists_processes = of_driver(path).is_some_and(|path| path.strip_prefix(KFD) == Some("/proc"));
        let flags = libc::O_RDONLY | libc::O_DIRECTORY | libc::O_NONBLOCK | libc::O_CLOEXEC;
        let fd = libc::openat(libc::AT_FDCWD, if lists_processes { c"/proc".as_ptr() } else { path }, flags);
        if fd < 0 { std::ptr::null_mut() } else { libc::fdopendir(fd) }
    }
}

fn contents(path: &str) -> Result<String, c_int> {
    let numbered = |start: &str| {
        let rest = path.strip_prefix(start)?;
        let (number, file) = rest.split_once('/').unwrap_or((rest, ""));
        Some((number.parse::<u32>().ok()?, file))
    };
    if let Some((node, file)) = numbered(&format!("{KFD}/topology/nodes/")) {
        return of_node(node, file);
    }
    if let Some((pid, file)) = numbered(&format!("{KFD}/proc/")) {
        let card = file.strip_prefix("vram_").and_then(|id| kfd::card_of(id.parse().ok()?).ok());
        return card.and_then(|card| memory::processes(card).get(&pid).map(u64::to_string)).ok_or(ENOENT);
    }
    let (minor, file) = numbered(RENDER_FOLDER).or_else(|| numbered(RENDER_FILE)).ok_or(ENOENT)?;
    let card = minor.checked_sub(FIRST_MINOR).filter(|&card| card < simulated::card_count()).ok_or(ENOENT)?;
    Ok(match file {
        "" => String::new(),
        "device/product_name" => simulated::HIP_CARD_NAME.into(),
        "device/mem_info_vram_total" => CARD_BYTES.to_string(),
        "device/mem_info_vram_used" => (CARD_BYTES - memory::free_bytes(card)).to_string(),
        "device/gpu_busy_percent" => simulated::fault("utilization").ok_or(ENOENT)?.to_string(),
        _ => return Err(ENOENT),
    })
}

/// First comes the processor, and then a card that belongs to another container.
fn of_node(node: u32, file: &str) -> Result<String, c_int> {
    let card = match node {
        0 => return Ok("0".into()),
        1 => return Err(EPERM),
        _ => Some(node - 2).filter(|&card| card < simulated::card_count()).ok_or(ENOENT)?,
    };
    let (minor, place, unique_id) = (FIRST_MINOR + card, simulated::bus(card) << 8, (0x51A0 + u64::from(card)) << 48);
    Ok(match file {
        "gpu_id" => simulated::card_number(card).to_string(),
        "properties" => format!(
            "mem_banks_count 1\ngfx_target_version 90402\nlocation_id {place}\ndomain 0\ndrm_render_minor {minor}\n\
             unique_id {unique_id}"
        ),
        "mem_banks/0/properties" => format!("heap_type 1\nsize_in_bytes {CARD_BYTES}"),
        _ => return Err(ENOENT),
    })
}
