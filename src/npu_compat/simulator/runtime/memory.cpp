// Allocation of device and pinned memory, and copies between them.
#include "memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

namespace sim {

constexpr int kHostToDevice = 1, kDeviceToHost = 2;
constexpr size_t kDeviceBytes = size_t(16) << 30;

static std::map<char*, Region>& pinned_regions = *new std::map<char*, Region>;

// The bytes behind a pointer into one of the regions, or null.
static char* find_bytes(const std::map<char*, Region>& regions, const void* pointer) {
  Lock lock;
  auto after = regions.upper_bound((char*)pointer);
  if (after == regions.begin()) return nullptr;
  auto& [start, region] = *--after;
  size_t offset = (char*)pointer - start;
  return offset < region.size ? region.bytes + offset : nullptr;
}

static bool is_pinned(const void* pointer) { return find_bytes(pinned_regions, pointer); }

char* reach(const void* pointer) {
  char* bytes = find_bytes(device_regions, pointer);
  return bytes ? bytes : (char*)pointer;
}

int map_device(void** pointer, int file, size_t size) {
  void* bytes = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  *pointer = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (bytes == MAP_FAILED || *pointer == MAP_FAILED) {
    close(file);
    return kOutOfMemory;
  }
  Lock lock;
  device_regions[(char*)*pointer] = {(char*)bytes, size, file};
  count("device_live_bytes", size);
  return kOk;
}

int unmap_device(void* pointer) {
  Lock lock;
  drain();
  auto node = device_regions.extract((char*)pointer);
  if (!node) return kBadParameter;
  auto [bytes, size, file] = node.mapped();
  munmap(bytes, size);
  munmap(pointer, size);
  close(file);
  count("device_live_bytes", -size);
  return kOk;
}

extern "C" {

int aclrtGetMemInfo(int, size_t* free_bytes, size_t* total_bytes) {
  *free_bytes = *total_bytes = kDeviceBytes;
  return kOk;
}

int aclrtMalloc(void** pointer, size_t size) {
  if (size > kDeviceBytes) return kOutOfMemory;
  int file = memfd_create("npu", MFD_CLOEXEC);
  return file < 0 || ftruncate(file, size) ? kOutOfMemory : map_device(pointer, file, size);
}

int aclrtMallocAlign32(void** pointer, size_t size) { return aclrtMalloc(pointer, size); }
int aclrtFree(void* pointer) { return unmap_device(pointer); }

int aclrtMallocHost(void** pointer, size_t size) {
  if (posix_memalign(pointer, 4096, size)) return kOutOfMemory;
  Lock lock;
  pinned_regions[(char*)*pointer] = {(char*)*pointer, size, -1};
  count("pinned_allocated_bytes", size);
  count("pinned_live_bytes", size);
  return kOk;
}

int aclrtFreeHost(void* pointer) {
  Lock lock;
  drain();
  auto node = pinned_regions.extract((char*)pointer);
  if (!node) return kBadParameter;
  count("pinned_live_bytes", -node.mapped().size);
  free(pointer);
  return kOk;
}

int aclrtMemcpy(void* to, size_t room, const void* from, size_t size, int kind) {
  if (size > room) return kBadParameter;
  if (kind == kDeviceToHost) {
    count(is_pinned(to) ? "d2h_pinned_bytes" : "d2h_pageable_bytes", size);
  } else {
    count(kind == kHostToDevice ? "h2d_bytes" : "d2d_bytes", size);
  }
  memmove(reach(to), reach(from), size);
  return kOk;
}

// As on an NPU, a copy to or from pageable memory does not return before it is done.
int aclrtMemcpyAsync(void* to, size_t room, const void* from, size_t size, int kind) {
  if (size > room) return kBadParameter;
  enqueue([=] { aclrtMemcpy(to, room, from, size, kind); });
  const void* host = kind == kHostToDevice ? from : kind == kDeviceToHost ? to : nullptr;
  return host && !is_pinned(host) ? drain() : kOk;
}

int aclrtMemset(void* pointer, size_t, int value, size_t size) {
  memset(reach(pointer), value, size);
  return kOk;
}

int aclrtMemsetAsync(void* pointer, size_t room, int value, size_t size) {
  return enqueue([=] { aclrtMemset(pointer, room, value, size); });
}

}  // extern "C"
}  // namespace sim
