#include "plan.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>

#include <sstream>

#include "runtime/state.h"

namespace sim {

constexpr size_t kMostPlans = 20000;

std::vector<at::Tensor> tensors_in(const Stack& stack) {
  std::vector<at::Tensor> found;
  for (IValue value : stack) {
    map_tensors(value, [&](const at::Tensor& tensor) {
      found.push_back(tensor);
      return tensor;
    });
  }
  return found;
}

Plan::Plan(const std::vector<at::Tensor>& operands, const Stack& returned) : returns(returned) {
  for (const at::Tensor& operand : operands) operand_sizes.push_back(operand.sizes().vec());
  auto note = [&](const at::Tensor& result) {
    if (!result.defined()) {
      results.push_back({{}, at::ScalarType::Undefined, -1});
      return result;
    }
    TORCH_CHECK(result.layout() == at::kStrided && !result.is_nested() && !result.is_quantized(),
                "a sparse, nested or quantized result is not modelled by the simulator");
    int operand = operands.size() - 1;
    while (operand >= 0 && !operands[operand].is_same(result)) --operand;
    results.push_back({result.sizes().vec(), result.scalar_type(), operand});
    return at::Tensor();
  };
  for (IValue& value : returns) map_tensors(value, note);
}

// The caller's autocast, modes and autograd have had their say already.
void call_on_cpu(const c10::OperatorHandle& op, Stack& stack) {
  auto keys = c10::impl::tls_local_dispatch_key_set();
  keys.included_ = c10::DispatchKeySet(c10::DispatchKey::BackendSelect);
  keys.excluded_ = c10::default_excluded_set | c10::autograd_dispatch_keyset_with_ADInplaceOrView;
  c10::impl::ForceDispatchKeyGuard plain(keys);
  c10::AutoGradMode no_grad(false);
  op.callBoxed(stack);
}

static bool depends_on_values(const c10::OperatorHandle& op, const Stack& arguments) {
  if (op.schema().name() != "aten::index") {
    return op.hasTag(at::Tag::dynamic_output_shape) || op.hasTag(at::Tag::data_dependent_output);
  }
  auto indices = tensors_in({arguments[1]});
  auto is_mask = [](const at::Tensor& index) {
    return index.defined() && index.element_size() == 1;
  };
  return std::any_of(indices.begin(), indices.end(), is_mask);
}

// All that can change a result's shape or dtype. In place, a float cannot: that spares
// optimizers, whose factors change with each step, a rehearsal every time.
static void describe(std::ostream& key, const IValue& value, bool in_place) {
  if (value.isTensor() && value.toTensor().defined()) {
    const at::Tensor& tensor = value.toTensor();
    key << tensor.scalar_type() << tensor.sizes() << tensor.strides()
        << tensor.unsafeGetTensorImpl()->is_wrapped_number();
  } else if (value.isList()) {
    for (const IValue& item : value.toListRef()) describe(key, item, in_place);
  } else if (value.isTensor() || value.isGenerator() || (value.isDouble() && in_place)) {
    key << value.tagKind();
  } else {
    key << value;
  }
  key << ';';
}

static at::Tensor zeros_like(const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.unsafeGetTensorImpl()->is_wrapped_number()) return tensor;
  at::Tensor zeros =
      at::detail::empty_strided_cpu(tensor.sizes(), tensor.strides(), tensor.scalar_type());
  memset(zeros.storage().mutable_data(), 0, zeros.storage().nbytes());
  return zeros;
}

static std::shared_ptr<const Plan> run_on_zeros(const c10::OperatorHandle& op, Stack stack) {
  for (IValue& value : stack) {
    if (value.isGenerator()) value = at::detail::createCPUGenerator();
    map_tensors(value, zeros_like);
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
  static auto& mutex = immortal<std::mutex>();
  static auto& plans = immortal<std::unordered_map<std::string, std::shared_ptr<const Plan>>>();
  const c10::FunctionSchema& schema = op.schema();
  bool only_checks = schema.returns().empty() && !schema.is_mutable();
  if (only_checks || depends_on_values(op, arguments)) return nullptr;
  std::ostringstream description;
  description << &schema << c10::get_default_dtype_as_scalartype();
  for (auto& value : arguments) describe(description, value, schema.name().back() == '_');
  std::string key = description.str();
  std::unique_lock lock(mutex);
  if (auto found = plans.find(key); found != plans.end()) return found->second;
  lock.unlock();
  auto plan = run_on_zeros(op, arguments);
  lock.lock();
  if (plans.size() >= kMostPlans) plans.clear();
  plans[key] = plan;
  return plan;
}

}  // namespace sim
