// What the extension module gives the shim. crates/python/src/shim.rs declares the same.
#pragma once

#include <cstddef>

namespace gpuslice {

struct Pool;

enum class Status : int { Done, OutOfMemory, Failed };

struct Usage {
  size_t live, reserved, peak_reserved;
};

struct Chunk {
  void* base;
  size_t bytes;
};

// A stream given to `allocate` or `free` is one that is never destroyed.
struct Pools {
  // Why this thread's last call failed.
  const char* (*error)();
  // The card's default pool, which then lasts as long as the process.
  Status (*open)(int card, const Pool** pool);
  Status (*allocate)(const Pool*, size_t bytes, void* stream, void** block);
  Status (*free)(const Pool*, void* block, void* stream);
  Status (*record_use)(const Pool*, void* block, void* stream);
  Status (*trim)(const Pool*);
  Status (*usage)(const Pool*, Usage*);
  Status (*reset_peaks)(const Pool*);
  Status (*set_maximum)(const Pool*, size_t bytes);
  Status (*share_with)(const Pool*, int peer);
  // The plain allocation that holds the block, and the 64 bytes that another process opens it by.
  Status (*export_chunk)(const Pool*, void* block, Chunk*, char* handle);
};

}  // namespace gpuslice
