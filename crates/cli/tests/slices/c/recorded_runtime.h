// What a test tells the stand-in for CANN's runtime, and what that has seen.
#include <stddef.h>
#include <stdint.h>

extern struct script {
  int32_t query_status, device_status, device;
  size_t free, total;
} script;

extern struct record {
  // Calls of each query, in the order of `enum entry`, and the arguments that the last one was answered for.
  unsigned queries[3], type;
  size_t *free, *total;
  unsigned device_questions, selections, core_limit_calls;
} record;

enum entry { EX, RTS, UNTYPED };

int32_t rtMemGetInfoEx(uint32_t type, size_t* free, size_t* total);
int32_t rtsMemGetInfo(uint32_t type, size_t* free, size_t* total);
int32_t rtMemGetInfo(size_t* free, size_t* total);
int32_t rtMalloc(void** address, uint64_t bytes, uint32_t type, uint16_t module);
int32_t rtSetDevice(int32_t device);
