#include "fallbacks.h"

#include "outline.h"
#include "runtime/findings.h"
#include "runtime/graphs.h"
#include "text.h"
#include "torch_npu.h"
#include "visit.h"

namespace sim {

// In torch's words, and in those of torch_npu's fallback for sparse tensors.
static bool says_there_is_no_kernel(const c10::Error& error) {
  std::string message = first_line_of(error);
  return message.find("Could not run") != std::string::npos ||
         message.find("not currently supported on the NPU") != std::string::npos;
}

struct WatchedFallback : c10::OperatorKernel {
  WatchedFallback(Key key, c10::KernelFunction replaced) : key(key), replaced(replaced) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
    if (!is_the_programs_call()) return run(op, keys, stack);
    visit_door(op, *stack, [&] { run_and_record(op, keys, stack); });
  }

  void run(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) const {
    if (!replaced.isValid()) op.operatorDef_->op.reportError(key);
    replaced.callBoxed(op, keys, stack);
  }

  // Any other error is the program's own mistake, or the refusal of a wait in a capture.
  void run_and_record(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) const {
    const std::string& name = op.schema().name();
    std::string call = outline_of_call(op, arguments_on(*stack, op));
    c10::Device device = device_of(arguments_on(*stack, op));
    try {
      Unchecked unchecked;
      run(op, keys, stack);
    } catch (const c10::Error& error) {
      if (says_there_is_no_kernel(error)) {
        record({"raised", name, c10::str("it has no kernel for the NPU (", key, ")"), call});
      } else if (is_capturing(drain_queue(current_stream_of(device)))) {
        record_fallback(name, kHasNoKernel, call, device);
      }
      throw;
    }
    record_fallback(name, kHasNoKernel, call, device);
  }

  Key key;
  c10::KernelFunction replaced;
};

// torch lets a key have only one fallback, so this one is written over torch_npu's.
void watch_fallbacks() {
  auto& dispatcher = c10::Dispatcher::singleton();
  for (Key key : {Key::PrivateUse1, Key::SparsePrivateUse1, Key::QuantizedPrivateUse1,
                  Key::NestedTensorPrivateUse1}) {
    auto& entry = dispatcher.backendFallbackKernels_[c10::getDispatchTableIndexForDispatchKey(key)];
    auto watcher = std::make_unique<WatchedFallback>(key, entry.kernel);
    entry.kernel = c10::KernelFunction::makeFromBoxedFunctor(std::move(watcher));
    for (auto& definition : dispatcher.operators_) definition.op.updateFallback(dispatcher, key);
  }
}

}  // namespace sim
