// The driver's calls, reached in the way that TENANT_ACCESS names. Declared here, so that no CUDA toolkit is needed.
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef uint64_t u64;
#define NONE ((u64)0)
#define TRY(call) do { int status_ = (call); if (status_) return status_; } while (0)

// The name, the suffix of the exported symbol, and the further suffix of its per-thread variant.
#define CALLS(X) \
  X(cuInit,,) X(cuDeviceGetCount,,) X(cuDeviceGetUuid,,) X(cuDeviceTotalMem, _v2,) X(cuDevicePrimaryCtxRetain,,) \
  X(cuDevicePrimaryCtxReset, _v2,) X(cuCtxCreate, _v2,) X(cuCtxDestroy, _v2,) X(cuCtxSetCurrent,,) \
  X(cuCtxPushCurrent, _v2,) X(cuCtxPopCurrent, _v2,) X(cuCtxSynchronize,,) X(cuCtxSetLimit,,) X(cuMemGetInfo, _v2,) \
  X(cuMemAlloc, _v2,) X(cuMemAllocPitch, _v2,) X(cuMemAllocManaged,,) X(cuMemAllocHost, _v2,) X(cuMemFree, _v2,) \
  X(cuMemAllocAsync,, _ptsz) X(cuMemFreeAsync,, _ptsz) X(cuMemPoolCreate,,) X(cuMemAllocFromPoolAsync,, _ptsz) \
  X(cuDeviceGetDefaultMemPool,,) X(cuMemPoolTrimTo,,) X(cuArray3DCreate, _v2,) X(cuArrayDestroy,,) X(cuMemCreate,,) \
  X(cuMemRelease,,) X(cuMemAddressReserve,,) X(cuMemMap,,) X(cuMemUnmap,,) X(cuMemSetAccess,,) \
  X(cuMemExportToShareableHandle,,) X(cuMemImportFromShareableHandle,,) X(cuIpcGetMemHandle,,) \
  X(cuIpcOpenMemHandle, _v2,) X(cuIpcCloseMemHandle,,) X(cuMemcpyHtoD, _v2, _ptds) X(cuMemcpyDtoH, _v2, _ptds) \
  X(cuMemcpyDtoDAsync, _v2, _ptsz) X(cuMemsetD8, _v2, _ptds) X(cuMemsetD32Async,, _ptsz) X(cuStreamCreate,,) \
  X(cuStreamDestroy, _v2,) X(cuStreamSynchronize,, _ptsz) X(cuStreamWaitEvent,, _ptsz) \
  X(cuStreamBeginCapture, _v2, _ptsz) X(cuStreamEndCapture,, _ptsz) X(cuThreadExchangeStreamCaptureMode,,) \
  X(cuEventCreate,,) X(cuEventRecord,, _ptsz) X(cuEventQuery,,) X(cuEventElapsedTime,,) X(cuModuleLoadData,,) \
  X(cuModuleGetFunction,,) X(cuLaunchKernel,, _ptsz) X(cuLaunchKernelEx,, _ptsz) X(cuLaunchCooperativeKernel,, _ptsz) \
  X(cuGraphInstantiateWithFlags,,) X(cuGraphLaunch,, _ptsz)

#define FIELD(name, suffix, per_thread) int (*name)();
static struct { CALLS(FIELD) } api;
#define cu(name) api.cu##name

// The CUDA version that the calls were asked for in, or 0 for the exported symbols.
static int api_version;

#ifdef LINKED
#define DECLARE(name, suffix, per_thread) extern int name##suffix();
CALLS(DECLARE)
#define BIND(name, suffix, per_thread) api.name = name##suffix;
static void load_driver(void) { CALLS(BIND) }
#else
static void load_driver(void) {
  const char* access = getenv("TENANT_ACCESS") ?: "";
  int per_thread = !!strstr(access, "per-thread");
  void* library = dlopen("libcuda.so.1", RTLD_NOW | (strstr(access, "deepbind") ? RTLD_DEEPBIND : 0));
  if (!library) puts(dlerror()), exit(1);
  // As a library that is loaded with RTLD_DEEPBIND does, this finds libc's own dlsym.
  void* (*find)(void*, const char*) = strstr(access, "unhooked") ? dlsym(dlopen("libc.so.6", RTLD_NOW), "dlsym") : dlsym;
  if (sscanf(access, "cuda-%d", &api_version) == 1) {
    int (*look_up)() = dlsym(library, api_version < 12000 ? "cuGetProcAddress" : "cuGetProcAddress_v2");
    // As the CUDA runtime does, it asks for the lookup itself first.
    look_up("cuGetProcAddress", &look_up, api_version, NONE, NONE);
#define LOOK_UP(name, suffix, thread) look_up(#name, &api.name, api_version, (u64)(per_thread ? 2 : 1), NONE);
    CALLS(LOOK_UP)
  } else {
#define DLSYM(name, suffix, thread) api.name = find(library, per_thread ? #name #suffix #thread : #name #suffix);
    CALLS(DLSYM)
  }
}
#endif

static int create_context(u64* context, int device) {
  if (api_version >= 12050) return cu(CtxCreate)(context, NONE, 0, device);
  if (api_version >= 11040) return cu(CtxCreate)(context, NONE, 0, 0, device);
  return cu(CtxCreate)(context, 0, device);
}

// From CUDA 13 on it takes a context, where null is the current one.
static int wait_for_context(void) { return cu(CtxSynchronize)(NONE); }
