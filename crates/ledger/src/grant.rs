//! What a cluster has given a container. The node agent writes it to a file, which the container can only read.

use std::collections::BTreeMap;

use uuid::Uuid;

use crate::{Limits, Quota, Share};

/// Where a container finds the library, the board, and for each grant its file and a slice file of the same name.
pub const FOLDER: &str = "/run/gpuslice";
pub const EXTENSION: &str = "grant";
const HEADING: &str = "gpuslice grant 1: card, bytes, millionths of its time";

/// A part of one card.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Portion {
    pub bytes: u64,
    /// Of the card's time. With 0 there is no share.
    pub millionths: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Grant(pub BTreeMap<Uuid, Portion>);

impl Portion {
    pub fn plus(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_add(other.bytes),
            millionths: self.millionths.saturating_add(other.millionths),
        }
    }

    pub fn limits(self) -> Limits {
        Limits { memory: Some(Quota::Bytes(self.bytes)), compute: Share::from_millionths(self.millionths) }
    }
}

impl Grant {
    pub fn text(&self) -> String {
        let lines = self.0.iter().map(|(card, it)| format!("{card} {} {}\n", it.bytes, it.millionths));
        format!("{HEADING}\n{}", lines.collect::<String>())
    }

    /// `None` if it is damaged, or of another version.
    pub fn parse(text: &str) -> Option<Self> {
        let entry = |line: &str| {
            let [card, bytes, millionths] = line.split(' ').collect::<Vec<_>>().try_into().ok()?;
            Some((card.parse().ok()?, Portion { bytes: bytes.parse().ok()?, millionths: millionths.parse().ok()? }))
        };
        let body = text.strip_prefix(HEADING)?.strip_prefix('\n')?.strip_suffix('\n')?;
        body.split('\n').map(entry).collect()
    }
}

/// Portions of the same card add up.
impl FromIterator<(Uuid, Portion)> for Grant {
    fn from_iter<I: IntoIterator<Item = (Uuid, Portion)>>(portions: I) -> Self {
        let mut cards = BTreeMap::<_, Portion>::new();
        for (card, portion) in portions {
            cards.entry(card).and_modify(|sum| *sum = sum.plus(portion)).or_insert(portion);
        }
        Self(cards)
    }
}
