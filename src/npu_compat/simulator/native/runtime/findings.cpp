#include "findings.h"

#include <atomic>
#include <mutex>
#include <utility>
#include <vector>

#include "state.h"

extern "C" void* PyGILState_GetThisThreadState();

namespace sim {

using Recorder = void (*)(const char* kind, const char* operator_name, const char* detail,
                          const char* calls);

static std::atomic<Recorder> recorder;
static std::atomic<bool> strict;
static thread_local int unchecked_depth = 0;
static thread_local long fault_count = 0;

static auto& waiting_mutex = immortal<std::mutex>();
static auto& waiting = immortal<std::vector<Finding>>();
static std::atomic<bool> is_any_waiting;

bool is_strict() { return strict; }
bool is_python_thread() { return PyGILState_GetThisThreadState() != nullptr; }
long faults_found() { return fault_count; }

Unchecked::Unchecked() { ++unchecked_depth; }
Unchecked::~Unchecked() { --unchecked_depth; }
bool is_unchecked() { return unchecked_depth > 0; }

void record_later(const Finding& finding) {
  std::lock_guard lock(waiting_mutex);
  waiting.push_back(finding);
  is_any_waiting = true;
}

// The recorder takes Python's lock, whose holder may be waiting for a thread that is not Python's.
void record(const Finding& finding) {
  Recorder function = recorder;
  if (!function) return;
  fault_count += finding.kind == "refused" || finding.kind == "differs";
  if (!is_python_thread()) return record_later(finding);
  function(finding.kind.c_str(), finding.operator_name.c_str(), finding.detail.c_str(),
           finding.calls.c_str());
}

bool record_waiting_findings() {
  if (!is_any_waiting) return false;
  std::unique_lock lock(waiting_mutex);
  std::vector<Finding> findings = std::exchange(waiting, {});
  is_any_waiting = false;
  lock.unlock();
  for (const Finding& finding : findings) record(finding);
  return !findings.empty();
}

extern "C" {

void simulator_set_strict(bool value) { strict = value; }

int simulator_is_strict() { return strict; }

void simulator_change_unchecked_depth(int change) { unchecked_depth += change; }

void simulator_set_recorder(Recorder function) {
  record_waiting_findings();
  recorder = function;
}

}  // extern "C"
}  // namespace sim
