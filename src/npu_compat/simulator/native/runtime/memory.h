// Device memory. Callers get an address range that faults when touched; the bytes live in
// memory files mapped elsewhere, which another process can map too.
#pragma once
#include "state.h"

namespace sim {

// Physical memory, which counts against its device unless another process allocated it.
struct Block {
  int file;
  size_t size;
  int device = -1;
};

int allocate(Block* block, size_t size);
void release(const Block& block);
// A range of device addresses, with the block mapped into it if one is given.
int reserve(void** pointer, size_t size, const Block* block);
int unreserve(void* pointer);
// The block that a range was reserved for, or one whose file is -1.
Block block_at(const void* pointer);
// Where the bytes behind a device or host pointer are.
char* reach(const void* pointer);

}  // namespace sim
