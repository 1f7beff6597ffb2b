// Chooses, for every operator, what runs when it is called on the simulated device.
#include <regex.h>
#include <torch/library.h>

#include "launch.h"

namespace sim {

using Key = c10::DispatchKey;

// Allocation, copies, views and formats stay torch_npu's own code: they are what is tested.
static const char* kLeftToTorchNpu =
    "^(aten::(copy_|_copy_from.*|_to_copy|to|clone|contiguous|(new_)?empty.*|_empty.*|set_|resize_."
    "*"
    "|_resize_output_|is_pinned|_?pin_memory|_local_scalar_dense|item|record_stream|is_set_to"
    "|_has_compatible_shallow_copy_type|_efficientzerotensor|.*(sparse|nested|quantize|mkldnn).*)"
    "|npu::(_?npu_(format|dtype)_cast.*|npu_(slice|indexing|broadcast|reshape|transpose)"
    "|npu_(stride|view)_copy|copy_memory_|.*empty_with.*|get_(npu_format|storage_size)"
    "|npu_change_data_ptr|_npu_storage_resize))$";

static bool is_view(const c10::OperatorHandle& op) {
  const auto& returns = op.schema().returns();
  return op.hasTag(at::Tag::inplace_view) ||
         (!returns.empty() && returns[0].alias_info() && !returns[0].alias_info()->isWrite());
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
  auto library = new torch::Library(torch::Library::IMPL, space, key, __FILE__, __LINE__);
  library->impl(c10::toString(op.operator_name()).c_str(), std::move(function));
}

static void choose_kernel(const c10::OperatorHandle& op) {
  auto has = [&](Key key) { return op.hasKernelForDispatchKey(key); };
  const std::string& name = op.schema().name();
  bool is_overridden = has(Key::PrivateUse1) || has(Key::AutogradPrivateUse1);
  if (name.rfind("aten::", 0)) {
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

struct Silence : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

extern "C" void simulator_install_kernels() {
  Silence silence;  // torch warns that a kernel is replaced.
  c10::WarningUtils::WarningHandlerGuard guard(&silence);
  regex_t ours, left;
  regcomp(&ours, "^(aten|npu|atb)::", REG_EXTENDED | REG_NOSUB);
  regcomp(&left, kLeftToTorchNpu, REG_EXTENDED | REG_NOSUB);
  auto matches = [](regex_t& it, auto& name) { return !regexec(&it, name.c_str(), 0, nullptr, 0); };
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const auto& name : dispatcher.getAllOpNames()) {
    if (!matches(ours, name.name) || matches(left, name.name)) continue;
    auto op = dispatcher.findSchema(name);
    if (op && !is_view(*op)) choose_kernel(*op);
  }
  regfree(&ours), regfree(&left);
}

}  // namespace sim
