#include "streams.h"

#include <ATen/Parallel.h>
#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "graphs.h"
#include "run.h"
#include "tensor.h"
#include "trial.h"

namespace sim {

using Clock = std::chrono::steady_clock;
using Lock = std::unique_lock<std::mutex>;

// A device's queue is finite too. Without a limit, a loop that never waits would never compute.
constexpr size_t kQueueLength = 4096;
constexpr auto kSoon = std::chrono::milliseconds(100);

struct Stream {
  int device;
  std::deque<Work> queue;
  // These are positions in the queue, counted from its first work ever.
  uint64_t queued = 0;
  // The work up to here is to start by itself, at `due_at`.
  uint64_t due = 0;
  // Something waits for the work up to here.
  uint64_t asked = 0;
  uint64_t done = 0;
  Clock::time_point last_use, due_at;
  std::condition_variable wake, progress;
};

static auto& queues_mutex = immortal<std::mutex>();
static auto& streams = immortal<std::vector<Stream*>>();
static Stream* default_streams[kMostDevices];
static thread_local Stream* stream_to_reuse = nullptr;
static std::string* failures = new std::string[kMostDevices];

// A forked child has none of the threads, so it must find nothing to wait for.
[[maybe_unused]] static int forks_are_handled =
    pthread_atfork([] { queues_mutex.lock(); }, [] { queues_mutex.unlock(); },
                   [] {
                     for (Stream* stream : streams) stream->done = UINT64_MAX;
                     queues_mutex.unlock();
                   });

static Stream* new_stream() {
  return streams.emplace_back(new Stream{std::max(current_device, 0)});
}

static Stream* or_default(Stream* stream) {
  if (stream) return stream;
  Stream*& chosen = default_streams[std::max(current_device, 0)];
  if (!chosen) chosen = new_stream();
  return chosen;
}

static std::string failure_of(Work work) {
  try {
    work();
  } catch (const c10::Error& error) {
    return error.what_without_backtrace();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "";
}

static void serve(Stream* stream) {
  at::init_num_threads();
  Lock lock(queues_mutex);
  while (true) {
    if (stream->done < stream->asked) {
      Work work = std::move(stream->queue.front());
      stream->queue.pop_front();
      lock.unlock();
      std::string failure = failure_of(std::move(work));
      lock.lock();
      if (!failure.empty() && failures[stream->device].empty()) {
        fprintf(stderr, "[simulator] a queued operator failed: %s\n", failure.c_str());
        failures[stream->device] = failure;
      }
      ++stream->done;
      stream->progress.notify_all();
    } else if (stream->done >= stream->due) {
      stream->wake.wait(lock);
    } else if (stream->wake.wait_until(lock, stream->due_at) == std::cv_status::timeout) {
      stream->asked = std::max(stream->asked, stream->due);
    }
  }
}

static bool ask_for(Mark mark) {
  if (!mark.stream || mark.stream->done >= mark.position) return true;
  if (mark.stream->asked < mark.position) {
    mark.stream->asked = mark.position;
    mark.stream->wake.notify_one();
  }
  return false;
}

bool poll_for(Mark mark) {
  Lock lock(queues_mutex);
  return ask_for(mark);
}

void finish(Mark mark) {
  Lock lock(queues_mutex);
  while (!ask_for(mark)) mark.stream->progress.wait(lock);
}

Mark end_of(Stream* stream) {
  Lock lock(queues_mutex);
  stream = or_default(stream);
  return {stream, stream->queued};
}

uint64_t work_ever_queued() {
  Lock lock(queues_mutex);
  uint64_t total = 0;
  for (Stream* stream : streams) total += stream->queued;
  return total;
}

Mark enqueue(Stream* stream, Work work) {
  if (current_trial || has_met_a_gap() || capture(stream, work)) return {};
  Lock lock(queues_mutex);
  stream = or_default(stream);
  if (!stream->queued) {
    at::init_num_threads();  // Its first call after a fork aborts if another thread makes one too.
    std::thread(serve, stream).detach();
  }
  stream->queue.push_back(std::move(work));
  stream->last_use = Clock::now();
  Mark mark{stream, ++stream->queued};
  bool is_full = stream->queue.size() > kQueueLength;
  lock.unlock();
  if (is_full) finish({stream, mark.position - kQueueLength / 2});
  return mark;
}

void enqueue_wait(Stream* stream, Mark mark) {
  if (mark.stream && mark.stream != stream) enqueue(stream, [mark] { finish(mark); });
}

void enqueue_failure(Stream* stream, std::string message) {
  enqueue(stream, [message] { throw std::runtime_error(message); });
}

void start_soon(Mark mark) {
  if (!mark.stream) return;
  Lock lock(queues_mutex);
  Stream& stream = *mark.stream;
  if (stream.due <= stream.asked) stream.due_at = Clock::now() + kSoon;
  stream.due = mark.position;
  stream.wake.notify_one();
}

// The stream that was used last runs first: the order most likely to expose a race.
static void finish_device(int device) {
  Lock lock(queues_mutex);
  std::vector<Mark> marks;
  for (Stream* stream : streams) {
    if (stream->device == device && stream->done < stream->queued)
      marks.push_back({stream, stream->queued});
  }
  std::sort(marks.begin(), marks.end(),
            [](Mark a, Mark b) { return a.stream->last_use > b.stream->last_use; });
  lock.unlock();
  for (Mark mark : marks) finish(mark);
}

void finish_all() {
  for (int device = 0; device < kMostDevices; ++device) finish_device(device);
}

static int report(int device) {
  if (current_trial) return kOk;
  count("syncs");
  Lock lock(queues_mutex);
  if (failures[device].empty()) return kOk;
  recent_error = std::exchange(failures[device], "");
  // On a device, a collective whose peer is gone waits until its time is up.
  bool lacks_a_rank = recent_error.ends_with(" is gone") || recent_error.ends_with("another rank");
  return lacks_a_rank ? kWaitedTooLong : kOperatorFailed;
}

int synchronize(Stream* stream) {
  int status = check_wait_for(stream);
  return status ? status : synchronize(end_of(stream));
}

int synchronize(Mark mark) {
  finish(mark);
  return mark.stream ? report(mark.stream->device) : kOk;
}

extern "C" {

SUCCEEDS(aclrtDestroyStream)
SUCCEEDS(aclrtDestroyStreamForce)
SUCCEEDS(aclrtSetStreamAttribute)
SUCCEEDS(aclrtSetStreamFailureMode)
SUCCEEDS(aclrtSetStreamOverflowSwitch)
SUCCEEDS(aclrtUnuseStreamResInCurrentThread)
SUCCEEDS(aclrtUseStreamResInCurrentThread)

int aclrtCreateStream(Stream** stream) {
  Lock lock(queues_mutex);
  *stream = stream_to_reuse ? std::exchange(stream_to_reuse, nullptr) : new_stream();
  return kOk;
}
int aclrtCreateStreamWithConfig(Stream** stream) { return aclrtCreateStream(stream); }

int aclrtSynchronizeStream(Stream* stream) { return synchronize(stream); }
int aclrtSynchronizeStreamWithTimeout(Stream* stream) { return aclrtSynchronizeStream(stream); }

int aclrtSynchronizeDevice() {
  if (current_device < 0) return kNoContext;
  if (int status = check_wait_for_device(current_device)) return status;
  count("device_syncs");
  finish_device(current_device);
  return report(current_device);
}
int aclrtSynchronizeDeviceWithTimeout() { return aclrtSynchronizeDevice(); }

int aclrtStreamQuery(Stream* stream, int* is_busy) {
  if (int status = check_wait_for(stream)) return status;
  *is_busy = !poll_for(end_of(stream));
  return kOk;
}

int aclrtDeviceTaskAbort(int device) {
  Lock lock(queues_mutex);
  for (Stream* stream : streams) {
    if (stream->device == device) std::fill(stream->queue.begin(), stream->queue.end(), [] {});
  }
  failures[device].clear();
  return kOk;
}

// The next stream that this thread creates is this one again.
void simulator_reuse_stream(Stream* stream) { stream_to_reuse = stream; }

void simulator_queue_failure(Stream* stream, const char* message) {
  enqueue_failure(stream, message);
}

}  // extern "C"
}  // namespace sim
