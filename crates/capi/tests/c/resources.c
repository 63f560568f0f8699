// Pools, a stack of adaptors, callbacks, and the current resource.
#include "check.h"

static void pools(void) {
  gpuslice_resource *pool, *plain;
  void *block, *stream;
  OK(gpuslice_pool_create(0, 2 * MIB, 8 * MIB, &pool));
  OK(gpuslice_stream_create(0, &stream));
  CHECK(usage(pool).reserved == 2 * MIB);
  OK(gpuslice_allocate(pool, 5 * MIB, gpuslice_lasting(stream), &block));
  OK(gpuslice_record_use(pool, block, NULL));
  CHECK(block && usage(pool).live == 5 * MIB);
  OK(gpuslice_deallocate(pool, block, 5 * MIB, gpuslice_lasting(stream)));
  FAILS(gpuslice_deallocate(pool, block, 5 * MIB, NULL), UNKNOWN_POINTER, "5242880");
  FAILS(gpuslice_allocate(pool, 9 * MIB, NULL, &block), OUT_OF_MEMORY, "9MiB");
  CHECK(!block);
  OK(gpuslice_pool_set_maximum(pool, 0));
  OK(gpuslice_allocate(pool, 9 * MIB, NULL, &block));
  OK(gpuslice_pool_free(pool, block, NULL));
  OK(gpuslice_pool_trim(pool));
  CHECK(usage(pool).reserved == 0 && usage(pool).peak_reserved >= 9 * MIB);
  OK(gpuslice_pool_reset_peaks(pool));
  CHECK(usage(pool).peak_reserved == 0);
  OK(gpuslice_resource_release(pool));

  gpuslice_kind kind;
  OK(gpuslice_direct_create(0, GPUSLICE_PINNED, &plain));
  OK(gpuslice_pool_create_over(plain, 0, 0, &pool));
  OK(gpuslice_resource_release(plain));
  OK(gpuslice_allocate(pool, 100, NULL, &block));
  memset(block, 1, 100);
  OK(gpuslice_resource_kind(pool, &kind));
  CHECK(kind == GPUSLICE_PINNED);
}

static void* lend(size_t bytes, void* stream, void* pool) {
  void* block;
  gpuslice_allocate(pool, bytes, stream, &block);
  return block;
}
static void take_back(void* block, size_t bytes, void* stream, void* pool) { OK(gpuslice_deallocate(pool, block, bytes, stream)); }
static bool note_failure(size_t bytes, void* sum) { return (*(size_t*)sum += bytes) < 4 * MIB; }
static void add_up(void* block, size_t bytes, const char* stack, void* sum) { *(size_t*)sum += block && *stack ? bytes : 0; }

static void adaptors(void) {
  gpuslice_resource *pool, *lent, *limited, *retried, *aligned, *counted, *tracked, *logged, *under;
  size_t failed = 0, outstanding = 0, used;
  OK(gpuslice_pool_create(0, 0, 0, &pool));
  OK(gpuslice_callback_create(0, GPUSLICE_DEVICE, lend, take_back, pool, &lent));
  OK(gpuslice_limiting_create(lent, MIB, &limited));
  OK(gpuslice_on_failure_create(limited, note_failure, &failed, &retried));
  OK(gpuslice_aligned_create(retried, 256, 0, &aligned));
  OK(gpuslice_statistics_create(aligned, &counted));
  OK(gpuslice_tracking_create(counted, true, &tracked));
  OK(gpuslice_logging_create(tracked, "log.csv", &logged));

  void *first, *second, *refused;
  gpuslice_counters counters;
  OK(gpuslice_allocate(logged, 100, NULL, &first));
  OK(gpuslice_statistics_push(counted));
  OK(gpuslice_allocate_aligned(logged, 256, 4096, NULL, &second));
  FAILS(gpuslice_allocate(logged, 2 * MIB, NULL, &refused), OUT_OF_MEMORY, "limit of 1MiB");
  FAILS(gpuslice_record_use(logged, first, NULL), UNSUPPORTED, "use a pool");
  OK(gpuslice_statistics_pop(counted, &counters));
  CHECK((uintptr_t)second % 4096 == 0 && failed == 4 * MIB && counters.bytes.total == 256 && counters.blocks.peak == 1);
  OK(gpuslice_limiting_used(limited, &used));
  OK(gpuslice_deallocate(logged, second, 256, NULL));
  OK(gpuslice_tracking_visit(tracked, add_up, &outstanding));
  OK(gpuslice_resource_upstream(tracked, &under));
  OK(gpuslice_statistics_get(under, &counters));
  CHECK(used == 256 + 4096 && outstanding == 100 && usage(pool).live == 100);
  CHECK(counters.bytes.current == 100 && counters.bytes.peak == 356);
  OK(gpuslice_logging_flush(logged));
  CHECK(system("test $(grep -c -e ,allocate -e ,free log.csv) = 4") == 0);
}

static void current_resource(void) {
  gpuslice_resource *own, *fallback, *found;
  void* block;
  OK(gpuslice_pool_create(0, 0, 0, &own));
  OK(gpuslice_default_pool(0, &fallback));
  OK(gpuslice_set_current_resource(0, own));
  OK(gpuslice_current_resource(0, &found));
  OK(gpuslice_allocate(found, 10, NULL, &block));
  OK(gpuslice_resource_release(found));
  OK(gpuslice_reset_current_resource(0));
  OK(gpuslice_current_resource(0, &found));
  OK(gpuslice_allocate(found, 20, NULL, &block));
  CHECK(usage(own).live == 10 && usage(fallback).live == 20);
}

int main(void) {
  pools();
  adaptors();
  current_resource();
}
