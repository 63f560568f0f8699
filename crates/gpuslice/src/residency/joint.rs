use super::{Kind, residency};
use crate::{Address, Card, Result};

/// Who can touch all of several pointers. If nobody can, some have to be copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Joint {
    /// Their kind, if they agree.
    pub kind: Option<Kind>,
    /// The card that has the device memory among them, or else the one that all were made for.
    pub card: Option<Card>,
    pub on_host: bool,
    /// False where the device memory is on several cards.
    pub on_device: bool,
}

/// Null stands for an empty block, and limits nobody.
pub fn joint(addresses: &[Address]) -> Result<Joint> {
    let all: Vec<_> = addresses.iter().filter(|&&it| it != 0).map(|&it| residency(it)).collect::<Result<_>>()?;
    let mut homes = all.iter().filter(|it| it.kind == Kind::Device).map(|it| it.card).peekable();
    let is_bound = homes.peek().is_some();
    let card = if is_bound { common(homes) } else { common(all.iter().map(|it| it.card)) };
    Ok(Joint {
        kind: common(all.iter().map(|it| it.kind)),
        card: card.flatten(),
        on_host: all.iter().all(|it| it.on_host),
        on_device: all.iter().all(|it| it.on_device) && (!is_bound || card.is_some()),
    })
}

fn common<T: PartialEq>(mut values: impl Iterator<Item = T>) -> Option<T> {
    values.next().filter(|first| values.all(|other| other == *first))
}
