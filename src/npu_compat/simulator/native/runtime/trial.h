// A trial runs torch_npu's own kernel for an operator, to learn what a chip would do with the call.
// While one lasts, the runtime does no work for its thread: it only checks calls and takes notes.
#pragma once
#include <stdexcept>
#include <string>
#include <vector>

#include "findings.h"

namespace sim {

struct Trial {
  // Why CANN refused a call, if it did.
  std::string refusal;
  // The calls through which the refusal came back out.
  std::string refused_calls;
  struct Fallback {
    std::string name, detail, call;
  };
  // The operators that torch_npu, or a patch, would run on the CPU.
  std::vector<Fallback> fallbacks;
  // Whether the kernel gave CANN arithmetic of its own, rather than through other operators.
  bool calls_cann_itself = false;
  // Whether it called an operator for which the simulator has no values.
  bool calls_a_gap = false;
  // Whether it reached one of the kernels for attention that keep no weights in memory.
  bool fuses_attention = false;
  // The calls on the way that a patch which is off may take for a wrong result.
  std::vector<Finding> suspects;
  // Whether the chip's data says which dtypes each call to CANN takes.
  bool is_covered = true;
  // Whether a shape came from values, which a trial lacks.
  bool guessed_a_shape = false;
  // Whether it took a way on which nothing can be learnt, such as JIT mode.
  bool is_inconclusive = false;
};

// This thread's trial, or null.
extern thread_local Trial* current_trial;

// Makes a trial the current one while it lives.
struct TrialGuard {
  explicit TrialGuard(Trial& trial);
  ~TrialGuard();
};

// A kernel may hand work to torch_npu's queue, whose thread cannot tell whose work it is.
bool is_any_trial_running();

// Ends the trial of a kernel that reads values from the device.
[[noreturn]] void give_up_trial();

}  // namespace sim
