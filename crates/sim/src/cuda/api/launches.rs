//! Modules, kernels and graphs. A module is PTX text, and a kernel in it runs as the host function of the same name.

use std::ffi::{c_char, c_void};
use std::time::Duration;

use gpuslice_driver::cuda::abi::*;

use super::memory::new_block;
use crate::cuda::Outcome;
use crate::cuda::driver::{Call, Resource};
use crate::cuda::engine::Operation;
use crate::cuda::host_calls::HostCall;
use crate::cuda::memory::{Kind, Mapping};
use crate::ffi::{In, Out};

type Arguments = In<In<u64>>;
type Kernel = fn(Arguments) -> Outcome<Operation>;

/// The handle of a function is its place in this table, plus one. Each has its name, and its count of parameters.
const KERNELS: [(&str, usize, Kernel); 6] = [
    ("spin", 1, |arguments| Ok(Operation::Spin(Duration::from_nanos(arguments.get()?.get()?)))),
    ("increment", 1, |arguments| Ok(Operation::Add(arguments.get()?.get()?, 1))),
    ("await_word", 2, |arguments| {
        Ok(Operation::AwaitWord(arguments.get()?.get()?, Duration::from_nanos(arguments.nth(1)?.get()?)))
    }),
    ("mix", 4, |arguments| {
        let [out, a, b, salt] = [0, 1, 2, 3].map(|at| arguments.nth(at)?.get());
        Ok(Operation::Mix { words: [out?, a?, b?], salt: salt? as u32, threads: 0 })
    }),
    ("copy", 3, |arguments| {
        let [to, from, bytes] = [0, 1, 2].map(|at| arguments.nth(at)?.get());
        Ok(Operation::Copy { to: to?, from: from?, bytes: bytes? })
    }),
    ("copy_as_told", 1, |arguments| Ok(Operation::CopyAsTold(arguments.get()?.get()?))),
];

exports! {
    cuModuleLoadData cuModuleLoadDataEx(module: Out<Handle>, image: In<c_char>) => |call| {
        call.current()?;
        module.set(call.add(Resource::Module(image.text()?)))
    };
    cuModuleGetFunction(function: Out<Handle>, module: Handle, name: In<c_char>) => |call| {
        let Some(Resource::Module(text)) = call.resources.get(&module) else { return Err(INVALID_HANDLE) };
        let name = name.text().ok().filter(|name| text.contains(&format!(".entry {name}"))).ok_or(NOT_FOUND)?;
        function.set(1 + KERNELS.iter().position(|(known, ..)| *known == name).ok_or(NOT_SUPPORTED)?)
    };
    cuFuncGetParamInfo(function: Handle, at: usize, offset: Out<usize>, bytes: Out<usize>) => |_| {
        KERNELS.get(function.wrapping_sub(1)).filter(|kernel| at < kernel.1).ok_or(INVALID_VALUE)?;
        offset.set(8 * at).and(bytes.set(8))
    };
    cuLaunchHostFunc cuLaunchHostFunc_ptsz(stream: Handle, function: extern "C" fn(*mut c_void), data: usize) => |call| {
        call.queue(stream, [Operation::Host(HostCall::new(function, data))]).map(drop)
    };
    cuModuleUnload cuGraphDestroy cuGraphExecDestroy(handle: Handle) => |call| call.remove(handle);
    cuLaunchKernel cuLaunchKernel_ptsz cuLaunchCooperativeKernel cuLaunchCooperativeKernel_ptsz(
        function: Handle, x: u32, y: u32, z: u32, a: u32, b: u32, c: u32, shared_bytes: u32, stream: Handle,
        arguments: Arguments
    ) => |call| {
        launch(call, function, &LaunchConfig { grid: [x, y, z], block: [a, b, c], shared_bytes, stream }, arguments)
    };
    cuLaunchKernelEx cuLaunchKernelEx_ptsz(config: In<LaunchConfig>, function: Handle, arguments: Arguments) => |call| {
        launch(call, function, &config.get()?, arguments)
    };
    cuGraphInstantiateWithFlags(ready: Out<Handle>, graph: Handle, flags: u64) => |call| {
        let operations = operations_of(call, graph)?;
        ready.set(call.add(Resource::Graph(operations)))
    };
    cuGraphLaunch cuGraphLaunch_ptsz(graph: Handle, stream: Handle) => |call| {
        let (operations, device) = (operations_of(call, graph)?, call.context()?.device);
        for operation in &operations {
            if let Operation::Allocate { at, bytes } = *operation {
                let block = new_block(call, device, Kind::Device, bytes)?;
                call.engine.memory.mappings.insert(at, Mapping::of(block, bytes, Kind::Device));
            }
        }
        call.queue(stream, operations).map(drop)
    };
}

fn operations_of(call: &Call, graph: Handle) -> Outcome<Vec<Operation>> {
    match call.resources.get(&graph) {
        Some(Resource::Graph(operations)) => Ok(operations.clone()),
        _ => Err(INVALID_VALUE),
    }
}

fn launch(call: &mut Call, function: Handle, config: &LaunchConfig, arguments: Arguments) -> Outcome {
    let (.., kernel) = KERNELS.get(function.wrapping_sub(1)).ok_or(INVALID_HANDLE)?;
    let threads = config.grid.iter().chain(&config.block).fold(1, |all: u32, &size| all.saturating_mul(size));
    let operation = match kernel(arguments)? {
        _ if threads == 0 => return Err(INVALID_VALUE),
        Operation::Add(word, _) => Operation::Add(word, threads),
        Operation::Mix { words, salt, .. } => Operation::Mix { words, salt, threads },
        other => other,
    };
    crate::cuda::cupti::count(config.grid.iter().map(|&size| u64::from(size)).product(), threads.into());
    let done = call.queue(config.stream, [operation])?;
    if std::env::var_os("CUDA_LAUNCH_BLOCKING").is_some_and(|value| value == "1") { call.wait(done) } else { Ok(()) }
}
