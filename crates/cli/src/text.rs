//! Values as they are shown in a terminal.

use std::time::Duration;

use gpuslice_driver::label;
use gpuslice_ledger::{Bytes, Refused, Uuid};

/// Users' text, with all that a terminal would act on escaped.
pub fn printable(text: &str) -> String {
    text.escape_debug().to_string().replace("\\'", "'").replace("\\\"", "\"")
}

pub fn user_name(uid: u32) -> String {
    uzers::get_user_by_uid(uid).map_or_else(|| uid.to_string(), |user| user.name().to_string_lossy().into())
}

/// As much of a UUID as `--device` needs.
pub fn short_card(card: Uuid) -> String {
    label(card).chars().take(12).collect()
}

pub fn seconds(time: Duration) -> String {
    format!("{:.2} s", time.as_secs_f64())
}

pub fn refusals(count: u64, last: &Refused) -> String {
    let times = if count == 1 { "once:".into() } else { format!("{count} times, last") };
    let ago = last.time.elapsed().unwrap_or_default().as_secs();
    format!("refused {times} {} to {} (PID {}), {ago} s ago", Bytes(last.bytes), printable(&last.program), last.pid)
}
