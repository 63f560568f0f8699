//! What the fuzz tests of the ledger and of the command have in common.

use std::os::unix::fs::FileExt;
use std::path::Path;

use fastrand::Rng;

/// Each round has its number for a seed. `GPUSLICE_TEST_FUZZ` multiplies the rounds.
pub fn rounds(usual: u64) -> Vec<Rng> {
    let factor = std::env::var("GPUSLICE_TEST_FUZZ").map_or(1, |it| it.trim().parse().expect("a whole factor"));
    (0..usual * factor).map(Rng::with_seed).collect()
}

pub fn pick<T: Copy>(rng: &mut Rng, among: &[T]) -> T {
    among[rng.usize(..among.len())]
}

/// Mostly near a power of two, where sums and casts go wrong.
pub fn edgy(rng: &mut Rng) -> u64 {
    match rng.u8(..4) {
        0 => rng.u64(..) >> rng.u32(..64),
        1 => rng.u64(..5).wrapping_sub(2),
        _ => (1u64 << rng.u32(..64)).wrapping_add(rng.u64(..3)).wrapping_sub(1),
    }
}

/// Just above a power of two at times, so that a number that wraps becomes a plausible one.
pub fn amount(rng: &mut Rng) -> u128 {
    let small = pick(rng, &[2, 16, 101, 101, 4096, 1 << 24]);
    rng.u128(..small) + if rng.u8(..4) == 0 { 1 << pick(rng, &[8, 32, 34, 44, 54, 64]) } else { 0 }
}

/// The parts in any case, with or without spaces around each.
pub fn spelled(rng: &mut Rng, parts: &[&str]) -> String {
    let spaced: String = parts.iter().map(|part| format!("{}{part}", pick(rng, &["", "", " ", "  "]))).collect();
    let cased = spaced.chars().map(|it| if rng.bool() { it.to_ascii_uppercase() } else { it.to_ascii_lowercase() });
    cased.collect::<String>() + pick(rng, &["", "", " ", "\t", "\r\n"])
}

/// With a character that no number, unit or word has.
pub fn spoiled(rng: &mut Rng, text: &str) -> String {
    let (start, end) = text.split_at(rng.usize(..=text.len()));
    format!("{start}{}{end}", pick(rng, &['~', '_', ';', '/', 'é', '８', '\u{1b}', '\u{212a}']))
}

/// A state file is nearly all zeros, so the damage goes near the words that are not.
pub fn damaged(rng: &mut Rng, sound: &[u8]) -> Vec<u8> {
    let (mut bytes, words) = (sound.to_vec(), sound.as_chunks::<8>().0);
    let used: Vec<usize> = (0..words.len()).filter(|&at| words[at] != [0; 8]).collect();
    for _ in 0..pick(rng, &[1, 4, 16, 64]) {
        let Some(&near) = rng.choice(&used) else { break };
        let reach = pick(rng, &[1, 8, 256]);
        let at = 8 * (near + rng.usize(..reach)).min(words.len() - 1);
        match rng.bool() {
            true => bytes[at..at + 8].copy_from_slice(&edgy(rng).to_ne_bytes()),
            false => bytes[at + rng.usize(..8)] = rng.u8(..),
        }
    }
    if rng.u8(..8) == 0 {
        bytes.truncate(rng.usize(..=sound.len()) >> rng.u32(..16));
    }
    bytes
}

/// In place, since emptying a file first makes some file systems write it to disk.
pub fn overwrite(path: &Path, bytes: &[u8]) {
    let file = std::fs::File::options().write(true).open(path).unwrap();
    file.write_all_at(bytes, 0).and_then(|()| file.set_len(bytes.len() as u64)).unwrap();
}
