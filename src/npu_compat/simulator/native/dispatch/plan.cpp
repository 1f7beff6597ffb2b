#include "plan.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>

#include "runtime/state.h"
#include "runtime/tensor.h"
#include "signature.h"

namespace sim {

Plan::Plan(const std::vector<at::Tensor>& operands, const Stack& returned) : returns(returned) {
  for (const at::Tensor& operand : operands) operand_sizes.push_back(operand.sizes().vec());
  auto note = [&](const at::Tensor& result) {
    if (!result.defined()) {
      results.push_back({{}, at::ScalarType::Undefined, -1});
      return result;
    }
    TORCH_CHECK(result.layout() == at::kStrided && !result.is_nested() && !result.is_quantized(),
                "a sparse, nested or quantized result", kIsNotModelled);
    int operand = operands.size() - 1;
    while (operand >= 0 && !operands[operand].is_same(result)) --operand;
    results.push_back({result.sizes().vec(), result.scalar_type(), operand});
    return at::Tensor();
  };
  for (IValue& value : returns) map_tensors(value, note);
}

void call_on_cpu(const c10::OperatorHandle& op, Stack& stack) {
  StraightToKernels straight;
  // torch drops the arguments before it has copied results that refer to them.
  std::vector<at::Tensor> kept_alive = tensors_in(stack);
  op.callBoxed(stack);
}

static bool depends_on_values(const c10::OperatorHandle& op, const Stack& arguments) {
  if (op.schema().name() == "aten::_unique") return true;  // It lacks the tag.
  // Zeros are no valid pivots, and LAPACK would write out of bounds.
  if (op.schema().argumentIndexWithName("pivots")) return true;
  if (op.schema().name() != "aten::index") {
    return op.hasTag(at::Tag::dynamic_output_shape) || op.hasTag(at::Tag::data_dependent_output);
  }
  auto indices = tensors_in(arguments[1]);
  auto is_mask = [](const at::Tensor& index) {
    return index.defined() && index.element_size() == 1;
  };
  return std::any_of(indices.begin(), indices.end(), is_mask);
}

static at::Tensor filled_like(const at::Tensor& tensor, int byte) {
  if (!tensor.defined() || tensor.unsafeGetTensorImpl()->is_wrapped_number()) return tensor;
  at::Tensor filled =
      at::detail::empty_strided_cpu(tensor.sizes(), tensor.strides(), tensor.scalar_type());
  memset(filled.storage().mutable_data(), byte, filled.storage().nbytes());
  return filled;
}

static std::shared_ptr<const Plan> run_on_blanks(const c10::OperatorHandle& op, Stack stack) {
  // Integers cannot be divided by zero.
  int byte = 0;
  for (const char* name : {"aten::div", "aten::floor_divide", "aten::remainder", "aten::fmod"}) {
    if (op.schema().name().starts_with(name)) byte = 1;
  }
  for (IValue& value : stack) {
    if (value.isGenerator()) value = at::detail::createCPUGenerator();
    map_tensors(value, [&](const at::Tensor& tensor) { return filled_like(tensor, byte); });
  }
  auto operands = tensors_in(stack);
  try {
    call_on_cpu(op, stack);
  } catch (const c10::Error&) {
    return nullptr;  // Either it refuses zeros, or the real call is about to raise the same.
  }
  auto is_tensors = [](const IValue& value) { return value.isTensor() || value.isTensorList(); };
  if (!std::all_of(stack.begin(), stack.end(), is_tensors)) return nullptr;
  return std::make_shared<Plan>(operands, stack);
}

std::shared_ptr<const Plan> rehearse(const c10::OperatorHandle& op, const Stack& arguments) {
  static auto& plans = immortal<BySignature<const Plan>>();
  const c10::FunctionSchema& schema = op.schema();
  bool only_checks = schema.returns().empty() && !schema.is_mutable();
  if (only_checks || depends_on_values(op, arguments)) return nullptr;
  return plans.get(signature_of(op, arguments), [&] { return run_on_blanks(op, arguments); });
}

}  // namespace sim
