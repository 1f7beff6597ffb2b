#include "launch.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>

#include <random>

#include "../runtime/tensor.h"
#include "torch_npu.h"

namespace sim {

constexpr int kND = 2;

static bool is_on_npu(const at::Tensor& it) {
  return it.defined() && it.device().type() == c10::kPrivateUse1;
}

// Batch normalisation updates its running statistics without declaring it.
static bool is_written(const c10::Argument& it) {
  return (it.alias_info() && it.alias_info()->isWrite()) || it.name().starts_with("running_");
}

static c10::Device device_of(const Stack& arguments) {
  for (auto& it : tensors_in(arguments)) {
    if (is_on_npu(it)) return it.device();
  }
  return std::find_if(arguments.begin(), arguments.end(), [](auto& it) { return it.isDevice(); })
      ->toDevice();
}

// As on a device, the host may give numbers, indices and lengths, and nothing else.
static void check_operand(const at::Tensor& it, const c10::Argument& argument, c10::Device device,
                          bool is_index, const c10::OperatorHandle& op) {
  bool may_be_on_host =
      !is_written(argument) &&
      (!it.dim() || is_index || argument.name().find("lengths") != std::string::npos);
  TORCH_CHECK(it.device() == device || (it.is_cpu() && may_be_on_host),
              "Expected all tensors to be on the same device, but found at least two devices, ",
              device, " and ", it.device(), "! (for argument ", argument.name(), " of ",
              op.schema().name(), ")");
}

// A storage that was never given a format holds any number there.
static bool is_private(const at::Tensor& it) {
  static const std::set<int64_t> formats = {3, 4, 12, 29, 32, 33};
  return is_on_npu(it) && formats.count(at_npu::native::get_npu_format(it));
}

// A CPU tensor over the same memory. A host operand is read now, as it may change.
static at::Tensor on_host(const at::Tensor& it) {
  if (!it.defined()) return it;
  if (!it.numel()) return at::detail::empty_cpu(it.sizes(), it.scalar_type());
  size_t needed = at::detail::computeStorageNbytes(it.sizes(), it.strides(), it.element_size(),
                                                   it.storage_offset());
  TORCH_CHECK(needed <= it.storage().nbytes(), "an operand needs ", needed,
              " bytes of its storage, which has ", it.storage().nbytes());
  at::Tensor host = at::detail::empty_cpu({0}, it.scalar_type());
  c10::TensorImpl* impl = host.unsafeGetTensorImpl();
  size_t skipped = it.storage_offset() * it.element_size();
  char* start = reach(it.storage().data()) + skipped;
  c10::Storage storage({}, needed - skipped, at::DataPtr(start, at::kCPU));
  if (it.is_cpu()) {
    storage = c10::Storage({}, needed - skipped, c10::GetCPUAllocator());
    memcpy(storage.mutable_data(), start, storage.nbytes());
  }
  impl->set_storage_keep_dtype(storage);
  impl->set_sizes_and_strides(it.sizes(), it.strides());
  impl->_set_conj(it.is_conj());
  impl->_set_neg(it.is_neg());
  if (it.unsafeGetTensorImpl()->is_wrapped_number()) impl->set_wrapped_number(true);
  return host;
}

static Stack on_host(Stack stack) {
  for (IValue& value : stack) map_tensors(value, [](const at::Tensor& it) { return on_host(it); });
  return stack;
}

// A device's generator is a seed and an offset, which each operator moves on.
static at::Generator draw_generator(const IValue& given, c10::Device device) {
  at::Generator source =
      given.isNone() ? at_npu::detail::getDefaultNPUGenerator(device.index()) : given.toGenerator();
  TORCH_CHECK(source.device().type() == device.type(),
              "Expected a 'npu' device type for generator but found '", source.device().type(),
              "'");
  std::lock_guard lock(source.mutex());
  uint64_t seed = source.current_seed(), offset = source.get_offset();
  source.set_offset(offset + 4);
  uint32_t mixed;
  std::seed_seq{seed, seed >> 32, offset, offset >> 32}.generate(&mixed, &mixed + 1);
  return at::detail::createCPUGenerator(mixed);
}

static bool takes_generator(const c10::Argument& argument) {
  auto optional = argument.type()->cast<c10::OptionalType>();
  return (optional ? optional->getElementType() : argument.type())->kind() ==
         c10::TypeKind::GeneratorType;
}

static Stream* current_stream(c10::Device device) {
  return (Stream*)c10_npu::NPUStream{
      c10::impl::getDeviceGuardImpl(device.type())->getStream(device)}
      .stream();
}

static void store(const c10::OperatorHandle& op, const Stack& returned,
                  const std::vector<at::Tensor>& targets) {
  auto results = tensors_in(returned);
  for (size_t i = 0; i < targets.size(); ++i) {
    if (!targets[i].defined()) continue;
    TORCH_CHECK(results.size() == targets.size() && results[i].sizes() == targets[i].sizes(),
                op.schema().name(), " is not modelled, as its shape depends on its values");
    targets[i].copy_(results[i]);
  }
}

void launch_cpu_kernel(const c10::OperatorHandle& op, Stack* stack) {
  const auto& parameters = op.schema().arguments();
  Stack arguments = torch::jit::pop(*stack, parameters.size());
  std::vector<at::Tensor> given = tensors_in(arguments);
  c10::Device device = device_of(arguments);
  if (!device.has_index()) device = at::empty({0}, at::TensorOptions(device)).device();
  c10::DeviceGuard guard(device);

  std::vector<bool> written;
  for (size_t i = 0; i < arguments.size(); ++i) {
    IValue& value = arguments[i];
    if (value.isDevice()) value = c10::Device(at::kCPU);
    if (takes_generator(parameters[i])) value = draw_generator(value, device);
    map_tensors(value, [&, is_index = value.isOptionalTensorList()](const at::Tensor& it) {
      written.push_back(is_written(parameters[i]));
      if (it.defined()) check_operand(it, parameters[i], device, is_index, op);
      return is_private(it) ? at_npu::native::npu_format_cast(it, kND) : it;
    });
  }
  std::vector<at::Tensor> operands = tensors_in(arguments);

  // Where shapes or numbers come from the values, a device waits too.
  auto plan = rehearse(op, arguments);
  Stack call;
  bool has_run = !plan;
  if (has_run) {
    TORCH_CHECK(!synchronize(end_of(current_stream(device))),
                "a queued operator failed: ", recent_error);
    call = on_host(arguments);
    auto host_operands = tensors_in(call);
    call_on_cpu(op, call);
    plan = std::make_shared<Plan>(host_operands, call);
  }

  std::vector<bool> resized(operands.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    resized[i] = written[i] && operands[i].defined() &&
                 operands[i].sizes() != at::IntArrayRef(plan->operand_sizes[i]);
    if (resized[i]) operands[i].resize_(plan->operand_sizes[i]);
  }
  std::vector<at::Tensor> targets;
  for (IValue value : plan->returns) {
    map_tensors(value, [&](const at::Tensor&) {
      const auto& [sizes, dtype, operand] = plan->results[targets.size()];
      at::Tensor& target = targets.emplace_back();
      if (dtype == at::ScalarType::Undefined) return at::Tensor();
      if (operand >= 0 && written[operand]) {
        if (has_run && resized[operand]) target = on_host(operands[operand]);
        return given[operand];
      }
      // As on a device, a result is contiguous whatever the operands' strides.
      at::Tensor result = at::empty(sizes, at::TensorOptions(device).dtype(dtype));
      target = on_host(result);
      return result;
    });
    stack->push_back(value);
  }

  // The work holds no device tensor, so memory that is freed too early is used again, as it would
  // be.
  if (!has_run) call = on_host(arguments);
  enqueue(current_stream(device), [op, call, has_run, targets]() mutable {
    c10::InferenceMode may_write_inference_tensors;
    if (!has_run) call_on_cpu(op, call);
    store(op, call, targets);
  });
  for (size_t i = 0; i < operands.size(); ++i) {
    if (written[i] && !operands[i].is_same(given[i])) given[i].copy_(operands[i]);
  }
}

}  // namespace sim
