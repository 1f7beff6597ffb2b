// Devices, contexts, versions and options.
#include "device.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <sstream>
#include <utility>
#include <vector>

#include "state.h"

namespace sim {

constexpr int kDriverPackage = 7;

struct Chip {
  const char* name;
  const char* soc_name;
  bool starts_in_jit_mode;
};

// The build defines the list, from the files in chips/.
static const Chip kChips[] = {CHIPS};

static const Chip& chip() {
  std::string name = setting("CHIP", "910B");
  for (const Chip& known : kChips) {
    if (name == known.name) return known;
  }
  return kChips[0];
}

// A process holds memory on each device that it has opened, until it ends.
static std::atomic<bool> is_open[kMostDevices];

static void open_device(int device) {
  if (!is_open[device].exchange(true)) count("opened_devices");
}

static unsigned installed_devices() { return atoi(setting("DEVICES", "2").c_str()); }

// ASCEND_RT_VISIBLE_DEVICES counts up to its first entry that is no device of the machine.
std::vector<int> visible_devices() {
  unsigned installed = installed_devices();
  std::vector<int> visible;
  const char* listed = getenv("ASCEND_RT_VISIBLE_DEVICES");
  if (!listed || !*listed) {
    while (visible.size() < installed) visible.push_back(visible.size());
    return visible;
  }
  std::istringstream list(listed);
  unsigned index;
  while (visible.size() < installed && list >> index && index < installed) {
    visible.push_back(index);
    list.ignore();  // The comma.
  }
  return visible;
}

static int device_count() { return visible_devices().size(); }

extern "C" {

// torch_npu asks the driver, so that a program may still choose its devices after counting them.
int drvGetDevNum(unsigned* count) {
  *count = installed_devices();
  return kOk;
}

// Each allocation and each peer takes a file descriptor here, which it does not on a device.
int aclInit() {
  rlimit files;
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  return kOk;
}

SUCCEEDS(aclFinalize)
SUCCEEDS(aclAppLog)
SUCCEEDS(aclSetCompileopt)
SUCCEEDS(aclrtCtxSetSysParamOpt)
SUCCEEDS(aclrtDeviceEnablePeerAccess)
SUCCEEDS(aclrtGetLastError)
SUCCEEDS(aclrtMemUceRepair)
SUCCEEDS(aclrtPeekAtLastError)
SUCCEEDS(aclrtResetDevice)
SUCCEEDS(aclrtSetDeviceSatMode)
SUCCEEDS(aclrtSetOpExecuteTimeOut)
SUCCEEDS(aclrtSetOpWaitTimeout)
SUCCEEDS(aclrtSetSysParamOpt)

const char* aclGetRecentErrMsg() {
  static thread_local std::string given;
  given = std::exchange(recent_error, "");
  return given.c_str();
}

const char* aclrtGetSocName() { return chip().soc_name; }

size_t aclGetCompileoptSize(int) { return 16; }

// torch_npu asks only whether operators are compiled just in time.
int aclGetCompileopt(int, char* value, size_t room) {
  snprintf(value, room, "%s", chip().starts_in_jit_mode ? "enable" : "disable");
  return kOk;
}

int aclrtGetSysParamOpt(int, int64_t* value) {
  *value = 0;
  return kOk;
}

int aclGetDeviceCapability(uint32_t, int, int64_t* value) {
  *value = 20;
  return kOk;
}

int aclsysGetCANNVersion(int package, char* version) {
  auto text =
      package == kDriverPackage ? setting("DRIVER", "25.3.RC1") : setting("CANN", "8.3.RC1");
  // CANN leaves the buffer as it was. These bytes stand for what it happened to hold.
  bool is_readable = text != "UNREADABLE";
  snprintf(version, 64, "%s", is_readable ? text.c_str() : "\xf0\xff\x7f");
  return is_readable ? kOk : kBadFile;
}

int aclrtGetDeviceCount(uint32_t* devices) {
  *devices = device_count();
  return kOk;
}

int aclrtSetDevice(int device) {
  if (device < 0 || device >= device_count()) return kBadDevice;
  open_device(device);
  current_device = device;
  return kOk;
}

int aclrtGetDevice(int* device) {
  if (current_device < 0) return kNoContext;
  *device = current_device;
  return kOk;
}

int aclrtGetPrimaryCtxState(int device, uint32_t*, int* is_active) {
  if (device < 0 || device >= device_count()) return kBadDevice;
  *is_active = is_open[device];
  return kOk;
}

// A context is its device's index plus one, so that none is null.
int aclrtGetCurrentContext(intptr_t* context) {
  if (current_device < 0) return kNoContext;
  *context = current_device + 1;
  return kOk;
}

int aclrtSetCurrentContext(intptr_t context) {
  current_device = context - 1;
  return kOk;
}

// The same for one device in every process, whichever others are visible.
int aclrtDeviceGetUuid(int device, char* uuid) {
  if (device < 0 || device >= device_count()) return kBadDevice;
  memcpy(uuid, "npu-compat sim.", 15);
  uuid[15] = visible_devices()[device];
  return kOk;
}

// The shares of time for which the cube, vector and AI CPU cores and the memory are in use.
int aclrtGetDeviceUtilizationRate(int device, int32_t* percentages) {
  if (device < 0 || device >= device_count()) return kBadDevice;
  std::fill_n(percentages, 4, 0);
  return kOk;
}

int aclrtDeviceCanAccessPeer(int* can, int, int) {
  *can = 1;
  return kOk;
}

int aclrtDeviceGetBareTgid(int* pid) {
  *pid = getpid();
  return kOk;
}

int aclrtGetMemUceInfo(int, void*, size_t, size_t* faults) {
  *faults = 0;
  return kOk;
}

}  // extern "C"
}  // namespace sim
