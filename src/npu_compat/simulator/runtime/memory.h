// Device memory. Callers get an address range that faults when touched; the bytes live in a
// memory file mapped elsewhere, which another process can map too.
#pragma once
#include "state.h"

namespace sim {

struct Region {
  char* bytes;
  size_t size;
  int file;
};

inline std::map<char*, Region>& device_regions = *new std::map<char*, Region>;

// Takes over the file, even if it fails.
int map_device(void** pointer, int file, size_t size);
int unmap_device(void* pointer);
// Where the bytes behind a device or host pointer are.
char* reach(const void* pointer);

}  // namespace sim
