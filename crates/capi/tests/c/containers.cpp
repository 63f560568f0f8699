#include <map>

#include "check.h"
#include "gpuslice.hpp"

template <class Error, class Work> bool throws(const char* words, Work work) {
  try {
    work();
  } catch (const Error& error) {
    return strstr(error.what(), words);
  }
  return false;
}

int main() {
  using gpuslice::resource;
  auto pool = resource::from(gpuslice_pool_create, 0, 0, 4 * MIB), pinned = resource::from(gpuslice_pinned_pool_create, 0, 0, 0);
  {
    gpuslice::vector<int> numbers({1, 2, 3}, nullptr, pool);
    numbers.resize(4), numbers.set(3, 9);
    CHECK(numbers.to_host() == (std::vector{1, 2, 3, 9}) && numbers.get(1) == 2 && usage(pool).live == 16);
    CHECK(throws<gpuslice::error>("do not fit", [&] { numbers.get(4); }));
    CHECK(throws<std::bad_alloc>("8MiB was asked for", [&] { numbers.reserve(2 * MIB); }));
    CHECK(throws<std::bad_array_new_length>("", [&] { numbers.resize(SIZE_MAX / 2); }));
    CHECK(gpuslice::scalar<double>(2.5).get() == 2.5);

    std::vector<long, gpuslice::allocator<long>> on_host(100, 7, pinned);
    std::map<int, int, std::less<>, gpuslice::allocator<std::pair<const int, int>>> rebound(pinned);
    rebound[1] = on_host[99];
    CHECK(rebound[1] == 7 && usage(pinned).live > 800);
  }
  CHECK(usage(pool).live == 0 && usage(pinned).live == 0);

  uint32_t count, card;
  OK(gpuslice_card_count(&count));
  {
    gpuslice::current_card first(0);
    {
      gpuslice::current_card last(count - 1);
      CHECK(!gpuslice_resource_card(resource::current(), &card) && card == count - 1);
    }
    CHECK(!gpuslice_card_current(&card) && card == 0);
  }
  FAILS(gpuslice_card_pop(), INVALID, "pushed no card");
}
