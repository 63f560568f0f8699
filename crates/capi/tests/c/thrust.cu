#include <thrust/sequence.h>
#include <thrust/sort.h>

#include "check.h"
#include "gpuslice_thrust.hpp"

int main() {
  auto for_data = gpuslice::resource::from(gpuslice_pool_create, 0, 0, 0);
  auto for_scratch = gpuslice::resource::from(gpuslice_pool_create, 0, 0, 0);
  {
    gpuslice::device_vector<int> numbers(MIB, gpuslice::thrust_allocator<int>(for_data));
    thrust::sequence(gpuslice::exec_policy_nosync(), numbers.begin(), numbers.end(), 0, -1);
    thrust::sort(gpuslice::exec_policy(nullptr, for_scratch), numbers.begin(), numbers.end());
    CHECK(numbers.back() == 0 && numbers.front() == 1 - int(MIB) && usage(for_data).live == 4 * MIB);
  }
  CHECK(usage(for_data).live == 0 && usage(for_scratch).live == 0 && usage(for_scratch).reserved >= 4 * MIB);
}
