//! How slices that share a card take turns on it.

mod bell;
mod board;
mod notice;
mod rule;
mod seat;

pub use board::Board;
pub use notice::{Marks, Notice};
pub use rule::Company;
pub use seat::Seat;
