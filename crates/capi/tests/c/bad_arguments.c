#include "check.h"
#include <pthread.h>

static void* fail_elsewhere(void* unused) {
  CHECK(!*gpuslice_last_error());
  FAILS(gpuslice_card_count(NULL), INVALID, "the output is a null pointer");
  return unused;
}

int main(void) {
  gpuslice_resource *released, *pool, *other;
  gpuslice_event* event;
  void *block, *stream;
  OK(gpuslice_pool_create(0, 0, 0, &released));
  OK(gpuslice_resource_release(released));
  FAILS(gpuslice_resource_release(NULL) ?: gpuslice_resource_release(released), INVALID, "released already");
  // This one takes the released one's slot.
  OK(gpuslice_pool_create(0, 0, 0, &pool));
  OK(gpuslice_event_create(0, &event));
  FAILS(gpuslice_allocate(released, 1, NULL, &block), INVALID, "released already");
  FAILS(gpuslice_allocate((gpuslice_resource*)event, 1, NULL, &block), INVALID, "no resource handle");
  FAILS(gpuslice_deallocate((gpuslice_resource*)&block, NULL, 0, NULL), INVALID, "no resource handle");
  FAILS(gpuslice_allocate(NULL, 1, NULL, &block), INVALID, "the resource is a null pointer");
  FAILS(gpuslice_allocate(pool, 1, NULL, NULL), INVALID, "the output is a null pointer");
  FAILS(gpuslice_allocate(pool, SIZE_MAX, NULL, &block), OUT_OF_MEMORY, "was asked for");
  FAILS(gpuslice_statistics_push(pool), INVALID, "of the statistics resource");
  FAILS(gpuslice_pool_create(0, 2 * MIB, MIB, &other), INVALID, "above its maximum");
  FAILS(gpuslice_direct_create(0, 77, &other), INVALID, "77 is no kind");
  FAILS(gpuslice_callback_create(0, GPUSLICE_DEVICE, NULL, NULL, NULL, &other), INVALID, "callback is a null");
  FAILS(gpuslice_async_view(0, NULL, GPUSLICE_DEVICE, &other), INVALID, "null");
  FAILS(gpuslice_logging_create(pool, NULL, &other), INVALID, "path is a null");
  FAILS(gpuslice_logging_create(pool, "missing/log.csv", &other), IO, "missing/log.csv");
  OK(gpuslice_stream_create(0, &stream));
  OK(gpuslice_stream_release(stream));
  FAILS(gpuslice_stream_release(stream), INVALID, "released already");
  FAILS(gpuslice_pool_create(99, 0, 0, &other), NO_CARD, "there is no card 99");

  pthread_t thread;
  CHECK(!pthread_create(&thread, NULL, fail_elsewhere, NULL) && !pthread_join(thread, NULL));
  CHECK(strstr(gpuslice_last_error(), "card 99") && usage(pool).peak_reserved == 0);
}
