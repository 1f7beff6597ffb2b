// Chooses, for every operator, what runs when it is called on the simulated device.
#include <torch/library.h>

#include <map>
#include <unordered_set>

#include "door.h"
#include "fallbacks.h"
#include "runtime/state.h"
#include "text.h"
#include "visit.h"
#include "watchers.h"

namespace sim {

using Entrance = void (*)(const Door&, c10::DispatchKeySet, Stack*);

struct Kernel : c10::OperatorKernel {
  Kernel(Door door, Entrance entrance) : door(std::move(door)), entrance(entrance) {}
  void operator()(const c10::OperatorHandle&, c10::DispatchKeySet keys, Stack* stack) {
    visit_door(door.op->handle, *stack, [&] { entrance(door, keys, stack); });
  }
  Door door;
  Entrance entrance;
};

// torch has no public way to this before 2.9, so the build lets us read private members.
static c10::KernelFunction kernel_of(const c10::OperatorHandle& op, Key key) {
  return op.operatorDef_->op.lookup(c10::DispatchKeySet(key));
}

static void put(const Door& door, Entrance entrance) {
  const c10::OperatorName& name = door.op->handle.operator_name();
  auto function =
      torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Kernel>(door, entrance));
  // It is never freed, as that would take the kernel away.
  auto library = new torch::Library(torch::Library::IMPL, std::string(*name.getNamespace()),
                                    door.key, __FILE__, __LINE__);
  library->impl(c10::toString(name).c_str(), std::move(function));
}

// By an overload's name, each operator whose values a formula could give.
static auto& computed_operators = immortal<std::map<std::string, std::shared_ptr<Operator>>>();

// Either may be null. Both kernels are read first, as a new one for the device changes the other.
static void replace(const Operator& op, Entrance on_device, Entrance above_autograd = nullptr) {
  auto shared = std::make_shared<Operator>(op);
  if (on_device == enter) computed_operators[c10::toString(op.handle.operator_name())] = shared;
  Door device_door{shared, Key::PrivateUse1, kernel_of(op.handle, Key::PrivateUse1)};
  Door autograd_door{shared, Key::AutogradPrivateUse1,
                     kernel_of(op.handle, Key::AutogradPrivateUse1)};
  if (on_device) put(device_door, on_device);
  if (above_autograd) put(autograd_door, above_autograd);
}

static bool is_view(const c10::OperatorHandle& op) {
  if (op.hasTag(at::Tag::inplace_view)) return true;
  const auto& returns = op.schema().returns();
  return !returns.empty() && returns[0].alias_info() && !returns[0].alias_info()->isWrite();
}

// The operator with the same name in one of the namespaces that _formulas.py fills.
static std::optional<c10::OperatorHandle> sibling(const c10::OperatorHandle& op,
                                                  const char* space) {
  const c10::OperatorName& name = op.operator_name();
  std::string own_name = name.name.substr(name.name.find("::"));
  auto found = c10::Dispatcher::singleton().findSchema({space + own_name, name.overload_name});
  if (!found) return std::nullopt;  // torch 2.1 has a kind of optional of its own.
  return *found;
}

static Key composite_key_of(const c10::OperatorHandle& op) {
  for (Key key : {Key::CompositeImplicitAutograd, Key::CompositeExplicitAutograd,
                  Key::CompositeExplicitAutogradNonFunctional}) {
    if (op.hasKernelForDispatchKey(key)) return key;
  }
  return Key::Undefined;
}

static Way way_of(const Operator& op) {
  if (op.formula) return Way::kFormula;
  if (op.traits.is_composed_by_torch_npu) return Way::kTorchNpusComposite;
  if (!op.name().starts_with("aten::")) return Way::kNone;
  bool has_cpu_kernel = op.handle.hasKernelForDispatchKey(Key::CPU);
  if (op.composite_key == Key::CompositeImplicitAutograd) {
    // With no derivative of its own, such as `true_divide`, its gradient comes from its parts.
    bool has_derivative = op.handle.hasKernelForDispatchKey(Key::Autograd);
    return has_cpu_kernel && has_derivative ? Way::kCpuKernel : Way::kComposite;
  }
  if (has_cpu_kernel) return Way::kCpuKernel;
  // A convolution's decomposition leads back to the device's own kernel.
  if (op.name().find("convolution") != std::string::npos) return Way::kCpuKernel;
  return op.composite_key == Key::Undefined ? Way::kNone : Way::kComposite;
}

static Operator describe(const c10::OperatorHandle& handle, const Traits& traits) {
  Operator op{handle, traits};
  op.composite_key = composite_key_of(handle);
  op.formula = sibling(handle, "npu_compat_formulas");
  op.limits = sibling(handle, "npu_compat_limits");
  op.fused_form = sibling(handle, "npu_compat_fused_forms");
  op.way = way_of(op);
  op.falls_back =
      !handle.hasKernelForDispatchKey(Key::PrivateUse1) && op.composite_key == Key::Undefined;
  return op;
}

static void choose_kernels(const Operator& op) {
  auto has = [&](Key key) { return op.handle.hasKernelForDispatchKey(key); };
  bool is_overridden = has(Key::PrivateUse1) || has(Key::AutogradPrivateUse1);
  if (op.name().starts_with("c10d::")) {
    if (is_overridden && op.name() != "c10d::barrier") replace(op, watch_collective);
  } else if (op.name() == "aten::copy_" && has(Key::PrivateUse1)) {
    replace(op, watch_copy);
  } else if (op.traits.is_left_to_torch_npu) {
    bool has_layout = op.handle.schema().argumentIndexWithName("memory_format").has_value();
    if (!has_layout || !has(Key::PrivateUse1) || op.handle.schema().is_mutable()) return;
    replace(op, watch_layout, has(Key::AutogradPrivateUse1) ? watch_layout : nullptr);
  } else if (is_view(op.handle)) {
    return;
  } else if (op.way == Way::kFormula) {
    replace(op, enter,
            op.traits.has_own_gradient || op.traits.lacks_gradient ? enter_formula : nullptr);
  } else if (op.way == Way::kComposite && op.composite_key == Key::CompositeImplicitAutograd) {
    if (is_overridden) {
      replace(op, enter, enter_composite);
    } else if (op.traits.hides_later_results) {
      replace(op, hide_later_results, hide_later_results);
    }
  } else if (is_overridden || (op.way == Way::kCpuKernel && has(Key::CPU))) {
    replace(op, enter);
  }
}

static bool is_torchs_or_torch_npus(const std::string& name) {
  for (const char* space : {"aten::", "c10d::", "npu::", "atb::"}) {
    if (name.starts_with(space)) return true;
  }
  return false;
}

// The names of the operators that have each trait.
static auto& names_by_trait = immortal<std::map<std::string, std::unordered_set<std::string>>>();

static Traits traits_of(const std::string& name) {
  auto has = [&](const char* trait) { return names_by_trait[trait].contains(name); };
  return {
      .is_left_to_torch_npu = has("is_left_to_torch_npu"),
      .is_composed_by_torch_npu = has("is_composed_by_torch_npu"),
      .keeps_torchs_autograd = has("keeps_torchs_autograd"),
      .saves_later_results = has("saves_later_results"),
      .has_private_results = has("has_private_results"),
      .takes_saved_results = has("takes_saved_results"),
      .is_never_tried = has("is_never_tried"),
      .hides_later_results = has("hides_later_results"),
      .takes_more_dtypes = has("takes_more_dtypes"),
      .rounds_only_once = has("rounds_only_once"),
      .ignores_the_scaler = has("ignores_the_scaler"),
      .ignores_dropout = has("ignores_dropout"),
      .lacks_gradient = has("lacks_gradient"),
      .has_own_gradient = has("has_own_gradient"),
  };
}

extern "C" {

void simulator_add_trait(const char* trait, const char* name) {
  names_by_trait[trait].insert(name);
}

// For a formula that is defined after the kernels are installed. It says whether that is used.
int simulator_use_formula(const char* overload) {
  auto found = computed_operators.find(overload);
  if (found == computed_operators.end()) return false;
  Operator& op = *found->second;
  op.formula = sibling(op.handle, "npu_compat_formulas");
  op.way = Way::kFormula;
  return true;
}

void simulator_install_kernels() {
  NoWarnings no_warnings;  // torch warns that a kernel is replaced.
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& full_name : dispatcher.getAllOpNames()) {
    auto handle = dispatcher.findSchema(full_name);
    if (handle && is_torchs_or_torch_npus(full_name.name)) {
      choose_kernels(describe(*handle, traits_of(full_name.name)));
    }
  }
  watch_fallbacks();
}

}  // extern "C"
}  // namespace sim
