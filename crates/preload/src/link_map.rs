//! Finds a function of the C library in the loader's own tables. We hide both `dlsym` and `dlvsym`, so neither can be
//! asked for the other. This runs within other libraries' `malloc`, so it allocates nothing.

use std::ffi::{CStr, c_char, c_void};

use libc::Elf64_Sym;

const STRINGS: u64 = 5;
const SYMBOLS: u64 = 6;
const GNU_HASH: u64 = 0x6FFF_FEF5;

/// The public part of `struct link_map`.
#[repr(C)]
struct Object {
    base: u64,
    path: *const c_char,
    dynamic: *const [u64; 2],
    next: *const Object,
    previous: *const Object,
}

fn own() -> Option<&'static Object> {
    const LINK_MAP: i32 = 2;
    let mut own: *const Object = std::ptr::null();
    // SAFETY: `Dl_info` is plain data. The address is in this library, whose entry lasts as long as its code does.
    unsafe {
        libc::dladdr1(find_in_libc as *const c_void, &mut std::mem::zeroed(), (&raw mut own).cast(), LINK_MAP);
        own.as_ref()
    }
}

/// Whether this library heads a list of its own, as an auditor does, and not the program's.
pub fn is_apart() -> bool {
    own().is_some_and(|own| own.previous.is_null())
}

/// Before glibc 2.34 the loader's functions are in `libdl`.
pub fn find_in_libc(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the list is walked only as far as the libraries that were loaded with the program, and those never leave.
    unsafe {
        let first = std::iter::successors(own(), |object| object.previous.as_ref()).last();
        let mut all = std::iter::successors(first, |object| object.next.as_ref());
        all.find_map(|object| object.is_libc().then(|| object.find(name))?)
    }
}

impl Object {
    fn is_libc(&self) -> bool {
        // SAFETY: the loader gives each object a path, if only an empty one.
        let file = unsafe { CStr::from_ptr(self.path) }.to_bytes().rsplit(|&byte| byte == b'/').next();
        file.is_some_and(|file| [&b"libc."[..], b"libc-", b"libdl.", b"libdl-"].iter().any(|it| file.starts_with(it)))
    }

    fn table<T>(&self, wanted: u64) -> Option<*const T> {
        // SAFETY: the dynamic section ends with a tag of 0.
        let mut entries = (0..).map(|at| unsafe { *self.dynamic.add(at) }).take_while(|&[tag, _]| tag != 0);
        let [_, address] = entries.find(|&[tag, _]| tag == wanted)?;
        // The loader has added the base only where the section is writable.
        Some(if address < self.base { address + self.base } else { address } as *const T)
    }

    fn find(&self, name: &CStr) -> Option<*mut c_void> {
        let (strings, symbols) = (self.table::<c_char>(STRINGS)?, self.table::<Elf64_Sym>(SYMBOLS)?);
        let words = self.table::<u32>(GNU_HASH)?;
        let hash = name.to_bytes().iter().fold(5381u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
        // SAFETY: these are the reads that the loader makes. The table has four words, a filter, the buckets, and then
        // a word for each symbol from `first` on, which is odd at the end of a bucket.
        unsafe {
            let word = |at: u32| *words.add(at as usize);
            let (count, first, buckets) = (word(0), word(1), 4 + 2 * word(2));
            let start = Some(word(buckets + hash.checked_rem(count)?)).filter(|&start| start >= first);
            let bucket =
                std::iter::successors(start, |&at| (word(buckets + count + at - first) & 1 == 0).then_some(at + 1));
            let is_it = |it: &Elf64_Sym| it.st_shndx != 0 && CStr::from_ptr(strings.add(it.st_name as usize)) == name;
            bucket.map(|at| *symbols.add(at as usize)).find(is_it).map(|it| (self.base + it.st_value) as *mut c_void)
        }
    }
}
