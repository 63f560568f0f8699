mod diagnostics;
mod failures;
mod order;
mod pipeline;
mod random;
mod resident;

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gpuslice::memory::{Buffer, default_pool};
use gpuslice::runner::*;
use gpuslice::{Error, StreamRef};

use crate::native::card;
use crate::support::{Cards, GIB, MIB, on_each};

const PATIENCE: Duration = Duration::from_secs(20);

fn kernel(name: &str) -> Kernel {
    // SAFETY: the image is text.
    unsafe { Module::load(card(), gpuslice_driver::cuda::KERNELS.as_bytes()) }.unwrap().kernel(name).unwrap()
}

/// A block for each word, which is the form that all vendors take.
fn mixing(mix: &Kernel, words: u64) -> Work<'_> {
    Work::Kernel(mix, Shape::new(words as u32, 1))
}

fn spin(graph: &mut Graph, spin: &Kernel, name: &str, milliseconds: u64, after: &[Argument]) -> u32 {
    let arguments = [(milliseconds * 1_000_000).into()];
    graph.add(Task { after, name, ..Task::new(Work::Kernel(spin, Shape::new(1, 1)), &arguments) }).unwrap()
}

fn host(
    graph: &mut Graph,
    name: &str,
    after: &[Argument],
    work: impl Fn() -> gpuslice::Result + Send + Sync + 'static,
) -> u32 {
    let function: HostFunction = Arc::new(move |_| work());
    graph.add(Task { after, name, ..Task::new(Work::Host(&function), &[]) }).unwrap()
}

fn nap(milliseconds: u64) -> gpuslice::Result {
    std::thread::sleep(Duration::from_millis(milliseconds));
    Ok(())
}

/// A host task that tells when it has begun, and ends when it is told to.
fn gate(graph: &mut Graph, after: &[Argument]) -> (Receiver<()>, Sender<()>) {
    let ((tell, begun), (open, opened)) = (channel(), channel());
    let opened = Mutex::new(opened);
    host(graph, "gate", after, move || {
        tell.send(()).unwrap();
        opened.lock().unwrap().recv_timeout(PATIENCE).unwrap();
        Ok(())
    });
    (begun, open)
}

fn words(values: &[u32]) -> Buffer<'static> {
    Buffer::from_host(default_pool(card()).unwrap(), bytemuck::cast_slice(values), StreamRef::DEFAULT).unwrap()
}

fn words_of(buffer: &Buffer<'_>) -> Vec<u32> {
    buffer.to_vec().unwrap().chunks(4).map(bytemuck::pod_read_unaligned).collect()
}

fn submit(
    runner: &Runner,
    graph: &Arc<Graph>,
    bindings: &[(&str, Binding)],
    settings: &Settings,
) -> gpuslice::Result<Run> {
    // SAFETY: each test keeps its memory until its runs are done.
    unsafe { runner.submit(graph, bindings, settings, &[StreamRef::DEFAULT]) }
}

fn run(graph: impl Into<Arc<Graph>>, settings: &Settings) -> gpuslice::Result<Report> {
    submit(&Runner::new(card(), 1)?, &graph.into(), &[], settings)?.wait()
}

#[track_caller]
fn fails<T>(outcome: gpuslice::Result<T>, words: &str) {
    let text = outcome.err().map(|error| error.to_string());
    assert!(text.as_ref().is_some_and(|text| text.contains(words)), "{text:?}");
}
