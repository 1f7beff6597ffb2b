// The aclnn functions, but for those of aclnn.cpp. Each call is checked, and in a run is computed.
// The build defines them all, from the names in the wheel, and each calls the two at the end.
#include "stand_ins.h"

#include <cstdarg>

#include "chip.h"
#include "findings.h"
#include "run.h"
#include "streams.h"
#include "trial.h"

namespace sim {

using Arguments = std::vector<Views>;

static std::string first_objection(const std::string& function, const Arguments& arguments) {
  for (const Rule& rule : rules_for(function)) {
    for (const View* view : arguments.at(rule.position)) {
      // Some functions return before their checks when there is nothing to compute.
      if (c10::multiply_integers(view->sizes) == 0) continue;
      std::string reason = objection(function, rule, view->type, view->sizes.size());
      if (!reason.empty()) return reason;
    }
  }
  return "";
}

int check_call(const std::string& function, const Arguments& arguments) {
  if (!current_trial && is_unchecked()) return kOk;
  std::string refusal = first_objection(function, arguments);
  if (refusal.empty()) return kOk;
  if (current_trial) {
    current_trial->refusal = refusal;
  } else if (current_run) {
    current_run->refusal = refusal;
  } else {  // Only torch_npu's own copies call CANN outside these.
    record({"refused", "aten::copy_", refusal});
    if (!is_strict()) return kOk;
  }
  recent_error = as_cann_error(refusal);
  return kBadArgument;
}

void fail_unless_in_trial(Stream* stream, const std::string& function) {
  bool may_be_of_a_trial = current_trial || (is_any_trial_running() && !is_python_thread());
  if (!may_be_of_a_trial) enqueue_failure(stream, function + kIsNotModelled);
}

static int check_call(const FunctionCall& call) {
  Arguments arguments;
  for (const Rule& rule : rules_for(call.function)) {
    while (int(arguments.size()) <= rule.position) {
      arguments.push_back(views_in(reinterpret_cast<const void*>(call.words[arguments.size()])));
    }
  }
  return check_call(call.function, arguments);
}

static int plan_in_trial(const FunctionCall& call) {
  const std::vector<Rule>& rules = rules_for(call.function);
  auto lists_dtypes = [](const Rule& rule) { return rule.takes != "*"; };
  current_trial->is_covered &= std::any_of(rules.begin(), rules.end(), lists_dtypes);
  current_trial->calls_cann_itself = true;
  return check_call(call);
}

static int plan_in_run(const FunctionCall& call) {
  if (has_met_a_gap()) return kOk;
  int status = check_call(call);
  return status == kOk ? compute_function(call) : status;
}

extern "C" {

// Every argument but a float or a double is passed as a pointer is, so they can be counted off.
int simulator_plan(const char* function, const double* floats, va_list words) {
  if (!current_trial && !current_run) {
    // An error on the thread of torch_npu's queue would make it drop every later operator.
    if (!is_python_thread()) return kOk;
    recent_error = std::string(function) + kIsNotModelled;
    return kBadArgument;
  }
  FunctionCall call{function, {}, floats};
  for (uintptr_t& word : call.words) word = va_arg(words, uintptr_t);
  return current_trial ? plan_in_trial(call) : plan_in_run(call);
}

// A package's own kernel is launched with no heed to the status, so the next wait must fail.
int simulator_missing_kernel() {
  enqueue_failure(nullptr, std::string("a package's own kernel for the chip") + kIsNotModelled);
  return kUnsupported;
}

int simulator_run(const char* function, Stream* stream) {
  if (!current_run) fail_unless_in_trial(stream, function);
  return kOk;
}

}  // extern "C"
}  // namespace sim
