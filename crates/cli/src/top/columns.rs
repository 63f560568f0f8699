//! Chooses the columns that fit a width, and draws a row in them.

use std::collections::{BTreeMap, BTreeSet};

use ratatui::style::{Color, Style, Stylize};
use ratatui::symbols::bar;
use ratatui::text::{Line, Span};
use unicode_truncate::UnicodeTruncateStr;
use unicode_width::UnicodeWidthStr;

use super::history::{self, Past};
use super::rows::{self, Level, Row, Subject};

const UNKNOWN: &str = "?";
const GAP: &str = "  ";
const NAME_STEP: usize = 8;
const USER_WIDTH: usize = 12;
const BAR_WIDTH: usize = 10;
const LEAST_HISTORY_WIDTH: usize = 7;

/// From left to right.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Column {
    Name,
    User,
    Memory,
    MemoryBar,
    MemoryHistory,
    Compute,
    ComputeBar,
    ComputeHistory,
    Throttled,
    Waited,
    Refusals,
    Options,
}

use Column::*;

/// The order in which the columns get room. The name gets it a step at a time.
const BY_NEED: [Column; 14] = [
    Name,
    Memory,
    Compute,
    Name,
    Refusals,
    Throttled,
    ComputeHistory,
    Name,
    MemoryHistory,
    User,
    Waited,
    Options,
    MemoryBar,
    ComputeBar,
];

impl Column {
    fn title(self) -> &'static str {
        match self {
            Name => "NAME",
            User => "USER",
            Memory => "MEMORY/QUOTA",
            Compute => "COMPUTE/SHARE",
            MemoryHistory | ComputeHistory => "HISTORY",
            Throttled => "THROTTLED",
            Waited => "WAITED",
            Refusals => "REFUSED",
            MemoryBar | ComputeBar | Options => "",
        }
    }

    fn is_history(self) -> bool {
        matches!(self, MemoryHistory | ComputeHistory)
    }

    fn is_figure(self) -> bool {
        matches!(self, Memory | Compute | Throttled | Waited | Refusals)
    }

    /// Empty for the graphs.
    fn text(self, row: &Row) -> String {
        match self {
            Name => row.name.clone(),
            User => row.user.clone(),
            Memory => against(row.memory, rows::size, rows::size),
            Compute => against(row.compute, |used| format!("{used:.0}%"), |limit| format!("{limit}%")),
            Throttled => row.throttled.map(rows::time).unwrap_or_default(),
            Waited => row.waited.map(rows::time).unwrap_or_default(),
            Refusals => row.refusals.map(|count| count.to_string()).unwrap_or_default(),
            Options => row.options.clone(),
            MemoryBar | ComputeBar | MemoryHistory | ComputeHistory => String::new(),
        }
    }

    /// The most that it can use for these rows.
    fn width(self, rows: &[Row]) -> usize {
        let cells = rows.iter().filter(|row| !is_sentence(row)).map(|row| self.text(row).width());
        match self {
            MemoryBar | ComputeBar => BAR_WIDTH,
            MemoryHistory | ComputeHistory => history::LENGTH,
            _ => cells.fold(self.title().len(), usize::max),
        }
    }
}

/// The width that each column can use.
#[derive(Default)]
pub struct Widths(BTreeMap<Column, usize>);

impl Widths {
    /// Columns of figures only grow, or the table would shift as the figures change.
    pub fn measure(&mut self, rows: &[Row]) {
        for column in BTreeSet::from(BY_NEED) {
            let width = self.0.entry(column).or_default();
            *width = column.width(rows).max(if column.is_figure() { *width } else { 0 });
        }
    }

    /// For a frame with no graphs.
    pub fn of_text(rows: &[Row]) -> Self {
        let mut widths = Self::default();
        widths.measure(rows);
        widths.0.retain(|column, _| !column.is_history() && !matches!(column, MemoryBar | ComputeBar));
        widths
    }

    pub fn fit(&self, width: usize) -> Layout {
        let (mut columns, mut spare) = (BTreeMap::new(), width);
        for column in BY_NEED {
            let Some(&most) = self.0.get(&column).filter(|&&most| most > 0) else { continue };
            let (more, gap) = match column {
                Name => (NAME_STEP.min(spare).min(most - columns.get(&Name).unwrap_or(&0)), 0),
                User => (most.min(USER_WIDTH), GAP.len()),
                MemoryHistory | ComputeHistory => (LEAST_HISTORY_WIDTH, GAP.len()),
                _ => (most, GAP.len()),
            };
            let Some(rest) = spare.checked_sub(more + gap) else { break };
            *columns.entry(column).or_default() += more;
            spare = rest;
        }
        // What is left goes round the columns that can use more.
        while spare > 0 && columns.iter().any(|(column, given)| *given < self.0[column]) {
            for (_, given) in columns.iter_mut().filter(|(column, given)| **given < self.0[column]).take(spare) {
                (*given, spare) = (*given + 1, spare - 1);
            }
        }
        Layout { columns, width }
    }
}

pub struct Layout {
    columns: BTreeMap<Column, usize>,
    width: usize,
}

impl Layout {
    pub fn header(&self) -> Line<'static> {
        self.join(|column, width| vec![aligned(column, column.title(), width).into()])
    }

    pub fn line(&self, row: &Row, past: Option<&Past>) -> Line<'static> {
        let style = match row.subject {
            Subject::Card(_) => Style::new().bold(),
            Subject::Outside(_) => Style::new().italic(),
            Subject::Process => Style::new().dim(),
            Subject::Refusal => Style::new().red(),
            Subject::Slice(..) | Subject::Gap => Style::new(),
        };
        if is_sentence(row) {
            return Line::styled(shortened(&row.name, self.width), style);
        }
        let past = || past.into_iter().flatten();
        let cell = |column, width| match column {
            MemoryBar => gauge(row.memory, width, Color::Blue),
            ComputeBar => gauge(row.compute, width, Color::Green),
            MemoryHistory => vec![sparkline(past().map(|then| then.0), row.memory, width).blue()],
            ComputeHistory => vec![sparkline(past().map(|then| then.1), row.compute, width).green()],
            Refusals if row.refusals > Some(0) => vec![aligned(column, &column.text(row), width).red()],
            _ => vec![aligned(column, &column.text(row), width).into()],
        };
        self.join(cell).style(style)
    }

    fn join(&self, cell: impl Fn(Column, usize) -> Vec<Span<'static>>) -> Line<'static> {
        self.columns
            .iter()
            .map(|(&column, &width)| cell(column, width))
            .collect::<Vec<_>>()
            .join(&Span::raw(GAP))
            .into()
    }
}

/// Such a row runs across the columns.
fn is_sentence(row: &Row) -> bool {
    matches!(row.subject, Subject::Refusal | Subject::Gap)
}

/// Cut in the middle, since the names of one job often differ only at the end.
fn shortened(text: &str, room: usize) -> String {
    if text.width() <= room {
        return text.into();
    }
    let (end, end_width) = text.unicode_truncate_start(room / 3);
    format!("{}…{end}", text.unicode_truncate(room.saturating_sub(end_width + 1)).0)
}

fn aligned(column: Column, text: &str, room: usize) -> String {
    let text = shortened(text, room);
    let padding = " ".repeat(room.saturating_sub(text.width()));
    if column.is_figure() { padding + &text } else { text + &padding }
}

fn against(level: Level, used: fn(f64) -> String, limit: fn(f64) -> String) -> String {
    let sign = if level.at_least { "≥" } else { "" };
    let used = level.used.map_or(UNKNOWN.into(), |figure| format!("{sign}{}", used(figure)));
    level.limit.map_or(used.clone(), |figure| format!("{used}/{}", limit(figure)))
}

/// Reads without colour too.
fn gauge(level: Level, width: usize, colour: Color) -> Vec<Span<'static>> {
    const NEARLY_FULL: f64 = 0.9;
    let Some(fullness) = level.fullness() else { return vec![" ".repeat(width).into()] };
    let filled = (fullness * width as f64).round() as usize;
    let colour = if level.limit.is_some() && fullness >= NEARLY_FULL { Color::Yellow } else { colour };
    vec!["■".repeat(filled).fg(colour), "·".repeat(width - filled).dim()]
}

/// The newest is on the right. All are drawn to today's scale, so that a change of limit does not look like one of use.
fn sparkline(past: impl DoubleEndedIterator<Item = Level>, now: Level, width: usize) -> String {
    // Short of a full block, which would merge with the row above.
    const STEPS: [&str; 7] = [
        bar::ONE_EIGHTH,
        bar::ONE_QUARTER,
        bar::THREE_EIGHTHS,
        bar::HALF,
        bar::FIVE_EIGHTHS,
        bar::THREE_QUARTERS,
        bar::SEVEN_EIGHTHS,
    ];
    let step = |then: Level| {
        let fullness = Level { used: then.used, ..now }.fullness();
        fullness.map_or(" ", |fullness| STEPS[(fullness * (STEPS.len() - 1) as f64).round() as usize])
    };
    let mut steps: Vec<_> = past.rev().map(step).chain(std::iter::repeat(" ")).take(width).collect();
    steps.reverse();
    steps.concat()
}
