#include "watchers.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <c10/core/DeviceGuard.h>

#include "outline.h"
#include "results.h"
#include "runtime/findings.h"
#include "runtime/trial.h"
#include "scratch.h"
#include "text.h"
#include "torch_npu.h"

extern "C" int aclrtSynchronizeDevice();

namespace sim {

static bool is_channels_last(const IValue& format) {
  if (format.isNone()) return false;
  return format.toMemoryFormat() == at::MemoryFormat::ChannelsLast ||
         format.toMemoryFormat() == at::MemoryFormat::ChannelsLast3d;
}

static IValue& argument_named(const char* name, const Operator& op, Stack& stack) {
  const c10::FunctionSchema& schema = op.handle.schema();
  return torch::jit::peek(stack, *schema.argumentIndexWithName(name), schema.arguments().size());
}

static void run_cast_to_double(const Door& door, c10::DispatchKeySet keys, Stack* stack) {
  Stack arguments = arguments_on(*stack, door.op->handle).vec();
  door.run_torch_npus(keys, stack);
  if (stack->back().toTensor().scalar_type() == at::kDouble) return;
  if (is_unchecked()) {
    stack->back() = converted(arguments[0].toTensor(), at::kDouble);
  } else {
    record({"differs", door.op->name(), "a cast to float64 gives float32",
            outline_of_call(door.op->handle, arguments)});
  }
}

// Older releases have their own `to`, and newer ones their own `_to_copy`.
static bool is_cast_to_double(const Operator& op, Stack& stack) {
  if (op.name() != "aten::_to_copy" && op.name() != "aten::to") return false;
  if (!op.handle.schema().argumentIndexWithName("dtype")) return false;
  const IValue& dtype = argument_named("dtype", op, stack);
  return !dtype.isNone() && dtype.toScalarType() == at::kDouble;
}

static void run_watching_casts(const Door& door, c10::DispatchKeySet keys, Stack* stack) {
  if (is_cast_to_double(*door.op, *stack)) return run_cast_to_double(door, keys, stack);
  door.run_torch_npus(keys, stack);
}

// The CPU's result: the same call in the usual layout, and then a copy with these strides.
static void give_channels_last(const Door& door, c10::DispatchKeySet keys, Stack* stack) {
  IValue& argument = argument_named("memory_format", *door.op, *stack);
  at::MemoryFormat format = std::exchange(argument, at::MemoryFormat::Contiguous).toMemoryFormat();
  run_watching_casts(door, keys, stack);
  at::Tensor plain = stack->back().toTensor();
  at::Tensor layout = at::empty(plain.sizes(), at::TensorOptions(at::kMeta), format);
  stack->back() = at::empty_strided(plain.sizes(), layout.strides(), plain.options()).copy_(plain);
}

static void run_with_channels_last(const Door& door, c10::DispatchKeySet keys, Stack* stack) {
  Stack before = *stack;
  try {
    run_watching_casts(door, keys, stack);
  } catch (const c10::Error& error) {
    if (!is_unchecked()) {
      std::string call = outline_of_call(door.op->handle, arguments_on(before, door.op->handle));
      record({"refused", door.op->name(), "channels_last: " + first_line_of(error), call});
      if (is_strict()) throw;
    }
    *stack = before;
    give_channels_last(door, keys, stack);
  }
}

// Undefined unless the call makes a tensor on the device, from sizes or from another there.
static at::Tensor made_in_scratch(const Operator& op, Stack& stack) {
  auto given = [&](const char* name) {
    return op.handle.schema().argumentIndexWithName(name) ? argument_named(name, op, stack)
                                                          : IValue();
  };
  Values arguments = arguments_on(stack, op.handle);
  IValue dtype = given("dtype"), device = given("device");
  if (op.name() == "aten::empty") {
    if (!arguments[0].isIntList() || dtype.isNone()) return {};
    std::vector<int64_t> sizes = arguments[0].toIntVector();
    if (!belongs_in_scratch(sizes, dtype.toScalarType())) return {};
    return in_scratch(sizes, dtype.toScalarType(), device_of(arguments));
  }
  if (!arguments[0].isTensor() || !is_on_npu(arguments[0].toTensor())) return {};
  const at::Tensor& source = arguments[0].toTensor();
  at::ScalarType wanted = dtype.isNone() ? source.scalar_type() : dtype.toScalarType();
  bool is_moved = !device.isNone() && device.toDevice() != source.device();
  if (is_moved || !belongs_in_scratch(source.sizes(), wanted)) return {};
  if (op.name() == "aten::empty_like") return in_scratch(source.sizes(), wanted, source.device());
  bool is_copied = op.name() == "aten::clone" || op.name() == "aten::_to_copy" ||
                   (op.name() == "aten::to" && wanted != source.scalar_type()) ||
                   (op.name() == "aten::contiguous" && !source.is_contiguous());
  if (!is_copied) return {};
  return in_scratch(source.sizes(), wanted, source.device()).copy_(source);
}

static bool make_in_scratch(const Door& door, Stack* stack) {
  if (!is_unchecked() || door.key != Key::PrivateUse1) return false;
  at::Tensor made = made_in_scratch(*door.op, *stack);
  if (!made.defined()) return false;
  torch::jit::drop(*stack, door.op->handle.schema().arguments().size());
  stack->push_back(made);
  return true;
}

void watch_copy(const Door& door, c10::DispatchKeySet keys, Stack* stack) {
  door.run_torch_npus(keys, stack);
}

void watch_layout(const Door& door, c10::DispatchKeySet keys, Stack* stack) {
  if (current_trial) {
    door.run_torch_npus(keys, stack);
  } else if (is_channels_last(argument_named("memory_format", *door.op, *stack))) {
    run_with_channels_last(door, keys, stack);
  } else if (!make_in_scratch(door, stack)) {
    run_watching_casts(door, keys, stack);
  }
}

void watch_collective(const Door& door, c10::DispatchKeySet keys, Stack* stack) {
  std::vector<at::Tensor> operands = tensors_in(arguments_on(*stack, door.op->handle));
  door.run_torch_npus(keys, stack);
  if (operands.empty() || !is_on_npu(operands[0])) return;
  c10::DeviceGuard guard(operands[0].device());
  drain_queue(current_stream_of(operands[0].device()));
  // A refused collective fails on its stream. Waiting for that raises it in this caller.
  if (record_waiting_findings() && is_strict()) {
    TORCH_CHECK(aclrtSynchronizeDevice() == kOk, recent_error);
  }
}

void hide_later_results(const Door& door, c10::DispatchKeySet keys, Stack* stack) {
  LaterResultsHidden hidden;
  door.run_torch_npus(keys, stack);
}

}  // namespace sim
