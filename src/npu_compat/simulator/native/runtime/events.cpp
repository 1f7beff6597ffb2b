// An event is a mark in the queue of the stream that recorded it last.
#include <chrono>
#include <memory>
#include <mutex>

#include "streams.h"
#include "trial.h"

namespace sim {

constexpr uint32_t kKeepsTime = 8;

struct Event {
  using Time = std::chrono::steady_clock::time_point;

  bool keeps_time;
  // A trial goes round torch_npu's queue, so it destroys events that queued work still names.
  bool is_never_freed = current_trial != nullptr;
  std::shared_ptr<Time> time = std::make_shared<Time>();
  std::mutex mutex;
  Mark recorded;

  Mark mark() {
    std::lock_guard lock(mutex);
    return recorded;
  }
};

extern "C" {

SUCCEEDS(aclrtResetEvent)

int aclrtCreateEventWithFlag(Event** event, uint32_t flags) {
  *event = new Event{bool(flags & kKeepsTime)};
  return kOk;
}
int aclrtCreateEventExWithFlag(Event** event, uint32_t flags) {
  return aclrtCreateEventWithFlag(event, flags);
}
int aclrtCreateEvent(Event** event) { return aclrtCreateEventWithFlag(event, kKeepsTime); }
int aclrtDestroyEvent(Event* event) {
  if (!event->is_never_freed) delete event;
  return kOk;
}

int aclrtRecordEvent(Event* event, Stream* stream) {
  if (event->keeps_time) {
    enqueue(stream, [time = event->time] { *time = std::chrono::steady_clock::now(); });
  }
  std::lock_guard lock(event->mutex);
  event->recorded = end_of(stream);
  return kOk;
}

int aclrtStreamWaitEvent(Stream* stream, Event* event) {
  enqueue_wait(stream, event->mark());
  return kOk;
}

int aclrtSynchronizeEvent(Event* event) { return synchronize(event->mark()); }

int aclrtQueryEventStatus(Event* event, int* is_done) {
  *is_done = poll_for(event->mark());
  return kOk;
}

int aclrtQueryEventWaitStatus(Event* event, int* is_busy) {
  *is_busy = !poll_for(event->mark());
  return kOk;
}

int aclrtEventElapsedTime(float* milliseconds, Event* start, Event* end) {
  if (!start->keeps_time || !end->keeps_time) return kBadParameter;
  *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
  return kOk;
}

}  // extern "C"
}  // namespace sim
