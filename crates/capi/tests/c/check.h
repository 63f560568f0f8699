#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpuslice.h"

#define MIB ((size_t)1 << 20)
#define CHECK(condition) \
  ((condition) ? (void)0 : (printf("line %d: %s\n%s\n", __LINE__, #condition, gpuslice_last_error()), fflush(NULL), _Exit(1)))
#define OK(call) CHECK((call) == GPUSLICE_OK)
#define FAILS(call, status, words) CHECK((call) == GPUSLICE_##status && strstr(gpuslice_last_error(), words))

static inline gpuslice_usage usage(gpuslice_resource* pool) {
  gpuslice_usage found;
  OK(gpuslice_pool_usage(pool, &found));
  return found;
}
