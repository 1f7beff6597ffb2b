// Hands each call of an aclnn function to its formula, in the package simulator/functions.
#include <ATen/record_function.h>

#include "runtime/chip.h"
#include "runtime/run.h"
#include "runtime/view.h"
#include "tensors.h"
#include "text.h"
#include "torch_npu.h"

namespace sim {

// By a function's name, a letter for each argument that its formula reads or writes.
// functions/_registry.py says what they mean. It is filled before any operator runs.
static auto& letters_by_function = immortal<std::unordered_map<std::string, std::string>>();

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
  IValue value_of(int64_t number) { return number; }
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

// Python's answer: why the call is refused, and why it has no values. Each is "" if it is not so.
static Stack call_formula(const FunctionCall& call, const std::string& letters) {
  static auto& formulas = *new c10::OperatorHandle(
      c10::Dispatcher::singleton().findSchemaOrThrow("npu_compat_functions::compute", ""));
  StraightToKernels straight;
  c10::AutoFwGradMode no_forward_gradients(false);
  at::DisableRecordFunctionGuard unseen_by_profilers;
  NoWarnings no_warnings;

  ArgumentReader reader(call);
  c10::impl::GenericList arguments(c10::AnyType::get());
  for (char letter : letters) arguments.push_back(reader.next(letter));
  Stack stack = {std::string(call.function), arguments};
  formulas.callBoxedForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd, stack);
  reader.pass_on_shapes();
  return stack;
}

static void finish_current_stream() {
  c10::Device device = c10::impl::getDeviceGuardImpl(c10::kPrivateUse1)->getDevice();
  finish(end_of(drain_queue(current_stream_of(device))));
}

// The work is done in the first of a function's two calls, as a queue's thread must not wait for
// Python.
static int compute_by_formula(const FunctionCall& call) {
  std::string function = call.function;
  auto found = letters_by_function.find(function);
  if (found == letters_by_function.end()) {
    current_run->gap = function + " has no formula";
    return kOk;
  }
  finish_current_stream();
  try {
    Stack answer = call_formula(call, found->second);
    current_run->refusal = answer[0].toStringRef();
    current_run->gap = answer[1].toStringRef();
  } catch (const Unreadable& reason) {
    current_run->gap = function + " has no formula for " + reason.what();
  }
  if (current_run->refusal.empty()) return kOk;
  recent_error = as_cann_error(current_run->refusal);
  return kBadArgument;
}

extern "C" {

void simulator_add_function(const char* function, const char* letters) {
  letters_by_function[function] = letters;
}

void simulator_run_kernels() { compute_function = compute_by_formula; }

}  // extern "C"
}  // namespace sim
