// What a preloaded library adds to the driver's calls, in ns, as JSON. With the argument `context`, the time to a first
// context, in ms. Runs differ by more than what is measured, so each call is timed through its hook and past it in
// turn.
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define CHECK(call) do { int status = (call); if (status) fprintf(stderr, "%s: %d\n", #call, status), exit(1); } while (0)
#define ROUNDS 301

struct calls { __typeof__(cuMemAlloc)* allocate; __typeof__(cuMemFree)* release; __typeof__(cuLaunchKernel)* launch; };
static struct calls hooked = {cuMemAlloc, cuMemFree, cuLaunchKernel}, native;
static CUfunction nothing;
static CUstream stream;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e9 + time.tv_nsec;
}

static void allocate(struct calls* calls, size_t bytes) {
  CUdeviceptr at;
  CHECK(calls->allocate(&at, bytes));
  CHECK(calls->release(at));
}
static void small(struct calls* calls) { allocate(calls, 256); }
static void large(struct calls* calls) { allocate(calls, 4 << 20); }
static void launch(struct calls* calls) { CHECK(calls->launch(nothing, 1, 1, 1, 1, 1, 1, 0, stream, 0, 0)); }

static double time_one(void (*call)(struct calls*), struct calls* calls, int count) {
  double start = now();
  for (int done = 0; done < count; done++) call(calls);
  double each = (now() - start) / count;
  CHECK(cuStreamSynchronize(stream));
  // The card rests, so that a compute cap is not reached.
  for (double until = now() + 2e5; now() < until;) {}
  return each;
}

static int ascending(const void* a, const void* b) { return (*(double*)a > *(double*)b) - (*(double*)a < *(double*)b); }
static double median(double* values) { return qsort(values, ROUNDS, sizeof *values, ascending), values[ROUNDS / 2]; }

static void compare(const char* name, void (*call)(struct calls*), int count) {
  double whole[ROUNDS], added[ROUNDS];
  for (int round = 0; round < ROUNDS; round++) {
    double past = round % 2 ? time_one(call, &native, count) : 0;
    whole[round] = time_one(call, &hooked, count);
    added[round] = whole[round] - (past ?: time_one(call, &native, count));
  }
  printf("\"%s\": %.0f, \"%s added\": %.0f, ", name, median(whole), name, median(added));
}

int main(int count, char** arguments) {
  CUcontext context;
  CUmodule module;
  CUdeviceptr live;
  double start = now();
  CHECK(cuInit(0) ?: cuDevicePrimaryCtxRetain(&context, 0) ?: cuCtxSetCurrent(context));
  if (count > 1) return printf("%.1f\n", (now() - start) / 1e6), 0;

  void* (*libc_dlsym)(void*, const char*) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  native = (struct calls){libc_dlsym(driver, "cuMemAlloc_v2"), libc_dlsym(driver, "cuMemFree_v2"), libc_dlsym(driver, "cuLaunchKernel")};
  CHECK(cuModuleLoadData(&module, ".version 6.0\n.target sm_50\n.address_size 64\n.visible .entry nothing() { ret; }"));
  CHECK(cuModuleGetFunction(&nothing, module, "nothing") ?: cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));

  printf("{");
  compare("launch", launch, 200);
  compare("large", large, 1);
  for (int made = 0; made < 100; made++) CHECK(cuMemAlloc(&live, 256));
  compare("100 live", small, 50);
  for (int made = 100; made < 10000; made++) CHECK(cuMemAlloc(&live, 256));
  compare("10000 live", small, 20);
  printf("\"rounds\": %d}\n", ROUNDS);
}
