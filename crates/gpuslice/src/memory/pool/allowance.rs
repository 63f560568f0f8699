use std::time::{Duration, Instant};

/// Holds something costly to a small part of the time, while it lets bursts through.
pub struct Allowance {
    left: u64,
    most: u64,
    earned_every: Duration,
    counted_at: Instant,
}

impl Allowance {
    pub fn new(most: u64, earned_every: Duration) -> Self {
        Self { left: most, most, earned_every, counted_at: Instant::now() }
    }

    pub fn earn(&mut self, count: u64) {
        self.left = self.most.min(self.left + count);
    }

    /// Reads the clock, and counts what it has earned.
    pub fn update(&mut self) -> &mut Self {
        let earned =
            u32::try_from(self.counted_at.elapsed().as_nanos() / self.earned_every.as_nanos()).unwrap_or(u32::MAX);
        self.counted_at += self.earned_every * earned;
        self.earn(earned.into());
        self
    }

    pub fn has(&self, count: u64) -> bool {
        self.left >= count
    }

    #[inline]
    pub fn spend(&mut self, count: u64) -> bool {
        let has = self.has(count);
        self.left -= if has { count } else { 0 };
        has
    }
}
