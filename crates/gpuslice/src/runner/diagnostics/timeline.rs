//! The timeline, in the JSON form that Perfetto reads.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::ops::Range;
use std::time::Instant;

use super::clock::{Clock, Place};
use super::{Micros, Quoted};
use crate::runner::Graph;

const STAGES: u32 = 1;
const LAUNCHES: u32 = 2;

impl Place {
    /// The number of its lane, and what it is.
    fn lane(self) -> (u32, &'static str, u32) {
        match self {
            Self::Stream(number) => (100 + number, "stream", number),
            Self::Host(number) => (200 + number, "host", number),
            Self::Block(number) => (1000 + number, "worker", number),
        }
    }
}

pub fn write(
    out: &mut impl Write,
    graph: &Graph,
    clock: &Clock,
    stages: Option<[Range<Instant>; 2]>,
) -> io::Result<()> {
    write!(
        out,
        r#"{{"displayTimeUnit":"ns","traceEvents":[{{"ph":"M","pid":1,"name":"process_name","args":{{"name":"gpuslice"}}}}"#
    )?;
    let places: BTreeSet<_> = clock.spans.iter().flatten().map(|span| span.place).collect();
    let lanes = places.into_iter().map(Place::lane).map(|(lane, kind, number)| (lane, format!("{kind} {number}")));
    let own = [(STAGES, "stages".into()), (LAUNCHES, "launches".into())].into_iter().filter(|_| stages.is_some());
    for (lane, name) in lanes.chain(own) {
        write!(
            out,
            ",\n{{\"ph\":\"M\",\"pid\":1,\"tid\":{lane},\"name\":\"thread_name\",\"args\":{{\"name\":\"{name}\"}}}}"
        )?;
    }
    let mut slice = |kind: &str, name: &str, lane: u32, start: u64, end: u64, task: Option<u32>| {
        let (name, time, length) = (Quoted(name), Micros(start), Micros(end.saturating_sub(start)));
        write!(
            out,
            ",\n{{\"ph\":\"X\",\"pid\":1,\"tid\":{lane},\"cat\":\"{kind}\",\"name\":{name},\"ts\":{time},\"dur\":{length}"
        )?;
        task.map_or(Ok(()), |task| write!(out, ",\"args\":{{\"task\":{task}}}")).and_then(|()| out.write_all(b"}"))
    };
    for (task, span) in (0..).zip(&clock.spans).filter_map(|(task, span)| Some((task, (*span)?))) {
        slice("task", graph.name(task), span.place.lane().0, span.start, span.end, Some(task))?;
    }
    if let Some([prepare, launch]) = stages {
        let all = [
            ("prepare", prepare.start, prepare.end),
            ("wait", prepare.end, launch.start),
            ("launch", launch.start, launch.end),
        ];
        for (name, start, end) in all.into_iter().chain([("drain", launch.end, Instant::now())]) {
            slice("stage", name, STAGES, clock.time(start), clock.time(end), None)?;
        }
    }
    for &(task, start, end) in clock.launches.iter().flatten() {
        slice("launch", graph.name(task), LAUNCHES, start, end, Some(task))?;
    }
    writeln!(out, "]}}")
}
