// What an operator returns, learnt before it runs so that it can be queued.
#pragma once
#include <memory>

#include "tensors.h"

namespace sim {

struct Plan {
  struct Result {
    std::vector<int64_t> sizes;
    // Undefined for a result that is left out, such as a gradient that is not needed.
    at::ScalarType dtype;
    // The operand that it is, or -1 if it is new.
    int operand;
  };

  // From a call that has run on the CPU.
  Plan(const std::vector<at::Tensor>& operands, const Stack& returned);

  // The returned values, with empty places for the tensors.
  Stack returns;
  std::vector<Result> results;
  // An `out` argument may be resized.
  std::vector<std::vector<int64_t>> operand_sizes;
};

void call_on_cpu(const c10::OperatorHandle& op, Stack& stack);

// Runs the CPU kernel on zeros, once for each combination of shapes: unlike a meta kernel, that
// exists for every operator and is exact. Null if the results depend on the operands' values.
std::shared_ptr<const Plan> rehearse(const c10::OperatorHandle& op, const Stack& arguments);

}  // namespace sim
