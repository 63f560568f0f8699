// What a preloaded library adds to the calls of CANN's runtime. It prints the moment of its first allocation, and then
// answers each line of input with one line. Each call is timed through its hook and past it in turn.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define CHECK(call) do { int status = (call); if (status) fprintf(stderr, "%s: %d\n", #call, status), exit(1); } while (0)
enum { ROUNDS = 1001, BYTES = 512, HBM = 2, HBM_POOL = 1 };

int rtSetDevice(int32_t device);
int rtStreamCreate(void** stream, int32_t priority);
int rtStreamSynchronize(void* stream);
int rtMalloc(void** address, uint64_t bytes, uint32_t type, uint16_t module);
int rtFree(void* address);
int rtMemGetInfoEx(uint32_t type, size_t* free, size_t* total);
int rtKernelLaunchWithFlagV2(const void* kernel, uint32_t blocks, void* arguments, void* sm, void* stream, uint32_t flags, void* options);

struct calls { __typeof__(rtMalloc)* allocate; __typeof__(rtFree)* release; __typeof__(rtMemGetInfoEx)* query; __typeof__(rtKernelLaunchWithFlagV2)* launch; };
static struct calls hooked = {rtMalloc, rtFree, rtMemGetInfoEx, rtKernelLaunchWithFlagV2}, native;
static void* stream;
static size_t total;

static double now(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1e9 + time.tv_nsec;
}

static void allocate(struct calls* calls) {
  void* address;
  CHECK(calls->allocate(&address, BYTES, HBM, 0));
  CHECK(calls->release(address));
}
static void query(struct calls* calls) { CHECK(calls->query(HBM_POOL, &(size_t){0}, &total)); }
// Any handle is a simulated kernel, and its first argument is how long it runs.
static void launch(struct calls* calls) {
  static uint64_t nanoseconds, *arguments[8] = {&nanoseconds};
  CHECK(calls->launch("nothing", 1, arguments, 0, stream, 0, 0));
}

// The thread's processor time, since there may be more processes than cores.
static double time_round(void (*call)(struct calls*), struct calls* calls) {
  // The simulator's memory calls are slow, and short rounds of them are disturbed less.
  int count = call == launch ? 50 : 4;
  double start = now(CLOCK_THREAD_CPUTIME_ID);
  for (int done = 0; done < count; done++) call(calls);
  double each = (now(CLOCK_THREAD_CPUTIME_ID) - start) / count;
  // The card rests, so that a compute limit is not reached.
  if (call == launch) CHECK(rtStreamSynchronize(stream) ?: usleep(1000));
  return each;
}

static int ascending(const void* a, const void* b) { return (*(double*)a > *(double*)b) - (*(double*)a < *(double*)b); }
static double median(double* values) { return qsort(values, ROUNDS, sizeof *values, ascending), values[ROUNDS / 2]; }

// Prints the time of a call past its hook, and what the hook adds, in ns.
static void compare(void (*call)(struct calls*)) {
  double past[ROUNDS], added[ROUNDS];
  for (int round = 0; round < ROUNDS; round++) {
    if (round % 2) past[round] = time_round(call, &native);
    double whole = time_round(call, &hooked);
    if (round % 2 == 0) past[round] = time_round(call, &native);
    added[round] = whole - past[round];
  }
  printf("%.1f %.1f\n", median(past), median(added));
}

int main(void) {
  void* address;
  setlinebuf(stdout);
  CHECK(rtSetDevice(0) ?: rtMalloc(&address, BYTES, HBM, 0));
  printf("%.0f\n", now(CLOCK_MONOTONIC));

  void* (*libc_dlsym)(void*, const char*) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
  void* runtime = dlopen("libruntime.so", RTLD_NOW);
  native = (struct calls){libc_dlsym(runtime, "rtMalloc"), libc_dlsym(runtime, "rtFree"), libc_dlsym(runtime, "rtMemGetInfoEx"),
                          libc_dlsym(runtime, "rtKernelLaunchWithFlagV2")};
  CHECK(rtStreamCreate(&stream, 0));

  char line[64];
  for (int live = 1, wanted; fgets(line, sizeof line, stdin);) {
    if (sscanf(line, "hold %d", &wanted) == 1) {
      for (; live < wanted; live++) CHECK(rtMalloc(&address, BYTES, HBM, 0));
      query(&hooked);
      printf("%zu\n", total);
    } else {
      compare(!strcmp(line, "allocate\n") ? allocate : !strcmp(line, "query\n") ? query : launch);
    }
  }
}
