// Device memory shared between processes. A key names the exporter's memory file.
#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "memory.h"

namespace sim {

static std::map<std::string, void*>& imported = *new std::map<std::string, void*>;

static bool has_ipc() { return !strcmp(setting("HOSTCANN_NO_IPC", "0"), "0"); }

extern "C" {

SUCCEEDS(aclrtIpcMemSetImportPid)

int aclrtIpcMemGetExportKey(void* pointer, size_t, char* key, size_t room) {
  if (!has_ipc()) return kUnsupported;
  Lock lock;
  auto found = device_regions.find((char*)pointer);
  if (found == device_regions.end()) return kBadParameter;
  memset(key, 0, room);
  snprintf(key, room, "%d:%d:%zu", getpid(), found->second.file, found->second.size);
  return kOk;
}

int aclrtIpcMemImportByKey(void** pointer, const char* key) {
  if (!has_ipc()) return kUnsupported;
  int exporter, theirs;
  size_t size;
  if (sscanf(key, "%d:%d:%zu", &exporter, &theirs, &size) != 3) return kDriverError;
  // As on an NPU, a process cannot import what it exported.
  if (exporter == getpid()) return kDriverError;
  std::string path = "/proc/" + std::to_string(exporter) + "/fd/" + std::to_string(theirs);
  int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (file < 0 || map_device(pointer, file, size)) return kDriverError;
  Lock lock;
  imported[key] = *pointer;
  count("ipc_imports");
  return kOk;
}

int aclrtIpcMemClose(const char* key) {
  Lock lock;
  auto node = imported.extract(key);
  return node ? unmap_device(node.mapped()) : kOk;
}

}  // extern "C"
}  // namespace sim
