//! Every entry point of the CANN runtime that puts work on a stream.

/// Passes the table of work to the macro `$then`, in the form of [`cuda_work`](crate::cuda_work). A `whole_model`
/// returns only when its work is done. An `rtDim3` travels as two words.
#[macro_export]
macro_rules! cann_work {
    ($then:ident) => {
        $then! {
            kernel(function blocks a b c stream) on stream, by [function blocks] { rtKernelLaunch }
            kernel(function blocks a b stream c) on stream, by [function blocks] {
                rtKernelLaunchWithFlag rtAicpuKernelLaunchWithFlag
            }
            kernel(function blocks a b stream c d) on stream, by [function blocks] {
                rtKernelLaunchWithFlagV2 rtVectorCoreKernelLaunch
            }
            kernel(binary key blocks a b stream c) on stream, by [binary key blocks] {
                rtKernelLaunchWithHandle rtKernelLaunchWithHandleV2 rtVectorCoreKernelLaunchWithHandle
            }
            kernel(a name blocks b c stream d) on stream, by [name blocks] {
                rtAicpuKernelLaunchExWithArgs rtCpuKernelLaunchWithFlag
            }
            kernel(a size b stream) on stream, by [size] { rtKernelLaunchEx }
            kernel(name a b c stream) on stream, by [name] { rtKernelLaunchFwk }
            kernel(function) on 0, by [function] { rtLaunch }
            kernel(function blocks a stream) on stream, by [function blocks] { rtLaunchKernelByFuncHandle }
            kernel(function blocks a stream b) on stream, by [function blocks] {
                rtLaunchKernelByFuncHandleV2 rtLaunchKernelByFuncHandleV3
            }
            kernel(function blocks stream a b) on stream, by [function blocks] {
                rtLaunchKernelWithArgsArray rtsLaunchCpuKernel
            }
            kernel(function blocks stream a b c) on stream, by [function blocks] { rtsLaunchKernelWithConfig }
            kernel(function blocks stream a b c d) on stream, by [function blocks] { rtsLaunchKernelWithDevArgs }
            kernel(function blocks stream a b c d e) on stream, by [function blocks] { rtsLaunchKernelWithHostArgs }
            kernel(function x z a b c stream d e) on stream, by [function x z] { rtLaunchSIMTKernelWithArgsArray }
            kernel(function x z a b c stream d e f g h) on stream, by [function x z] { rtLaunchSIMTKernelWithHostArgs }
            kernel(task stream) on stream, by [task] {
                rtFftsPlusTaskLaunch rtMultipleTaskInfoLaunch rtsModelExecuteAsync
            }
            kernel(task stream a) on stream, by [task] {
                rtFftsPlusTaskLaunchWithFlag rtFusionLaunch rtModelExecute rtsLaunchRandomNumTask
            }
            kernel(a size stream) on stream, by [size] { rtStarsTaskLaunch }
            kernel(a size stream b) on stream, by [size] { rtStarsTaskLaunchWithFlag }
            whole_model(model stream a b) on stream, by [model] { rtModelExecuteSync }
            whole_model(model a) on 0, by [model] { rtsModelExecute }
            transfer(a b c size stream) on stream, by [size] { rtMemsetAsync rtsMemsetAsync rtMemsetD32Async }
            transfer(a b c size d stream) on stream, by [size] { rtMemcpyAsync rtMemcpyAsyncWithoutCheckKind }
            transfer(a b c size d stream e) on stream, by [size] {
                rtMemcpyAsyncEx rtMemcpyAsyncWithCfg rtMemcpyAsyncWithCfgV2
            }
            transfer(a b c size d e stream) on stream, by [size] { rtsMemcpyAsync }
            transfer(a b c d size e f stream) on stream, by [size] { rtMemcpy2dAsync }
            transfer(a b stream) on stream, by [] { rtsMemcpy2DAsync }
            transfer(a b c d size e f g h stream) on stream, by [size] { rtsMemcpyBatchAsync }
        }
    };
}
