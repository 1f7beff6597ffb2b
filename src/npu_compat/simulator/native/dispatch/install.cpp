// Chooses, for every operator, what runs when it is called on the simulated device.
#include <regex.h>
#include <torch/library.h>

#include "launch.h"

namespace sim {

using Key = c10::DispatchKey;

static bool is_view(const c10::OperatorHandle& op) {
  if (op.hasTag(at::Tag::inplace_view)) return true;
  const auto& returns = op.schema().returns();
  return !returns.empty() && returns[0].alias_info() && !returns[0].alias_info()->isWrite();
}

template <Key key>
static void decompose(const c10::OperatorHandle& op, Stack* stack) {
  // torch_npu's LSTM puts these on the device, where torch's formula would read them in place.
  if (auto index = op.schema().argumentIndexWithName("batch_sizes")) {
    const IValue& sizes = torch::jit::peek(*stack, *index, op.schema().arguments().size());
    TORCH_CHECK_NOT_IMPLEMENTED(sizes.toTensor().is_cpu(), op.schema().name(),
                                " with batch_sizes on the device is not modelled");
  }
  op.callBoxedForDispatchKey(key, *stack);
}

// It raises in the caller, before torch_npu has queued anything.
static void refuse(const c10::OperatorHandle& op, Stack*) {
  TORCH_CHECK_NOT_IMPLEMENTED(false, op.schema().name(),
                              " is not modelled by npu-compat's simulator");
}

template <c10::BoxedKernel::BoxedKernelFunction* kernel>
static void replace(const c10::OperatorHandle& op, Key key = Key::PrivateUse1) {
  auto function = torch::CppFunction::makeFromBoxedFunction<kernel>();
  std::string space(*op.operator_name().getNamespace());
  // It is never freed, as that would take the kernel away.
  auto library = new torch::Library(torch::Library::IMPL, space, key, __FILE__, __LINE__);
  library->impl(c10::toString(op.operator_name()).c_str(), std::move(function));
}

static void choose_kernel(const c10::OperatorHandle& op) {
  auto has = [&](Key key) { return op.hasKernelForDispatchKey(key); };
  const std::string& name = op.schema().name();
  bool is_overridden = has(Key::PrivateUse1) || has(Key::AutogradPrivateUse1);
  if (!name.starts_with("aten::")) {
    if (is_overridden) replace<refuse>(op);
  } else if (has(Key::CPU)) {
    replace<launch_cpu_kernel>(op);
  } else if (!is_overridden) {
    return;
  } else if (has(Key::CompositeImplicitAutograd)) {
    replace<decompose<Key::CompositeImplicitAutograd>>(op);
    replace<decompose<Key::CompositeImplicitAutograd>>(op, Key::AutogradPrivateUse1);
  } else if (name.find("convolution") != std::string::npos) {
    replace<launch_cpu_kernel>(op);  // Its decomposition leads back to the device's own kernel.
  } else if (has(Key::CompositeExplicitAutograd)) {
    replace<decompose<Key::CompositeExplicitAutograd>>(op);
  } else if (has(Key::CompositeExplicitAutogradNonFunctional)) {
    replace<decompose<Key::CompositeExplicitAutogradNonFunctional>>(op);
  } else {
    replace<refuse>(op);
  }
}

static bool is_torchs_or_torch_npus(const std::string& name) {
  return name.starts_with("aten::") || name.starts_with("npu::") || name.starts_with("atb::");
}

struct Silence : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

// `left_alone` is a regular expression for the operators that keep torch_npu's kernels.
extern "C" void simulator_install_kernels(const char* left_alone) {
  Silence silence;  // torch warns that a kernel is replaced.
  c10::WarningUtils::WarningHandlerGuard guard(&silence);
  regex_t pattern;
  regcomp(&pattern, left_alone, REG_EXTENDED | REG_NOSUB);
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& full_name : dispatcher.getAllOpNames()) {
    if (!is_torchs_or_torch_npus(full_name.name)) continue;
    bool is_left_alone = regexec(&pattern, full_name.name.c_str(), 0, nullptr, 0) == 0;
    auto op = dispatcher.findSchema(full_name);
    if (!is_left_alone && op && !is_view(*op)) choose_kernel(*op);
  }
  regfree(&pattern);
}

}  // namespace sim
