// HIP for portable.c.
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/ioctl.h>

#define NO_MEMORY 2
typedef unsigned u32;
typedef struct { u32 x, y, z; } dim3;
typedef struct { u64 pointer, pitch, width, height; } pitched;
typedef struct { u64 width, height, depth; } extent;
typedef struct { dim3 grid, block; u64 shared, stream, attributes, count; } config;
typedef struct { u64 function; dim3 grid, block; void** arguments; u64 shared, stream; } launch_params;

#define MANGLED _Z24hipExtModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_j
typedef int by_dim3(u64, dim3, dim3, void**, u64, u64);
typedef int by_threads(u64, u32, u32, u32, u32, u32, u32, u64, u64, void**, void**, u64, u64, u32);
by_dim3 hipLaunchKernel, hipLaunchKernel_spt, hipLaunchCooperativeKernel;
by_threads hipExtModuleLaunchKernel, MANGLED;
int hipExtLaunchKernel(u64, dim3, dim3, void**, u64, u64, u64, u64, int);
int hipModuleLaunchKernel(u64, u32, u32, u32, u32, u32, u32, u32, u64, void**, void**);
int hipLaunchKernelExC(config*, u64, void**), hipExtLaunchMultiKernelMultiDevice(launch_params*, int, u32);
int hipConfigureCall(dim3, dim3, u64, u64), hipSetupArgument(void*, u64, u64), hipLaunchByPtr(u64);
int hipGetProcAddress(const char*, void*, int, u64, int*), hipGetDriverEntryPoint_spt(const char*, void*, u64, int*);
int hipSetDevice(int), hipGetDeviceCount(int*), hipDeviceGetPCIBusId(char*, int, int), hipGetLastError(void);
int hipDeviceSynchronize(void), hipDeviceReset(void), hipDeviceGetAttribute(int*, int, int);
int hipDeviceTotalMem(u64*, int), hipMemGetInfo(u64*, u64*);
int hipGetDeviceProperties(u64*, int), hipGetDevicePropertiesR0000(u64*, int), hipGetDevicePropertiesR0600(u64*, int);
int hipMalloc(u64*, u64), hipMallocAsync(u64*, u64, u64), hipMallocManaged(u64*, u64, u32), hipHostMalloc(u64*, u64, u32);
int hipFree(u64), hipModuleLoadData(u64*, const char*), hipModuleGetFunction(u64*, u64, const char*);
void __hipRegisterManagedVar(void*, u64*, void*, const char*, u64, u32);
int hipMemcpy(void*, u64, u64, int), hipMemcpyDtoDAsync(u64, u64, u64, u64), hipMemset(u64, int, u64);
int hipMemset3DAsync(pitched, int, extent, u64), hipStreamCreateWithFlags(u64*, u32), hipStreamDestroy(u64);
int hipStreamBeginCapture(u64, int), hipStreamEndCapture(u64, u64*), hipGraphLaunch(u64, u64);
int hipGraphInstantiateWithFlags(u64*, u64, u64);

static u64 spin, increment, stream, scratch, captured;

static int card_count(int* count) { return hipGetDeviceCount(count); }
static int query(u64* free, u64* total) { return hipMemGetInfo(free, total); }
static int release(u64 pointer) { return hipFree(pointer); }
static int synchronize(void) { return hipDeviceSynchronize(); }

static int open_card(int device) {
  u64 module;
  TRY(hipSetDevice(device));
  TRY(hipStreamCreateWithFlags(&stream, 1));
  TRY(hipModuleLoadData(&module, ".entry spin .entry increment"));
  TRY(hipModuleGetFunction(&spin, module, "spin"));
  return hipModuleGetFunction(&increment, module, "increment");
}

// The simulated cards are on every fourth bus, from 0xC1 down.
static int list_cards(void) {
  int devices;
  char address[16];
  TRY(hipGetDeviceCount(&devices));
  for (int device = 0; device < devices; device++) {
    TRY(hipDeviceGetPCIBusId(address, sizeof address, device));
    (void)SAY("%ld", (0xC1 - strtol(address + 5, 0, 16)) / 4);
  }
  return 0;
}

static int list_sizes(int device) {
  u64 found[256];
  int attribute;
  TRY(hipDeviceTotalMem(found, device));
  (void)SAY("%lu", found[0]);
  TRY(hipGetDeviceProperties(found, device));
  (void)SAY("%lu", found[256 / 8]);
  TRY(hipGetDevicePropertiesR0000(found, device));
  (void)SAY("%lu", found[256 / 8]);
  TRY(hipGetDevicePropertiesR0600(found, device));
  (void)SAY("%lu", found[288 / 8]);
  TRY(hipDeviceGetAttribute(&attribute, 84, device));
  (void)SAY("%d", attribute);
  TRY(hipMemGetInfo(0, found));
  (void)SAY("%lu", found[0]);
  return hipMemGetInfo(0, 0);
}

static int allocate(const char* route, u64* pointer, u64 bytes) {
  if (IS(route, "async")) return hipMallocAsync(pointer, bytes, stream);
  if (IS(route, "managed")) return hipMallocManaged(pointer, bytes, 1);
  if (IS(route, "host")) return hipHostMalloc(pointer, bytes, 0);
  if (IS(route, "variable")) return __hipRegisterManagedVar(0, pointer, aligned_alloc(2 * MIB, bytes), "variable", bytes, 8), 0;
  return hipMalloc(pointer, bytes);
}

// The capture stays open for long enough to be disturbed.
static int capture(u64 function, dim3 grid, dim3 block, void** arguments) {
  u64 graph;
  TRY(hipStreamBeginCapture(stream, 0));
  TRY(hipLaunchKernel(function, grid, block, arguments, 0, stream));
  usleep(5000);
  TRY(hipStreamEndCapture(stream, &graph));
  return hipGraphInstantiateWithFlags(&captured, graph, 0);
}

// Each way runs 2 * 3 * 5 blocks of 7 * 11 * 13 threads.
static int start(const char* how, u64 function, u64 argument) {
  dim3 grid = {2, 3, 5}, block = {7, 11, 13};
  void* arguments[] = {&argument};
  by_dim3* found = 0;
  if (IS(how, "kernel")) return hipLaunchKernel(function, grid, block, arguments, 0, stream);
  if (IS(how, "null")) return hipLaunchKernel(function, grid, block, arguments, 0, 0);
  if (IS(how, "legacy")) return hipLaunchKernel(function, grid, block, arguments, 0, 1);
  if (IS(how, "thread")) return hipLaunchKernel_spt(function, grid, block, arguments, 0, 0);
  if (IS(how, "cooperative")) return hipLaunchCooperativeKernel(function, grid, block, arguments, 0, stream);
  if (IS(how, "ext")) return hipExtLaunchKernel(function, grid, block, arguments, 0, stream, 0, 0, 0);
  if (IS(how, "module")) return hipModuleLaunchKernel(function, 2, 3, 5, 7, 11, 13, 0, stream, arguments, 0);
  if (IS(how, "threads") || IS(how, "mangled"))
    return (IS(how, "mangled") ? MANGLED : hipExtModuleLaunchKernel)(function, 14, 33, 65, 7, 11, 13, 0, stream, arguments, 0, 0, 0, 0);
  if (IS(how, "config")) return hipLaunchKernelExC(&(config){grid, block, 0, stream}, function, arguments);
  if (IS(how, "multi")) return hipExtLaunchMultiKernelMultiDevice(&(launch_params){function, grid, block, arguments, 0, stream}, 1, 0);
  if (IS(how, "pointer")) return hipConfigureCall(grid, block, 0, stream) ?: hipSetupArgument(&argument, 8, 0) ?: hipLaunchByPtr(function);
  if (IS(how, "capture")) return capture(function, grid, block, arguments);
  if (IS(how, "graph")) return capture(function, grid, block, arguments) ?: hipGraphLaunch(captured, stream);
  if (IS(how, "copy")) return hipMemcpyDtoDAsync(scratch + 8, scratch, 8, stream);
  if (IS(how, "fill")) return hipMemset3DAsync((pitched){scratch, 4, 4, 2}, 1, (extent){3, 1, 2}, stream);
  if (IS(how, "dlsym")) found = dlsym(dlopen("libamdhip64.so.7", RTLD_LAZY), "hipLaunchKernel");
  if (IS(how, "address")) TRY(hipGetProcAddress("hipLaunchKernel", &found, 600, 0, 0));
  if (IS(how, "entry")) TRY(hipGetDriverEntryPoint_spt("hipLaunchKernel", &found, 0, 0));
  return found ? found(function, grid, block, arguments, 0, 0) : -1;
}

static int launch(const char* how, u64 length) { return start(how, spin, length); }

// Says the first four words of the scratch memory, after one launch on zeros.
static int effect_of(const char* how) {
  u32 seen[4];
  TRY(hipMemset(scratch, 0, sizeof seen) ?: hipDeviceSynchronize());
  TRY(start(how, increment, scratch) ?: hipDeviceSynchronize());
  TRY(hipMemcpy(seen, scratch, sizeof seen, 2));
  return SAY("%u %u %u %u", seen[0], seen[1], seen[2], seen[3]);
}

// A request to the simulated kernel driver, as ROCr would send it. Gives `errno`, which a success must leave alone.
static int request(u32 number, void* argument) {
  static int kfd;
  kfd = kfd ?: open(getenv("GPUSLICE_SIM"), O_RDONLY);
  errno = EDOM;
  return ioctl(kfd, number, argument) ? errno : errno != EDOM;
}

static int ask_kernel(u64 bytes, u32 flags, u32 number) {
  struct { u64 address, size, handle, offset; u32 gpu_id, flags; u64 newer; } asked = {0, bytes, 0, 0, 1000003, flags};
  TRY(request(number, &asked));
  return SAY("%lu", asked.handle);
}

static void* free_handle(void* handle) { return (void*)(long)request(0x40084b17, handle); }

// Takes memory while another thread is still in the call that frees `handle`.
static int reuse(u64 handle, u64 bytes) {
  pthread_t other;
  pthread_create(&other, 0, free_handle, &handle);
  usleep(100000);
  int status = ask_kernel(bytes, 1, 0xc0284b16);
  return pthread_join(other, 0) ?: status;
}

static void* launch_and_end(void* length) { return (void*)(long)launch("thread", (u64)length); }

// Gives the sampler time to look at what has gone with the thread.
static int launch_from_brief_thread(u64 length) {
  pthread_t thread;
  void* status;
  return pthread_create(&thread, 0, launch_and_end, (void*)length) ?: pthread_join(thread, &status) ?: usleep(20000) ?: (long)status;
}

static int obey_vendor(const char* verb, const char* word, u64 a, u64 b, u64 c) {
  if (IS(verb, "device")) return hipSetDevice(a);
  if (IS(verb, "places")) return list_cards();
  if (IS(verb, "sizes")) return list_sizes(a);
  if (IS(verb, "small")) { while (a--) TRY(hipMalloc(&scratch, 4096)); return 0; }
  if (IS(verb, "launch")) return launch(word, a * MS);
  if (IS(verb, "brief-thread")) return launch_from_brief_thread(a * MS);
  if (IS(verb, "effect")) return effect_of(word);
  if (IS(verb, "fail")) return start(word, 99, 0), hipGetLastError();
  if (IS(verb, "sync")) return synchronize();
  if (IS(verb, "destroy")) return hipStreamDestroy(stream);
  if (IS(verb, "reset")) return hipDeviceReset();
  if (IS(verb, "alloc")) return ask_kernel(a * MIB, b, 0xc0004b16 | c << 16);
  if (IS(verb, "free")) return (long)free_handle(&a);
  if (IS(verb, "reuse")) return reuse(a, b * MIB);
  return -1;
}
