// A CUDA program that tests steer. Each line of input, or each argument, is a command, and gets one line in reply:
// a CUDA status, then numbers. It runs unchanged on the simulator and on a real card.
#define _GNU_SOURCE
#include <fcntl.h>
#include <gnu/libc-version.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "cuda.h"

#define MIB ((u64)1 << 20)
#define MS ((u64)1000000)
#define IS(text, literal) (!strcmp(text, literal))
#define SAY(...) sprintf(reply + strlen(reply), " " __VA_ARGS__)

static char reply[1024];
static int device;
static u64 primary;

static u64 now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000 * MS + time.tv_nsec;
}

#include "memory.h"
#include "work.h"
#include "children.h"

static int open_card(int ordinal) {
  TRY(cu(Init)(0));
  TRY(cu(DevicePrimaryCtxRetain)(&primary, device = ordinal));
  return cu(CtxSetCurrent)(primary);
}

// Destructors run after the handlers that `atexit` has registered.
static int on_exit_linger;
__attribute__((destructor)) static void linger(void) { usleep(on_exit_linger * 100000); }

static void exit_with_seven(int number) { exit(7); }

// Puts a file of its own in the place of each descriptor that gpuslice may have.
static int take_over_descriptors(const char* path) {
  int own = open(path, O_RDWR | O_CREAT, 0600);
  for (int number = 100; number < 120; number++) dup2(own, number);
  return own < 0;
}

static int describe_cards(void) {
  int count;
  TRY(cu(Init)(0));
  TRY(cu(DeviceGetCount)(&count));
  for (int at = 0; at < count; at++) {
    unsigned char uuid[16];
    TRY(cu(DeviceGetUuid)(uuid, at));
    SAY("%d", uuid[15]);
  }
  return 0;
}

static int obey(const char* line) {
  char verb[32] = "", word[512] = "";
  u64 a = 0, b = 0, c = 0;
  if (sscanf(line, "%31s %lu %lu %lu", verb, &a, &b, &c) < 2) sscanf(line, "%31s %511s %lu %lu %lu", verb, word, &a, &b, &c);
  if (IS(verb, "open")) return open_card(a);
  if (IS(verb, "cards")) return describe_cards();
  if (IS(verb, "reset")) return forget_kernels(), cu(DevicePrimaryCtxReset)(device);
  if (IS(verb, "info")) return query_cuda();
  if (IS(verb, "nvml")) return query_nvml(a);
  if (IS(verb, "take")) return take(word, a * MIB);
  if (IS(verb, "drop")) return drop();
  if (IS(verb, "churn")) return churn(a * MIB, b);
  if (IS(verb, "race")) return race(word, a * MIB, b);
  if (IS(verb, "storm")) return storm();
  if (IS(verb, "share")) return share(word, a * MIB);
  if (IS(verb, "import")) return import(word, a, b, c * MIB);
  if (IS(verb, "close")) return close(a);
  if (IS(verb, "poke")) return cu(MemcpyHtoD)(latest()->handle, &a, sizeof a);
  if (IS(verb, "peek")) { TRY(cu(MemcpyDtoH)(&a, latest()->handle, sizeof a)); return SAY("%lu", a), 0; }
  if (IS(verb, "launch")) return launch(word, a * MS);
  if (IS(verb, "sync")) return synchronize();
  if (IS(verb, "busy")) return keep_busy(word, a * 1000, b, c);
  if (IS(verb, "work")) return work_for(word, a * 1000, b * MS);
  if (IS(verb, "linger")) return on_exit_linger = 1, 0;
  if (IS(verb, "serve")) return serve();
  if (IS(verb, "hijack")) return take_over_descriptors(word);
  if (IS(verb, "order")) return order_by_event();
  if (IS(verb, "capture")) return capture_beside_work(a);
  if (IS(verb, "rendezvous")) return rendezvous(word, a);
  if (IS(verb, "rank")) return be_rank(a, b);
  if (IS(verb, "streams")) return use_many_streams(a, b * MS);
  if (IS(verb, "alarm")) return signal(SIGALRM, exit_with_seven), ualarm(a, 0);
  if (IS(verb, "glibc")) return SAY("%d", atoi(gnu_get_libc_version() + strlen("2."))), 0;
  if (IS(verb, "child")) return start_child(word);
  if (IS(verb, "fork")) return fork_and_take(a * MIB);
  return -1;
}

static void answer(const char* line) {
  reply[0] = 0;
  int status = obey(line);
  printf("%d%s\n", status, reply);
  fflush(stdout);
}

int main(int count, char** arguments) {
  char line[1024];
  // Lets another tenant take an exported descriptor.
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  load_driver();
  // A test whose program hangs fails instead of hanging too.
  timer_t deadline;
  timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL}, &deadline);
  timer_settime(deadline, 0, &(struct itimerspec){.it_value.tv_sec = 120}, 0);
  for (int at = 1; at < count; at++) answer(arguments[at]);
  while (count == 1 && fgets(line, sizeof line, stdin)) answer(line);
}
