#include "check.h"

#include <unistd.h>

static int note(const uint64_t* arguments, void* seen) {
  *(uint32_t*)seen = *(uint32_t*)arguments[0];
  return arguments[1] == 13 ? 7 : 0;
}

int main(void) {
  gpuslice_module* module;
  gpuslice_kernel* mix;
  gpuslice_graph* graph;
  gpuslice_runner* runner;
  gpuslice_run* run;
  gpuslice_region ones, sum, out, salt;
  uint32_t results[2] = {0}, seen = 0;
  OK(gpuslice_module_load(0, KERNELS, strlen(KERNELS), &module));
  FAILS(gpuslice_module_kernel(module, "absent", &mix), INVALID, "no kernel \"absent\"");
  OK(gpuslice_module_kernel(module, "mix", &mix));
  OK(gpuslice_module_release(module));
  OK(gpuslice_graph_create(0, &graph));
  OK(gpuslice_graph_parameter(graph, "out", 4, &out));
  OK(gpuslice_graph_scalar_parameter(graph, "salt", &salt));
  OK(gpuslice_graph_enter_scope(graph, "inner"));
  OK(gpuslice_graph_temporary(graph, 4, &ones));
  OK(gpuslice_graph_temporary(graph, 4, &sum));
  gpuslice_argument mixed[] = {{GPUSLICE_WRITE, sum}, {GPUSLICE_READ, ones}, {GPUSLICE_READ, ones}, {GPUSLICE_SCALAR, salt}};
  gpuslice_argument copied[] = {{GPUSLICE_WRITE, out}, {GPUSLICE_READ, sum}}, noted[] = {{GPUSLICE_READ, out}, mixed[3]};
  gpuslice_task tasks[] = {
      {GPUSLICE_FILL, NULL, &(gpuslice_argument){GPUSLICE_WRITE, ones}, 1, .fill = 1},
      {GPUSLICE_FILL, NULL, mixed, 1},
      {GPUSLICE_KERNEL, mix, mixed, 4, {1}, {1}},
      {GPUSLICE_COPY, NULL, copied, 2},
      {GPUSLICE_HOST, NULL, noted, 2, .host = note, .user = &seen, .name = "note"},
  };
  for (int at = 0; at < 5; at++) OK(gpuslice_graph_add(graph, tasks + at));
  OK(gpuslice_graph_leave_scope(graph));
  FAILS(gpuslice_graph_add(graph, tasks), INVALID, "after the end of its scope \"inner\"");
  FAILS(gpuslice_graph_add(graph, &(gpuslice_task){9}), INVALID, "no kind of work");

  OK(gpuslice_runner_create(0, 2, &runner));
  FAILS(gpuslice_runner_submit(runner, graph, NULL, &run), INVALID, "is not given");
  remove("out/run.scopes.json");
  for (int at = 0; at < 2; at++) {
    gpuslice_binding bindings[] = {{"out", {GPUSLICE_WRITE, {0, 0, (uintptr_t)(results + at), 4}}},
                                   {"salt", {GPUSLICE_INTEGER, .integer = 12 + at}}};
    OK(gpuslice_runner_submit(runner, graph, &(gpuslice_settings){bindings, 2, .prefix = "out/run", .scopes = at}, &run));
    if (at) FAILS(gpuslice_run_wait(run), TASK, "\"note\" failed"); else OK(gpuslice_run_wait(run));
    CHECK(results[at] == 12 * 0x01010101 + 12 + at && seen == results[at] && access("out/run.scopes.json", F_OK) == at - 1);
    OK(gpuslice_run_release(run));
  }
  OK(gpuslice_graph_release(graph));
  OK(gpuslice_runner_release(runner));
}
