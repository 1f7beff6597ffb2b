// Devices, contexts, versions and options.
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstring>

#include "state.h"

namespace sim {

constexpr int kDevices = 2, kDriverPackage = 7;
static thread_local int current_device = -1;

extern "C" {

long hostcann_counter(const char* name) {
  Lock lock;
  auto found = counters.find(name);
  return found == counters.end() ? -1 : found->second;
}

SUCCEEDS(aclInit)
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

const char* aclGetRecentErrMsg() { return ""; }
const char* aclrtGetSocName() { return "Ascend910B3"; }
size_t aclGetCompileoptSize(int) { return 16; }

int aclGetCompileopt(int, char* value, size_t room) {
  snprintf(value, room, "disable");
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
  snprintf(version, 64, "%s",
           package == kDriverPackage ? setting("HOSTCANN_DRIVER", "25.3.RC1")
                                     : setting("HOSTCANN_CANN", "8.3.RC1"));
  return kOk;
}

int aclrtGetDeviceCount(uint32_t* devices) {
  *devices = kDevices;
  return kOk;
}

int aclrtSetDevice(int device) {
  if (device < 0 || device >= kDevices) return kBadDevice;
  current_device = device;
  return kOk;
}

int aclrtGetDevice(int* device) {
  if (current_device < 0) return kNoContext;
  *device = current_device;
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
