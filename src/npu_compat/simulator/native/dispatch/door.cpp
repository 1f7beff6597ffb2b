#include "door.h"

#include <ATen/core/LegacyTypeDispatch.h>

#include "kernels.h"
#include "launch.h"
#include "outline.h"
#include "results.h"
#include "runtime/findings.h"
#include "runtime/run.h"
#include "runtime/state.h"
#include "scratch.h"
#include "text.h"
#include "visit.h"
#include "widen.h"

namespace sim {

static void decompose(const Operator& op, Stack* stack) {
  // torch's formula would read them in place.
  if (auto index = op.handle.schema().argumentIndexWithName("batch_sizes")) {
    TORCH_CHECK_NOT_IMPLEMENTED(arguments_on(*stack, op.handle)[*index].toTensor().is_cpu(),
                                op.name(), " with batch_sizes on the device", kIsNotModelled);
  }
  op.handle.callBoxedForDispatchKey(op.composite_key, *stack);
}

// As op-plugin's FusedAdamWKernelNpuOpApi.cpp, LstmKernelNpu.cpp and GruKernelNpu.cpp do, in every
// release.
static void drop_what_torch_npu_ignores(const Operator& op, Stack* stack) {
  const c10::FunctionSchema& schema = op.handle.schema();
  auto argument = [&](const char* name) -> c10::IValue& {
    return torch::jit::peek(*stack, *schema.argumentIndexWithName(name), schema.arguments().size());
  };
  if (op.traits.ignores_the_scaler) argument("grad_scale") = argument("found_inf") = {};
  if (op.traits.ignores_dropout) argument("dropout") = 0.0;
}

static void call_python(const c10::OperatorHandle& sibling, Stack* stack) {
  sibling.callBoxedForDispatchKey(Key::CompositeExplicitAutograd, *stack);
}

// Gives the CPU's values, whatever a chip would do.
static void compute(const Door& door, c10::DispatchKeySet keys, Stack* stack) {
  const Operator& op = *door.op;
  Unchecked unchecked;
  if (op.traits.takes_saved_results) restore_saved_results(op, stack);
  std::optional<LaterResultsHidden> hidden;
  if (op.traits.hides_later_results) hidden.emplace();
  switch (op.way) {
    case Way::kFormula:
      with_scratch([&] { call_python(*op.formula, stack); });
      return turn_a_hidden_mask_to_bytes(op, stack);
    case Way::kCpuKernel:
      return launch_cpu_kernel(op.handle, stack);
    case Way::kComposite:
      return decompose(op, stack);
    case Way::kTorchNpusComposite:
      return door.run_torch_npus(keys, stack);
    case Way::kNone:
      note_unchecked();
      TORCH_CHECK_NOT_IMPLEMENTED(false, op.name(), kIsNotModelled);
  }
}

static void record_fallbacks(const Verdict& verdict) {
  for (const auto& [name, detail, call] : verdict.fallbacks) {
    record_fallback(name, detail, call, verdict.device);
  }
}

static void record_refusal(const Operator& op, const Verdict& verdict) {
  record({"refused", op.name(), verdict.refusal, verdict.call + verdict.refused_calls});
}

// If the CPU raises too, the call is the user's mistake, and no finding.
static void compute_and_record(const Door& door, c10::DispatchKeySet keys, Verdict& verdict,
                               Stack* stack) {
  const Operator& op = *door.op;
  if (verdict.error && is_strict()) {
    record_refusal(op, verdict);
    std::rethrow_exception(verdict.error);
  }
  if (is_strict() && !op.falls_back) drop_what_torch_npu_ignores(op, stack);
  if (op.fused_form && verdict.fuses_attention && !verdict.error) {
    Unchecked unchecked;
    call_python(*op.fused_form, stack);
  } else {
    Unchecked unchecked;
    compute_widening(op, verdict, stack, [&](Stack* call) { compute(door, keys, call); });
  }
  if (verdict.error) record_refusal(op, verdict);
  record_fallbacks(verdict);
  for (const Finding& suspect : verdict.suspects) record(suspect);
  conform_results(op, verdict, stack);
}

static std::shared_ptr<Verdict> check(const Door& door, c10::DispatchKeySet keys,
                                      const Stack& stack) {
  record_waiting_findings();
  std::shared_ptr<Verdict> verdict = verdict_for(door, keys, arguments_on(stack, door.op->handle));
  if (verdict->is_inconclusive && !door.op->traits.takes_saved_results) note_unchecked();
  return verdict;
}

static void check_and_compute(const Door& door, c10::DispatchKeySet keys, Stack* stack) {
  const Operator& op = *door.op;
  std::shared_ptr<Verdict> verdict = check(door, keys, *stack);
  bool really_falls_back = is_strict() && !verdict->fallbacks.empty() && op.way != Way::kFormula;
  if (verdict->only_composes() && (op.way == Way::kNone || really_falls_back)) {
    if (op.falls_back) record_fallbacks(*verdict);
    door.run_torch_npus(keys, stack);
  } else {
    compute_and_record(door, keys, *verdict, stack);
  }
}

void enter(const Door& door, c10::DispatchKeySet keys, Stack* stack) {
  const Operator& op = *door.op;
  if (current_trial) return continue_trial(door, keys, stack);
  // A fallback for autograd leaves it on, and a formula would then have a gradient that a chip
  // lacks.
  std::optional<at::AutoDispatchBelowAutograd> no_graph;
  if (op.way == Way::kFormula) no_graph.emplace();
  if (is_unchecked()) return compute(door, keys, stack);
  if (!runs_kernels() || op.falls_back) return check_and_compute(door, keys, stack);
  run_kernel(door, keys, stack, [&] { check_and_compute(door, keys, stack); });
}

// A trial needs real tensors, and not a subclass, a mode or one of functorch's wrappers.
static bool has_only_real_tensors(c10::DispatchKeySet keys) {
  c10::DispatchKeySet below = keys & c10::after_ADInplaceOrView_keyset;
  below = below.remove(Key::BackendSelect).remove(Key::Conjugate).remove(Key::Negative);
  return below == c10::DispatchKeySet(Key::PrivateUse1);
}

// A trial has no gradients, and torch_npu's autograd may lack what torch's has, such as complex
// ones.
static void run_torch_npus_autograd(const Door& door, c10::DispatchKeySet keys, Stack* stack) {
  Stack before = *stack;
  try {
    door.run_torch_npus(keys, stack);
  } catch (const c10::Error& error) {
    if (!is_strict()) {
      *stack = before;
      compute(door, keys, stack);
    }
    const c10::OperatorHandle& op = door.op->handle;
    std::string call = outline_of_call(op, arguments_on(before, op));
    record({"refused", door.op->name(), first_line_of(error), call});
    if (is_strict()) throw;
  }
}

static void check_and_compose(const Door& door, c10::DispatchKeySet keys, Stack* stack) {
  const Operator& op = *door.op;
  if (!has_only_real_tensors(keys)) return decompose(op, stack);
  std::shared_ptr<Verdict> verdict = check(door, keys, *stack);
  if (verdict->only_composes() && !op.traits.keeps_torchs_autograd) {
    run_torch_npus_autograd(door, keys, stack);
  } else {
    compute_and_record(door, keys, *verdict, stack);
  }
}

void enter_composite(const Door& door, c10::DispatchKeySet keys, Stack* stack) {
  const Operator& op = *door.op;
  if (is_unchecked()) return decompose(op, stack);
  if (!runs_kernels() || current_trial) return check_and_compose(door, keys, stack);
  if (!has_only_real_tensors(keys.remove_backend(c10::BackendComponent::CPUBit))) {
    record_unchecked(op, "an operand is no plain tensor");
    return decompose(op, stack);
  }
  run_kernel(door, keys, stack, [&] { check_and_compose(door, keys, stack); });
}

static bool needs_gradient(Values arguments) {
  for (const at::Tensor& tensor : tensors_in(arguments)) {
    if (tensor.defined() && tensor.requires_grad()) return c10::GradMode::is_enabled();
  }
  return false;
}

// A formula is made of torch's operators, so above autograd it has a gradient.
void enter_formula(const Door& door, c10::DispatchKeySet keys, Stack* stack) {
  const Operator& op = *door.op;
  bool may_give_gradient = op.traits.has_own_gradient || !is_strict() || is_unchecked();
  bool is_composite = op.composite_key == Key::CompositeImplicitAutograd;
  if (!is_composite && !(may_give_gradient && needs_gradient(arguments_on(*stack, op.handle)))) {
    return door.run_torch_npus(keys, stack);
  }
  if (is_unchecked() || !has_only_real_tensors(keys)) return compute(door, keys, stack);
  compute_and_record(door, keys, *check(door, keys, *stack), stack);
  if (op.traits.has_own_gradient) {
    if (runs_kernels()) record_unchecked(op, "its gradient comes from its formula");
    return;
  }
  for (const at::Tensor& result : tensors_in(results_on(*stack, op.handle))) {
    if (!result.defined() || !result.requires_grad()) continue;
    result.register_hook([name = op.name()](const at::Tensor&) {
      record({"refused", name, "torch_npu has no gradient for it"});
    });
  }
}

}  // namespace sim
