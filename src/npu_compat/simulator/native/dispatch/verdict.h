// What a chip would do with a call, learnt from a trial of torch_npu's own kernel.
#pragma once
#include <atomic>
#include <exception>

#include "operator.h"
#include "runtime/trial.h"
#include "signature.h"

namespace sim {

struct Verdict : Trial {
  struct Result {
    std::vector<int64_t> sizes, strides;
    // Undefined for a result that is left out.
    at::ScalarType dtype;
  };

  // As outline.h writes it.
  std::string call;
  c10::Device device = c10::kPrivateUse1;
  // What the call raises on a chip, or null. `refusal` then says why, in a line.
  std::exception_ptr error;
  // Empty unless the kernel ran to its end.
  std::vector<Result> results;
  // The first of widen.cpp's steps that the CPU is known to need.
  std::atomic<int> widening = 0;

  bool is_accepted() const { return !error && !is_inconclusive; }
  // Whether torch_npu's kernel would give the right values here, through other operators.
  bool only_composes() const {
    return is_accepted() && !calls_cann_itself && !calls_a_gap && !guessed_a_shape;
  }
};

std::shared_ptr<Verdict> verdict_for(const Door& door, c10::DispatchKeySet keys, Values arguments);

// The rules that tie a fused operator's arguments together. It notes its refusal, and raises it.
void check_limits(const Operator& op, const Stack& stack, std::string& refusal);

// What a door does when the kernel that is on trial calls its operator.
void continue_trial(const Door& door, c10::DispatchKeySet keys, Stack* stack);

}  // namespace sim
