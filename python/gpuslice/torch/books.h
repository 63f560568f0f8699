// One card's statistics: the sum of the pool's tensors and the native allocator's, with the peaks of that sum.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>

#include "pools.h"

namespace gpuslice {

using c10::CachingAllocator::Stat;
using c10::CachingAllocator::StatType;
using c10::CachingDeviceAllocator::DeviceStats;

// As PyTorch rounds, so that the figures compare with its own.
inline size_t rounded(size_t bytes) { return bytes > SIZE_MAX - 511 ? bytes : (bytes + 511) / 512 * 512; }

class Books {
 public:
  void count_failure() { sum.num_ooms++; }
  void count_retry() { sum.num_alloc_retries++; }
  size_t allocated() const { return sum.allocated_bytes[ALL].current; }
  size_t reserved() const { return sum.reserved_bytes[ALL].current; }

  // A block of the pool came (1) or went (-1).
  void count(size_t bytes, int64_t sign) {
    for (size_t type : {ALL, bytes <= 1 << 20 ? SMALL : LARGE}) {
      add(sum.allocation[type], sign);
      add(sum.active[type], sign);
      add(sum.allocated_bytes[type], sign * rounded(bytes));
      add(sum.active_bytes[type], sign * rounded(bytes));
      add(sum.requested_bytes[type], sign * bytes);
    }
  }

  // Takes in what has changed since the last look.
  void follow(const DeviceStats& now, Usage usage) {
    for (size_t type : {ALL, LARGE}) {
      Stat& reserved = sum.reserved_bytes[type];
      // A new peak of the pool was reached beside the native allocator's earlier figure.
      if (usage.peak_reserved > pool.peak_reserved) {
        reserved.peak = std::max<int64_t>(reserved.peak, usage.peak_reserved + native.reserved_bytes[type].current);
      }
      add(reserved, usage.reserved - pool.reserved);
    }
    for (auto figure : FIGURES) {
      for (size_t type : {ALL, SMALL, LARGE}) {
        add((sum.*figure)[type], (now.*figure)[type].current - (native.*figure)[type].current);
      }
    }
    native = now;
    pool = usage;
  }

  DeviceStats report() const {
    DeviceStats all = native;
    for (auto figure : FIGURES) all.*figure = sum.*figure;
    all.num_ooms = sum.num_ooms;
    all.num_alloc_retries += sum.num_alloc_retries;
    return all;
  }

  void reset_peaks() {
    reset(&Stat::reset_peak);
    pool.peak_reserved = pool.reserved;
  }

  void reset_totals() {
    reset(&Stat::reset_accumulated);
    sum.num_ooms = sum.num_alloc_retries = 0;
  }

 private:
  static constexpr size_t ALL = size_t(StatType::AGGREGATE), SMALL = size_t(StatType::SMALL_POOL),
                          LARGE = size_t(StatType::LARGE_POOL);
  static constexpr std::array FIGURES = {&DeviceStats::allocation,      &DeviceStats::active,
                                         &DeviceStats::allocated_bytes, &DeviceStats::active_bytes,
                                         &DeviceStats::requested_bytes, &DeviceStats::reserved_bytes};

  static void add(Stat& figure, int64_t change) { change >= 0 ? figure.increase(change) : figure.decrease(-change); }

  void reset(void (Stat::*how)()) {
    for (auto figure : FIGURES) {
      for (Stat& part : sum.*figure) (part.*how)();
    }
  }

  DeviceStats sum, native;
  Usage pool{};
};

}  // namespace gpuslice
