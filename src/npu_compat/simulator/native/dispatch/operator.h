// What is known of an operator before any call of it.
#pragma once
#include <optional>

#include "tensors.h"

namespace sim {

using Key = c10::DispatchKey;

// Where an operator's values come from.
enum class Way {
  kFormula,
  kCpuKernel,
  // torch's own composition of other operators.
  kComposite,
  // torch_npu's composition of other operators.
  kTorchNpusComposite,
  // Nowhere, unless torch_npu's kernel only calls other operators.
  kNone,
};

// operators/_traits.py says which operators have each trait, and why.
struct Traits {
  bool is_left_to_torch_npu;
  bool is_composed_by_torch_npu;
  bool keeps_torchs_autograd;
  bool saves_later_results;
  bool has_private_results;
  bool takes_saved_results;
  bool is_never_tried;
  bool hides_later_results;
  bool takes_more_dtypes;
  bool rounds_only_once;
  bool ignores_the_scaler;
  bool ignores_dropout;
  bool lacks_gradient;
  bool has_own_gradient;
};

struct Operator {
  c10::OperatorHandle handle;
  Traits traits;
  Way way;
  // For `Way::kComposite`, the key under which torch keeps it.
  Key composite_key;
  // These are written in Python, and defined as operators with the same arguments.
  std::optional<c10::OperatorHandle> formula, limits, fused_form;
  // Whether torch_npu has no kernel for it, and runs it on the CPU.
  bool falls_back;

  const std::string& name() const { return handle.schema().name(); }
};

// One of the simulator's kernels, with the one that it has replaced.
struct Door {
  std::shared_ptr<const Operator> op;
  Key key;
  c10::KernelFunction replaced;

  // Runs what a chip would run.
  void run_torch_npus(c10::DispatchKeySet keys, Stack* stack) const {
    if (replaced.isFallthrough()) {  // Old releases have such a kernel for autograd.
      op->handle.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, key),
                                 stack);
    } else {
      replaced.callBoxed(op->handle, keys, stack);
    }
  }
};

}  // namespace sim
