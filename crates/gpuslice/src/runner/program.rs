//! Device functions, as the code that the resident kernel runs. Pure logic.
//!
//! A job is a chain of tasks, which one block runs with no flag between them. The code is a table of where each job
//! starts, and then each job: its counts of waits and of words, the jobs that it waits for, and its words. Those are a
//! call, with a function and a task in it, and then the operand of each argument.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::NONE;
use super::graph::{Graph, Operation};

pub const TASK_BITS: u32 = 24;
pub const MOST_FUNCTIONS: usize = 128;
const IS_CALL: u32 = 1 << 31;
const JOB_WORDS: usize = 256;
/// A block leaves the card only between jobs.
const LONGEST_CHAIN: u32 = 16;

pub struct Program {
    pub code: Vec<u32>,
    pub jobs: u32,
    /// The most jobs at one depth.
    pub width: u32,
    /// For a part of a graph, the operands that it uses, by the numbers that the code gives them.
    operands: Option<Vec<u32>>,
}

#[derive(Clone, Copy)]
struct Job {
    level: u32,
    first: u32,
    tasks: u32,
    words: u32,
}

impl Program {
    /// `tasks` ascend, and are all functions of one source. A call has its task's place among them. What they wait for
    /// among other tasks is not the program's concern.
    pub fn new(graph: &Graph, tasks: &[u32]) -> Self {
        let is_dense = tasks.last().is_none_or(|last| (last - tasks[0]) as usize == tasks.len() - 1);
        let place = |task: &u32| match is_dense {
            true => task.checked_sub(tasks[0]).map(|place| place as usize),
            false => tasks.binary_search(task).ok(),
        };
        // By a task's place: its job, and the next task in that.
        let (mut links, mut jobs) =
            (Vec::<(u32, u32)>::with_capacity(tasks.len()), Vec::<Job>::with_capacity(tasks.len()));
        let (mut size, mut lowest, mut highest) = (0, NONE, 0);
        for (at, &task) in tasks.iter().enumerate() {
            let (earlier, words) = (graph.predecessors(task), 1 + graph.arguments(task).len() as u32);
            let only = if let [only] = earlier {
                place(only).filter(|_| graph.nodes[*only as usize].successors == 1)
            } else {
                None
            };
            let has_room = |job: &Job| job.tasks < LONGEST_CHAIN && (job.words + words) as usize <= JOB_WORDS;
            let job = match only.filter(|&only| has_room(&jobs[links[only].0 as usize])) {
                Some(only) => {
                    links[only].1 = at as u32;
                    links[only].0
                }
                None => {
                    let level = graph.nodes[task as usize].level;
                    (size, lowest, highest) = (size + 3 + earlier.len(), lowest.min(level), highest.max(level));
                    jobs.push(Job { level, first: at as u32, tasks: 0, words: 0 });
                    jobs.len() as u32 - 1
                }
            };
            links.push((job, NONE));
            let job = &mut jobs[job as usize];
            (job.tasks, job.words, size) = (job.tasks + 1, job.words + words, size + words as usize);
        }

        // Numbered by depth, so that the blocks never all wait while a later job could run.
        let mut next_at = vec![0; highest.saturating_sub(lowest) as usize + 1];
        jobs.iter().for_each(|job| next_at[(job.level - lowest) as usize] += 1);
        let width = next_at.iter().copied().max().unwrap_or(0);
        next_at.iter_mut().fold(0, |before, count| before + std::mem::replace(count, before));
        let mut draw = |job: &Job| {
            let next = &mut next_at[(job.level - lowest) as usize];
            std::mem::replace(next, *next + 1)
        };
        let numbers: Vec<u32> = jobs.iter().map(&mut draw).collect();

        let (mut operands, mut known) = ((tasks.len() < graph.len()).then(Vec::new), FxHashMap::default());
        let mut code = Vec::with_capacity(size);
        code.resize(jobs.len(), 0);
        for (job, &number) in jobs.iter().zip(&numbers) {
            let start = code.len();
            code[number as usize] = start as u32;
            code.extend([0, job.words]);
            let earlier = graph.predecessors(tasks[job.first as usize]).iter().filter_map(place);
            code.extend(earlier.map(|at| numbers[links[at].0 as usize]));
            code[start] = (code.len() - start - 2) as u32;
            let mut at = job.first;
            while let Some(&task) = tasks.get(at as usize) {
                let Operation::Kernel(kernel, _) = graph.operation(task) else {
                    unreachable!("only functions are grouped")
                };
                code.push(IS_CALL | kernel.0.resident.map_or(0, |(_, function)| function) << TASK_BITS | at);
                let used = graph.arguments(task).iter().map(|argument| argument.operand() as u32);
                match &mut operands {
                    None => code.extend(used),
                    Some(own) => code.extend(used.map(|operand| {
                        *known.entry(operand).or_insert_with(|| {
                            own.push(operand);
                            own.len() as u32 - 1
                        })
                    })),
                }
                at = links[at as usize].1;
            }
        }
        Self { code, jobs: jobs.len() as u32, width, operands }
    }

    /// What the code needs of the values of all the graph's operands.
    pub fn values<'a>(&self, all: &'a [u64]) -> Cow<'a, [u64]> {
        self.operands.as_ref().map_or(all.into(), |own| own.iter().map(|&operand| all[operand as usize]).collect())
    }
}
