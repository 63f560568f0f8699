// CUDA for portable.c.
#define NO_MEMORY 2
int cuInit(), cuDeviceGetCount(), cuDevicePrimaryCtxRetain(), cuCtxSetCurrent(), cuCtxSynchronize(), cuMemGetInfo_v2(),
  cuMemAlloc_v2(), cuMemFree_v2(), cuModuleLoadData(), cuModuleGetFunction(), cuLaunchKernel();

static u64 spin;

static int card_count(int* count) { return cuInit(0) ?: cuDeviceGetCount(count); }

static int open_card(int device) {
  u64 context, module;
  TRY(cuInit(0) ?: cuDevicePrimaryCtxRetain(&context, device) ?: cuCtxSetCurrent(context));
  return cuModuleLoadData(&module, ".entry spin") ?: cuModuleGetFunction(&spin, module, "spin");
}

static int query(u64* free, u64* total) { return cuMemGetInfo_v2(free, total); }
static int allocate(const char* route, u64* pointer, u64 bytes) { return cuMemAlloc_v2(pointer, bytes); }
static int release(u64 pointer) { return cuMemFree_v2(pointer); }
static int launch(const char* entry, u64 length) { return cuLaunchKernel(spin, 1, 1, 1, 1, 1, 1, 0, NONE, &(u64*){&length}, NONE); }
static int synchronize(void) { return cuCtxSynchronize(); }
static int obey_vendor(const char* verb, const char* word, u64 a, u64 b, u64 c) { return -1; }
