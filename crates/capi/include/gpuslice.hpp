// C++17 types over gpuslice.h: resources that release themselves, typed containers and a standard allocator.
#pragma once

#include <limits>
#include <memory>
#include <new>
#include <stdexcept>
#include <type_traits>
#include <vector>

#include "gpuslice.h"

namespace gpuslice {

struct error : std::runtime_error {
  explicit error(int status) : std::runtime_error(gpuslice_last_error()), status(status) {}
  int status;
};

struct out_of_memory : std::bad_alloc {
  const char* what() const noexcept override { return cause.what(); }
  std::runtime_error cause{gpuslice_last_error()};
};

inline void check(int status) {
  if (status == GPUSLICE_OUT_OF_MEMORY) throw out_of_memory();
  if (status != GPUSLICE_OK) throw error(status);
}

template <class T> size_t bytes_of(size_t count) {
  if (count > std::numeric_limits<size_t>::max() / sizeof(T)) throw std::bad_array_new_length();
  return count * sizeof(T);
}

// Copies share one handle.
class resource {
 public:
  // Takes any call that gives a resource: `resource::from(gpuslice_pool_create, 0, 0, 0)`.
  template <class Create, class... Arguments> static resource from(Create create, Arguments... arguments) {
    gpuslice_resource* made;
    check(create(arguments..., &made));
    return resource(made);
  }

  // That of the calling thread's card.
  static resource current() {
    uint32_t card;
    check(gpuslice_card_current(&card));
    return from(gpuslice_current_resource, card);
  }

  operator gpuslice_resource*() const { return handle.get(); }

 private:
  explicit resource(gpuslice_resource* made) : handle(made, gpuslice_resource_release) {}
  std::shared_ptr<gpuslice_resource> handle;
};

// Makes a card the thread's own, until the end of the scope.
struct current_card {
  explicit current_card(uint32_t card) { check(gpuslice_card_push(card)); }
  current_card(const current_card&) = delete;
  current_card& operator=(const current_card&) = delete;
  ~current_card() { gpuslice_card_pop(); }
};

// Allocates and frees in a stream's order. For the containers of `std`, give it managed or pinned memory.
template <class T> struct allocator {
  using value_type = T;

  allocator(resource source = resource::current(), void* stream = nullptr) : source(source), stream(stream) {}
  template <class U> allocator(const allocator<U>& other) : source(other.source), stream(other.stream) {}
  // Containers may use an allocator that was moved from, so it has no moves.
  allocator(const allocator&) = default;
  allocator& operator=(const allocator&) = default;

  T* allocate(size_t count) {
    void* block;
    check(gpuslice_allocate_aligned(source, bytes_of<T>(count), alignof(T), stream, &block));
    return static_cast<T*>(block);
  }

  void deallocate(T* block, size_t count) noexcept { gpuslice_deallocate(source, block, count * sizeof(T), stream); }

  template <class U> bool operator==(const allocator<U>& other) const {
    return source == other.source && stream == other.stream;
  }
  template <class U> bool operator!=(const allocator<U>& other) const { return !(*this == other); }

  resource source;
  void* stream;
};

// Uninitialised elements, freed on the stream. Reading or writing them from the host waits for that stream.
template <class T> class vector {
  static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= 256);

 public:
  explicit vector(size_t count, void* stream = nullptr, resource source = resource::current()) {
    gpuslice_buffer* made;
    check(gpuslice_buffer_create(source, bytes_of<T>(count), stream, &made));
    buffer.reset(made);
  }

  explicit vector(const std::vector<T>& values, void* stream = nullptr, resource source = resource::current())
      : vector(values.size(), stream, source) {
    check(gpuslice_buffer_copy_from_host(handle(), 0, values.data(), values.size() * sizeof(T)));
  }

  T* data() const { return static_cast<T*>(info().pointer); }
  T* begin() const { return data(); }
  T* end() const { return data() + size(); }
  size_t size() const { return info().size / sizeof(T); }
  size_t capacity() const { return info().capacity / sizeof(T); }
  gpuslice_buffer* handle() const { return buffer.get(); }

  void resize(size_t count) { check(gpuslice_buffer_resize(handle(), bytes_of<T>(count))); }
  void reserve(size_t count) { check(gpuslice_buffer_reserve(handle(), bytes_of<T>(count))); }
  void set(size_t at, T value) { check(gpuslice_buffer_copy_from_host(handle(), bytes_of<T>(at), &value, sizeof(T))); }

  T get(size_t at) const {
    T value;
    check(gpuslice_buffer_copy_to_host(handle(), bytes_of<T>(at), &value, sizeof(T)));
    return value;
  }

  std::vector<T> to_host() const {
    std::vector<T> values(size());
    check(gpuslice_buffer_copy_to_host(handle(), 0, values.data(), values.size() * sizeof(T)));
    return values;
  }

 private:
  struct release {
    void operator()(gpuslice_buffer* handle) const { gpuslice_buffer_release(handle); }
  };

  gpuslice_buffer_info info() const {
    gpuslice_buffer_info found;
    check(gpuslice_buffer_describe(handle(), &found));
    return found;
  }

  std::unique_ptr<gpuslice_buffer, release> buffer;
};

template <class T> class scalar {
 public:
  explicit scalar(T value, void* stream = nullptr, resource source = resource::current()) : one(1, stream, source) {
    set(value);
  }

  T* data() const { return one.data(); }
  T get() const { return one.get(0); }
  void set(T value) { one.set(0, value); }

 private:
  vector<T> one;
};

}  // namespace gpuslice
