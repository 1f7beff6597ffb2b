#include "results.h"

#include <ATen/ops/empty_strided.h>
#include <ATen/ops/full.h>

#include "runtime/findings.h"
#include "runtime/state.h"
#include "text.h"

namespace sim {

// It is no index, and no mask that keeps or drops everything.
constexpr int kScrambled = 0x5a;

static thread_local int hiding_depth = 0;

LaterResultsHidden::LaterResultsHidden() { ++hiding_depth; }
LaterResultsHidden::~LaterResultsHidden() { --hiding_depth; }

// A result in the chip's form, and the CPU's result that it stands for.
struct Changed {
  c10::weak_intrusive_ptr<c10::StorageImpl> storage;
  at::Tensor original;
};

static auto& changed_mutex = immortal<std::mutex>();
static auto& changed_results = immortal<std::vector<Changed>>();

static void remember(const at::Tensor& changed, const at::Tensor& original) {
  std::lock_guard lock(changed_mutex);
  std::erase_if(changed_results, [](const Changed& result) { return result.storage.expired(); });
  changed_results.push_back({changed.storage().getWeakStorageImpl(), original});
}

static at::Tensor original_of(const at::Tensor& tensor) {
  if (!is_on_npu(tensor)) return tensor;
  std::lock_guard lock(changed_mutex);
  for (const Changed& result : changed_results) {
    if (result.storage._unsafe_get_target() == tensor.storage().unsafeGetStorageImpl()) {
      return result.original;
    }
  }
  // Positions that the caller has made itself, in the dtype that the chip takes.
  return tensor.scalar_type() == at::kInt ? converted(tensor, at::kLong) : tensor;
}

void restore_saved_results(const Operator& op, Stack* stack) {
  for (size_t i = stack->size() - op.handle.schema().arguments().size(); i < stack->size(); ++i) {
    map_tensors((*stack)[i], original_of);
  }
}

void turn_a_hidden_mask_to_bytes(const Operator& op, Stack* stack) {
  if (hiding_depth == 0 || op.name() != "aten::native_dropout") return;
  stack->back() = stack->back().toTensor().view(at::kByte);
}

// Such as "int8 [1, 2, 4, 64]".
static std::string outline(at::ScalarType dtype, at::IntArrayRef sizes) {
  return c10::str(python_name_of(dtype), " ", sizes);
}

static at::Tensor in_the_chips_form(const at::Tensor& result, at::ScalarType dtype,
                                    at::IntArrayRef sizes) {
  Unchecked unchecked;
  if (result.numel() == c10::multiply_integers(sizes)) {
    return converted(result, dtype).reshape(sizes).clone();
  }
  return at::full(sizes, kScrambled, result.options().dtype(dtype));
}

static at::Tensor with_strides(const at::Tensor& result, at::IntArrayRef strides) {
  if (result.strides() == strides || result.numel() < 2) return result;
  Unchecked unchecked;
  at::Tensor restrided = at::empty_strided(result.sizes(), strides, result.options());
  return restrided.is_non_overlapping_and_dense() ? restrided.copy_(result) : result;
}

static at::Tensor conform(const Operator& op, const Verdict& verdict, size_t index,
                          const at::Tensor& result) {
  const Verdict::Result& chips = verdict.results[index];
  if (!is_on_npu(result) || chips.dtype == at::ScalarType::Undefined) return result;
  at::IntArrayRef sizes = verdict.guessed_a_shape ? result.sizes() : at::IntArrayRef(chips.sizes);
  if (result.scalar_type() == chips.dtype && result.sizes() == sizes) {
    return is_strict() && !verdict.guessed_a_shape ? with_strides(result, chips.strides) : result;
  }
  // The caller never sees a hidden result, but backward does, and a patch tells by its form.
  if (index == 0 || hiding_depth == 0) {
    record({"differs", op.name(),
            c10::str("result ", index + 1, " is ", outline(chips.dtype, sizes),
                     ", and the CPU's is ", outline(result.scalar_type(), result.sizes())),
            verdict.call});
  }
  if (!is_strict()) return result;
  at::Tensor changed = in_the_chips_form(result, chips.dtype, sizes);
  if (index > 0) remember(changed, result);
  return changed;
}

void conform_results(const Operator& op, const Verdict& verdict, Stack* stack) {
  const c10::FunctionSchema& schema = op.handle.schema();
  if (!verdict.is_accepted() || op.traits.has_private_results || schema.is_mutable()) return;
  if (tensors_in(results_on(*stack, op.handle)).size() != verdict.results.size()) return;
  size_t index = 0;
  for (size_t i = stack->size() - schema.returns().size(); i < stack->size(); ++i) {
    map_tensors((*stack)[i], [&](const at::Tensor& result) {
      size_t own_index = index++;
      if (own_index > 0 && op.traits.saves_later_results) return result;
      return conform(op, verdict, own_index, result);
    });
  }
}

}  // namespace sim
