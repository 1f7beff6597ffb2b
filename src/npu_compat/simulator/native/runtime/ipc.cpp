// Device memory shared between processes. A handle is the exporter's process and memory file.
#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>

#include "memory.h"

namespace sim {

static auto& imports_mutex = immortal<std::mutex>();
static auto& imported = immortal<std::map<std::string, void*>>();

static bool has_ipc() {
  std::string value = setting("NO_IPC", "0");
  return value == "0" || value == "FALSE" || value == "NO" || value == "OFF";
}

static uint64_t handle_of(const Block& block) { return uint64_t(getpid()) << 32 | block.file; }

static int import(uint64_t handle, Block* block) {
  if (!has_ipc()) return kUnsupported;
  // As on an NPU, a process cannot import what it exported.
  if (handle >> 32 == uint64_t(getpid())) return kDriverError;
  auto path = "/proc/" + std::to_string(handle >> 32) + "/fd/" + std::to_string(uint32_t(handle));
  int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (file < 0) return kDriverError;
  *block = {file, size_t(lseek(file, 0, SEEK_END))};
  count("device_live_bytes", block->size);
  count("ipc_imports");
  return kOk;
}

extern "C" {

SUCCEEDS(aclrtIpcMemSetImportPid)
SUCCEEDS(aclrtMemSetPidToShareableHandle)

int aclrtIpcMemGetExportKey(void* pointer, size_t, char* key, size_t room) {
  if (!has_ipc()) return kUnsupported;
  Block block = block_at(pointer);
  if (block.file < 0) return kBadParameter;
  memset(key, 0, room);
  snprintf(key, room, "%lu:%zu", handle_of(block), block.size);
  return kOk;
}

int aclrtIpcMemImportByKey(void** pointer, const char* key) {
  Block block;
  if (int status = import(strtoull(key, nullptr, 10), &block)) return status;
  if (reserve(pointer, block.size, &block)) return kDriverError;
  std::lock_guard lock(imports_mutex);
  imported[key] = *pointer;
  return kOk;
}

int aclrtIpcMemClose(const char* key) {
  std::unique_lock lock(imports_mutex);
  auto node = imported.extract(key);
  lock.unlock();
  return node ? unreserve(node.mapped()) : kOk;
}

int aclrtMemExportToShareableHandle(Block* block, int, uint64_t, uint64_t* handle) {
  if (!has_ipc()) return kUnsupported;
  *handle = handle_of(*block);
  return kOk;
}

int aclrtMemImportFromShareableHandle(uint64_t handle, int, Block** result) {
  Block block;
  int status = import(handle, &block);
  if (!status) *result = new Block(block);
  return status;
}

}  // extern "C"
}  // namespace sim
