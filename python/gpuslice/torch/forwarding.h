// The calls that PyTorch's own allocator answers unchanged.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

namespace gpuslice {

using namespace c10::cuda::CUDACachingAllocator;
using c10::DeviceIndex;
using c10::MempoolId_t;

class Forwarding : public CUDAAllocator {
 public:
  explicit Forwarding(CUDAAllocator* native) : native(native) {}

  bool initialized() override { return native->initialized(); }
  void enable(bool value) override { native->enable(value); }
  bool isEnabled() const override { return native->isEnabled(); }
  double getMemoryFraction(DeviceIndex card) override { return native->getMemoryFraction(card); }
  void copy_data(void* to, const void* from, size_t bytes) const override { native->copy_data(to, from, bytes); }
  std::shared_ptr<void> getIpcDevPtr(std::string handle) override { return native->getIpcDevPtr(std::move(handle)); }
  std::vector<StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex card) override {
    return native->getExpandableSegmentSizes(card);
  }

  void releasePool(DeviceIndex card, MempoolId_t id) override { native->releasePool(card, id); }
  int getPoolUseCount(DeviceIndex card, MempoolId_t id) override { return native->getPoolUseCount(card, id); }
  void setNoSplit(DeviceIndex card, MempoolId_t id) override { native->setNoSplit(card, id); }
  void createOrIncrefPool(DeviceIndex card, MempoolId_t id, std::shared_ptr<CUDAAllocator> source) override {
    native->createOrIncrefPool(card, id, std::move(source));
  }
  bool checkPoolLiveAllocations(DeviceIndex card, MempoolId_t id, const std::unordered_set<void*>& live) override {
    return native->checkPoolLiveAllocations(card, id, live);
  }
  std::shared_ptr<AllocatorState> getCheckpointState(DeviceIndex card, MempoolId_t id) override {
    return native->getCheckpointState(card, id);
  }

  SnapshotInfo snapshot(MempoolId_t id, bool with_traces) override { return native->snapshot(id, with_traces); }
  bool isHistoryEnabled() override { return native->isHistoryEnabled(); }
  void pushCompileContext(std::string& context) override { native->pushCompileContext(context); }
  void popCompileContext() override { native->popCompileContext(); }
  void setUserMetadata(const std::string& text) override { native->setUserMetadata(text); }
  std::string getUserMetadata() override { return native->getUserMetadata(); }
  void recordAnnotation(const std::vector<std::pair<std::string, std::string>>& notes) override {
    native->recordAnnotation(notes);
  }
  void attachAllocatorTraceTracker(AllocatorTraceTracker tracker) override {
    native->attachAllocatorTraceTracker(std::move(tracker));
  }

 protected:
  CUDAAllocator* const native;
};

}  // namespace gpuslice
