// CANN for portable.c, with each of its ways to take memory and to launch.
#include <pthread.h>

#define NO_MEMORY 207001
int aclrtGetDeviceCount(), aclrtSetDevice(), aclrtResetDevice(), aclrtResetDeviceForce(), aclrtCreateContext(),
  aclrtDestroyContext(), aclrtGetMemInfo(), aclrtMalloc(), aclrtMallocAlign32(), aclrtMallocWithCfg(), aclrtMallocHost(),
  aclrtMallocPhysical(), aclrtFree(), aclrtFreePhysical(), aclrtCreateStream(), aclrtDestroyStream(),
  aclrtSynchronizeDevice(), aclrtLaunchKernelWithHostArgs(), aclrtMemcpyAsync(), aclmdlRICaptureBegin(),
  aclmdlRICaptureEnd(), aclmdlRIExecuteAsync(), aclmdlRIExecute(), aclrtGetDeviceResLimit(), aclrtSetDeviceResLimit(),
  aclrtResetDeviceResLimit(), aclrtGetStreamResLimit(), aclrtSetStreamResLimit(), aclrtResetStreamResLimit();
int rtSetDevice(), rtGetDevice(), rtGetDevicePhyIdByIndex(), rtMemGetInfo(), rtMemGetInfoByType(), rtsMemGetInfo(),
  rtMalloc(), rtMallocCached(), rtMemAlloc(), rtDvppMalloc(), rtDvppMallocWithFlag(), rtMemAllocManaged(), rtMbufAlloc(),
  rtBuffAlloc(), rtsFree(), rtFreeWithDevSync(), rtDvppFree(), rtMemFreeManaged(), rtMbufFree(), rtBuffFree(),
  rtMemPoolCreate(), rtMemPoolMallocAsync(), rtMemPoolFreeAsync(), rtMemPoolTrimTo(), rtMemPoolDestroy(),
  rtsMemMallocPhysical(), rtsMemFreePhysical(), rtReserveMemAddress(), rtMapMem(), rtUnmapMem(),
  rtMemRetainAllocationHandle(), rtMemExportToShareableHandle(), rtMemImportFromShareableHandle(), rtKernelLaunch(),
  rtKernelLaunchWithFlagV2(), rtKernelLaunchWithHandleV2(), rtAicpuKernelLaunchWithFlag(), rtVectorCoreKernelLaunch(),
  rtAicpuKernelLaunchExWithArgs(), rtLaunchKernelByFuncHandleV3(), rtLaunchKernelWithArgsArray(),
  rtLaunchSIMTKernelWithArgsArray(), rtsLaunchKernelWithConfig(), rtsLaunchKernelWithDevArgs(), rtModelBindStream(),
  rtModelUnbindStream(), rtsStreamBeginTaskUpdate(), rtsStreamEndTaskUpdate(), rtGeneralCtrl();
int dcmi_init(), dcmiv2_init(), dcmiv2_get_device_hbm_info(), dcmi_get_device_hbm_info(), dcmi_get_device_memory_info_v3();

struct extent { uint32_t x, y, z; };
static const u64 KERNEL = 0x1000;
static u64 stream, context, pool, model, buffer, latest;
static int device;
// Frees what the last allocation gave.
static int (*free_latest)();

static int card_count(int* count) { return aclrtGetDeviceCount(count); }
static int open_card(int ordinal) { return aclrtSetDevice(device = ordinal) ?: aclrtCreateStream(&stream); }
static int query(u64* free, u64* total) { return aclrtGetMemInfo(1, free, total); }
static int synchronize(void) { return aclrtSynchronizeDevice(); }

static int free_in_order(u64 pointer) { return rtMemPoolFreeAsync(pointer, stream); }
static int free_by_place(u64 handle) { return rtsMemFreePhysical(&handle); }

static int allocate_physical(u64* handle, u64 bytes, int on, int side) {
  return aclrtMallocPhysical(handle, bytes, (uint32_t[8]){0, 0, 4, on, side}, NONE);
}

// Only the mapping is left.
static int allocate_mapped(u64* pointer, u64 bytes) {
  u64 handle;
  TRY(allocate_physical(&handle, bytes, device, 1));
  return rtReserveMemAddress(pointer, bytes) ?: rtMapMem(*pointer, bytes, NONE, handle, NONE) ?: aclrtFreePhysical(handle);
}

// Only a handle that was retained is left.
static int allocate_retained(u64* handle, u64 bytes) {
  u64 pointer;
  return allocate_mapped(&pointer, bytes) ?: rtMemRetainAllocationHandle(pointer + 4096, handle) ?: rtUnmapMem(pointer);
}

static int allocate_by(const char* route, u64* out, u64 bytes) {
  struct { uint32_t (*attributes)[3]; u64 count; } other_card = {(uint32_t[][3]){{2, 0}, {1, 33}, {2, 1}}, 3};
#define ROUTE(name, call, free) if (IS(route, name)) return free_latest = free, (call);
  ROUTE("plain", aclrtMallocAlign32(out, bytes, 0), aclrtFree)
  ROUTE("padded", aclrtMalloc(out, bytes, 0), aclrtFree)
  ROUTE("giant", aclrtMallocAlign32(out, bytes, 6), aclrtFree)
  ROUTE("configured", aclrtMallocWithCfg(out, bytes, 0, NONE), rtsFree)
  ROUTE("cached", rtMallocCached(out, bytes, 2, 33), rtFreeWithDevSync)
  ROUTE("policy", rtMemAlloc(out, bytes, 1, 0, NONE), rtsFree)
  ROUTE("dvpp", rtDvppMalloc(out, bytes, 33), rtDvppFree)
  ROUTE("dvpp-flag", rtDvppMallocWithFlag(out, bytes, 0, 33), rtDvppFree)
  ROUTE("managed", rtMemAllocManaged(out, bytes, 1, 33), rtMemFreeManaged)
  ROUTE("mbuf", rtMbufAlloc(out, bytes), rtMbufFree)
  ROUTE("buff", rtBuffAlloc(bytes, out), rtBuffFree)
  ROUTE("pool", (pool ? 0 : rtMemPoolCreate(&pool, (uint32_t[8]){1, device})) ?: rtMemPoolMallocAsync(out, bytes, pool, stream), free_in_order)
  ROUTE("physical", allocate_physical(out, bytes, device, 1), aclrtFreePhysical)
  ROUTE("physical-by-policy", rtsMemMallocPhysical(out, bytes, 0x1001, NONE), free_by_place)
  ROUTE("physical-on-1", allocate_physical(out, bytes, 1, 1), aclrtFreePhysical)
  ROUTE("configured-on-1", rtsMemMallocPhysical(out, bytes, 0x1001, &other_card), free_by_place)
  ROUTE("mapped", allocate_mapped(out, bytes), rtUnmapMem)
  ROUTE("retained", allocate_retained(out, bytes), aclrtFreePhysical)
  ROUTE("host", rtMalloc(out, bytes, 0x81, 33), aclrtFree)
  ROUTE("physical-on-host", allocate_physical(out, bytes, 0, 0), aclrtFreePhysical)
  return -1;
}

static int allocate(const char* route, u64* out, u64 bytes) { return allocate_by(route, out, bytes) ?: (latest = *out, 0); }
static int release(u64 pointer) { return free_latest(pointer); }

static int launch_on(u64 on, u64 length) { return aclrtLaunchKernelWithHostArgs(KERNEL, 1, on, NONE, &length, sizeof length, NONE, NONE); }

static int capture(u64 length) {
  return model ? 0 : aclmdlRICaptureBegin(stream, 0) ?: launch_on(stream, length) ?: aclmdlRICaptureEnd(stream, &model);
}

// A simulated copy takes a nanosecond for each byte.
static int copy(u64 bytes) {
  if (!buffer) TRY(aclrtMalloc(&buffer, 2 * bytes, 0));
  return aclrtMemcpyAsync(buffer + bytes, bytes, buffer, bytes, 3, stream);
}

static int launch_on_new_stream(u64 length) {
  u64 brief;
  return aclrtCreateStream(&brief) ?: launch_on(brief, length) ?: synchronize() ?: aclrtDestroyStream(brief);
}

static int launch(const char* entry, u64 length) {
  u64* info[8] = {&length};
  struct extent one = {1, 1, 1};
#define ENTRY(name, call) if (IS(entry, name)) return (call);
  ENTRY("kernel", launch_on(stream, length))
  ENTRY("default-stream", launch_on(0, length))
  ENTRY("new-stream", launch_on_new_stream(length))
  ENTRY("stub", rtKernelLaunch(KERNEL, 1, &length, 8, NONE, stream))
  ENTRY("flag", rtKernelLaunchWithFlagV2(KERNEL, 1, info, NONE, stream, 0, NONE))
  ENTRY("vector", rtVectorCoreKernelLaunch(KERNEL, 1, info, NONE, stream, 0, NONE))
  ENTRY("handle", rtKernelLaunchWithHandleV2(KERNEL, NONE, 1, info, NONE, stream, NONE))
  ENTRY("aicpu", rtAicpuKernelLaunchWithFlag(KERNEL, 1, info, NONE, stream, 0))
  ENTRY("aicpu-args", rtAicpuKernelLaunchExWithArgs(0, "name", 1, info, NONE, stream, 0))
  ENTRY("function", rtLaunchKernelByFuncHandleV3(KERNEL, 1, info, stream, NONE))
  ENTRY("array", rtLaunchKernelWithArgsArray(KERNEL, 1, stream, NONE, info))
  ENTRY("simt", rtLaunchSIMTKernelWithArgsArray(KERNEL, one, one, NONE, stream, NONE, info))
  ENTRY("config", rtsLaunchKernelWithConfig(KERNEL, 1, stream, NONE, &length, NONE))
  ENTRY("device-args", rtsLaunchKernelWithDevArgs(KERNEL, 1, stream, NONE, &length, 8, NONE))
  ENTRY("general", rtGeneralCtrl((u64[]){length, stream}, 2, 3))
  ENTRY("model", capture(length) ?: aclmdlRIExecuteAsync(model, stream))
  ENTRY("whole-model", capture(length) ?: aclmdlRIExecute(model, -1))
  ENTRY("copy", copy(length))
  return -1;
}

// Records a hundred long launches: in a capture, on a stream that is bound to a model, or to update one.
static int record(int way) {
  TRY(launch_on(stream, MS));
  TRY(!way ? aclmdlRICaptureBegin(stream, 0) : way == 1 ? rtModelBindStream(KERNEL, stream, 0) : rtsStreamBeginTaskUpdate(stream, KERNEL));
  for (int count = 0; count < 100; count++) TRY(launch_on(stream, 50 * MS) ?: launch_on(0, 0) ?: usleep(100));
  return !way ? aclmdlRICaptureEnd(stream, &model) : way == 1 ? rtModelUnbindStream(KERNEL, stream) : rtsStreamEndTaskUpdate(stream);
}

static void* ask_by_type(void* status) { return *(int*)status = rtMemGetInfoByType(0, 2, (u64[16]){0}), NULL; }

static int ask_with_no_context(void) {
  int status;
  pthread_t thread;
  return pthread_create(&thread, 0, ask_by_type, &status) ?: pthread_join(thread, 0) ?: status;
}

static int say_cores(int (*get)(), u64 of) {
  uint32_t cube, vector;
  return get(of, 0, &cube) ?: get(of, 1, &vector) ?: SAY("%u %u", cube, vector);
}

static int obey_vendor(const char* verb, const char* word, u64 a, u64 b, u64 c) {
  u64 out[16] = {0};
  int status;
  if (IS(verb, "select")) return rtSetDevice(device = a);
  if (IS(verb, "physical")) return rtGetDevicePhyIdByIndex(a, out) ?: SAY("%lu", out[0]);
  if (IS(verb, "reset")) return aclrtResetDevice(device);
  if (IS(verb, "force-reset")) return aclrtResetDeviceForce(device);
  if (IS(verb, "context")) return aclrtCreateContext(&context, device = a) ?: aclrtCreateStream(&stream);
  if (IS(verb, "end-context")) return aclrtDestroyContext(context);
  if (IS(verb, "pool")) return status = rtsMemGetInfo(a, &out[0], &out[1]), (void)SAY("%lu %lu", out[0] / MIB, out[1] / MIB), status;
  if (IS(verb, "plain-info")) return rtMemGetInfo(&out[0], &out[1]) ?: SAY("%lu %lu", out[0] / MIB, out[1] / MIB);
  if (IS(verb, "typed-info")) return rtMemGetInfoByType(a, 2, out) ?: SAY("%lu %lu", out[3] / MIB, out[2] / MIB);
  if (IS(verb, "hbm")) return dcmi_init() ?: dcmi_get_device_hbm_info(4 + a, 0, out) ?: SAY("%lu %lu", out[2], out[0]);
  if (IS(verb, "hbm-v2")) return dcmiv2_init() ?: dcmiv2_get_device_hbm_info(a, out) ?: SAY("%lu %lu", out[2], out[0]);
  if (IS(verb, "ask-with-no-context")) return ask_with_no_context();
  if (IS(verb, "ddr")) return dcmi_init() ?: dcmi_get_device_memory_info_v3(4 + a, 0, out) ?: SAY("%lu %lu", out[0] - out[1], out[0]);
  if (IS(verb, "trim")) return rtMemPoolTrimTo(pool, NONE);
  if (IS(verb, "end-pool")) return rtMemPoolDestroy(pool);
  if (IS(verb, "export")) return rtMemExportToShareableHandle(latest, 0, NONE, out) ?: SAY("%lu", out[0]);
  if (IS(verb, "import")) return rtMemImportFromShareableHandle(a, device, &latest);
  if (IS(verb, "unimport")) return aclrtFreePhysical(latest);
  if (IS(verb, "record")) return record(a);
  if (IS(verb, "cores")) return say_cores(aclrtGetDeviceResLimit, device);
  if (IS(verb, "set-cores")) return aclrtSetDeviceResLimit(device, a, b);
  if (IS(verb, "reset-cores")) return aclrtResetDeviceResLimit(device);
  if (IS(verb, "stream-cores")) return say_cores(aclrtGetStreamResLimit, stream);
  if (IS(verb, "set-stream-cores")) return aclrtSetStreamResLimit(stream, a, b);
  if (IS(verb, "reset-stream-cores")) return aclrtResetStreamResLimit(stream);
  return -1;
}
