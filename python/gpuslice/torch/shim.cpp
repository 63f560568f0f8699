// PyTorch's allocator interface over the cards' default pools.
//
// The native allocator stays behind it, and keeps what only it can serve: private pools (graphs, graph trees, MemPool),
// external streams, which may be destroyed before their tensors, and all tensors made while history is recorded.

#include <c10/core/impl/GPUTrace.h>
#include <c10/util/flat_hash_map.h>

#include <deque>
#include <mutex>
#include <optional>

#include "books.h"
#include "forwarding.h"
#include "pools.h"

namespace gpuslice {
namespace {

using c10::CachingAllocator::format_size;
using c10::cuda::CUDAStream;

struct Block {
  DeviceIndex card;
  // Null for a block of the pool.
  c10::DeleterFnPtr native_deleter;
  size_t bytes;
  cudaStream_t stream;
};

struct Route {
  DeviceIndex card;
  MempoolId_t private_pool;
  std::function<bool(cudaStream_t)> takes;
};

struct Card {
  // Null until the card is used, so that the others get no context.
  std::atomic<const Pool*> pool{nullptr};
  std::atomic<bool> has_spare_pool{false};
  size_t allowed = SIZE_MAX;
  Books books;
};

void delete_block(void* address);

// The id of an external stream is its handle.
bool lasts(CUDAStream stream) { return stream.id() == 0 || stream.id() != reinterpret_cast<intptr_t>(stream.stream()); }

class Shim final : public Forwarding {
 public:
  Shim(CUDAAllocator* native, const Pools& pools) : Forwarding(native), pools(pools) {}

  std::string name() override { return "gpuslice"; }

  void init(int count) override {
    while (cards.size() < size_t(count)) cards.emplace_back();
    native->init(count);
  }

  // One deleter serves both allocators, because graph trees compare deleters.
  c10::DeleterFnPtr raw_deleter() const override { return delete_block; }

  c10::DataPtr allocate(size_t bytes) override {
    CUDAStream stream = c10::cuda::getCurrentCUDAStream();
    void* address = take(bytes, stream.device_index(), stream, lasts(stream));
    return {address, address, delete_block, stream.device()};
  }

  void* raw_alloc(size_t bytes) override { return allocate(bytes).release_context(); }

  void* raw_alloc_with_stream(size_t bytes, cudaStream_t stream) override {
    CUDAStream current = c10::cuda::getCurrentCUDAStream();
    return take(bytes, current.device_index(), stream, !stream || (stream == current.stream() && lasts(current)));
  }

  void raw_delete(void* address) override {
    if (!address) return;
    Block block = forget(address);
    if (block.native_deleter) {
      block.native_deleter(address);
      follow(block.card);
      return;
    }
    announce(address, block.card, -rounded(block.bytes));
    // This runs in destructors, where an exception would end the process.
    if (pools.free(cards[block.card].pool, address, block.stream) != Status::Done) {
      TORCH_WARN("gpuslice could not free a tensor: ", pools.error());
    }
  }

  using CUDAAllocator::recordStream;
  void recordStream(const c10::DataPtr& data, CUDAStream stream) override {
    if (!data || data.get_deleter() != delete_block) return;
    Block block = find(data.get());
    if (block.native_deleter) {
      // Without a context, this frees nothing.
      native->recordStream(c10::DataPtr(data.get(), nullptr, block.native_deleter, data.device()), stream);
    } else if (stream.device_index() != block.card || stream.stream() != block.stream) {
      record_use(data.get(), block.card, stream);
    }
  }

  void emptyCache(MempoolId_t private_pool) override {
    native->emptyCache(private_pool);
    if (private_pool != MempoolId_t{0, 0} || may_be_capturing()) return;
    for (DeviceIndex card = 0; size_t(card) < cards.size(); card++) trim(card);
  }

  void cacheInfo(DeviceIndex card, size_t* largest) override {
    native->cacheInfo(card, largest);
    Usage held = usage(card);
    *largest += held.reserved - std::min(held.live, held.reserved);
  }

  void setMemoryFraction(double fraction, DeviceIndex card) override {
    native->setMemoryFraction(fraction, card);
    limit(card, open(card), fraction);
  }

  void beginAllocateToPool(DeviceIndex card, MempoolId_t id, std::function<bool(cudaStream_t)> takes) override {
    native->beginAllocateToPool(card, id, takes);
    std::lock_guard held(lock);
    routes.push_back({card, id, std::move(takes)});
  }

  void endAllocateToPool(DeviceIndex card, MempoolId_t id) override {
    native->endAllocateToPool(card, id);
    std::lock_guard held(lock);
    auto is_it = [&](const Route& route) { return route.card == card && route.private_pool == id; };
    if (auto route = std::find_if(routes.begin(), routes.end(), is_it); route != routes.end()) routes.erase(route);
  }

  void setUseOnOOM(DeviceIndex card, MempoolId_t id, bool use) override {
    native->setUseOnOOM(card, id, use);
    if (use) cards[card].has_spare_pool = true;
  }

  CheckpointDelta setCheckpointPoolState(DeviceIndex card, std::shared_ptr<AllocatorState> state) override {
    CheckpointDelta delta = native->setCheckpointPoolState(card, std::move(state));
    follow(card);
    std::lock_guard held(lock);
    for (void* address : delta.ptrs_freed) blocks.erase(address);
    for (c10::DataPtr& data : delta.dataptrs_allocd) {
      blocks[data.get()] = {card, data.get_deleter(), 0, nullptr};
      TORCH_INTERNAL_ASSERT(data.compare_exchange_deleter(data.get_deleter(), delete_block));
    }
    return delta;
  }

  void recordHistory(bool enabled, CreateContextFn recorder, size_t most, RecordContext when, bool clear,
                     const std::vector<std::string>& skipped) override {
    native->recordHistory(enabled, recorder, most, when, clear, skipped);
    records_history = enabled;
  }

  void attachOutOfMemoryObserver(OutOfMemoryObserver observer) override {
    std::lock_guard held(lock);
    observers.push_back(std::move(observer));
  }

  DeviceStats getDeviceStats(DeviceIndex card) override {
    follow(card);
    std::lock_guard held(lock);
    return cards[card].books.report();
  }

  void resetAccumulatedStats(DeviceIndex card) override {
    native->resetAccumulatedStats(card);
    follow(card);
    std::lock_guard held(lock);
    cards[card].books.reset_totals();
  }

  void resetPeakStats(DeviceIndex card) override {
    native->resetPeakStats(card);
    if (const Pool* pool = cards[card].pool) check(pools.reset_peaks(pool));
    follow(card);
    std::lock_guard held(lock);
    cards[card].books.reset_peaks();
  }

  void* getBaseAllocation(void* address, size_t* bytes) override {
    Block block = find(address);
    if (block.native_deleter) return native->getBaseAllocation(address, bytes);
    Chunk chunk = export_chunk(address, block.card).first;
    if (bytes) *bytes = chunk.bytes;
    return chunk.base;
  }

  ShareableHandle shareIpcHandle(void* address) override {
    Block block = find(address);
    if (block.native_deleter) return native->shareIpcHandle(address);
    // The receiver's native allocator opens a handle of exactly this length as CUDA's own.
    auto [chunk, handle] = export_chunk(address, block.card);
    return {static_cast<char*>(address) - static_cast<char*>(chunk.base), handle};
  }

  void enablePeerAccess(DeviceIndex user, DeviceIndex owner) override {
    native->enablePeerAccess(user, owner);
    check(pools.share_with(open(owner), user));
  }

  cudaError_t memcpyAsync(void* to, int to_card, const void* from, int from_card, size_t bytes, cudaStream_t stream,
                          bool are_peers) override {
    // Between cards that are not peers, only this call copies mapped pages.
    if (!are_peers && to_card != from_card) return cudaMemcpyPeerAsync(to, to_card, from, from_card, bytes, stream);
    return native->memcpyAsync(to, to_card, from, from_card, bytes, stream, are_peers);
  }

 private:
  void check(Status status) const { TORCH_CHECK(status == Status::Done, "gpuslice: ", pools.error()); }

  const Pool* open(DeviceIndex card) {
    TORCH_CHECK(size_t(card) < cards.size(), "gpuslice: PyTorch has not started CUDA on card ", int(card));
    const Pool* pool = cards[card].pool;
    if (pool) return pool;
    c10::DeviceGuard on_card({c10::kCUDA, card});
    // Libraries expect a current context after the first tensor, as cudaMalloc leaves one.
    C10_CUDA_CHECK(cudaSetDevice(card));
    check(pools.open(card, &pool));
    // PyTorch's settings can give a fraction too.
    if (double fraction = native->getMemoryFraction(card); fraction < 1) limit(card, pool, fraction);
    return cards[card].pool = pool;
  }

  void limit(DeviceIndex card, const Pool* pool, double fraction) {
    size_t allowed = fraction < 1 ? size_t(fraction * getMemoryInfo(card).second) : SIZE_MAX;
    check(pools.set_maximum(pool, allowed));
    std::lock_guard held(lock);
    cards[card].allowed = allowed;
  }

  void* take(size_t bytes, DeviceIndex card, cudaStream_t stream, bool stream_lasts) {
    if (bytes == 0) return nullptr;
    const Pool* pool = open(card);
    std::unique_lock held(lock);
    auto takes_it = [&](const Route& route) { return route.card == card && route.takes(stream); };
    bool is_private = std::any_of(routes.begin(), routes.end(), takes_it);
    size_t allowed = cards[card].allowed, allocated = cards[card].books.allocated();
    held.unlock();
    if (bytes > allowed - std::min(allocated, allowed)) {
      refuse(bytes, card, "The memory fraction allows " + format_size(allowed) + ".");
    }
    if (is_private || !stream_lasts || records_history || !native->isEnabled()) return take_native(bytes, card, stream);

    void* address = nullptr;
    Status status = pools.allocate(pool, rounded(bytes), stream, &address);
    if (status == Status::OutOfMemory) {
      release_native(card);
      status = pools.allocate(pool, rounded(bytes), stream, &address);
    }
    if (status == Status::OutOfMemory) {
      if (cards[card].has_spare_pool) return take_native(bytes, card, stream);
      refuse(bytes, card, std::string("The pool says: ") + pools.error());
    }
    check(status);
    held.lock();
    blocks[address] = {card, nullptr, bytes, stream};
    cards[card].books.count(bytes, 1);
    held.unlock();
    announce(address, card, rounded(bytes));
    return address;
  }

  void* take_native(size_t bytes, DeviceIndex card, cudaStream_t stream) {
    // The native allocator's rounding would wrap around.
    if (bytes > SIZE_MAX / 16) refuse(bytes, card, "No card is that large.");
    void* address;
    try {
      address = native->raw_alloc_with_stream(bytes, stream);
    } catch (const c10::OutOfMemoryError&) {
      // Not may_be_capturing(): a private pool outside a capture must still get the pool's free memory.
      cudaStreamCaptureStatus capture;
      C10_CUDA_CHECK(cudaStreamIsCapturing(stream, &capture));
      if (capture == cudaStreamCaptureStatusNone) trim(card);
      try {
        address = native->raw_alloc_with_stream(bytes, stream);
      } catch (const c10::OutOfMemoryError&) {
        refuse(bytes, card, "It was asked of PyTorch's own allocator, which serves graphs and external streams.");
      }
    }
    follow(card);
    std::lock_guard held(lock);
    blocks[address] = {card, native->raw_deleter(), bytes, stream};
    return address;
  }

  void release_native(DeviceIndex card) {
    // These collect the tensors that other processes have finished with.
    auto* collectors = c10::FreeCudaMemoryCallbacksRegistry();
    for (const auto& name : collectors->Keys()) collectors->Create(name)->Execute();
    if (!may_be_capturing()) native->emptyCache();
    follow(card);
    std::lock_guard held(lock);
    cards[card].books.count_retry();
  }

  // Giving memory back may wait for the card, which would spoil a capture.
  bool may_be_capturing() {
    std::lock_guard held(lock);
    return !routes.empty();
  }

  void trim(DeviceIndex card) {
    const Pool* pool = cards[card].pool;
    if (!pool) return;
    follow(card);
    check(pools.trim(pool));
    follow(card);
  }

  [[noreturn]] void refuse(size_t bytes, DeviceIndex card, const std::string& cause) {
    auto [free, total] = getMemoryInfo(card);
    follow(card);
    std::unique_lock held(lock);
    cards[card].books.count_failure();
    size_t allocated = cards[card].books.allocated(), reserved = cards[card].books.reserved();
    size_t allowed = std::min(cards[card].allowed, total);
    auto to_tell = observers;
    held.unlock();
    c10::reportOutOfMemoryToProfiler(bytes, allocated, reserved, {c10::kCUDA, card});
    for (const auto& observer : to_tell) observer(card, bytes, allowed, free);
    // Libraries that retry with a smaller batch look for the first words.
    C10_THROW_ERROR(OutOfMemoryError,
                    c10::str("CUDA out of memory. Tried to allocate ", format_size(bytes), " on GPU ", int(card),
                             ", where tensors hold ", format_size(allocated), " and ", format_size(free), " of ",
                             format_size(total), " is free. ", cause));
  }

  void record_use(void* address, DeviceIndex card, CUDAStream stream) {
    if (stream.device_index() == card) return check(pools.record_use(cards[card].pool, address, stream.stream()));
    // A pool knows only its own card's streams.
    std::lock_guard held(lock);
    auto& users = foreign_users[address];
    if (std::find(users.begin(), users.end(), stream) == users.end()) users.push_back(stream);
  }

  Block find(void* address) {
    std::lock_guard held(lock);
    return entry(address)->second;
  }

  // Takes a block out of the books, and puts its stream behind the other cards' streams that use it.
  Block forget(void* address) {
    std::unique_lock held(lock);
    auto found = entry(address);
    Block block = found->second;
    blocks.erase(found);
    if (!block.native_deleter) cards[block.card].books.count(block.bytes, -1);
    if (foreign_users.empty()) return block;
    auto users = foreign_users.extract(address);
    held.unlock();
    if (users) {
      for (CUDAStream user : users.mapped()) order_after(block, user);
    }
    return block;
  }

  static void order_after(const Block& block, CUDAStream user) {
    cudaEvent_t event = nullptr;
    c10::DeviceGuard on_card(user.device());
    C10_CUDA_CHECK_WARN(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    C10_CUDA_CHECK_WARN(cudaEventRecord(event, user));
    on_card.set_index(block.card);
    C10_CUDA_CHECK_WARN(cudaStreamWaitEvent(block.stream, event));
    C10_CUDA_CHECK_WARN(cudaEventDestroy(event));
  }

  ska::flat_hash_map<void*, Block>::iterator entry(void* address) {
    auto found = blocks.find(address);
    TORCH_CHECK(found != blocks.end(), "invalid device pointer: ", address);
    return found;
  }

  std::pair<Chunk, std::string> export_chunk(void* address, DeviceIndex card) {
    Chunk chunk{};
    std::string handle(CUDA_IPC_HANDLE_SIZE, 0);
    check(pools.export_chunk(cards[card].pool, address, &chunk, handle.data()));
    return {chunk, handle};
  }

  Usage usage(DeviceIndex card) {
    Usage held{};
    if (const Pool* pool = cards[card].pool) check(pools.usage(pool, &held));
    return held;
  }

  void follow(DeviceIndex card) {
    // This checks the card's number too.
    DeviceStats now = native->getDeviceStats(card);
    Usage pooled = usage(card);
    std::lock_guard held(lock);
    cards[card].books.follow(now, pooled);
  }

  // Tells the stream sanitizer and the profiler, where they run.
  void announce(void* address, DeviceIndex card, int64_t change) {
    if (const auto* tracer = c10::impl::GPUTrace::get_trace()) {
      auto at = reinterpret_cast<uintptr_t>(address);
      change > 0 ? (*tracer)->trace_gpu_memory_allocation(c10::kCUDA, at)
                 : (*tracer)->trace_gpu_memory_deallocation(c10::kCUDA, at);
    }
    if (!c10::memoryProfilingEnabled()) return;
    DeviceStats now = getDeviceStats(card);
    c10::reportMemoryUsageToProfiler(address, change, now.allocated_bytes[0].current, now.reserved_bytes[0].current,
                                     {c10::kCUDA, card});
  }

  const Pools& pools;
  std::deque<Card> cards;
  std::atomic<bool> records_history{false};
  // Never held across a call of either allocator: the native one frees tensors under its own lock.
  std::mutex lock;
  ska::flat_hash_map<void*, Block> blocks;
  std::unordered_map<void*, std::vector<CUDAStream>> foreign_users;
  std::vector<Route> routes;
  std::vector<OutOfMemoryObserver> observers;
};

// Never destroyed, since tensors are freed until the process ends.
Shim* shim;

void delete_block(void* address) { shim->raw_delete(address); }

}  // namespace

// Gives null, or why it was not done.
extern "C" [[gnu::visibility("default")]] const char* gpuslice_install(const Pools* pools) {
  CUDAAllocator* native = get();
  if (native->initialized()) return "PyTorch's allocator is in use already; call install() earlier";
  if (native->name() != "native") return "PyTorch has another allocator already; leave it with its native one";
  allocator.store(shim = new Shim(native, *pools));
  // torch.accelerator looks here.
  c10::SetAllocator(c10::kCUDA, shim);
  return nullptr;
}

}  // namespace gpuslice
