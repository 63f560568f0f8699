// A program that tests steer as they do tenant.c, for any vendor. The header that VENDOR names has the vendor's calls.
// Its out-of-memory status is replied as 2.
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

typedef uint64_t u64;
#define NONE ((u64)0)
#define MIB ((u64)1 << 20)
#define MS ((u64)1000000)
#define TRY(call) do { int status_ = (call); if (status_) return status_; } while (0)
#define IS(text, literal) (!strcmp(text, literal))
#define SAY(...) (sprintf(reply + strlen(reply), " " __VA_ARGS__), 0)

static char reply[1024];
static int obey(const char* line);

// It defines NO_MEMORY, and card_count, open_card, query, allocate, release, launch, synchronize and obey_vendor.
#include VENDOR

static u64 held[4096];
static int holdings;

static u64 now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000 * MS + time.tv_nsec;
}

// Replies with the percentage of the time that its kernels took.
static int work(const char* entry, u64 length, u64 time) {
  u64 start = now(), count = 0;
  while (now() - start < time) TRY(launch(entry, length) ?: ++count % 4 ? 0 : synchronize());
  TRY(synchronize());
  return SAY("%lu", 100 * length * count / (now() - start));
}

// Replies with the exit status of a child that obeys `command`.
static int in_child(const char* command) {
  int status;
  if (!fork()) _exit(obey(command) != 0);
  wait(&status);
  return SAY("%d", WEXITSTATUS(status));
}

static int obey(const char* line) {
  char verb[32] = "", word[512] = "";
  u64 a = 0, b = 0, c = 0;
  if (sscanf(line, "%31s %lu %lu %lu", verb, &a, &b, &c) < 2) sscanf(line, "%31s %511s %lu %lu %lu", verb, word, &a, &b, &c);
  if (IS(verb, "open")) return open_card(a);
  if (IS(verb, "cards")) { int count; TRY(card_count(&count)); return SAY("%d", count); }
  if (IS(verb, "info")) return query(&a, &b) ?: SAY("%lu %lu", a, b);
  if (IS(verb, "take")) return allocate(word, &held[holdings], a * MIB) ?: (holdings++, 0);
  if (IS(verb, "drop")) return release(held[holdings - 1]) ?: (holdings--, 0);
  if (IS(verb, "work")) return work(word, a * 1000, b * MS);
  if (IS(verb, "fork")) return in_child(line + strlen("fork "));
  return obey_vendor(verb, word, a, b, c);
}

static void answer(const char* line) {
  reply[0] = 0;
  int status = obey(line);
  printf("%d%s\n", status == NO_MEMORY ? 2 : status, reply);
  fflush(stdout);
}

int main(int count, char** arguments) {
  char line[1024];
  // A test whose program hangs fails instead of hanging too.
  alarm(120);
  for (int at = 1; at < count; at++) answer(arguments[at]);
  while (count == 1 && fgets(line, sizeof line, stdin)) answer(line);
}
