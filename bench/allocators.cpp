// Times allocators through their C or C++ interfaces, and prints a Markdown row for each. WITH_RMM and WITH_TORCH add peers.
#include <cuda_runtime.h>
#include <gpuslice.h>
#ifdef WITH_RMM
#include <rmm/mr/arena_memory_resource.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>
#endif
#ifdef WITH_TORCH
#include <c10/cuda/CUDACachingAllocator.h>
#endif

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <thread>
#include <vector>

constexpr size_t MIB = 1 << 20, RESERVE = 12 * 1024 * MIB;
constexpr int MOST_THREADS = 8, ROUNDS = 3;

#define CHECK(call) do { if (call) fprintf(stderr, "%s failed\n", #call), exit(1); } while (0)

template <class Work> double nanoseconds(Work work) {
  auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
}

struct Block {
  void* address;
  size_t bytes;
};

struct Shape {
  int threads, live, replacements;
  size_t largest;
};

// Each thread has a stream, and replaces random blocks of its own with new ones. Sizes are log-uniform from 256 bytes.
// Gives the time of one allocation or free in the slowest thread, in the last round.
template <class Take, class Give> double churn(Shape shape, Take take, Give give) {
  static cudaStream_t streams[MOST_THREADS];
  std::vector<double> times(shape.threads);
  std::vector<std::thread> threads;
  std::atomic<int> arrivals{0};
  auto work = [&](int number) {
    CHECK(cudaSetDevice(0));
    if (!streams[number]) CHECK(cudaStreamCreateWithFlags(&streams[number], cudaStreamNonBlocking));
    cudaStream_t stream = streams[number];
    std::mt19937_64 random(number);
    auto size = [&] { return size_t(std::exp2(std::uniform_real_distribution<>(8, std::log2(shape.largest))(random))); };
    std::vector<Block> held(shape.live);
    for (Block& block : held) block.bytes = size(), block.address = take(block.bytes, stream);
    for (int round = 1; round <= ROUNDS; round++) {
      std::vector<std::pair<int, size_t>> script(shape.replacements);
      for (auto& step : script) step = {random() % shape.live, size()};
      for (arrivals++; arrivals < round * shape.threads;) std::this_thread::yield();
      times[number] = nanoseconds([&] {
        for (auto [at, bytes] : script) give(held[at], stream), held[at] = {take(bytes, stream), bytes};
      });
    }
    for (Block block : held) give(block, stream);
  };
  for (int number = 0; number < shape.threads; number++) threads.emplace_back(work, number);
  for (std::thread& thread : threads) thread.join();
  CHECK(cudaDeviceSynchronize());
  return *std::max_element(times.begin(), times.end()) / (2 * shape.replacements);
}

template <class Take, class Give> void row(const char* name, int replacements, Take take, Give give) {
  printf("| %s |", name);
  for (Shape shape : {Shape{1, 100, replacements, 16 * MIB}, {1, 10000, replacements, 4 * MIB},
                      {1, 100000, replacements / 10, MIB / 4}, {MOST_THREADS, 100, replacements, 16 * MIB}})
    printf(" %.0f |", churn(shape, take, give));
  printf("\n"), fflush(stdout);
}

template <bool LASTING> void gpuslice_row(const char* name, size_t initial) {
  auto mark = [](void* stream) { return LASTING ? gpuslice_lasting(stream) : stream; };
  gpuslice_resource* pool;
  CHECK(gpuslice_pool_create(0, initial, 0, &pool));
  auto take = [&](size_t bytes, cudaStream_t stream) {
    void* address;
    CHECK(gpuslice_allocate(pool, bytes, mark(stream), &address));
    return address;
  };
  row(name, 200000, take, [&](Block block, cudaStream_t stream) { CHECK(gpuslice_deallocate(pool, block.address, block.bytes, mark(stream))); });
  gpuslice_resource_release(pool);
}

#ifdef WITH_RMM
template <class Resource> void rmm_row(const char* name) {
  rmm::mr::cuda_memory_resource plain;
  Resource resource{plain, RESERVE};
  row(name, 20000, [&](size_t bytes, cudaStream_t stream) { return resource.allocate(cuda::stream_ref{stream}, bytes, 256); },
      [&](Block block, cudaStream_t stream) { resource.deallocate(cuda::stream_ref{stream}, block.address, block.bytes, 256); });
}
#endif

void residency_rows() {
  constexpr int CALLS = 200000;
  gpuslice_resource* pool;
  void *pooled, *plain, *pinned;
  CHECK(gpuslice_pool_create(0, 0, 0, &pool) || gpuslice_allocate(pool, MIB, nullptr, &pooled));
  CHECK(cudaMalloc(&plain, MIB) || cudaMallocHost(&pinned, MIB));
  printf("\n| residency, ns | gpuslice | `cudaPointerGetAttributes` |\n| --- | --- | --- |\n");
  for (auto [name, address] : {std::pair{"from the pool", pooled}, {"plain", plain}, {"pinned", pinned}, {"pageable", malloc(MIB)}}) {
    gpuslice_residency found;
    cudaPointerAttributes attributes;
    double ours = nanoseconds([&] { for (int call = 0; call < CALLS; call++) CHECK(gpuslice_residency_of(address, &found)); });
    double theirs = nanoseconds([&] { for (int call = 0; call < CALLS; call++) CHECK(cudaPointerGetAttributes(&attributes, address)); });
    printf("| %s | %.1f | %.1f |\n", name, ours / CALLS, theirs / CALLS);
  }
}

void pinned_row() {
  constexpr size_t BYTES = 2048 * MIB;
  gpuslice_resource* pool;
  void *pooled, *plain;
  CHECK(gpuslice_pinned_pool_create(0, 0, 0, &pool));
  double ours = nanoseconds([&] { CHECK(gpuslice_allocate(pool, BYTES, nullptr, &pooled)); });
  double theirs = nanoseconds([&] { CHECK(cudaMallocHost(&plain, BYTES)); });
  printf("\n| new pinned memory, GB/s | the pinned pool | `cudaMallocHost` |\n| --- | --- | --- |\n");
  printf("| 2 GiB | %.1f | %.1f |\n", BYTES / ours, BYTES / theirs);
}

int main() {
  printf("\n| ns for an allocation or a free | 100 live | 10,000 live | 100,000 live | 8 threads |\n| --- | --- | --- | --- | --- |\n");
  gpuslice_row<false>("gpuslice, 12 GiB at first", RESERVE);
  gpuslice_row<false>("gpuslice, empty at first", 0);
  gpuslice_row<true>("gpuslice, 12 GiB, lasting streams", RESERVE);
#ifdef WITH_RMM
  rmm_row<rmm::mr::pool_memory_resource>("RMM pool");
  rmm_row<rmm::mr::arena_memory_resource>("RMM arena");
#endif
  cudaMemPool_t drivers;
  uint64_t keep = UINT64_MAX;
  CHECK(cudaDeviceGetDefaultMemPool(&drivers, 0) || cudaMemPoolSetAttribute(drivers, cudaMemPoolAttrReleaseThreshold, &keep));
  auto take_async = [](size_t bytes, cudaStream_t stream) {
    void* address;
    CHECK(cudaMallocAsync(&address, bytes, stream));
    return address;
  };
  row("`cudaMallocAsync`", 10000, take_async, [](Block block, cudaStream_t stream) { CHECK(cudaFreeAsync(block.address, stream)); });
#ifdef WITH_TORCH
  namespace caching = c10::cuda::CUDACachingAllocator;
  caching::init(1);
  row("PyTorch caching", 20000, caching::raw_alloc_with_stream, [](Block block, cudaStream_t) { caching::raw_delete(block.address); });
#endif
  residency_rows();
  pinned_row();
}
