#include "check.h"

static int gather(const void* batch, size_t bytes, size_t offset, void* all) {
  return bytes > 4 || offset == 8 ? 7 : gpuslice_copy((char*)all + offset, batch, bytes, NULL);
}

static bool is(gpuslice_residency found, gpuslice_kind kind, int card, bool on_host, bool on_device) {
  return found.kind == kind && found.card == card && found.on_host == on_host && found.on_device == on_device;
}

int main(void) {
  gpuslice_resource *pool, *prefetching, *huge;
  gpuslice_residency found;
  void *on_card, *pinned, *view;
  char text[] = "0123456789", gathered[11] = "";
  OK(gpuslice_default_pool(0, &pool));
  OK(gpuslice_prefetching_create(pool, &prefetching));
  OK(gpuslice_huge_pinned_create(0, &huge));
  OK(gpuslice_allocate(prefetching, 11, NULL, &on_card));
  OK(gpuslice_allocate(huge, 11, NULL, &pinned));

  CHECK(!gpuslice_residency_of(on_card, &found) && is(found, GPUSLICE_DEVICE, 0, false, true));
  CHECK(!gpuslice_residency_of(text, &found) && is(found, GPUSLICE_PAGEABLE, -1, true, false));
  CHECK(!gpuslice_residency_of(pinned, &found) && found.kind == GPUSLICE_PINNED && found.on_host);
  CHECK(!gpuslice_residency_joint((const void*[]){text, on_card}, 2, &found) && is(found, GPUSLICE_MIXED, 0, false, false));
  FAILS(gpuslice_residency_joint(NULL, 2, &found), INVALID, "null");
  CHECK(!gpuslice_device_view(on_card, 11, 0, &view) && view == on_card);
  FAILS(gpuslice_device_view(text, 11, 0, &view), INVALID, "pageable");

  OK(gpuslice_copy(on_card, text, 11, NULL));
  OK(gpuslice_zero((char*)on_card + 3, 1, NULL));
  OK(gpuslice_prefetch(on_card, 11, 0, NULL));
  OK(gpuslice_copy(pinned, on_card, 11, NULL));
  OK(gpuslice_card_synchronize(0));
  CHECK(!memcmp(pinned, "012\000456789", 11));
  FAILS(gpuslice_stage(text, 10, pool, 5, 2, NULL, gather, gathered), INVALID, "gave 7 for the batch at 8");
  OK(gpuslice_card_synchronize(0));
  CHECK(!strcmp(gathered, "01234567"));
}
