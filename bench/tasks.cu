// Times task graphs through gpuslice's C interface, and prints Markdown. WITH_STF adds CUDASTF. The argument is the
// repository's folder. Every runner's result is compared with the first's.
#include <cuda_runtime.h>
#include <gpuslice.hpp>
#ifdef WITH_STF
#include <cuda/experimental/stf.cuh>
#endif

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <random>
#include <sstream>

#include "../examples/cholesky.cu"
#include "task_bodies.cu"

using gpuslice::check;
constexpr int THREADS = 256, FLOATS = TILE * TILE, ROUNDS = 5;
enum Body { FACTOR, SOLVE, UPDATE, AVERAGE, SHORT, MEDIUM, LONG, BODIES };
const char* NAMES[] = {"factor", "solve", "update", "average", "linger<0>", "linger<3>", "linger<20>", nullptr};
constexpr int ARGUMENTS[] = {1, 2, 3, 4, 3, 3, 3};

template <auto BODY, class... Pointers> __global__ void alone(Pointers... tiles) { BODY(tiles...); }
using In = const float*;
void* KERNELS[] = {(void*)alone<factor, float*>, (void*)alone<solve, float*, In>, (void*)alone<update, float*, In, In>,
                   (void*)alone<average, float*, In, In, In>, (void*)alone<linger<0>, float*, In, In>,
                   (void*)alone<linger<3>, float*, In, In>, (void*)alone<linger<20>, float*, In, In>};

// It writes its first tile, and reads the others.
struct Task {
  Body body;
  int tiles[4];
};

struct Workload {
  std::string name;
  int tiles;
  std::vector<Task> tasks;
  // For a stencil.
  int width = 0;
};

Workload stencil(int width, int steps, Body body = AVERAGE) {
  Workload made{std::to_string(width) + " wide", 2 * width, {}, width};
  for (int step = 0; step < steps; step++) {
    for (int at = 0, from = step % 2 * width; at < width; at++)
      made.tasks.push_back({body, {width - from + at, from + (at + width - 1) % width, from + at, from + (at + 1) % width}});
  }
  return made;
}

Workload cholesky(int side) {
  Workload made{"Cholesky", side * side};
  for (int k = 0; k < side; k++) {
    made.tasks.push_back({FACTOR, {k * side + k}});
    for (int i = k + 1; i < side; i++) {
      made.tasks.push_back({SOLVE, {i * side + k, k * side + k}});
      for (int j = k + 1; j <= i; j++) made.tasks.push_back({UPDATE, {i * side + j, i * side + k, j * side + k}});
    }
  }
  return made;
}

Workload irregular(int tiles, int count) {
  Workload made{"irregular", tiles};
  std::mt19937 random(0);
  for (int out; count--;) {
    auto other = [&] { return int(out + 1 + random() % (tiles - 1)) % tiles; };
    out = random() % tiles;
    made.tasks.push_back({std::array{SHORT, SHORT, SHORT, MEDIUM, MEDIUM, LONG}[random() % 6], {out, other(), other()}});
  }
  return made;
}

float* memory;
gpuslice_runner* runner;
gpuslice_kernel *kernels[BODIES], *functions[BODIES];
std::vector<float> expected;

float* tile(int number) { return memory + number * FLOATS; }

// The tiles make a diagonally dominant matrix, so that its factors stay finite.
void reset(const Workload& work) {
  std::vector<float> values(work.tiles * FLOATS);
  for (int at = 0, side = std::sqrt(work.tiles); at < values.size(); at++)
    values[at] = at / FLOATS % (side + 1) == 0 && at % FLOATS % (TILE + 1) == 0 ? 2000 : at % 7;
  cudaMemcpy(memory, values.data(), values.size() * sizeof(float), cudaMemcpyDefault);
  cudaDeviceSynchronize();
}

void compare(const Workload& work) {
  std::vector<float> found(work.tiles * FLOATS);
  if (cudaMemcpy(found.data(), memory, found.size() * sizeof(float), cudaMemcpyDefault)) puts("a kernel failed"), exit(1);
  if (expected.empty()) expected = found;
  auto is_close = [](float one, float other) { return std::abs(one - other) <= 1e-3 * (1 + std::abs(one)); };
  if (!std::equal(found.begin(), found.end(), expected.begin(), is_close)) puts("the results differ"), exit(1);
}

template <class Work> double each_task(const Workload& work, Work run) {
  auto start = std::chrono::steady_clock::now();
  run();
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() / work.tasks.size();
}

// Prints the medians of what `measure` gives.
template <class Measure> void cells(const Workload& work, Measure measure) {
  std::vector<double> first, again;
  for (int round = 0; round < ROUNDS; round++) {
    reset(work);
    auto [one, other] = measure();
    first.push_back(one), again.push_back(other);
  }
  for (auto* times : {&first, &again}) {
    std::sort(times->begin(), times->end());
    if (times->front() > 0) printf(" %.0f |", (*times)[ROUNDS / 2]);
  }
  fflush(stdout);
}

gpuslice_graph* build(const Workload& work, bool is_resident) {
  gpuslice_graph* graph;
  check(gpuslice_graph_create(0, &graph));
  gpuslice_argument arguments[4]{};
  gpuslice_task added{is_resident ? GPUSLICE_FUNCTION : GPUSLICE_KERNEL, nullptr, arguments, 0, {1}, {THREADS}};
  for (const Task& task : work.tasks) {
    added.kernel = (is_resident ? functions : kernels)[task.body], added.argument_count = ARGUMENTS[task.body];
    for (int at = 0; at < added.argument_count; at++) {
      arguments[at].kind = at ? GPUSLICE_READ : GPUSLICE_WRITE;
      arguments[at].region = {0, 0, uintptr_t(tile(task.tiles[at])), FLOATS * sizeof(float)};
    }
    check(gpuslice_graph_add(graph, &added));
  }
  return graph;
}

// Back to back. With a folder, each has three diagnostics.
void run(gpuslice_graph* graph, int times, const char* folder = nullptr) {
  std::vector<gpuslice_run*> runs(times);
  for (int at = 0; at < times; at++) {
    std::string prefix = folder ? folder + std::to_string(at) : "";
    gpuslice_settings settings{};
    if (folder) settings.prefix = prefix.c_str(), settings.timeline = "tasks", settings.dependencies = settings.scopes = true;
    check(gpuslice_runner_submit(runner, graph, &settings, &runs[at]));
  }
  for (gpuslice_run* each : runs) check(gpuslice_run_wait(each)), gpuslice_run_release(each);
}

void ours(const Workload& work, bool is_resident) {
  cells(work, [&] {
    gpuslice_graph* graph;
    double first = each_task(work, [&] { run(graph = build(work, is_resident), 1); });
    compare(work);
    double again = is_resident ? each_task(work, [&] { run(graph, 5); }) / 5 : 0;
    gpuslice_graph_release(graph);
    return std::pair{first, again};
  });
}

#ifdef WITH_STF
void stf(const Workload& work) {
  using namespace cuda::experimental::stf;
  cells(work, [&] {
    stream_ctx context;
    std::vector<logical_data<slice<float>>> data;
    for (int at = 0; at < work.tiles; at++) data.push_back(context.logical_data(make_slice(tile(at), FLOATS), data_place::device(0)));
    double first = each_task(work, [&] {
      for (const Task& task : work.tasks) {
        auto add = [&](auto... others) {
          context.cuda_kernel(data[task.tiles[0]].rw(), data[task.tiles[others]].read()...)->*[&](auto out, auto... in) {
            auto kernel = (void (*)(float*, decltype(in.data_handle(), In())...))KERNELS[task.body];
            return cuda_kernel_desc{kernel, 1, THREADS, 0, out.data_handle(), In(in.data_handle())...};
          };
        };
        int count = ARGUMENTS[task.body];
        count == 1 ? add() : count == 2 ? add(1) : count == 3 ? add(1, 2) : add(1, 2, 3);
      }
      context.finalize(), cudaDeviceSynchronize();
    });
    compare(work);
    return std::pair{first, 0.0};
  });
}
#else
void stf(const Workload&) { printf(" |"); }
#endif

// One launch after another on one stream, with no runner.
void bare(const Workload& work) {
  auto launch = [&] {
    for (const Task& task : work.tasks) {
      float* tiles[4];
      void* arguments[4];
      for (int at = 0; at < 4; at++) arguments[at] = &(tiles[at] = tile(task.tiles[at]));
      cudaLaunchKernel(KERNELS[task.body], 1, THREADS, arguments, 0, cudaStreamPerThread);
    }
    cudaDeviceSynchronize();
  };
  cells(work, [&] { return std::pair{each_task(work, launch), 0.0}; }), compare(work);
}

void replay(const Workload& work) {
  if (!work.width) return void(printf(" |"));
  cudaGraph_t graph;
  cudaGraphExec_t ready;
  cudaGraphCreate(&graph, 0);
  std::vector<cudaGraphNode_t> writers(work.tiles);
  for (const Task& task : work.tasks) {
    float* tiles[4];
    void* arguments[4];
    std::vector<cudaGraphNode_t> before;
    for (int at = 0; at < 4; at++) {
      arguments[at] = &(tiles[at] = tile(task.tiles[at]));
      cudaGraphNode_t writer = writers[task.tiles[at]];
      if (at && writer && !std::count(before.begin(), before.end(), writer)) before.push_back(writer);
    }
    cudaKernelNodeParams parameters{KERNELS[task.body], 1, THREADS, 0, arguments};
    cudaGraphAddKernelNode(&writers[task.tiles[0]], graph, before.data(), before.size(), &parameters);
  }
  cudaGraphInstantiate(&ready, graph);
  auto launch = [&](int times) {
    while (times--) cudaGraphLaunch(ready, cudaStreamPerThread);
    cudaDeviceSynchronize();
  };
  cells(work, [&] { return launch(1), compare(work), std::pair{each_task(work, [&] { launch(5); }) / 5, 0.0}; });
}

void set_up(const std::string& root) {
  cudaMalloc(&memory, 1024 * FLOATS * sizeof(float));
  std::stringstream source;
  source << std::ifstream(root + "/examples/cholesky.cu").rdbuf() << std::ifstream(root + "/bench/task_bodies.cu").rdbuf();
  gpuslice_module* module;
  check(gpuslice_module_compile(0, source.str().c_str(), {nullptr, NAMES, THREADS}, &module));
  for (int body = 0; body < BODIES; body++) {
    cudaFunction_t handle;
    cudaGetFuncBySymbol(&handle, KERNELS[body]);
    check(gpuslice_kernel_from_handle(0, handle, NAMES[body], &kernels[body]));
    check(gpuslice_module_kernel(module, NAMES[body], &functions[body]));
  }
  check(gpuslice_runner_create(0, 2, &runner));
}

int main(int, char** arguments) {
  set_up(arguments[1]);
  puts("\n| ns per task | tasks | streams, first | resident, first | resident, again | CUDASTF | CUDA graph, replay | bare launches |");
  puts("| --- | --- | --- | --- | --- | --- | --- | --- |");
  for (const Workload& work : {stencil(1, 4096), stencil(16, 256), stencil(128, 64), cholesky(32), irregular(256, 8000)}) {
    expected.clear(), printf("| %s | %zu |", work.name.c_str(), work.tasks.size());
    ours(work, false), ours(work, true), stf(work), replay(work), bare(work), puts("");
  }
  for (int tasks : {10'000, 100'000, 1'000'000}) {
    Workload work = stencil(128, tasks / 128);
    expected.clear(), printf("| %s | %zu |", work.name.c_str(), work.tasks.size());
    ours(work, false), ours(work, true), puts(" | | |");
  }

  puts("\n| ns per task of 20 µs | plain | with the timeline, the graph and the scopes |\n| --- | --- | --- |");
  for (auto [width, is_resident] : {std::pair{1, false}, {1, true}, {4, false}, {4, true}}) {
    Workload work = stencil(width, 500, LONG);
    gpuslice_graph* graph = build(work, is_resident);
    printf("| %s, %s |", work.name.c_str(), is_resident ? "resident" : "streams");
    auto time = [&](const char* folder) { return each_task(work, [&] { run(graph, 20, folder); }) / 20; };
    cells(work, [&] { return std::pair{time(nullptr), time("diagnostics/")}; }), puts("");
  }
}
