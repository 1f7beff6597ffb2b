// What an operator returns, learnt before it runs so that it can be queued.
#pragma once
#include <ATen/core/dispatch/Dispatcher.h>

#include <memory>

namespace sim {

using c10::IValue;
using torch::jit::Stack;

// Replaces each tensor in a value, which may be a list.
template <class Function>
void map_tensors(IValue& value, Function&& function) {
  if (value.isTensor()) {
    value = function(value.toTensor());
  } else if (value.isTensorList() || value.isOptionalTensorList()) {
    auto list = value.toList().copy();
    for (size_t i = 0; i < list.size(); ++i) {
      if (list.get(i).isTensor()) list.set(i, function(list.get(i).toTensor()));
    }
    value = list;
  }
}

std::vector<at::Tensor> tensors_in(const Stack& stack);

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
