//! The runtimes take a binary image without its size, and would read past the end of one that is cut short.

use crate::{Error, Result};

const ELF: &[u8] = b"\x7fELF\x02";
const FAT_BINARY: &[u8] = &0xBA55_ED50u32.to_le_bytes();

pub fn check_whole(image: &[u8]) -> Result {
    let number = |at: usize, bytes: usize| {
        Some(image.get(at..at + bytes)?.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
    };
    let table_end = |start, shape| number(start, 8)?.checked_add(number(shape, 2)? * number(shape + 2, 2)?);
    let end = if image.starts_with(ELF) {
        // The tables of segments and of sections. Compilers put one of them last.
        table_end(32, 54).zip(table_end(40, 58)).map(|(segments, sections)| segments.max(sections))
    } else if image.starts_with(FAT_BINARY) {
        number(6, 2).zip(number(8, 8)).and_then(|(header, body)| header.checked_add(body))
    } else {
        Some(0)
    };
    match end {
        Some(end) if end <= image.len() as u64 => Ok(()),
        _ => {
            Err(Error::Invalid(format!("the image is cut short: its header lists more than its {} bytes", image.len())))
        }
    }
}
