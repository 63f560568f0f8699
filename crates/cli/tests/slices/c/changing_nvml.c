// The simulator's NVML, but with cards that change while they are watched. The file $CARDS_NOW holds the index of a
// card that has fallen off the bus, and the size of the others in MiB, of which the driver reserves 512.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

enum { GPU_IS_LOST = 15 };
struct memory { unsigned version; unsigned long long total, reserved, free, used; };

int nvmlDeviceGetMemoryInfo_v2(long card, struct memory* memory) {
  long lost = -1, size = 0;
  FILE* now = fopen(getenv("CARDS_NOW"), "r");
  if (now && fscanf(now, "%ld %ld", &lost, &size) < 2) size = 0;
  if (now) fclose(now);
  if (card - 1 == lost) return GPU_IS_LOST;
  int (*simulated)(long, struct memory*) = dlsym(dlopen("libcuda.so", RTLD_NOW), __func__);
  int status = simulated(card, memory);
  if (size) *memory = (struct memory){memory->version, size << 20, 512 << 20, (size - 512) << 20, 0};
  return status;
}
