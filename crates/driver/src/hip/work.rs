//! Every entry point of HIP that puts work on one stream.

/// Passes the table of work to the macro `$then`.
///
/// A row is `kind(arguments) on stream, by [cost] { names }`. An argument with no type is one machine word. `cost`
/// lists what decides how long the work takes. A null stream is the per-thread one where the name ends in `_spt`. The
/// launches that do not have their stream as an argument are not here.
#[macro_export]
macro_rules! hip_work {
    ($then:ident) => {
        $then! {
            kernel(function grid: Dim3 block: Dim3 a b stream) on stream, by [function, grid.x, grid.y, grid.z] {
                hipLaunchKernel hipLaunchKernel_spt hipLaunchCooperativeKernel hipLaunchCooperativeKernel_spt
            }
            kernel(function grid: Dim3 block: Dim3 a b stream c d e) on stream, by [function, grid.x, grid.y, grid.z] {
                hipExtLaunchKernel
            }
            kernel(function x y z a b c d stream e) on stream, by [function, x, y, z] {
                hipModuleLaunchCooperativeKernel
            }
            kernel(function x y z a b c d stream e f) on stream, by [function, x, y, z] { hipModuleLaunchKernel }
            kernel(function x y z a b c d stream e f g h) on stream, by [function, x, y, z] {
                hipHccModuleLaunchKernel
                _Z24hipHccModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_
            }
            kernel(function x y z a b c d stream e f g h i) on stream, by [function, x, y, z] {
                hipExtModuleLaunchKernel
                _Z24hipExtModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_j
            }
            kernel(graph stream) on stream, by [graph] { hipGraphLaunch hipGraphLaunch_spt }
            transfer(a) on 0, by [] {
                hipDrvMemcpy2DUnaligned hipDrvMemcpy3D hipMemcpy3D hipMemcpy3DPeer hipMemcpy3D_spt hipMemcpyParam2D
            }
            transfer(a b size) on 0, by [size] {
                hipMemcpyDtoD hipMemcpyDtoH hipMemcpyHtoD hipMemset hipMemsetD16 hipMemsetD32 hipMemsetD8 hipMemset_spt
            }
            transfer(a b size d) on 0, by [size] { hipMemcpy hipMemcpy_spt }
            transfer(a b c size) on 0, by [size] { hipMemcpyAtoD hipMemcpyAtoH hipMemcpyDtoA hipMemcpyHtoA }
            transfer(a b size d e) on 0, by [size] {
                hipMemcpyFromSymbol hipMemcpyFromSymbol_spt hipMemcpyToSymbol hipMemcpyToSymbol_spt
            }
            transfer(a b c size e) on 0, by [size] {
                hipMemset2D hipMemset2D_spt hipMemsetD2D16 hipMemsetD2D32 hipMemsetD2D8
            }
            transfer(a b c d size) on 0, by [size] { hipMemcpyAtoA hipMemcpyPeer }
            transfer(a b c d size f) on 0, by [size] { hipMemcpyFromArray hipMemcpyFromArray_spt hipMemcpyToArray }
            transfer(a b c d size f g) on 0, by [size] { hipMemcpy2D hipMemcpy2D_spt }
            transfer(a b c d e size g h) on 0, by [size] {
                hipMemcpy2DFromArray hipMemcpy2DFromArray_spt hipMemcpy2DToArray hipMemcpy2DToArray_spt
            }
            transfer(a b c d e f size h i) on 0, by [size] { hipMemcpy2DArrayToArray }
            transfer(a: Pitched b extent: Extent) on 0, by [extent.width] { hipMemset3D hipMemset3D_spt }
            transfer(a stream) on stream, by [] {
                hipDrvMemcpy3DAsync hipGraphUpload hipMemcpy3DAsync hipMemcpy3DAsync_spt hipMemcpy3DPeerAsync
                hipMemcpyParam2DAsync
            }
            transfer(a size c stream) on stream, by [size] { hipMemPrefetchAsync }
            transfer(a b size stream) on stream, by [size] {
                hipMemcpyDtoDAsync hipMemcpyDtoHAsync hipMemcpyHtoDAsync hipMemsetAsync hipMemsetAsync_spt
                hipMemsetD16Async hipMemsetD32Async hipMemsetD8Async
            }
            transfer(size b c d stream) on stream, by [size] { hipMemcpy3DBatchAsync }
            transfer(a size c d stream) on stream, by [size] { hipMemPrefetchAsync_v2 }
            transfer(a b size d stream) on stream, by [size] { hipMemcpyAsync hipMemcpyAsync_spt hipMemcpyWithStream }
            transfer(a b c size stream) on stream, by [size] { hipMemcpyAtoHAsync hipMemcpyHtoAAsync }
            transfer(a b size d e stream) on stream, by [size] {
                hipMemcpyFromSymbolAsync hipMemcpyFromSymbolAsync_spt hipMemcpyToSymbolAsync hipMemcpyToSymbolAsync_spt
            }
            transfer(a b c size e stream) on stream, by [size] {
                hipMemset2DAsync hipMemset2DAsync_spt hipMemsetD2D16Async hipMemsetD2D32Async hipMemsetD2D8Async
            }
            transfer(a b c d size stream) on stream, by [size] { hipMemcpyPeerAsync }
            transfer(a b size d e f g stream) on stream, by [size] {
                hipDrvMemDiscardAndPrefetchBatchAsync hipMemDiscardAndPrefetchBatchAsync hipMemPrefetchBatchAsync
            }
            transfer(a b c d size f g stream) on stream, by [size] { hipMemcpy2DAsync hipMemcpy2DAsync_spt }
            transfer(a b c size e f g h stream) on stream, by [size] { hipMemcpyBatchAsync }
            transfer(a b c d e size g h stream) on stream, by [size] {
                hipMemcpy2DFromArrayAsync hipMemcpy2DFromArrayAsync_spt hipMemcpy2DToArrayAsync
                hipMemcpy2DToArrayAsync_spt
            }
            transfer(a: Pitched b extent: Extent stream) on stream, by [extent.width] {
                hipMemset3DAsync hipMemset3DAsync_spt
            }
        }
    };
}
