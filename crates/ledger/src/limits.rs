//! The two limits of a slice, as users write them.

use std::fmt;
use std::str::FromStr;

use crate::Error;

const MILLION: u32 = 1_000_000;
const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];
/// Far above any card, and small enough for the slice file's fields.
const MAX_BYTES: u64 = 1 << 46;

/// `None` is no limit of that kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub memory: Option<Quota>,
    pub compute: Option<Share>,
}

/// A part of a whole, above zero, in millionths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Share(pub(crate) u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quota {
    Bytes(u64),
    OfCard(Share),
}

impl Share {
    pub const WHOLE: Self = Self(MILLION);

    /// `None` for 0. More than a million is the whole.
    pub fn from_millionths(millionths: u32) -> Option<Self> {
        (millionths > 0).then_some(Self(millionths.min(MILLION)))
    }

    pub fn percent(self) -> f64 {
        f64::from(self.0) / 1e4
    }

    pub fn of(self, whole: u64) -> u64 {
        let (share, million) = (u64::from(self.0), u64::from(MILLION));
        (whole / million).saturating_mul(share).saturating_add(whole % million * share / million)
    }

    /// The whole of which `part` is this share.
    pub(crate) fn whole_for(self, part: u64) -> u64 {
        part.saturating_mul(MILLION.into()) / u64::from(self.0.max(1))
    }

    fn from_percent(percent: f64) -> Result<Self, String> {
        if (0.1..=100.0).contains(&percent) {
            Ok(Self((percent * 1e4).round() as u32))
        } else {
            Err("is out of range; give 0.1% to 100%, or leave it out for no limit".into())
        }
    }
}

impl Quota {
    /// No card's context fits in less.
    pub const SMALLEST: u64 = 64 << 20;

    pub fn bytes(self, card_total: u64) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::OfCard(share) => share.of(card_total),
        }
    }
}

/// Splits `1.5 GiB` into its number and its unit, in lower case.
fn number_and_unit(text: &str) -> Option<(f64, String)> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    Some((number.parse().ok()?, unit.trim().to_ascii_lowercase()))
}

impl FromStr for Share {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match number_and_unit(text) {
            Some((number, unit)) if unit.is_empty() && 0.0 < number && number <= 1.0 && text.contains('.') => {
                Err(format!("is ambiguous; write {}% or {number}%", Self((number * 1e6).round() as u32).percent()))
            }
            Some((number, unit)) if unit.is_empty() || unit == "%" => Self::from_percent(number),
            _ => Err("is not a percentage; write it like 30%".into()),
        }
        .map_err(|problem| Error::malformed("the compute share", text, problem))
    }
}

impl FromStr for Quota {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let not_a_size = || "is not a size; write it like 8GiB, 1.5GiB, 512MiB or 25%".to_owned();
        let parse = || {
            let (number, unit) = number_and_unit(text).ok_or_else(not_a_size)?;
            match unit.as_str() {
                "" => return Err(format!("has no unit; write {number}GiB or {number}MiB")),
                "%" => return Share::from_percent(number).map(Self::OfCard),
                _ => {}
            }
            let spelled = |name: &&str| {
                let name = name.to_ascii_lowercase();
                name.starts_with(&unit) || name.replace('i', "") == unit
            };
            let power = UNITS.iter().position(spelled).ok_or_else(not_a_size)?;
            match (number * 1024f64.powi(power as i32)) as u64 {
                0 => Err("is zero; leave it out for no limit".into()),
                bytes @ 1..MAX_BYTES => Ok(Self::Bytes(bytes)),
                _ => Err("is larger than any card; check the unit".into()),
            }
        };
        parse().map_err(|problem| Error::malformed("the memory quota", text, problem))
    }
}

impl fmt::Display for Share {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}%", self.percent())
    }
}

/// Shows a size in the spelling that a [`Quota`] takes, rounded down to two decimals.
#[derive(Clone, Copy, Debug)]
pub struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.max(1).ilog2() as usize / 10).min(UNITS.len() - 1);
        let hundredths = (u128::from(self.0) * 100) >> (10 * power);
        out.pad(&format!("{}{}", hundredths as f64 / 100.0, UNITS[power]))
    }
}
