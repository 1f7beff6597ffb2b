#include "trial.h"

#include <atomic>
#include <cstdio>

#include "state.h"

namespace sim {

thread_local Trial* current_trial = nullptr;
static std::atomic<int> running_trials;

TrialGuard::TrialGuard(Trial& trial) {
  current_trial = &trial;
  ++running_trials;
}

TrialGuard::~TrialGuard() {
  current_trial = nullptr;
  --running_trials;
}

bool is_any_trial_running() { return running_trials > 0; }

void give_up_trial() {
  current_trial->is_inconclusive = true;
  throw std::runtime_error("a trial has no values to read");
}

// The build makes each function of CANN's that the runtime lacks call this.
extern "C" int simulator_missing_function(const char* name) {
  if (current_trial) {
    current_trial->is_inconclusive = true;
    return kBadParameter;
  }
  recent_error = std::string(name) + kIsNotModelled;
  fprintf(stderr, "[simulator] %s is not modelled\n", name);
  return kUnsupported;
}

}  // namespace sim
