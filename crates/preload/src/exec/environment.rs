//! Puts back what keeps a child in the slice, where a program has left it out of the child's environment.
//!
//! This runs between `vfork` and `exec` and in signal handlers, so it takes no lock and does not call `malloc`.

use std::ffi::{CStr, CString, OsString, c_char};
use std::mem::MaybeUninit;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::LazyLock;

use gpuslice_ledger::setting::{self, PRELOAD_FILE, PRELOAD_VARIABLE, preloaded};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::guest::say;
use crate::loader::own_path;
use crate::placement::PLACEMENT;

pub type Strings = *const *const c_char;

const PRELOAD: &[u8] = b"LD_PRELOAD=";

pub static HERITAGE: LazyLock<Option<Heritage>> = LazyLock::new(Heritage::new);

pub struct Heritage {
    library: CString,
    /// What goes in front of a child's `LD_PRELOAD` that lacks this library.
    preload: Vec<u8>,
    /// Each `NAME=value`, with the length of `NAME=`.
    variables: Vec<(CString, usize)>,
    complaint: String,
}

impl Heritage {
    fn new() -> Option<Self> {
        let setting = PLACEMENT.as_ref()?;
        let list = setting::variable(setting::KEEP).unwrap_or_default().to_string_lossy().into_owned();
        let kept = || list.split(',').map(str::trim).filter(|name| !name.is_empty() && !name.contains('='));
        let mut names: Vec<&str> = kept().chain(setting.names()).chain([setting::KEEP, setting::DIR]).collect();
        names.extend(crate::hip::confining_variables().map(|name| -> &str { name }));
        names.retain(|&name| name != PRELOAD_VARIABLE);
        names.sort_unstable();
        names.dedup();
        let entry = |name: &str| {
            let text = [name.as_bytes(), b"=", setting::variable(name)?.as_bytes()].concat();
            Some((CString::new(text).ok()?, name.len() + 1))
        };
        let variables = names.into_iter().filter_map(entry).collect();
        let library = own_path()?;
        let complaint = format!(
            "gpuslice: {library:?} is gone or unreadable, so a child would run without its limits; start the slice \
             again, as the user that the child runs as\n"
        );
        let library = CString::new(library.as_os_str().as_bytes()).ok()?;
        let whole_list = setting::variable(PRELOAD_VARIABLE).filter(|_| kept().any(|name| name == PRELOAD_VARIABLE));
        let preload = whole_list.map_or_else(|| library.as_bytes().into(), OsString::into_vec);
        Some(Self { library, preload, variables, complaint })
    }

    /// The loader would only warn, and run the child without us. If so, says why.
    pub fn is_lost(&self) -> bool {
        let lost = rustix::fs::open(&self.library, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
            .is_err_and(|cause| ![Errno::MFILE, Errno::NFILE].contains(&cause));
        if lost {
            say(self.complaint.as_bytes());
        }
        lost
    }

    /// Calls `start` with `given`, or with a mended copy of it. `None` if there is no memory for the copy.
    ///
    /// # Safety
    /// `given` is null, or a null-terminated array of C strings.
    pub unsafe fn mended<R>(&self, given: Strings, start: impl FnOnce(Strings) -> R) -> Option<R> {
        // SAFETY: the caller vouches for the array.
        let entries = || unsafe { entries(given) };
        let list = entries().filter_map(|entry| entry.to_bytes().strip_prefix(PRELOAD)).last().unwrap_or_default();
        let is_ours = |it: &[u8]| it == self.library.as_bytes() || it.ends_with(PRELOAD_FILE.as_bytes());
        let listed = preloaded(list).any(is_ours);
        let sets = |entry: &CStr, name: &[u8]| entry.to_bytes().strip_prefix(name).is_some_and(|it| !it.is_empty());
        let missing = || {
            let absent = |(own, name): &&(CString, usize)| !entries().any(|it| sets(it, &own.as_bytes()[..*name]));
            self.variables.iter().filter(absent)
        };
        if listed && missing().next().is_none() {
            return Some(start(given));
        }
        let replaced = |entry: &CStr| {
            !listed && entry.to_bytes().starts_with(PRELOAD)
                || self.variables.iter().any(|(own, name)| entry.to_bytes() == &own.as_bytes()[..*name])
        };
        let separator: &[u8] = if list.is_empty() { b"" } else { b":" };
        let parts = [PRELOAD, &self.preload, separator, list, b"\0"];
        let pointers = entries().count() + self.variables.len() + 2;
        let text_words = parts.iter().map(|part| part.len()).sum::<usize>().div_ceil(size_of::<usize>());
        with_scratch(pointers + text_words, |scratch| {
            let (array, text) = scratch.split_at_mut(pointers);
            let text = text.as_mut_ptr().cast::<u8>();
            for (at, &byte) in parts.iter().copied().flatten().enumerate() {
                // SAFETY: `text_words` was sized for all the parts.
                unsafe { text.add(at).write(byte) };
            }
            let kept = entries().filter(|entry| !replaced(entry)).map(CStr::as_ptr);
            let added = missing().map(|(own, _)| own.as_ptr()).chain((!listed).then_some(text.cast_const().cast()));
            let mut all = kept.chain(added).take(pointers - 1);
            array.fill_with(|| MaybeUninit::new(all.next().unwrap_or_default()));
            start(array.as_ptr().cast())
        })
    }
}

/// # Safety
/// `array` is null, or a null-terminated array of C strings that outlive `'a`.
pub unsafe fn entries<'a>(array: Strings) -> impl Iterator<Item = &'a CStr> {
    // SAFETY: the walk ends at the null entry, and each one before it is a C string.
    (0..).map_while(move |at| unsafe {
        (!array.is_null() && !(*array.add(at)).is_null()).then(|| CStr::from_ptr(*array.add(at)))
    })
}

/// The stack serves all but huge environments, because a mapping made after `vfork` would stay behind in the parent.
fn with_scratch<R>(words: usize, work: impl FnOnce(&mut [MaybeUninit<*const c_char>]) -> R) -> Option<R> {
    let mut stack = [MaybeUninit::uninit(); 1024];
    if let Some(scratch) = stack.get_mut(..words) {
        return Some(work(scratch));
    }
    let bytes = words * size_of::<usize>();
    let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the mapping is new, holds `words` words, and is unmapped only after its last use.
    unsafe {
        let start = libc::mmap(std::ptr::null_mut(), bytes, access, kind, -1, 0);
        (start != libc::MAP_FAILED).then(|| {
            let result = work(std::slice::from_raw_parts_mut(start.cast(), words));
            libc::munmap(start, bytes);
            result
        })
    }
}
