//! The recent past of each card and slice, for as long as it is on show.

use std::collections::{BTreeMap, VecDeque};

use super::rows::{Level, Row, Subject};

/// In looks.
pub const LENGTH: usize = 30;

/// The memory and the compute at each look, oldest first.
pub type Past = VecDeque<(Level, Level)>;

#[derive(Default)]
pub struct History(BTreeMap<Subject, Past>);

impl History {
    pub fn record(&mut self, rows: &[Row]) {
        let mut before = std::mem::take(&mut self.0);
        for row in rows.iter().filter(|row| row.subject.has_graphs()) {
            let mut past = before.remove(&row.subject).unwrap_or_default();
            if past.len() == LENGTH {
                past.pop_front();
            }
            past.push_back((row.memory, row.compute));
            self.0.insert(row.subject.clone(), past);
        }
    }

    pub fn of(&self, row: &Row) -> Option<&Past> {
        self.0.get(&row.subject)
    }
}
