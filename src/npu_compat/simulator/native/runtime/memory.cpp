// Allocation of device and pinned memory, and copies between them.
#include "memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cmath>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>

#include "graphs.h"
#include "run.h"
#include "streams.h"
#include "totals.h"
#include "trial.h"

namespace sim {

constexpr int kHostToDevice = 1, kDeviceToHost = 2;

struct Region {
  char* bytes;
  size_t size;
  Block block{-1};
  // How much work the process had queued when it was made.
  uint64_t work_before = 0;
};

class Regions {
 public:
  void add(const void* start, Region region) {
    std::lock_guard lock(mutex);
    by_start[(char*)start] = region;
  }

  std::optional<Region> take(const void* start) {
    std::lock_guard lock(mutex);
    auto node = by_start.extract((char*)start);
    return node ? std::optional(node.mapped()) : std::nullopt;
  }

  // What is left of its region from the pointer on; the bytes are null if it is in none.
  Region from(const void* pointer) {
    std::lock_guard lock(mutex);
    auto after = by_start.upper_bound((char*)pointer);
    if (after == by_start.begin()) return {};
    auto& [start, region] = *std::prev(after);
    size_t offset = (char*)pointer - start;
    if (offset >= region.size) return {};
    return {region.bytes + offset, region.size - offset, offset ? Block{-1} : region.block,
            region.work_before};
  }

 private:
  std::mutex mutex;
  std::map<char*, Region> by_start;
};

static auto& device_regions = immortal<Regions>();
static auto& pinned_regions = immortal<Regions>();
// The parts of reserved ranges that expandable segments have mapped.
static auto& mapped_regions = immortal<Regions>();
static std::atomic<size_t> used[kMostDevices];

static size_t capacity() {
  char* unit;
  std::string text = setting("MEMORY", "64G");
  double number = strtod(text.c_str(), &unit);
  size_t position = std::string("KMGT").find(*unit);
  int power_of_1024 = position == std::string::npos ? 0 : position + 1;
  return std::ldexp(number, 10 * power_of_1024);
}

static bool is_pinned(const void* pointer) { return pinned_regions.from(pointer).bytes; }

char* reach(const void* pointer) {
  char* bytes = device_regions.from(pointer).bytes;
  return bytes ? bytes : (char*)pointer;
}

Block block_at(const void* pointer) { return device_regions.from(pointer).block; }

int allocate(Block* block, size_t size) {
  if (current_device < 0) return kNoContext;
  if (used[current_device] + size > capacity()) return kOutOfMemory;
  *block = {memfd_create("npu", MFD_CLOEXEC), size, current_device};
  if (block->file < 0 || ftruncate(block->file, size)) {
    close(block->file);
    return kOutOfMemory;
  }
  note_memory(current_device, used[current_device] += size);
  count("device_live_bytes", size);
  return kOk;
}

void release(const Block& block) {
  close(block.file);
  if (block.device >= 0) used[block.device] -= block.size;
  count("device_live_bytes", -block.size);
}

static bool map_at(char* bytes, size_t size, int file) {
  return mmap(bytes, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) != MAP_FAILED;
}

static char* untouchable(char* where, size_t size) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (where ? MAP_FIXED : 0);
  return (char*)mmap(where, size, PROT_NONE, flags, -1, 0);
}

// The first half of the range is what callers get, and the second holds the bytes.
static size_t half_for(size_t size) {
  size_t page = getpagesize();  // Many Arm hosts have pages of 64 KiB.
  return (size / page + 1) * page;
}

int reserve(void** pointer, size_t size, const Block* block) {
  char* start = untouchable(nullptr, 2 * half_for(size));
  char* bytes = start + half_for(size);
  if (start == MAP_FAILED || (block && !map_at(bytes, size, block->file))) {
    if (block) release(*block);
    return kOutOfMemory;
  }
  *pointer = start;
  device_regions.add(start, {bytes, size, block ? *block : Block{-1}, work_ever_queued()});
  return kOk;
}

int unreserve(void* pointer) {
  // CANN does not wait here, but queued work that touched unmapped memory would crash the process.
  if (device_regions.from(pointer).work_before != work_ever_queued()) finish_all();
  auto region = device_regions.take(pointer);
  if (!region) return kBadParameter;
  munmap(pointer, 2 * half_for(region->size));
  if (region->block.file >= 0) release(region->block);
  return kOk;
}

extern "C" {

int aclrtGetMemInfo(int, size_t* free_bytes, size_t* total_bytes) {
  *total_bytes = capacity();
  *free_bytes = *total_bytes - std::min<size_t>(*total_bytes, used[std::max(current_device, 0)]);
  return kOk;
}

int aclrtMalloc(void** pointer, size_t size) {
  Block block;
  int status = allocate(&block, size);
  return status ? status : reserve(pointer, size, &block);
}
int aclrtMallocAlign32(void** pointer, size_t size) { return aclrtMalloc(pointer, size); }
int aclrtFree(void* pointer) { return unreserve(pointer); }

int aclrtMemGetAllocationGranularity(void*, int, size_t* size) {
  *size = 2 << 20;
  return kOk;
}

int aclrtReserveMemAddress(void** pointer, size_t size) { return reserve(pointer, size, nullptr); }
int aclrtReleaseMemAddress(void* pointer) { return unreserve(pointer); }

int aclrtMallocPhysical(Block** handle, size_t size) {
  Block block;
  int status = allocate(&block, size);
  if (!status) *handle = new Block(block);
  return status;
}
int aclrtFreePhysical(Block* block) {
  release(*block);
  delete block;
  return kOk;
}

int aclrtMapMem(void* pointer, size_t size, size_t, Block* block) {
  Region room = device_regions.from(pointer);
  if (size > room.size || !map_at(room.bytes, size, block->file)) return kBadParameter;
  mapped_regions.add(pointer, {room.bytes, size});
  return kOk;
}

int aclrtUnmapMem(void* pointer) {
  finish_all();
  auto region = mapped_regions.take(pointer);
  return region && untouchable(region->bytes, region->size) != MAP_FAILED ? kOk : kBadParameter;
}

int aclrtMallocHost(void** pointer, size_t size) {
  if (posix_memalign(pointer, 4096, size)) return kOutOfMemory;
  pinned_regions.add(*pointer, {(char*)*pointer, size});
  count("pinned_allocated_bytes", size);
  count("pinned_live_bytes", size);
  return kOk;
}

int aclrtFreeHost(void* pointer) {
  finish_all();
  auto region = pinned_regions.take(pointer);
  if (!region) return kBadParameter;
  count("pinned_live_bytes", -region->size);
  free(pointer);
  return kOk;
}

static int copy_now(void* to, size_t room, const void* from, size_t size, int kind) {
  if (size > room || (size && !(to && from))) return kBadParameter;
  if (kind == kDeviceToHost) {
    count(is_pinned(to) ? "d2h_pinned_bytes" : "d2h_pageable_bytes", size);
  } else {
    count(kind == kHostToDevice ? "h2d_bytes" : "d2d_bytes", size);
  }
  count("copies");
  memmove(reach(to), reach(from), size);
  return kOk;
}

int aclrtMemcpy(void* to, size_t room, const void* from, size_t size, int kind) {
  if (current_trial && kind == kDeviceToHost) give_up_trial();
  if (has_met_a_gap() && kind == kDeviceToHost) throw std::runtime_error(current_run->gap);
  if (current_trial || has_met_a_gap()) return kOk;
  int status = check_blocking_copy();
  return status ? status : copy_now(to, room, from, size, kind);
}

// As on an NPU, a copy to or from pageable memory does not return before it is done.
int aclrtMemcpyAsync(void* to, size_t room, const void* from, size_t size, int kind, Stream* on) {
  if (current_trial || has_met_a_gap()) return aclrtMemcpy(to, room, from, size, kind);
  if (size > room) return kBadParameter;
  bool reads_pageable = kind == kHostToDevice && !is_pinned(from);
  bool writes_pageable = kind == kDeviceToHost && !is_pinned(to);
  bool blocks = reads_pageable || writes_pageable;
  if (int status = blocks ? check_pageable_copy() : kOk) return status;
  Mark mark = enqueue(on, [=] { copy_now(to, room, from, size, kind); });
  if (blocks) finish(mark);
  return kOk;
}

int aclrtMemset(void* pointer, size_t, int value, size_t size) {
  if (int status = check_blocking_copy()) return status;
  if (!current_trial) memset(reach(pointer), value, size);
  return kOk;
}

int aclrtMemsetAsync(void* pointer, size_t, int value, size_t size, Stream* stream) {
  enqueue(stream, [=] { memset(reach(pointer), value, size); });
  return kOk;
}

}  // extern "C"
}  // namespace sim
