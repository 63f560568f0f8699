// Buffers, on the driver's own pool, with streams and events.
#include "check.h"

int main(void) {
  gpuslice_resource *owner, *view;
  void *driver_pool, *first, *second;
  OK(gpuslice_async_create(0, &(gpuslice_async_options){.initial = MIB, .release_threshold = SIZE_MAX}, &owner));
  OK(gpuslice_async_pool(owner, &driver_pool));
  OK(gpuslice_async_view(0, driver_pool, GPUSLICE_DEVICE, &view));

  gpuslice_stream_pool* streams;
  OK(gpuslice_stream_pool_create(0, 2, &streams));
  OK(gpuslice_stream_pool_next(streams, &first));
  OK(gpuslice_stream_pool_next(streams, &second));

  gpuslice_buffer *buffer, *copy;
  gpuslice_buffer_info info;
  char text[8] = "";
  OK(gpuslice_buffer_create(view, 3, first, &buffer));
  OK(gpuslice_resource_release(view));
  OK(gpuslice_buffer_copy_from_host(buffer, 0, "abc", 3));
  OK(gpuslice_buffer_reserve(buffer, 100));
  OK(gpuslice_buffer_resize(buffer, 5));
  OK(gpuslice_buffer_set_stream(buffer, second));
  OK(gpuslice_buffer_copy_from_host(buffer, 3, "de", 2));
  OK(gpuslice_buffer_describe(buffer, &info));
  CHECK(info.pointer && info.size == 5 && info.capacity == 100 && info.stream == second && first != second);
  OK(gpuslice_buffer_shrink_to_fit(buffer));
  OK(gpuslice_buffer_record_use(buffer, first));
  OK(gpuslice_buffer_clone(buffer, &copy));
  OK(gpuslice_buffer_release(buffer));
  FAILS(gpuslice_buffer_copy_to_host(copy, 1, text, 5), INVALID, "do not fit");
  FAILS(gpuslice_buffer_copy_to_host(copy, 0, NULL, 5), INVALID, "null");
  FAILS(gpuslice_buffer_copy_to_host(copy, 0, text, SIZE_MAX), INVALID, "overflows");
  OK(gpuslice_buffer_copy_to_host(copy, 1, text, 4));
  CHECK(!strcmp(text, "bcde"));
  OK(gpuslice_buffer_release(copy));

  gpuslice_event* event;
  bool has_passed;
  OK(gpuslice_event_create(0, &event));
  OK(gpuslice_event_record(event, second));
  OK(gpuslice_stream_wait(first, event));
  OK(gpuslice_stream_synchronize(0, first));
  OK(gpuslice_event_has_passed(event, &has_passed));
  CHECK(has_passed);
  OK(gpuslice_event_release(event));
  OK(gpuslice_stream_pool_release(streams));
  OK(gpuslice_resource_release(owner));
}
