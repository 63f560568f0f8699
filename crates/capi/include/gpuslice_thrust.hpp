// Thrust's containers and temporaries on a gpuslice resource. This needs nvcc.
#pragma once

#include <thrust/device_malloc_allocator.h>
#include <thrust/device_vector.h>
#include <thrust/system/cuda/execution_policy.h>

#include "gpuslice.hpp"

namespace gpuslice {

template <class T> struct thrust_allocator : thrust::device_malloc_allocator<T> {
  template <class U> struct rebind {
    using other = thrust_allocator<U>;
  };

  thrust_allocator(resource source = resource::current(), cudaStream_t stream = nullptr) : plain(source, stream) {}
  template <class U> thrust_allocator(const thrust_allocator<U>& other) : plain(other.plain) {}

  thrust::device_ptr<T> allocate(size_t count) { return thrust::device_ptr<T>(plain.allocate(count)); }
  void deallocate(thrust::device_ptr<T> block, size_t count) noexcept { plain.deallocate(block.get(), count); }

  bool operator==(const thrust_allocator& other) const { return plain == other.plain; }
  bool operator!=(const thrust_allocator& other) const { return plain != other.plain; }

  allocator<T> plain;
};

template <class T> using device_vector = thrust::device_vector<T, thrust_allocator<T>>;

// Runs an algorithm on the stream, with its temporaries from the resource.
inline auto exec_policy(cudaStream_t stream = nullptr, resource source = resource::current()) {
  return thrust::cuda::par(thrust_allocator<char>(source, stream)).on(stream);
}

// The same, where the algorithm waits for the stream only if it has a result to return.
inline auto exec_policy_nosync(cudaStream_t stream = nullptr, resource source = resource::current()) {
  return thrust::cuda::par_nosync(thrust_allocator<char>(source, stream)).on(stream);
}

}  // namespace gpuslice
