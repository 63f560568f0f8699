// A stand-in for CANN's libruntime.so that answers from a script, and records its calls. It has two cards.
#include "recorded_runtime.h"

#include <string.h>

enum { NULL_OUTPUT = 101, BAD_DEVICE = 107001 };
#define ALL_CORES {20, 40}

struct script script;
struct record record;
static const uint32_t physical[] = {7, 3}, all_cores[] = ALL_CORES;
static uint32_t cores[][2] = {ALL_CORES, ALL_CORES};

// It writes its outputs even when it fails, so that a test can see that they are left alone.
static int32_t answer(enum entry entry, uint32_t type, size_t* free, size_t* total) {
  record.queries[entry]++;
  record.type = type, record.free = free, record.total = total;
  if (!free || !total) return NULL_OUTPUT;
  *free = script.free, *total = script.total;
  return script.query_status;
}

int32_t rtMemGetInfoEx(uint32_t type, size_t* free, size_t* total) { return answer(EX, type, free, total); }
int32_t rtMemGetInfo(size_t* free, size_t* total) { return answer(UNTYPED, 0, free, total); }

// Through the PLT, and so through a preloaded library once more.
int32_t rtsMemGetInfo(uint32_t type, size_t* free, size_t* total) {
  record.queries[RTS]++;
  return rtMemGetInfoEx(type, free, total);
}

int32_t rtMalloc(void** address, uint64_t bytes, uint32_t type, uint16_t module) {
  static uint64_t next = (uint64_t)1 << 44;
  *address = (void*)next;
  next += bytes;
  return 0;
}

int32_t rtFree(void* address) { return 0; }

// It writes a valid device even when it fails.
int32_t rtGetDevice(int32_t* device) {
  record.device_questions++;
  *device = script.device;
  return script.device_status;
}

int32_t rtGetDevicePhyIdByIndex(uint32_t device, uint32_t* id) {
  return device > 1 ? BAD_DEVICE : (*id = physical[device], 0);
}

// Each card has one context, whose handle is the card's number plus one.
int32_t rtCtxGetCurrent(void** context) { return *context = (void*)(intptr_t)(script.device + 1), 0; }
static int32_t select_device(int32_t device) { return record.selections++, script.device = device, 0; }
int32_t rtSetDevice(int32_t device) { return select_device(device); }
int32_t rtsSetDevice(int32_t device) { return select_device(device); }
int32_t aclrtSetDevice(int32_t device) { return select_device(device); }
int32_t rtCtxSetCurrent(void* context) { return select_device((intptr_t)context - 1); }

static uint32_t* limits_of(int32_t device) { return record.core_limit_calls++, cores[device]; }

#define CORE_LIMITS(prefix, Holder, parameter, device) \
  int32_t prefix##Get##Holder##ResLimit(parameter, uint32_t kind, uint32_t* count) { \
    return *count = limits_of(device)[kind], 0; \
  } \
  int32_t prefix##Set##Holder##ResLimit(parameter, uint32_t kind, uint32_t count) { \
    return limits_of(device)[kind] = count, 0; \
  } \
  int32_t prefix##Reset##Holder##ResLimit(parameter) { return memcpy(limits_of(device), all_cores, sizeof all_cores), 0; }

CORE_LIMITS(rts, Device, int32_t device, device)
CORE_LIMITS(aclrt, Device, int32_t device, device)
CORE_LIMITS(rts, Stream, void* stream, script.device)
CORE_LIMITS(aclrt, Stream, void* stream, script.device)
