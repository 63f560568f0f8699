//! Building a graph.

use std::ffi::{c_char, c_int, c_void};
use std::sync::Arc;

use gpuslice::runner::{Argument, Graph, HostFunction, Region, Scalar, Shape, Task, Value, Work};
use gpuslice::{Card, Error, Result};
use parking_lot::Mutex;

use crate::arguments::{array, null, utf8};
use crate::files::{FILES, gpuslice_file};
use crate::handles::Handles;
use crate::kernels::{KERNELS, gpuslice_kernel};
use crate::status::{attempt, give};

/// Tasks, which run as if one by one. It cannot be changed while a run has it.
pub struct gpuslice_graph;

/// With room for the arguments of one task.
type Building = (Arc<Graph>, Vec<Argument>);

pub static GRAPHS: Handles<gpuslice_graph, Mutex<Building>> = Handles::new("graph");

/// A range of memory, of a file or of a token. For a part of one, add to its start and lower its size.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct gpuslice_region {
    /// Both are 0 for memory at a fixed address, which is then the start.
    graph: u32,
    slot: u32,
    start: u64,
    size: u64,
}

/// What an argument is: one of the constants below.
pub type gpuslice_use = u32;
pub const GPUSLICE_READ: gpuslice_use = 1;
/// The task may read it too.
pub const GPUSLICE_WRITE: gpuslice_use = 2;
pub const GPUSLICE_INTEGER: gpuslice_use = 3;
/// It becomes a float or a double, as the parameter is. Where the runtime does not tell that, it stays a double.
pub const GPUSLICE_REAL: gpuslice_use = 4;
/// The integer is passed as it is.
pub const GPUSLICE_BITS: gpuslice_use = 5;
/// The region is one from gpuslice_graph_scalar_parameter.
pub const GPUSLICE_SCALAR: gpuslice_use = 6;

#[repr(C)]
pub struct gpuslice_argument {
    pub kind: gpuslice_use,
    pub region: gpuslice_region,
    integer: i64,
    real: f64,
}

/// What a task does: one of the constants below.
pub type gpuslice_work = u32;
pub const GPUSLICE_KERNEL: gpuslice_work = 1;
pub const GPUSLICE_FUNCTION: gpuslice_work = 2;
/// Its arguments are the target and the source, of one size. One may be of a file.
pub const GPUSLICE_COPY: gpuslice_work = 3;
/// Its one argument is the target.
pub const GPUSLICE_FILL: gpuslice_work = 4;
pub const GPUSLICE_HOST: gpuslice_work = 5;

/// Gets each argument as a word, on a thread of the run's. It gives 0, or else the task has failed. It must not throw.
pub type gpuslice_host_fn = Option<unsafe extern "C" fn(arguments: *const u64, user: *mut c_void) -> c_int>;

/// Leave what the work does not need at zero.
#[repr(C)]
pub struct gpuslice_task {
    work: gpuslice_work,
    kernel: *mut gpuslice_kernel,
    arguments: *const gpuslice_argument,
    argument_count: usize,
    /// In these two, a 0 after the first is 1.
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    fill: u8,
    host: gpuslice_host_fn,
    user: *mut c_void,
    /// What orders it too, but is not passed to it.
    after: *const gpuslice_argument,
    after_count: usize,
    name: *const c_char,
    /// Whether a dump of the marked tasks has it.
    is_marked: bool,
}

impl gpuslice_argument {
    /// In place, since a value that is built and then moved stalls the processor.
    #[inline(always)]
    pub fn translate_to(&self, place: &mut Argument) -> Result {
        let gpuslice_region { graph, slot, start, size } = self.region;
        let region = Region { graph, slot, start, len: size };
        match self.kind {
            GPUSLICE_READ => *place = Argument::Read(region),
            GPUSLICE_WRITE => *place = Argument::Write(region),
            GPUSLICE_INTEGER => *place = self.integer.into(),
            GPUSLICE_REAL => *place = self.real.into(),
            GPUSLICE_BITS => *place = Value::Bits(self.integer as u64).into(),
            GPUSLICE_SCALAR => *place = Argument::Scalar(Scalar(region)),
            other => return Err(Error::Invalid(format!("{other} is no kind of argument"))),
        }
        Ok(())
    }

    pub fn translate(&self) -> Result<Argument> {
        let mut argument = Value::Bits(0).into();
        self.translate_to(&mut argument).map(|()| argument)
    }
}

#[inline]
fn change<T>(graph: *mut gpuslice_graph, how: impl FnOnce(&mut Graph, &mut Vec<Argument>) -> Result<T>) -> Result<T> {
    let (graph, arguments) = &mut *GRAPHS.get(graph)?.lock();
    how(Graph::unshared(graph)?, arguments)
}

fn make(
    graph: *mut gpuslice_graph,
    out: Option<&mut gpuslice_region>,
    how: impl FnOnce(&mut Graph) -> Result<Region>,
) -> c_int {
    let translate = |Region { graph, slot, start, len }| gpuslice_region { graph, slot, start, size: len };
    give(out, || change(graph, |graph, _| how(graph)).map(translate))
}

#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_graph_create(card: u32, out: Option<&mut *mut gpuslice_graph>) -> c_int {
    give(out, || GRAPHS.add(Mutex::new((Arc::new(Graph::new(Card::new(card)?)), Vec::new()))))
}

/// Its runs go on.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_graph_release(graph: *mut gpuslice_graph) -> c_int {
    attempt(|| GRAPHS.remove(graph).map(drop))
}

fn host_function(task: &gpuslice_task) -> Result<HostFunction> {
    let (function, user) = (task.host.ok_or_else(|| null("host function"))?, task.user as usize);
    // SAFETY: the C caller vouches for the function.
    Ok(Arc::new(move |arguments: &[u64]| match unsafe { function(arguments.as_ptr(), user as _) } {
        0 => Ok(()),
        status => Err(std::io::Error::other(format!("its function gave {status}")).into()),
    }))
}

/// Tasks are numbered from 0. If one is refused, the graph runs as before.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuslice_graph_add(graph: *mut gpuslice_graph, task: Option<&gpuslice_task>) -> c_int {
    attempt(|| {
        let (task, function) = (task.ok_or_else(|| null("task"))?, &mut None);
        let sizes = |[x, y, z]: [u32; 3]| [x, y.max(1), z.max(1)];
        let shape = || Shape { grid: sizes(task.grid), block: sizes(task.block), shared_bytes: task.shared_bytes };
        let work = match task.work {
            GPUSLICE_KERNEL => Work::Kernel(KERNELS.get(task.kernel)?, shape()),
            GPUSLICE_FUNCTION => Work::Function(KERNELS.get(task.kernel)?),
            GPUSLICE_COPY => Work::Copy,
            GPUSLICE_FILL => Work::Fill(task.fill),
            GPUSLICE_HOST => Work::Host(function.insert(host_function(task)?)),
            other => return Err(Error::Invalid(format!("{other} is no kind of work"))),
        };
        // SAFETY: the C caller passes arrays of these lengths, and null or a string.
        let (passed, after, name) = unsafe {
            let [passed, after] = [(task.arguments, task.argument_count), (task.after, task.after_count)];
            (
                array(passed.0, passed.1, "arguments")?.as_ref(),
                array(after.0, after.1, "arguments")?.as_ref(),
                utf8(task.name, "name")?,
            )
        };
        change(graph, |graph, all| {
            all.resize(passed.len() + after.len(), Argument::Value(Value::Bits(0)));
            for (argument, place) in passed.iter().chain(after).zip(all.iter_mut()) {
                argument.translate_to(place)?;
            }
            let (arguments, after) = all.split_at(passed.len());
            graph.add(Task { work, arguments, after, name, is_marked: task.is_marked }).map(drop)
        })
    })
}

/// Uninitialised memory, from its first task to its last. Only tasks of the present scope, or within it, may use it.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_graph_temporary(
    graph: *mut gpuslice_graph,
    size: usize,
    out: Option<&mut gpuslice_region>,
) -> c_int {
    make(graph, out, |graph| Ok(graph.temporary(size)))
}

/// It holds no data, and only orders tasks.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_graph_token(graph: *mut gpuslice_graph, out: Option<&mut gpuslice_region>) -> c_int {
    make(graph, out, |graph| Ok(graph.token()))
}

/// All of the file, to take parts of.
#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_graph_file(
    graph: *mut gpuslice_graph,
    file: *mut gpuslice_file,
    out: Option<&mut gpuslice_region>,
) -> c_int {
    make(graph, out, |graph| Ok(graph.file(FILES.get(file)?)))
}

/// Memory of at least this size, which each run gives under this name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuslice_graph_parameter(
    graph: *mut gpuslice_graph,
    name: *const c_char,
    size: usize,
    out: Option<&mut gpuslice_region>,
) -> c_int {
    // SAFETY: the C caller passes a string.
    make(graph, out, |graph| graph.parameter(unsafe { utf8(name, "name") }?, size))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuslice_graph_file_parameter(
    graph: *mut gpuslice_graph,
    name: *const c_char,
    out: Option<&mut gpuslice_region>,
) -> c_int {
    // SAFETY: the C caller passes a string.
    make(graph, out, |graph| graph.file_parameter(unsafe { utf8(name, "name") }?))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuslice_graph_scalar_parameter(
    graph: *mut gpuslice_graph,
    name: *const c_char,
    out: Option<&mut gpuslice_region>,
) -> c_int {
    // SAFETY: the C caller passes a string.
    make(graph, out, |graph| Ok(graph.scalar_parameter(unsafe { utf8(name, "name") }?)?.0))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuslice_graph_enter_scope(graph: *mut gpuslice_graph, name: *const c_char) -> c_int {
    // SAFETY: the C caller passes a string.
    attempt(|| change(graph, |graph, _| graph.enter_scope(unsafe { utf8(name, "name") }?)))
}

#[unsafe(no_mangle)]
pub extern "C" fn gpuslice_graph_leave_scope(graph: *mut gpuslice_graph) -> c_int {
    attempt(|| change(graph, |graph, _| graph.leave_scope()))
}
