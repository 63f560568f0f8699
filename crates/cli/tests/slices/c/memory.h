// The tenant's commands about memory.

struct held { char route[16]; u64 handle, bytes; };
static struct held held[4096];
static int held_count;
static struct held* latest(void) { return &held[held_count - 1]; }

static int keep(const char* route, u64 handle, u64 bytes) {
  held[held_count] = (struct held){.handle = handle, .bytes = bytes};
  snprintf(held[held_count++].route, sizeof held->route, "%s", route);
  return 0;
}

enum { PINNED = 1, MANAGED = 2, ON_DEVICE = 1, ON_HOST_NODE = 3, AS_DESCRIPTOR = 1 };
struct properties { int kind, handle_types, location, id; char rest[72]; };
struct ipc_handle { unsigned char bytes[64]; };

// Replies with the free bytes, the total, and the total among the device's properties.
static int query_cuda(void) {
  u64 free_bytes, total, property;
  TRY(cu(MemGetInfo)(&free_bytes, &total));
  TRY(cu(DeviceTotalMem)(&property, device));
  return SAY("%lu %lu %lu", free_bytes, total, property), 0;
}

// Replies with total, free and used, from each version of the call.
static int query_nvml(unsigned index) {
  void* library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
#define nvml(name) ((int (*)())dlsym(library, "nvml" #name))
  static int initialised;
  u64 card, one[3], two[5] = {0x02000028};
  if (!initialised++) TRY(nvml(Init_v2)());
  TRY(nvml(DeviceGetHandleByIndex_v2)(index, &card));
  TRY(nvml(DeviceGetMemoryInfo)(card, one));
  TRY(nvml(DeviceGetMemoryInfo_v2)(card, two));
  return SAY("%lu %lu %lu %lu %lu %lu", one[0], one[1], one[2], two[1], two[3], two[4]), 0;
}

static int create(u64* handle, u64 bytes, int handle_types) {
  return cu(MemCreate)(handle, bytes, &(struct properties){PINNED, handle_types, ON_DEVICE, device}, NONE);
}

static int map_and_release(u64 handle, u64 bytes) {
  u64 at;
  int access[3] = {ON_DEVICE, device, 3};
  TRY(cu(MemAddressReserve)(&at, bytes, NONE, NONE, NONE));
  TRY(cu(MemMap)(at, bytes, NONE, handle, NONE));
  TRY(cu(MemSetAccess)(at, bytes, access, (u64)1));
  TRY(cu(MemRelease)(handle));
  return keep("mapped", at, bytes);
}

static int take_from_pool(u64* pool, int kind, u64* at, u64 bytes) {
  if (!*pool) TRY(cu(MemPoolCreate)(pool, &(struct properties){kind, 0, ON_DEVICE, device}));
  return cu(MemAllocFromPoolAsync)(at, bytes, *pool, NONE);
}

static int take_in_graph(u64* at, u64 bytes) {
  u64 stream, graph, ready;
  TRY(cu(StreamCreate)(&stream, 1));
  TRY(cu(StreamBeginCapture)(stream, 0));
  int status = cu(MemAllocAsync)(at, bytes, stream);
  int ended = cu(StreamEndCapture)(stream, &graph);
  TRY(status ?: ended);
  TRY(cu(GraphInstantiateWithFlags)(&ready, graph, NONE));
  TRY(cu(GraphLaunch)(ready, stream));
  return cu(StreamSynchronize)(stream);
}

static int take(const char* route, u64 bytes) {
  static u64 pool, managed_pool, stack = 1024, managed_bytes;
  u64 at = 0, other;
  int fd;
  // Too much managed memory can hang a real card, so it has a ceiling that does not rest on the quota.
  if (!strncmp(route, "managed", 7) && (managed_bytes += bytes) > 4096 * MIB) return -1;
  if (IS(route, "plain")) TRY(cu(MemAlloc)(&at, bytes));
  else if (IS(route, "pitched")) TRY(cu(MemAllocPitch)(&at, &other, (u64)1000, bytes / 1024, 4));
  else if (IS(route, "async")) TRY(cu(MemAllocAsync)(&at, bytes, NONE));
  else if (IS(route, "pool")) TRY(take_from_pool(&pool, PINNED, &at, bytes));
  else if (IS(route, "graph")) TRY(take_in_graph(&at, bytes));
  else if (IS(route, "array")) TRY(cu(Array3DCreate)(&at, (u64[]){512, 512, bytes / MIB, 0x20 | (u64)1 << 32, 0}));
  else if (IS(route, "host")) TRY(cu(MemCreate)(&at, bytes, &(struct properties){PINNED, 0, ON_HOST_NODE}, NONE));
  else if (IS(route, "stack")) TRY(cu(CtxSetLimit)(0, stack += 512));
  else if (IS(route, "managed-pool")) TRY(take_from_pool(&managed_pool, MANAGED, &at, bytes));
  else if (IS(route, "odd")) {
    for (u64 taken = 0; taken < bytes; taken += 2 * MIB) TRY(cu(MemAlloc)(&at, MIB + 4096));
  } else if (IS(route, "managed-small")) {
    for (u64 taken = 0; taken < bytes; taken += MIB / 4) TRY(cu(MemAllocManaged)(&at, MIB / 4, 1));
  } else if (IS(route, "managed")) {
    TRY(cu(MemAllocManaged)(&at, bytes, 1));
    TRY(cu(MemsetD8)(at, 0, bytes) ?: wait_for_context());
  } else if (IS(route, "context")) {
    TRY(create_context(&at, device));
    TRY(cu(CtxPopCurrent)(&other));
  } else if (IS(route, "mapped")) {
    return create(&at, bytes, 0) ?: map_and_release(at, bytes);
  } else if (IS(route, "exported")) {
    TRY(create(&other, bytes, AS_DESCRIPTOR));
    TRY(cu(MemExportToShareableHandle)(&fd, other, AS_DESCRIPTOR, NONE));
    TRY(cu(MemRelease)(other));
    at = fd;
  } else return -1;
  return keep(route, at, bytes);
}

// Gives back what was taken last.
static int drop(void) {
  struct held* last = &held[--held_count];
  if (IS(last->route, "array")) return cu(ArrayDestroy)(last->handle);
  if (IS(last->route, "context")) return cu(CtxDestroy)(last->handle);
  if (IS(last->route, "mapped")) return cu(MemUnmap)(last->handle, last->bytes);
  if (IS(last->route, "exported")) return close(last->handle);
  if (IS(last->route, "opened")) return cu(IpcCloseMemHandle)(last->handle);
  if (IS(last->route, "async") || strstr(last->route, "pool")) {
    return cu(MemFreeAsync)(last->handle, NONE) ?: wait_for_context();
  }
  return cu(MemFree)(last->handle);
}

static int churn(u64 bytes, u64 rounds) {
  u64 at, pool;
  while (rounds--) TRY(cu(MemAllocAsync)(&at, bytes, NONE) ?: cu(MemFreeAsync)(at, NONE));
  TRY(wait_for_context());
  return cu(DeviceGetDefaultMemPool)(&pool, device) ?: cu(MemPoolTrimTo)(pool, NONE);
}

// Keeps its own count, in a file that all racers map, of what they hold: now, at most, and the number of refusals.
static int race(const char* file, u64 bytes, u64 rounds) {
  _Atomic u64* counts = mmap(0, 24, PROT_READ | PROT_WRITE, MAP_SHARED, open(file, O_RDWR), 0);
  while (rounds--) {
    u64 at;
    int status = cu(MemAlloc)(&at, bytes);
    if (status == 2) { counts[2]++; continue; }
    TRY(status);
    u64 together = counts[0] += bytes, most = counts[1];
    while (together > most && !atomic_compare_exchange_weak(&counts[1], &most, together)) {}
    usleep(rand() % 2000);
    counts[0] -= bytes;
    TRY(cu(MemFree)(at));
  }
  return 0;
}

// Changes the shared state as fast as it can, for a test to kill or stop it at any moment.
static int storm(void) {
  const char* routes[] = {"plain", "exported", "async", "mapped"};
  u64 free_bytes, total;
  for (u64 end = now() + 60000 * MS, round = 0; now() < end; round++) {
    if (!take(routes[round % 4], 2 * MIB) && held_count > 3) while (held_count > 1) TRY(drop());
    TRY(cu(MemGetInfo)(&free_bytes, &total));
  }
  return 0;
}

// Takes memory and replies with the two numbers that `import` needs for it.
static int share(const char* how, u64 bytes) {
  u64 handle;
  int fd;
  if (IS(how, "descriptor")) {
    TRY(create(&handle, bytes, AS_DESCRIPTOR));
    TRY(cu(MemExportToShareableHandle)(&fd, handle, AS_DESCRIPTOR, NONE));
    TRY(map_and_release(handle, bytes));
  } else {
    struct ipc_handle ipc;
    TRY(take("plain", bytes) ?: cu(MemsetD8)(latest()->handle, 0, MIB) ?: wait_for_context());
    TRY(cu(IpcGetMemHandle)(&ipc, latest()->handle));
    if (write(fd = fileno(tmpfile()), &ipc, sizeof ipc) < 0) return -1;
  }
  return SAY("%d %d", getpid(), fd), 0;
}

// Old headers lack these system calls, whose numbers are the same on every processor.
enum { PIDFD_OPEN = 434, PIDFD_GETFD = 438 };

static int import(const char* how, int pid, int theirs, u64 bytes) {
  u64 handle, fd = syscall(PIDFD_GETFD, syscall(PIDFD_OPEN, pid, 0), theirs, 0);
  struct ipc_handle ipc;
  if (IS(how, "descriptor")) {
    TRY(cu(MemImportFromShareableHandle)(&handle, fd, AS_DESCRIPTOR));
    return close(fd) ?: map_and_release(handle, bytes);
  }
  if (pread(fd, &ipc, sizeof ipc, 0) < 0) return -1;
  return cu(IpcOpenMemHandle)(&handle, ipc, 1) ?: keep("opened", handle, bytes);
}
