//! The compute cap. A millisecond of GPU time at a share of 25% is paid for after four, and launches wait until all
//! earlier time is paid for.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{MAX_CREDIT, MICROSECOND, MILLISECOND, Sample};
use crate::Share;

/// Queuing this far ahead saves a slice with a large share many wake-ups.
const SOON: u64 = 10 * MILLISECOND;
/// A throttled slice runs and rests once in this time, or less often, since each stop costs a dozen wake-ups.
const ROUND: u64 = 16 * MILLISECOND;
/// Bounds the pause after a kernel that ran for hours.
const MAX_DEBT: u64 = 60_000 * MILLISECOND;
const PERIOD: u64 = 250 * MILLISECOND;
const PERIODS: usize = 10;

#[repr(C)]
#[derive(Default)]
struct Bill {
    charged_until: AtomicU64,
    paid_at: AtomicU64,
}

/// The price of a sample.
pub struct Rate {
    pub cap: Option<Share>,
    /// The number of slices that had kernels on the card, which gives each an equal part of its time.
    pub split: u64,
    /// Credit that may be earned on top of [`MAX_CREDIT`].
    pub extra_credit: u64,
    /// Whether the work ran while other work of the slice was stalled.
    pub beside_stall: bool,
}

impl Bill {
    /// Charges the part of `span` that no other process has charged. Gives its length, and when all will be paid.
    fn charge(&self, span: &Range<u64>, rate: &Rate) -> (u64, u64) {
        let start = self.charged_until.fetch_max(span.end, Relaxed).max(span.start);
        let length = span.end.saturating_sub(start) / rate.split;
        let Some(share) = rate.cap else { return (length, 0) };
        let after = |paid_at: u64| {
            let owing_from = paid_at.max(start.saturating_sub(MAX_CREDIT.saturating_add(rate.extra_credit)));
            owing_from.saturating_add(share.whole_for(length)).min(span.end + MAX_DEBT)
        };
        let (Ok(before) | Err(before)) = self.paid_at.fetch_update(Relaxed, Relaxed, |paid_at| Some(after(paid_at)));
        (length, after(before))
    }
}

/// A slice's GPU time on one card.
#[repr(C)]
#[derive(Default)]
pub struct Meter {
    all: Bill,
    /// Work that ran beside stalled work. It is held to the share too, so that one endless kernel frees nothing.
    beside_stall: Bill,
    /// The number of a period in the high half, and its busy microseconds in the low.
    history: [AtomicU64; PERIODS],
    pub total: AtomicU64,
}

impl Meter {
    fn note(&self, at: u64, busy: u64) {
        self.total.fetch_add(busy, Relaxed);
        let period = at / PERIOD;
        let _ = self.history[period as usize % PERIODS].fetch_update(Relaxed, Relaxed, |word| {
            Some(if word >> 32 == period { word } else { period << 32 } + busy.min(PERIOD) / MICROSECOND)
        });
    }

    /// The percentage of the last two seconds in which the card worked for the slice.
    pub fn recent_percent(&self, now: u64) -> f64 {
        let periods = (now / PERIOD).saturating_sub(PERIODS as u64 - 2)..now / PERIOD;
        let words = self.history.iter().map(|word| word.load(Relaxed)).filter(|word| periods.contains(&(word >> 32)));
        let busy: u64 = words.map(|word| u64::from(word as u32) * MICROSECOND).sum();
        (100.0 * busy as f64 / (PERIOD * (PERIODS as u64 - 2)) as f64).min(100.0)
    }
}

/// One gate serves all the cards of a slice, so that ranks which wait for each other run and rest together.
#[repr(C)]
#[derive(Default)]
pub struct Gate {
    opens_at: AtomicU64,
    /// The end of the last tick that was charged, and `opens_at` before that. A tick is charged whole, so the charge
    /// counts only once it is over: closing the gate sooner would take time that has been paid for.
    charged_until: AtomicU64,
    opened_at: AtomicU64,
    opens_beside_stall_at: AtomicU64,
}

impl Gate {
    pub fn charge(&self, meter: &Meter, rate: &Rate, sample: &Sample) {
        let (busy, paid_at) = meter.all.charge(&sample.span, rate);
        meter.note(sample.span.start, busy);
        if self.charged_until.fetch_max(sample.span.end, Relaxed) < sample.span.end {
            self.opened_at.store(self.opens_at.load(Relaxed), Relaxed);
        }
        let closes = rate.cap.filter(|_| paid_at > sample.span.end && self.opens_at.load(Relaxed) <= sample.span.end);
        let rested_at = closes.map_or(0, |share| sample.span.end + ROUND - share.of(ROUND));
        self.opens_at.fetch_max(paid_at.max(rested_at), Relaxed);
        if rate.beside_stall {
            self.opens_beside_stall_at.fetch_max(meter.beside_stall.charge(&sample.span, rate).1, Relaxed);
        }
    }

    /// The wait until all is paid for, and the GPU time that may be queued: what is in hand, or soon will be.
    #[inline]
    pub fn balance(&self, now: u64, share: Share) -> (u64, u64) {
        let opens_at =
            if now < self.charged_until.load(Relaxed) { &self.opened_at } else { &self.opens_at }.load(Relaxed);
        (opens_at.saturating_sub(now), share.of(now.saturating_sub(opens_at).min(MAX_CREDIT) + SOON))
    }

    /// Whether the work that ran beside stalled work is paid for.
    pub fn affords_help(&self, now: u64) -> bool {
        self.opens_beside_stall_at.load(Relaxed) <= now
    }

    pub fn close_until(&self, time: u64) {
        self.opens_at.fetch_max(time, Relaxed);
    }

    /// Shortens the debt to what it would be had the share been `new` instead of `old`.
    pub fn reprice<'a>(&'a self, meters: impl Iterator<Item = &'a Meter>, now: u64, old: Share, new: Share) {
        let bills = meters.flat_map(|meter| [&meter.all.paid_at, &meter.beside_stall.paid_at]);
        for time in bills.chain([&self.opens_at, &self.opened_at, &self.opens_beside_stall_at]) {
            time.fetch_min(now + new.whole_for(old.of(time.load(Relaxed).saturating_sub(now))), Relaxed);
        }
    }
}
