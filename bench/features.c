// Does one feature twice through the C interface, for interfaces.py, and prints the seconds of each time.
#include <gpuslice.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define CHECK(call) do { if (call) fprintf(stderr, "%s\n", gpuslice_last_error()), exit(1); } while (0)

enum { ITEM = 1000, ROWS = 999 };
static const char SOURCE[] = "__device__ void add(char* x, const char* y) { x[threadIdx.x] += y[threadIdx.x]; }";

static size_t count;
static char *memory, input[4096], output[4096];
static gpuslice_resource* pool;
static gpuslice_runner* runner;
static gpuslice_kernel* add;
static gpuslice_graph* graph;

// Visits each number below `end` once.
static size_t scattered(size_t at, size_t end) { return at * 7919 % end; }

static void allocate(void) {
  void** blocks = malloc(count * sizeof(void*));
  for (size_t at = 0; at < count; at++) CHECK(gpuslice_allocate(pool, 1 + scattered(at, 9000), NULL, blocks + at));
  for (size_t step = 0, at; step < count; step++) {
    at = scattered(step, count);
    CHECK(gpuslice_deallocate(pool, blocks[at], 1 + scattered(at, 9000), NULL));
  }
  free(blocks);
}

static void residency(void) {
  gpuslice_residency found;
  for (size_t at = 0; at < count; at++) CHECK(gpuslice_residency_of(memory + scattered(at, count) * ITEM, &found));
}

static void move(bool is_write) {
  gpuslice_io io = {.is_write = is_write, .pointer = memory, .size = count * ITEM, .file_offset = 13};
  size_t moved;
  CHECK(gpuslice_file_open(is_write ? output : input, is_write, &io.file) || gpuslice_io_perform(&io, &moved));
  CHECK(gpuslice_file_release(io.file));
}

static void read_one(void) { move(false); }
static void write_one(void) { move(true); }

static void reads(void) {
  gpuslice_io* ios = malloc(count * sizeof(gpuslice_io));
  gpuslice_file* file;
  gpuslice_batch* batch;
  size_t done;
  CHECK(gpuslice_file_open(input, false, &file));
  for (size_t at = 0; at < count; at++)
    ios[at] = (gpuslice_io){file, .pointer = memory, .size = ITEM, .file_offset = scattered(at, count) * ITEM, .buffer_offset = at * ITEM};
  CHECK(gpuslice_io_submit(ios, count, &batch) || gpuslice_batch_wait(batch, count, -1, &done));
  for (size_t at = 0; at < count; at++) CHECK(gpuslice_batch_outcome(batch, at, &done));
  CHECK(gpuslice_batch_release(batch) || gpuslice_file_release(file));
  free(ios);
}

static gpuslice_region row(size_t at) { return (gpuslice_region){0, 0, (uintptr_t)memory + scattered(at, ROWS) * ITEM, ITEM}; }

static void tasks(void) {
  gpuslice_run* run;
  CHECK(gpuslice_graph_create(0, &graph));
  for (size_t at = 0; at < count; at++) {
    gpuslice_argument arguments[] = {{GPUSLICE_WRITE, row(at)}, {GPUSLICE_READ, row(at / 3)}};
    CHECK(gpuslice_graph_add(graph, &(gpuslice_task){add ? GPUSLICE_FUNCTION : GPUSLICE_FILL, add, arguments, add ? 2 : 1, .fill = 1}));
  }
  CHECK(gpuslice_runner_submit(runner, graph, NULL, &run) || gpuslice_run_wait(run) || gpuslice_run_release(run));
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int, char** arguments) {
  struct { const char* name; void (*work)(void); } features[] = {
      {"allocate", allocate}, {"residency", residency}, {"read", read_one}, {"write", write_one},
      {"reads", reads},       {"fills", tasks},         {"functions", tasks}}, *feature = features;
  while (strcmp(feature->name, arguments[1]))
    if (++feature == features + sizeof features / sizeof *features) return fprintf(stderr, "no such feature\n"), 2;
  count = atol(arguments[2]);
  snprintf(input, sizeof input, "%s/%zu.safetensors", arguments[3], count);
  snprintf(output, sizeof output, "%s/out", arguments[3]);
  CHECK(gpuslice_default_pool(0, &pool) || gpuslice_allocate(pool, (count > ROWS ? count : ROWS) * ITEM, NULL, (void**)&memory));
  if (feature->work == tasks) CHECK(gpuslice_runner_create(0, 2, &runner));
  if (!strcmp(feature->name, "functions")) {
    gpuslice_module* module;
    CHECK(gpuslice_module_compile(0, SOURCE, (gpuslice_entries){NULL, (const char*[]){"add", NULL}, 256}, &module));
    CHECK(gpuslice_module_kernel(module, "add", &add));
  }
  for (int round = 0; round < 2; round++) {
    double start = now();
    feature->work();
    printf("%.9f\n", now() - start);
    if (graph) CHECK(gpuslice_graph_release(graph));
  }
}
