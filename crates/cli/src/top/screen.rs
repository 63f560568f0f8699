//! The live view: it owns the terminal, looks at intervals, and answers keys in between.

use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::{Constraint, Layout};
use ratatui::style::Stylize;
use ratatui::text::{Line, Text};
use ratatui::{DefaultTerminal, Frame};
use signal_hook::consts::{SIGINT, SIGQUIT, SIGTERM};

use super::columns::Widths;
use super::history::History;
use super::rows::{self, Row, Subject};
use crate::failure::{Failure, Outcome};
use crate::overview::Watcher;

/// How long a signal or a hang-up may go unnoticed.
const PATIENCE: Duration = Duration::from_millis(250);
const FAULTS_SHOWN: usize = 3;

#[derive(Default)]
struct View {
    watcher: Watcher,
    summary: String,
    faults: Vec<String>,
    rows: Vec<Row>,
    history: History,
    widths: Widths,
    hide_processes: bool,
    /// The first row on the screen. Drawing brings it into range.
    first: usize,
    page: usize,
}

pub fn show(interval: Duration) -> Outcome {
    let mut view = View::default();
    view.look()?;
    let signal = Arc::new(AtomicUsize::new(0));
    for number in [SIGINT, SIGQUIT, SIGTERM] {
        signal_hook::flag::register_usize(number, signal.clone(), number as usize)?;
    }
    let unusable = |why| Failure::new(1, format!("the terminal cannot be used: {why}; try --once"));
    let outcome = ratatui::try_init().and_then(|mut terminal| {
        let outcome = view.run(&mut terminal, interval, &signal);
        if has_hung_up() {
            // There is nothing to restore, and ratatui would panic in saying so.
            std::process::exit(1);
        }
        outcome
    });
    let restored = ratatui::try_restore();
    if let number @ 1.. = signal.load(Relaxed) {
        signal_hook::low_level::emulate_default_handler(number as i32)?;
    }
    outcome.and(restored).map_err(unusable)
}

fn has_hung_up() -> bool {
    !io::stdout().is_terminal()
}

/// Read on a thread of their own, because crossterm spins without end on a terminal that has hung up.
fn events() -> mpsc::Receiver<io::Result<Event>> {
    let (sender, receiver) = mpsc::sync_channel(0);
    std::thread::spawn(move || while sender.send(event::read()).is_ok() {});
    receiver
}

impl View {
    fn run(&mut self, terminal: &mut DefaultTerminal, interval: Duration, signal: &AtomicUsize) -> io::Result<()> {
        let (events, mut due, mut changed) = (events(), Instant::now() + interval, true);
        while signal.load(Relaxed) == 0 && !has_hung_up() {
            if changed {
                terminal.draw(|frame| self.draw(frame))?;
            }
            let event = events.recv_timeout(due.saturating_duration_since(Instant::now()).min(PATIENCE)).ok();
            changed = event.is_some();
            if let Some(Event::Key(key)) = event.transpose()?
                && !self.obey(key)
            {
                break;
            }
            if Instant::now() >= due {
                if let Err(failure) = self.look() {
                    (self.rows, self.faults) = (Vec::new(), vec![failure.message]);
                }
                (due, changed) = (Instant::now() + interval, true);
            }
        }
        Ok(())
    }

    fn look(&mut self) -> Outcome {
        let overview = self.watcher.look()?;
        self.summary = rows::summary(&overview);
        self.faults = overview.faults().take(FAULTS_SHOWN).collect();
        self.rows = rows::of(&overview, &mut self.watcher);
        self.history.record(&self.rows);
        self.widths.measure(&self.rows);
        Ok(())
    }

    /// False to quit.
    fn obey(&mut self, key: KeyEvent) -> bool {
        match key.code {
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return false,
            KeyCode::Char('q' | 'Q') | KeyCode::Esc => return false,
            KeyCode::Char('p') => self.hide_processes ^= true,
            KeyCode::Up | KeyCode::Char('k') => self.first = self.first.saturating_sub(1),
            KeyCode::Down | KeyCode::Char('j') => self.first += 1,
            KeyCode::PageUp => self.first = self.first.saturating_sub(self.page),
            KeyCode::PageDown | KeyCode::Char(' ') => self.first += self.page,
            KeyCode::Home | KeyCode::Char('g') => self.first = 0,
            KeyCode::End | KeyCode::Char('G') => self.first = self.rows.len(),
            _ => {}
        }
        true
    }

    fn draw(&mut self, frame: &mut Frame) {
        let heights = [Constraint::Length(1), Constraint::Fill(1), Constraint::Length(self.faults.len() as u16 + 1)];
        let [header, body, footer] = Layout::vertical(heights).areas(frame.area());
        let layout = self.widths.fit(body.width.into());
        let rows: Vec<_> =
            self.rows.iter().filter(|row| !(self.hide_processes && row.subject == Subject::Process)).collect();
        self.page = body.height.into();
        self.first = self.first.min(rows.len().saturating_sub(self.page));
        let shown = &rows[self.first..rows.len().min(self.first + self.page)];

        let mut status = self.summary.clone();
        if shown.len() < rows.len() {
            status += &format!(", rows {}-{} of {}", self.first + 1, self.first + shown.len(), rows.len());
        }
        let status = Line::from(vec![status.into(), "   q quit  ↑↓ scroll  p processes".dim()]);
        let faults = self.faults.iter().map(|fault| Line::from(fault.as_str()).yellow());
        frame.render_widget(layout.header().reversed(), header);
        frame.render_widget(shown.iter().map(|row| layout.line(row, self.history.of(row))).collect::<Text>(), body);
        frame.render_widget(faults.chain([status]).collect::<Text>(), footer);
    }
}
