#include "kernels.h"

#include <ATen/EmptyTensor.h>

#include "outline.h"
#include "runtime/findings.h"
#include "runtime/graphs.h"
#include "runtime/run.h"
#include "text.h"
#include "torch_npu.h"
#include "verdict.h"
#include "visit.h"

namespace sim {

// What the operands that a call writes held before it, in case it must be computed again.
class KeptOperands {
 public:
  KeptOperands(const Operator& op, Values arguments, Stream* stream) : stream_(stream) {
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (!is_written(op.handle.schema().arguments()[i])) continue;
      for (const at::Tensor& operand : tensors_in(arguments[i])) keep(operand);
    }
  }

  void restore() const {
    finish(end_of(stream_));
    for (const Kept& kept : kept_) {
      // One that the kernel has moved elsewhere is an `out`, which is not read.
      if (kept.operand.storage().data() != kept.storage) continue;
      memcpy(kept.start, kept.bytes.data(), kept.bytes.size());
    }
  }

 private:
  struct Kept {
    at::Tensor operand;
    const void* storage;
    char* start;
    std::string bytes;
  };

  void keep(const at::Tensor& operand) {
    if (!is_on_npu(operand) || !operand.has_storage() || !operand.numel()) return;
    finish(end_of(stream_));
    size_t skipped = operand.storage_offset() * operand.element_size();
    size_t size = at::detail::computeStorageNbytes(operand.sizes(), operand.strides(),
                                                   operand.element_size());
    TORCH_CHECK(skipped + size <= operand.storage().nbytes(), "an operand needs ", skipped + size,
                " bytes of its storage, which has ", operand.storage().nbytes());
    char* start = reach(operand.storage().data()) + skipped;
    kept_.push_back({operand, operand.storage().data(), start, std::string(start, size)});
  }

  Stream* stream_;
  std::vector<Kept> kept_;
};

void record_unchecked(const Operator& op, const std::string& reason) {
  note_unchecked();
  record({"unchecked", op.name(), reason});
}

// It is the finding of the outermost operator, unless one on the way catches the error.
static void note_refusal(const Operator& op, Values arguments, const Run& run,
                         const std::exception& error) {
  std::string refusal = run.refusal.empty() ? first_line_of(error) : run.refusal;
  std::string calls = outline_of_call(op.handle, arguments) + run.refused_calls;
  if (!current_run) return record({"refused", op.name(), refusal, calls});
  current_run->refusal = refusal;
  current_run->refused_calls = calls;
}

// Any error after a gap may come of the values that were lacking.
static void attempt(const Door& door, c10::DispatchKeySet keys, Values arguments, Stack* stack,
                    Run& run) {
  try {
    if (door.key == Key::PrivateUse1) check_limits(*door.op, *stack, run.refusal);
    RunGuard guard(&run);
    door.run_torch_npus(keys, stack);
  } catch (const c10::OutOfMemoryError&) {
    throw;
  } catch (const std::exception& error) {
    if (!run.gap.empty()) return;
    note_refusal(*door.op, arguments, run, error);
    throw;
  }
}

void run_kernel(const Door& door, c10::DispatchKeySet keys, Stack* stack,
                const std::function<void()>& otherwise) {
  const Operator& op = *door.op;
  // The outer operator is to be computed again, and only has to end.
  if (has_met_a_gap()) return door.run_torch_npus(keys, stack);
  record_waiting_findings();
  Stack before = *stack;
  Values arguments = arguments_on(before, op.handle);
  Stream* stream = drain_queue(current_stream_of(device_of(arguments)));

  Run run;
  if (is_capturing(stream)) {
    run.gap = "a formula cannot be captured in a graph";
  } else {
    KeptOperands kept(op, arguments, stream);
    attempt(door, keys, arguments, stack, run);
    if (run.gap.empty()) return;
    kept.restore();
    // The CPU has nothing like it either, but may have the operator that has called it.
    if (op.way == Way::kNone && current_run) {
      current_run->gap = run.gap;
      *stack = before;
      return door.run_torch_npus(keys, stack);
    }
  }
  *stack = before;
  RunGuard no_run(nullptr);
  otherwise();
  record_unchecked(op, run.gap);
}

}  // namespace sim
