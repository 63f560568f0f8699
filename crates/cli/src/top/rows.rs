//! An overview as the rows of one table. All text in a row is printable.

use std::time::Duration;

use gpuslice_driver::Uuid;
use gpuslice_ledger::{Bytes, Name, Share};

use crate::overview::{self, CardView, Overview, Process, Tenant, Watcher};
use crate::text::{self, printable};

/// What a row is about.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Card(Uuid),
    Slice(Uuid, Name),
    Outside(Uuid),
    Process,
    Refusal,
    #[default]
    Gap,
}

/// Use of one kind: in bytes, or in percent.
#[derive(Clone, Copy, Default)]
pub struct Level {
    pub used: Option<f64>,
    pub limit: Option<f64>,
    /// What a full bar stands for: the most that can be used.
    pub scale: Option<f64>,
    /// `used` is only the part that is known.
    pub at_least: bool,
}

#[derive(Default)]
pub struct Row {
    pub subject: Subject,
    pub name: String,
    pub user: String,
    pub memory: Level,
    pub compute: Level,
    pub throttled: Option<Duration>,
    pub waited: Option<Duration>,
    pub refusals: Option<u64>,
    pub options: String,
}

impl Subject {
    pub fn has_graphs(&self) -> bool {
        matches!(self, Self::Card(_) | Self::Slice(..) | Self::Outside(_))
    }
}

impl Level {
    fn bytes(used: Option<u64>, limit: Option<u64>, card: &CardView) -> Self {
        let scale = limit.or(card.measured().map(|card| card.memory.total));
        let [used, limit, scale] = [used, limit, scale].map(|bytes| bytes.map(|bytes| bytes as f64));
        Self { used, limit, scale, at_least: false }
    }

    fn percent(used: Option<f64>, limit: Option<f64>) -> Self {
        Self { used, limit, scale: limit.or(Some(100.0)), at_least: false }
    }

    /// From 0 to 1.
    pub fn fullness(self) -> Option<f64> {
        Some((self.used? / self.scale.filter(|&scale| scale > 0.0)?).clamp(0.0, 1.0))
    }
}

pub fn summary(overview: &Overview) -> String {
    let counted = |count, thing| format!("{count} {thing}{}", if count == 1 { "" } else { "s" });
    format!("{}, {}", counted(overview.cards.len(), "card"), counted(overview.slices.len(), "slice"))
}

pub fn of(overview: &Overview, watcher: &mut Watcher) -> Vec<Row> {
    let mut rows = Vec::new();
    for card in &overview.cards {
        rows.extend((!rows.is_empty()).then(Row::default));
        rows.push(card_row(card));
        for tenant in &card.tenants {
            let indent = "  ".repeat(tenant.depth + 1);
            rows.push(slice_row(card, tenant, &indent));
            rows.extend(tenant.processes.iter().map(|process| process_row(process, &indent, watcher)));
            rows.extend(refusal_row(tenant, &indent));
        }
        if card.outside() > Some(0) || !card.outsiders.is_empty() {
            rows.push(Row {
                subject: Subject::Outside(card.uuid),
                name: "  outside slices".into(),
                memory: Level::bytes(card.outside(), None, card),
                compute: Level::percent(overview::compute_of(&card.outsiders), None),
                ..Row::default()
            });
            rows.extend(card.outsiders.iter().map(|process| process_row(process, "  ", watcher)));
        }
    }
    rows
}

fn card_row(card: &CardView) -> Row {
    let name = match &card.known {
        Some((index, known)) => format!("{index} {}", printable(&known.name)),
        None => text::short_card(card.uuid),
    };
    let of_slices = card.outermost().filter_map(|tenant| tenant.compute).reduce(|sum, next| (sum + next).min(100.0));
    Row {
        subject: Subject::Card(card.uuid),
        name,
        memory: Level::bytes(card.measured().map(|it| it.used), card.measured().map(|it| it.memory.total), card),
        compute: Level { at_least: card.busy.is_none(), ..Level::percent(card.busy.or(of_slices), None) },
        ..Row::default()
    }
}

fn slice_row(card: &CardView, tenant: &Tenant, indent: &str) -> Row {
    let (slice, usage) = (&tenant.slice, tenant.usage());
    let compute = Level::percent(tenant.compute, usage.compute_limit.map(Share::percent));
    let options = [slice.state.has_high_priority().then_some("high"), slice.state.bursts().then_some("burst")];
    Row {
        subject: Subject::Slice(card.uuid, slice.name.clone()),
        name: format!("{indent}{}", printable(slice.name.as_str())),
        user: printable(&slice.user),
        memory: Level::bytes(Some(usage.memory_used), usage.memory_limit, card),
        compute: if slice.state.bursts() { Level { scale: Some(100.0), ..compute } } else { compute },
        throttled: Some(slice.state.throttled),
        waited: Some(slice.state.waited),
        refusals: Some(usage.refusals),
        options: options.into_iter().flatten().collect::<Vec<_>>().join(" "),
    }
}

fn process_row(Process { usage, identity }: &Process, indent: &str, watcher: &mut Watcher) -> Row {
    let program = identity.as_ref().map_or("?", |found| &found.program);
    Row {
        subject: Subject::Process,
        name: format!("{indent}  {} {}", usage.pid, printable(program)),
        user: identity.as_ref().map(|found| printable(&watcher.user_name(found.user))).unwrap_or_default(),
        memory: Level { used: usage.memory.map(|bytes| bytes as f64), ..Level::default() },
        compute: Level { used: usage.busy, ..Level::default() },
        ..Row::default()
    }
}

fn refusal_row(tenant: &Tenant, indent: &str) -> Option<Row> {
    let last = tenant.usage().last_refusal.as_ref()?;
    let (size, age) =
        (size(last.bytes as f64), time(Duration::from_secs(last.time.elapsed().unwrap_or_default().as_secs())));
    let name = format!("{indent}  refused {size} to {} ({}), {age} ago", printable(&last.program), last.pid);
    Some(Row { subject: Subject::Refusal, name, ..Row::default() })
}

/// Rounded down to about three digits, so that a column of them stays narrow.
pub fn size(bytes: f64) -> String {
    let unit = 1u64 << ((bytes as u64).max(1).ilog2() / 10 * 10);
    let step = if bytes >= 100.0 * unit as f64 { unit } else { 1 };
    Bytes(bytes as u64 / step * step).to_string()
}

pub fn time(duration: Duration) -> String {
    match duration.as_secs() {
        0..60 => format!("{}s", (duration.as_millis() / 100) as f64 / 10.0),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ 3600..86_400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}
