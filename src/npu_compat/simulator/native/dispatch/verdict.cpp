#include "verdict.h"

#include <ATen/EmptyTensor.h>
#include <ATen/record_function.h>
#include <c10/core/StreamGuard.h>

#include "fallbacks.h"
#include "launch.h"
#include "outline.h"
#include "runtime/chip.h"
#include "runtime/findings.h"
#include "runtime/tensor.h"
#include "text.h"
#include "torch_npu.h"
#include "visit.h"

namespace sim {

// For each device, a stream on which torch_npu calls CANN at once, in the caller's thread.
// Only Python can make one. It is asked to, and answers through `simulator_set_direct_stream`.
static void (*make_direct_stream)(int device) = nullptr;
static std::atomic<int64_t> direct_stream_ids[kMostDevices];

extern "C" void simulator_enable_trials(void (*function)(int)) { make_direct_stream = function; }
extern "C" void simulator_set_direct_stream(int device, int64_t id) {
  direct_stream_ids[device] = id;
}

static c10::Stream direct_stream(c10::Device device) {
  std::atomic<int64_t>& id = direct_stream_ids[device.index()];
  if (!id) make_direct_stream(device.index());
  TORCH_CHECK(id, "npu-compat's simulator could not make a stream for its own use");
  return c10::Stream(c10::Stream::UNSAFE, device, id);
}

// A tensor of its own over the same memory, so that a kernel may resize or recast it at no cost to
// the caller. The memory is safe, since a trial writes none.
static at::Tensor ghost_of(const at::Tensor& tensor) {
  int64_t bytes = at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(),
                                                   tensor.element_size(), tensor.storage_offset());
  at::Tensor ghost = at::empty({0}, tensor.options());
  void* memory = const_cast<void*>(tensor.storage().data());
  ghost.storage().set_data_ptr_noswap(at::DataPtr(memory, tensor.device()));
  ghost.storage().set_nbytes(bytes);
  if (tensor.is_contiguous() && tensor.storage_offset() == 0) {
    ghost.resize_(tensor.sizes());
  } else {
    ghost.resize_({bytes / tensor.element_size()});
  }
  c10::TensorImpl* impl = ghost.unsafeGetTensorImpl();
  impl->set_sizes_and_strides(tensor.sizes(), tensor.strides(), tensor.storage_offset());
  impl->_set_conj(tensor.is_conj());
  impl->_set_neg(tensor.is_neg());
  return ghost;
}

static Stack ghosts_of(Values arguments) {
  Stack ghosts = arguments.vec();
  for (IValue& value : ghosts) {
    if (value.isGenerator()) value = value.toGenerator().clone();
    map_tensors(value, [](const at::Tensor& tensor) {
      return is_on_npu(tensor) ? ghost_of(tensor) : tensor;
    });
  }
  return ghosts;
}

// Kernels draw from the device's generator even when they are given none.
class KeptGenerator {
 public:
  explicit KeptGenerator(c10::Device device)
      : generator_(at_npu::detail::getDefaultNPUGenerator(device.index())),
        offset_(generator_.get_offset()) {}
  ~KeptGenerator() { generator_.set_offset(offset_); }

 private:
  at::Generator generator_;
  uint64_t offset_;
};

void check_limits(const Operator& op, const Stack& stack, std::string& refusal) {
  if (!op.limits) return;
  Stack call = arguments_on(stack, op.handle).vec();
  op.limits->callBoxedForDispatchKey(Key::CompositeExplicitAutograd, call);
  if (call[0].toStringRef().empty()) return;
  refusal = call[0].toStringRef();
  TORCH_CHECK(false, op.name(), " failed, error code is ", kBadArgument, "\n",
              as_cann_error(refusal));
}

static void try_kernel(const Door& door, c10::DispatchKeySet keys, Stack* stack) {
  std::string call = outline_of_call(door.op->handle, arguments_on(*stack, door.op->handle));
  if (door.op->falls_back) {
    current_trial->fallbacks.push_back({door.op->name(), kHasNoKernel, call});
    return launch_cpu_kernel(door.op->handle, stack);  // For its results' shapes.
  }
  try {
    check_limits(*door.op, *stack, current_trial->refusal);
    door.run_torch_npus(keys, stack);
  } catch (const std::exception&) {
    current_trial->refused_calls += call;
    throw;
  }
}

void continue_trial(const Door& door, c10::DispatchKeySet keys, Stack* stack) {
  bool called_cann = std::exchange(current_trial->calls_cann_itself, false);
  try_kernel(door, keys, stack);
  current_trial->calls_a_gap |= current_trial->calls_cann_itself && door.op->way == Way::kNone;
  current_trial->calls_cann_itself = called_cann;
  const std::string& name = door.op->name();
  current_trial->fuses_attention |=
      name.starts_with("npu::") && name.find("attention") != name.npos;
}

// CANN's refusal stands. Any other error may come of the values that a trial lacks.
static void note_error(Verdict& verdict, const std::exception& error) {
  if (verdict.refusal.empty()) {
    // A trial has a stream of its own, which a generator that is being captured objects to.
    bool is_of_a_capture = first_line_of(error).find("outside graph capture") != std::string::npos;
    verdict.is_inconclusive |= verdict.guessed_a_shape || is_of_a_capture;
    if (verdict.is_inconclusive) return;
    verdict.refusal = first_line_of(error);
  }
  verdict.error = std::current_exception();
}

static Verdict::Result outline_of(const at::Tensor& result) {
  if (!result.defined() || result.layout() != at::kStrided)
    return {{}, {}, at::ScalarType::Undefined};
  return {result.sizes().vec(), result.strides().vec(), result.scalar_type()};
}

static void run_trial(const Door& door, c10::DispatchKeySet keys, Values arguments,
                      Verdict& verdict) {
  c10::Device device = device_of(arguments);
  c10::DeviceGuard on_device(device);
  c10::Stream own_stream = current_stream_of(device);
  drain_queue(own_stream);
  c10::StreamGuard on_direct_stream(direct_stream(device));
  StraightToKernels straight;
  c10::AutoFwGradMode no_forward_gradients(false);
  at::DisableRecordFunctionGuard unseen_by_profilers;
  NoWarnings no_warnings;
  KeptGenerator kept_generator(device);
  TrialGuard guard(verdict);
  try {
    Stack ghosts = ghosts_of(arguments);
    Stack stack = ghosts;  // They must outlive the call, as results may refer to them.
    try_kernel(door, keys, &stack);
    // In JIT mode, a refusal is only noted.
    TORCH_CHECK(verdict.refusal.empty(), as_cann_error(verdict.refusal));
    for (const at::Tensor& result : tensors_in(stack))
      verdict.results.push_back(outline_of(result));
  } catch (const c10::OutOfMemoryError&) {
    throw;  // That is no property of the signature.
  } catch (const std::exception& error) {
    note_error(verdict, error);
  }
  recent_error.clear();
  drain_queue(own_stream);
}

// A ghost has neither a private format nor names for its dimensions.
static bool can_have_a_ghost(const at::Tensor& tensor) {
  return !is_private(tensor) && !has_names(tensor);
}

static bool can_be_tried(const Operator& op, Values arguments) {
  std::vector<at::Tensor> operands = tensors_in(arguments);
  bool all_have_ghosts = std::all_of(operands.begin(), operands.end(), can_have_a_ghost);
  return make_direct_stream && all_have_ghosts && !op.traits.takes_saved_results &&
         !op.traits.is_never_tried;
}

static auto& verdicts = immortal<BySignature<Verdict>>();

extern "C" void simulator_forget_verdicts() {
  verdicts.clear();
  forget_suspects();
}

std::shared_ptr<Verdict> verdict_for(const Door& door, c10::DispatchKeySet keys, Values arguments) {
  Signature signature = signature_of(door.op->handle, arguments);
  if (keys.has_any(c10::autograd_dispatch_keyset)) signature += "autograd";
  auto learn = [&] {
    auto verdict = std::make_shared<Verdict>();
    verdict->call = outline_of_call(door.op->handle, arguments);
    verdict->device = device_of(arguments);
    if (door.op->falls_back) {
      verdict->fallbacks = {{door.op->name(), kHasNoKernel, verdict->call}};
    } else if (can_be_tried(*door.op, arguments)) {
      run_trial(door, keys, arguments, *verdict);
    } else {
      verdict->is_inconclusive = true;
    }
    return verdict;
  };
  std::shared_ptr<Verdict> verdict = verdicts.get(signature, learn);
  // A signature may leave out floats, and a refusal may be for one of them.
  if (verdict->error) verdicts.forget(signature);
  return verdict;
}

}  // namespace sim
