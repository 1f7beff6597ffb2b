#include "visit.h"

#include <atomic>
#include <set>

#include "outline.h"
#include "runtime/findings.h"
#include "runtime/graphs.h"
#include "runtime/totals.h"
#include "runtime/trial.h"
#include "torch_npu.h"

namespace sim {

// The operators whose doors this thread is in, the outermost first.
static thread_local std::vector<const c10::OperatorHandle*> open_doors;
static thread_local bool is_call_unchecked = false;

class OpenDoor {
 public:
  explicit OpenDoor(const c10::OperatorHandle& op)
      : is_counted_(open_doors.empty() && is_the_programs_call()) {
    if (is_counted_) is_call_unchecked = false;
    open_doors.push_back(&op);
  }
  ~OpenDoor() {
    open_doors.pop_back();
    if (is_counted_) count_call(is_call_unchecked);
  }

 private:
  bool is_counted_;
};

// The overloads for which a patch that is off knows a wrong result. No set is ever freed, as
// another thread may be reading it.
using Suspects = std::set<const c10::FunctionSchema*>;
static std::atomic<const Suspects*> suspects = new Suspects;
static std::atomic<bool> are_suspects_stale = true;
// It answers through `simulator_set_suspects`.
static void (*ask_for_suspects)() = nullptr;

void forget_suspects() { are_suspects_stale = true; }

static bool is_suspect(const c10::OperatorHandle& op) {
  bool may_ask = ask_for_suspects && open_doors.empty() && is_python_thread();
  if (may_ask && are_suspects_stale.exchange(false)) ask_for_suspects();
  if (!suspects.load()->contains(&op.schema())) return false;
  // It has a door above autograd too.
  return open_doors.empty() || &open_doors.back()->schema() != &op.schema();
}

// Its detail is the overloads that have led to it.
static Finding as_suspect(const c10::OperatorHandle& op, const Stack& stack) {
  std::string within;
  for (const c10::OperatorHandle* outer : open_doors) {
    within += c10::toString(outer->operator_name()) + " ";
  }
  return {"suspect", op.schema().name(), within, outline_of_call(op, arguments_on(stack, op))};
}

void visit_door(const c10::OperatorHandle& op, const Stack& stack,
                const std::function<void()>& work) {
  std::optional<Finding> suspect;
  if (!is_unchecked() && is_suspect(op)) suspect = as_suspect(op, stack);
  long faults_before = faults_found();
  {
    OpenDoor door(op);
    work();
  }
  if (!suspect || faults_found() != faults_before) return;
  if (current_trial) {
    current_trial->suspects.push_back(*suspect);
  } else {
    record(*suspect);
  }
}

void note_unchecked() { is_call_unchecked = true; }

bool is_the_programs_call() { return !current_trial && !is_unchecked(); }

void record_fallback(const std::string& name, const std::string& detail, const std::string& calls,
                     c10::Device device) {
  if (is_capturing(drain_queue(current_stream_of(device)))) {
    record({"refused", name, detail + ", which a graph's capture does not allow", calls});
  } else {
    record({"cpu-fallback", name, detail, calls});
  }
}

extern "C" {

void simulator_watch_suspects(void (*ask)()) { ask_for_suspects = ask; }

// Each is a name, such as "aten::var", and then an overload's, which may be empty.
void simulator_set_suspects(const char** names, int count) {
  auto found = new Suspects;
  for (int i = 0; i < 2 * count; i += 2) {
    auto op = c10::Dispatcher::singleton().findSchema({names[i], names[i + 1]});
    if (op) found->insert(&op->schema());
  }
  suspects = found;
}

void simulator_record_detour(const char* name, const char* detail) {
  if (current_trial) {
    current_trial->fallbacks.push_back({name, detail, ""});
  } else if (!is_unchecked()) {
    record_fallback(name, detail, "", c10::Device(c10::kPrivateUse1));
  }
}

}  // extern "C"
}  // namespace sim
