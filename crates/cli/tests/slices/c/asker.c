// Asks the recorded runtime how much memory there is. Each line of input is a command, and gets one line in reply: a
// status, then numbers.
#include <stdio.h>

#include "recorded_runtime.h"

enum { HBM = 2, UNTOUCHED = 12345 };

static void query(enum entry entry, uint32_t type, int give_free, int give_total) {
  size_t outputs[] = {UNTOUCHED, UNTOUCHED}, *free = give_free ? outputs : 0, *total = give_total ? outputs + 1 : 0;
  record = (struct record){0};
  int32_t status = entry == UNTYPED ? rtMemGetInfo(free, total) : (entry == EX ? rtMemGetInfoEx : rtsMemGetInfo)(type, free, total);
  printf("%d %zu %zu %u %u %u %u %d %u %u %u\n", status, outputs[0], outputs[1], record.queries[EX], record.queries[RTS],
         record.queries[UNTYPED], record.type, record.free == free && record.total == total, record.device_questions,
         record.selections, record.core_limit_calls);
}

int main(void) {
  for (char line[256]; fgets(line, sizeof line, stdin); fflush(stdout)) {
    int a, b, c, d;
    void* address;
    size_t bytes;
    if (sscanf(line, "query %d %d %d %d", &a, &b, &c, &d) == 4) query(a, b, c, d);
    else if (sscanf(line, "take %d %zu", &a, &bytes) == 2) printf("%d\n", rtSetDevice(a) ?: rtMalloc(&address, bytes, HBM, 0));
    else if (sscanf(line, "device %d %d", &script.device_status, &script.device) == 2) puts("0");
    else puts(sscanf(line, "native %d %zu %zu", &script.query_status, &script.free, &script.total) == 3 ? "0" : "-1");
  }
}
