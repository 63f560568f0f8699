// Counts this thread's calls of the C library's allocator.
#include "check.h"

extern void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void*, size_t);
static __thread long calls;
void* malloc(size_t bytes) { return calls++, __libc_malloc(bytes); }
void* calloc(size_t count, size_t bytes) { return calls++, __libc_calloc(count, bytes); }
void* realloc(void* old, size_t bytes) { return calls++, __libc_realloc(old, bytes); }

static long calls_in_a_round(gpuslice_resource* pool) {
  void* blocks[100];
  calls = 0;
  for (int i = 0; i < 100; i++) OK(gpuslice_allocate(pool, 1 + 999 * i, NULL, &blocks[i]));
  for (int i = 0; i < 100; i++) OK(gpuslice_deallocate(pool, blocks[i], 1 + 999 * i, NULL));
  return calls;
}

int main(void) {
  gpuslice_resource* pool;
  OK(gpuslice_pool_create(0, 16 * MIB, 0, &pool));
  CHECK(calls_in_a_round(pool) > 0);
  for (int round = 0; round < 10; round++) calls_in_a_round(pool);
  CHECK(calls_in_a_round(pool) == 0);
}
