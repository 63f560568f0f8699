//! Every entry point of the CUDA driver that puts work on one stream.

/// Passes the table of work to the macro `$then`.
///
/// A row is `kind(arguments) on stream, by [cost] { names }`. Every argument is one machine word. `cost` lists the
/// arguments that decide how long the work takes. A null stream is the per-thread one where the name ends in `_ptsz` or
/// `_ptds`, and the legacy one elsewhere. `cuLaunchKernelEx` and `cuLaunchCooperativeKernelMultiDevice` name their
/// streams behind a pointer, so they are not here.
#[macro_export]
macro_rules! cuda_work {
    ($then:ident) => {
        $then! {
            kernel(function x y z a b c d stream e f) on stream, by [function x y z] {
                cuLaunchKernel cuLaunchKernel_ptsz
            }
            kernel(function x y z a b c d stream e) on stream, by [function x y z] {
                cuLaunchCooperativeKernel cuLaunchCooperativeKernel_ptsz
            }
            kernel(graph stream) on stream, by [graph] { cuGraphLaunch cuGraphLaunch_ptsz }
            kernel(function) on 0, by [function] { cuLaunch }
            kernel(function x y) on 0, by [function x y] { cuLaunchGrid }
            kernel(function x y stream) on stream, by [function x y] { cuLaunchGridAsync }
            transfer(a) on 0, by [] {
                cuMemcpy2D cuMemcpy2DUnaligned cuMemcpy2DUnaligned_v2 cuMemcpy2DUnaligned_v2_ptds cuMemcpy2D_v2
                cuMemcpy2D_v2_ptds cuMemcpy3D cuMemcpy3DPeer cuMemcpy3DPeer_ptds cuMemcpy3D_v2 cuMemcpy3D_v2_ptds
            }
            transfer(a b size) on 0, by [size] {
                cuMemcpy cuMemcpyDtoD cuMemcpyDtoD_v2 cuMemcpyDtoD_v2_ptds cuMemcpyDtoH cuMemcpyDtoH_v2
                cuMemcpyDtoH_v2_ptds cuMemcpyHtoD cuMemcpyHtoD_v2 cuMemcpyHtoD_v2_ptds cuMemcpy_ptds cuMemsetD16
                cuMemsetD16_v2 cuMemsetD16_v2_ptds cuMemsetD32 cuMemsetD32_v2 cuMemsetD32_v2_ptds cuMemsetD8
                cuMemsetD8_v2 cuMemsetD8_v2_ptds
            }
            transfer(a b c size) on 0, by [size] {
                cuMemcpyAtoD cuMemcpyAtoD_v2 cuMemcpyAtoD_v2_ptds cuMemcpyAtoH cuMemcpyAtoH_v2 cuMemcpyAtoH_v2_ptds
                cuMemcpyDtoA cuMemcpyDtoA_v2 cuMemcpyDtoA_v2_ptds cuMemcpyHtoA cuMemcpyHtoA_v2 cuMemcpyHtoA_v2_ptds
            }
            transfer(a b c size e) on 0, by [size] {
                cuMemsetD2D16 cuMemsetD2D16_v2 cuMemsetD2D16_v2_ptds cuMemsetD2D32 cuMemsetD2D32_v2
                cuMemsetD2D32_v2_ptds cuMemsetD2D8 cuMemsetD2D8_v2 cuMemsetD2D8_v2_ptds
            }
            transfer(a b c d size) on 0, by [size] {
                cuMemcpyAtoA cuMemcpyAtoA_v2 cuMemcpyAtoA_v2_ptds cuMemcpyPeer cuMemcpyPeer_ptds
            }
            transfer(a stream) on stream, by [] {
                cuGraphUpload cuGraphUpload_ptsz cuMemcpy2DAsync cuMemcpy2DAsync_v2 cuMemcpy2DAsync_v2_ptsz
                cuMemcpy3DAsync cuMemcpy3DAsync_v2 cuMemcpy3DAsync_v2_ptsz cuMemcpy3DPeerAsync
                cuMemcpy3DPeerAsync_ptsz
            }
            transfer(a b stream) on stream, by [] {
                cuMemcpy3DWithAttributesAsync cuMemcpy3DWithAttributesAsync_ptsz
            }
            transfer(a size stream) on stream, by [size] {
                cuMemMapArrayAsync cuMemMapArrayAsync_ptsz
            }
            transfer(a b c stream) on stream, by [] {
                cuFabricCpyBatchAsync cuFabricCpyBatchAsync_ptsz cuMemcpy3DBatchAsync_v2 cuMemcpy3DBatchAsync_v2_ptsz
            }
            transfer(a size c stream) on stream, by [size] {
                cuMemPrefetchAsync cuMemPrefetchAsync_ptsz
            }
            transfer(a b size stream) on stream, by [size] {
                cuMemcpyAsync cuMemcpyAsync_ptsz cuMemcpyDtoDAsync cuMemcpyDtoDAsync_v2 cuMemcpyDtoDAsync_v2_ptsz
                cuMemcpyDtoHAsync cuMemcpyDtoHAsync_v2 cuMemcpyDtoHAsync_v2_ptsz cuMemcpyHtoDAsync
                cuMemcpyHtoDAsync_v2 cuMemcpyHtoDAsync_v2_ptsz cuMemsetD16Async cuMemsetD16Async_ptsz cuMemsetD32Async
                cuMemsetD32Async_ptsz cuMemsetD8Async cuMemsetD8Async_ptsz
            }
            transfer(a b c d stream) on stream, by [] {
                cuMemcpy3DBatchAsync cuMemcpy3DBatchAsync_ptsz
            }
            transfer(a size c d stream) on stream, by [size] {
                cuMemBatchDecompressAsync cuMemBatchDecompressAsync_ptsz cuMemPrefetchAsync_v2
                cuMemPrefetchAsync_v2_ptsz
            }
            transfer(a b size d stream) on stream, by [size] {
                cuMemDiscardBatchAsync cuMemDiscardBatchAsync_ptsz cuMemcpyWithAttributesAsync
                cuMemcpyWithAttributesAsync_ptsz
            }
            transfer(a b c size stream) on stream, by [size] {
                cuMemcpyAtoHAsync cuMemcpyAtoHAsync_v2 cuMemcpyAtoHAsync_v2_ptsz cuMemcpyHtoAAsync
                cuMemcpyHtoAAsync_v2 cuMemcpyHtoAAsync_v2_ptsz
            }
            transfer(a b c size e stream) on stream, by [size] {
                cuMemsetD2D16Async cuMemsetD2D16Async_ptsz cuMemsetD2D32Async cuMemsetD2D32Async_ptsz
                cuMemsetD2D8Async cuMemsetD2D8Async_ptsz
            }
            transfer(a b c d size stream) on stream, by [size] {
                cuMemcpyPeerAsync cuMemcpyPeerAsync_ptsz
            }
            transfer(a b size d e f g stream) on stream, by [size] {
                cuMemDiscardAndPrefetchBatchAsync cuMemDiscardAndPrefetchBatchAsync_ptsz cuMemPrefetchBatchAsync
                cuMemPrefetchBatchAsync_ptsz
            }
            transfer(a b c size e f g stream) on stream, by [size] {
                cuMemcpyBatchAsync_v2 cuMemcpyBatchAsync_v2_ptsz
            }
            transfer(a b c size e f g h stream) on stream, by [size] {
                cuMemcpyBatchAsync cuMemcpyBatchAsync_ptsz
            }
        }
    };
}
