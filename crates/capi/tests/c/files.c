#include "check.h"

int main(void) {
  gpuslice_resource* pool;
  gpuslice_buffer* buffer;
  gpuslice_file* file;
  gpuslice_batch* batch;
  void *block, *stream;
  size_t count;
  char text[16] = "";
  OK(gpuslice_default_pool(0, &pool));
  OK(gpuslice_stream_create(0, &stream));
  OK(gpuslice_allocate(pool, 10, NULL, &block));
  OK(gpuslice_buffer_create(pool, 8, stream, &buffer));
  remove("data");
  FAILS(gpuslice_file_open("absent", false, &file), IO, "No such file");
  FAILS(gpuslice_file_from_descriptor(999, &file), IO, "Bad file descriptor");
  OK(gpuslice_file_open("data", true, &file));

  OK(gpuslice_io_perform(&(gpuslice_io){file, .is_write = true, .pointer = "0123456789", .size = 10}, &count));
  OK(gpuslice_io_perform(&(gpuslice_io){file, .pointer = block, .size = 10, .file_offset = 2}, &count));
  CHECK(count == 8);
  FAILS(gpuslice_io_perform(&(gpuslice_io){file, .pointer = block, .size = 11}, &count), INVALID, "has 10");
  OK(gpuslice_io_register(block, 4));
  FAILS(gpuslice_io_register(block, 4), INVALID, "already");
  FAILS(gpuslice_io_perform(&(gpuslice_io){file, .pointer = block, .size = 5}, &count), INVALID, "has 4");
  OK(gpuslice_io_deregister(block));

  gpuslice_io ios[] = {{file, .buffer = buffer, .size = 4, .file_offset = 6},
                       {file, .buffer = buffer, .size = 4, .buffer_offset = 4},
                       {file, .buffer = buffer, .size = 9}};
  OK(gpuslice_io_submit(ios, 3, &batch));
  CHECK(!gpuslice_batch_wait(batch, 3, -1, &count) && count == 3);
  CHECK(!gpuslice_batch_outcome(batch, 1, &count) && count == 4);
  FAILS(gpuslice_batch_outcome(batch, 2, &count), INVALID, "has 8");
  OK(gpuslice_batch_release(batch));

  gpuslice_io_outcome written, read;
  OK(gpuslice_io_enqueue(&(gpuslice_io){file, .is_write = true, .buffer = buffer, .size = 8, .file_offset = 10}, stream, &written));
  OK(gpuslice_io_enqueue(&(gpuslice_io){file, .pointer = text, .size = 15, .file_offset = 8}, stream, &read));
  OK(gpuslice_file_release(file));
  OK(gpuslice_stream_synchronize(0, stream));
  CHECK(!written.status && written.bytes == 8 && !read.status && read.bytes == 10 && !strcmp(text, "8967890123"));

  gpuslice_traffic traffic;
  CHECK(!gpuslice_io_traffic(&traffic) && traffic.page_cache == 10 + 8 + 8 + 8 + 10);
}
