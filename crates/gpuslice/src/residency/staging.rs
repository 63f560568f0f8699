use super::DeviceView;
use crate::memory::{Buffer, Shared};
use crate::{Address, Error, Result, StreamRef};

/// How to bring an input to a card that cannot use it where it is.
#[derive(Clone)]
pub struct Staging {
    /// Gives the room for one batch. The kernel runs on its card.
    pub scratch: Shared,
    /// The most bytes in a batch that is copied.
    pub batch: usize,
    /// A batch has whole rows of this many bytes.
    pub row: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Batch {
    pub view: DeviceView,
    /// Of its first byte, in the input.
    pub offset: usize,
}

impl Staging {
    /// Batches of up to 64 MiB, cut anywhere.
    pub fn new(scratch: Shared) -> Self {
        Self { scratch, batch: 64 << 20, row: 1 }
    }

    fn batch_of(&self, bytes: usize) -> Result<usize> {
        let Self { batch, row, .. } = *self;
        if row == 0 || row > batch {
            return Err(Error::Invalid(format!("a row has {row} bytes, but must have 1 to the {batch} of a batch")));
        }
        if !bytes.is_multiple_of(row) {
            return Err(Error::Invalid(format!("an input of {bytes} bytes is no whole number of rows of {row}")));
        }
        Ok(bytes.min(batch - batch % row))
    }
}

/// Hands `kernel` an input of any kind to read: whole and in place if the card can use it there, else in batches.
///
/// `kernel` queues its work on `stream`, where the next batch replaces this one. An empty input has no batch.
///
/// # Safety
/// The input lies in one allocation, which may be read until the stream has done all this.
pub unsafe fn stage(
    input: Address,
    bytes: usize,
    staging: &Staging,
    stream: StreamRef<'_>,
    mut kernel: impl FnMut(Batch) -> Result,
) -> Result {
    let (card, batch) = (staging.scratch.card(), staging.batch_of(bytes)?);
    if let Ok(view) = DeviceView::find(input, bytes, card)? {
        return if view.is_empty() { Ok(()) } else { kernel(Batch { view, offset: 0 }) };
    }
    let scratch = Buffer::new(staging.scratch.clone(), batch, stream)?;
    (0..bytes).step_by(batch).try_for_each(|offset| {
        let view = DeviceView::new(scratch.address(), batch.min(bytes - offset), card)?;
        // SAFETY: the caller vouches for the input, and the scratch is freed in the stream's order.
        unsafe { super::copy(scratch.address(), input + offset as u64, view.len(), stream) }?;
        kernel(Batch { view, offset })
    })
}
