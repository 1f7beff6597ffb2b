// Hands each call of an aclnn function to its formula, in the package simulator/functions.
#include <ATen/record_function.h>
#include <torch/csrc/jit/frontend/function_schema_parser.h>

#include "runtime/chip.h"
#include "runtime/run.h"
#include "runtime/view.h"
#include "tensors.h"
#include "text.h"
#include "torch_npu.h"

namespace sim {

// As functions/_registry.py has it.
struct Function {
  // One for each argument that its formula reads or writes.
  std::string letters;
  std::optional<c10::OperatorHandle> shortcut;
  bool is_in_place;
};

// By their names. It is filled before any operator runs.
static auto& functions = immortal<std::unordered_map<std::string, Function>>();

// The call is not one that the formula was written for.
struct Unreadable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Reads a call's arguments in order. A tensor becomes one on the CPU, over the device's memory.
class ArgumentReader {
 public:
  explicit ArgumentReader(const FunctionCall& call) : word_(call.words), float_(call.floats) {}

  IValue next(char letter) {
    switch (letter) {
      case 'd':
        return *float_++;
      case 'f':
        return double(*reinterpret_cast<const float*>(float_++));
      case 'l':
        return int64_t(*word_++);
      case 'i':
        return int64_t(int32_t(*word_++));
      case 'c':
        return int64_t(int8_t(*word_++));
      case 'b':
        return bool(uint8_t(*word_++));
      case 't':
        return dtype_named(int32_t(*word_++));
      case 's':
        return std::string(reinterpret_cast<const char*>(*word_++));
      default:
        return object_at(reinterpret_cast<const void*>(*word_++));
    }
  }

  // A result whose shape depends on values is given room, and torch_npu then asks for its shape.
  void pass_on_shapes() const {
    for (const auto& [view, tensor] : tensors_) view->sizes = tensor.sizes().vec();
  }

 private:
  static IValue dtype_named(int code) {
    return code < 0 ? IValue() : IValue(python_name_of(dtype_of(code)));
  }

  IValue object_at(const void* address) {
    if (!address) return {};
    const Argument* argument = argument_at(address);
    if (!argument) throw Unreadable("other arguments");
    return std::visit([this](auto* object) { return value_of(object); }, *argument);
  }

  IValue value_of(const View* view) {
    if (!view) return {};
    if (!is_base_format(view->storage.format)) throw Unreadable("a private format");
    return tensors_.emplace_back(const_cast<View*>(view), view->read()).second;
  }
  IValue value_of(const at::Scalar* scalar) { return *scalar; }
  IValue value_of(const Dims* numbers) { return *numbers; }
  IValue value_of(bool flag) { return flag; }

  template <class Item>
  IValue value_of(const std::vector<Item>* items) {
    c10::impl::GenericList list(c10::AnyType::get());
    for (Item item : *items) list.push_back(value_of(item));
    return list;
  }

  const uintptr_t* word_;
  const double* float_;
  std::vector<std::pair<View*, at::Tensor>> tensors_;
};

static bool is_float32_or_no_tensor(const IValue& value) {
  if (value.isTensor()) return value.toTensor().scalar_type() == at::kFloat;
  return !value.isList() || value.isIntList();
}

// Most calls are of a plain operator in float32, and Python would take most of their time. It gives
// false for any call that needs more, and has then written nothing.
static bool take_shortcut(const Function& function, Stack stack) {
  if (!function.shortcut || !std::all_of(stack.begin(), stack.end(), is_float32_or_no_tensor)) {
    return false;
  }
  IValue out = function.is_in_place ? stack.front() : torch::jit::pop(stack);
  if (!out.isTensor()) return false;
  try {
    function.shortcut->callBoxed(stack);
    if (stack[0].toTensor().sizes() != out.toTensor().sizes()) return false;
    out.toTensor().copy_(stack[0].toTensor());
  } catch (const c10::Error&) {
    return false;
  }
  return true;
}

// Python answers why the call is refused, and why it has no values. Each is "" if it is not so.
static void call_formula(const std::string& name, const Stack& arguments, Run& run) {
  static auto& formulas = *new c10::OperatorHandle(
      c10::Dispatcher::singleton().findSchemaOrThrow("npu_compat_functions::compute", ""));
  c10::impl::GenericList list(c10::AnyType::get());
  for (const IValue& argument : arguments) list.push_back(argument);
  Stack stack = {name, list};
  formulas.callBoxedForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd, stack);
  run.refusal = stack[0].toStringRef();
  run.gap = stack[1].toStringRef();
}

static void compute(const Function& function, const FunctionCall& call, Run& run) {
  StraightToKernels straight;
  c10::AutoFwGradMode no_forward_gradients(false);
  at::DisableRecordFunctionGuard unseen_by_profilers;
  NoWarnings no_warnings;

  ArgumentReader reader(call);
  Stack arguments;
  for (char letter : function.letters) arguments.push_back(reader.next(letter));
  if (take_shortcut(function, arguments)) return;
  call_formula(call.function, arguments, run);
  reader.pass_on_shapes();
}

static void finish_current_stream() {
  c10::Device device = c10::impl::getDeviceGuardImpl(c10::kPrivateUse1)->getDevice();
  finish(end_of(drain_queue(current_stream_of(device))));
}

// The work is done in the first of a function's two calls, as a queue's thread must not wait for
// Python.
static int compute_by_formula(const FunctionCall& call) {
  std::string function = call.function;
  auto found = functions.find(function);
  if (found == functions.end()) {
    current_run->gap = function + " has no formula";
    return kOk;
  }
  finish_current_stream();
  current_run->refusal.clear();
  try {
    compute(found->second, call, *current_run);
  } catch (const Unreadable& reason) {
    current_run->gap = function + " has no formula for " + reason.what();
  }
  if (current_run->refusal.empty()) return kOk;
  recent_error = as_cann_error(current_run->refusal);
  return kBadArgument;
}

extern "C" {

void simulator_add_function(const char* name, const char* letters, const char* overload,
                            bool is_in_place) {
  Function& function = functions[name] = {letters, std::nullopt, is_in_place};
  if (*overload)
    function.shortcut = *c10::Dispatcher::singleton().findOp(torch::jit::parseName(overload));
}

void simulator_run_kernels() { compute_function = compute_by_formula; }

}  // extern "C"
}  // namespace sim
