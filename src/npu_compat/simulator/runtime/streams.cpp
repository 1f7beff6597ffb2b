// Streams and events. They all stand for the one queue, and waiting on any of them runs it.
#include <cstdint>

#include "state.h"

#define CREATES_HANDLE(name) \
  int name(void** handle) { return (*handle = malloc(1)) ? kOk : kOutOfMemory; }

namespace sim {

static int synchronize() {
  count("syncs");
  return drain();
}

static int synchronize_device() {
  count("device_syncs");
  return synchronize();
}

static int report_done(int* status, int done) {
  *status = done;
  return drain();
}

extern "C" {

CREATES_HANDLE(aclrtCreateEvent)
CREATES_HANDLE(aclrtCreateEventExWithFlag)
CREATES_HANDLE(aclrtCreateEventWithFlag)
CREATES_HANDLE(aclrtCreateStream)
CREATES_HANDLE(aclrtCreateStreamWithConfig)

SUCCEEDS(aclrtDestroyEvent)
SUCCEEDS(aclrtDestroyStream)
SUCCEEDS(aclrtDestroyStreamForce)
SUCCEEDS(aclrtRecordEvent)
SUCCEEDS(aclrtResetEvent)
SUCCEEDS(aclrtSetStreamAttribute)
SUCCEEDS(aclrtSetStreamFailureMode)
SUCCEEDS(aclrtSetStreamOverflowSwitch)
SUCCEEDS(aclrtStreamWaitEvent)

int aclrtSynchronizeEvent() { return synchronize(); }
int aclrtSynchronizeStream() { return synchronize(); }
int aclrtSynchronizeStreamWithTimeout() { return synchronize(); }
int aclrtSynchronizeDevice() { return synchronize_device(); }
int aclrtSynchronizeDeviceWithTimeout() { return synchronize_device(); }

int aclrtQueryEventStatus(void*, int* status) { return report_done(status, 1); }
int aclrtQueryEventWaitStatus(void*, int* status) { return report_done(status, 0); }
int aclrtStreamQuery(void*, int* status) { return report_done(status, 0); }

int aclrtDeviceTaskAbort(int, uint32_t) {
  Lock lock;
  queue.clear();
  return kOk;
}

}  // extern "C"
}  // namespace sim
