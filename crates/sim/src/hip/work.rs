//! Kernels, graphs, copies and fills. Every launch takes a function from `hipModuleGetFunction`.

use std::cell::RefCell;
use std::ffi::c_char;

use gpuslice_driver::hip::abi::*;

use crate::cuda::Outcome;
use crate::ffi::{In, Out};

type Arguments = In<In<u64>>;

/// The grid, block and stream from `hipConfigureCall`, and the values from `hipSetupArgument`.
type Configured = (Dim3, Dim3, Handle, Vec<u64>);

thread_local!(static CONFIGURED: RefCell<Option<Configured>> = const { RefCell::new(None) });

calls! {
    hipModuleLoadData(module: Out<Handle>, image: In<c_char>) => |_| cuda!(launches::cuModuleLoadData(module, image));
    hipModuleGetFunction(function: Out<Handle>, module: Handle, name: In<c_char>) => |_| {
        cuda!(launches::cuModuleGetFunction(function, module, name))
    };
    hipModuleUnload hipGraphDestroy hipGraphExecDestroy(handle: Handle) => |_| cuda!(launches::cuModuleUnload(handle));

    hipLaunchKernel hipLaunchKernel_spt hipLaunchCooperativeKernel hipLaunchCooperativeKernel_spt hipExtLaunchKernel(
        function: Handle, grid: Dim3, block: Dim3, arguments: Arguments, shared_bytes: u32, stream: Handle
    ) => |null| launch(function, grid, block, null.unless(stream), arguments);
    hipModuleLaunchKernel hipModuleLaunchCooperativeKernel(
        function: Handle, x: u32, y: u32, z: u32, a: u32, b: u32, c: u32, shared_bytes: u32, stream: Handle,
        arguments: Arguments, extra: usize
    ) => |_| launch(function, Dim3 { x, y, z }, Dim3 { x: a, y: b, z: c }, stream, arguments);
    // These count threads, not blocks.
    hipExtModuleLaunchKernel hipHccModuleLaunchKernel
    _Z24hipExtModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_j(
        function: Handle, x: u32, y: u32, z: u32, a: u32, b: u32, c: u32, shared_bytes: usize, stream: Handle,
        arguments: Arguments
    ) => |_| launch(function, Dim3 { x, y, z }, Dim3 { x: 1, y: 1, z: 1 }, stream, arguments);
    hipLaunchKernelExC hipDrvLaunchKernelEx(config: In<LaunchConfig>, function: Handle, arguments: Arguments) => |_| {
        config.get().and_then(|config| launch(function, config.grid, config.block, config.stream, arguments))
    };
    hipLaunchCooperativeKernelMultiDevice
    hipExtLaunchMultiKernelMultiDevice(launches: In<LaunchParams>, count: i32) => |_| {
        (0..count.max(0) as usize).try_for_each(|at| {
            let LaunchParams { function, grid, block, arguments, stream, .. } = launches.nth(at)?;
            // SAFETY: `In` wraps a pointer, and this one has the contract of a launch's arguments.
            launch(function, grid, block, stream, unsafe { std::mem::transmute::<*mut _, Arguments>(arguments) })
        })
    };
    hipConfigureCall(grid: Dim3, block: Dim3, shared_bytes: usize, stream: Handle) => |_| {
        CONFIGURED.set(Some((grid, block, stream, Vec::new())));
        Ok(())
    };
    hipSetupArgument(value: In<u64>, bytes: usize) => |_| {
        let value = (bytes == size_of::<u64>()).then(|| value.get()).ok_or(INVALID_VALUE)??;
        CONFIGURED.with_borrow_mut(|call| call.as_mut().map(|call| call.3.push(value)).ok_or(INVALID_VALUE))
    };
    hipLaunchByPtr(function: Handle) => |_| {
        let (Dim3 { x, y, z }, block, stream, values) = CONFIGURED.take().ok_or(INVALID_VALUE)?;
        let pointers: Vec<_> = values.iter().chain(&[0, 0]).map(In::of).collect();
        let arguments = In::of(&pointers[0]);
        own!(hipModuleLaunchKernel(function, x, y, z, block.x, block.y, block.z, 0, stream, arguments, 0))
    };

    hipLaunchHostFunc(stream: Handle, function: extern "C" fn(*mut std::ffi::c_void), data: usize) => |_| {
        cuda!(launches::cuLaunchHostFunc(stream, function, data))
    };

    hipGraphInstantiate hipGraphInstantiateWithFlags(ready: Out<Handle>, graph: Handle) => |_| {
        cuda!(launches::cuGraphInstantiateWithFlags(ready, graph, 0))
    };
    hipGraphLaunch hipGraphLaunch_spt(graph: Handle, stream: Handle) => |null| {
        cuda!(launches::cuGraphLaunch(graph, null.unless(stream)))
    };

    hipMemcpy hipMemcpy_spt hipMemcpyHtoD hipMemcpyDtoH hipMemcpyDtoD(to: u64, from: u64, bytes: u64) => |null| {
        cuda!(copies::cuMemcpyAsync(to, from, bytes, null.0)).and_then(|()| cuda!(streams::cuStreamSynchronize(null.0)))
    };
    hipMemcpyAsync hipMemcpyAsync_spt(to: u64, from: u64, bytes: u64, direction: i32, stream: Handle) => |null| {
        cuda!(copies::cuMemcpyAsync(to, from, bytes, null.unless(stream)))
    };
    hipMemcpyHtoDAsync hipMemcpyDtoHAsync hipMemcpyDtoDAsync(to: u64, from: u64, bytes: u64, stream: Handle) => |_| {
        own!(hipMemcpyAsync(to, from, bytes, COPY_BY_ADDRESSES, stream))
    };
    hipMemset hipMemset_spt(to: u64, value: i32, bytes: u64) => |null| {
        cuda!(copies::cuMemsetD8Async(to, value as u8, bytes, null.0))
    };
    hipMemsetAsync hipMemsetAsync_spt(to: u64, value: i32, bytes: u64, stream: Handle) => |null| {
        cuda!(copies::cuMemsetD8Async(to, value as u8, bytes, null.unless(stream)))
    };
    hipMemset3DAsync hipMemset3DAsync_spt(to: Pitched, value: i32, extent: Extent, stream: Handle) => |null| {
        let rows = (0..extent.depth).flat_map(|slice| (0..extent.height).map(move |row| slice * to.height + row));
        rows.map(|row| to.pointer + (row * to.pitch) as u64).try_for_each(|start| {
            cuda!(copies::cuMemsetD8Async(start, value as u8, extent.width as u64, null.unless(stream)))
        })
    };
}

fn launch(function: Handle, grid: Dim3, block: Dim3, stream: Handle, arguments: Arguments) -> Outcome {
    cuda!(launches::cuLaunchKernel(function, grid.x, grid.y, grid.z, block.x, block.y, block.z, 0, stream, arguments))
}
