#include "tensors.h"

#include <c10/util/strides.h>

#include "runtime/tensor.h"
#include "scratch.h"
#include "torch_npu.h"

namespace sim {

std::vector<at::Tensor> tensors_in(Values values) {
  std::vector<at::Tensor> found;
  for (const IValue& value : values) {
    if (value.isTensor()) {
      found.push_back(value.toTensor());
    } else if (value.isTensorList() || value.isOptionalTensorList()) {
      for (const IValue& item : value.toListRef()) {
        if (item.isTensor()) found.push_back(item.toTensor());
      }
    }
  }
  return found;
}

Values arguments_on(const Stack& stack, const c10::OperatorHandle& op) {
  return torch::jit::last(stack, op.schema().arguments().size());
}

Values results_on(const Stack& stack, const c10::OperatorHandle& op) {
  return torch::jit::last(stack, op.schema().returns().size());
}

bool is_on_npu(const at::Tensor& tensor) {
  return tensor.defined() && tensor.device().type() == c10::kPrivateUse1;
}

// A storage that torch_npu did not allocate is of torch's own class, and has no format to read.
bool is_private(const at::Tensor& tensor) {
  if (!is_on_npu(tensor) || !tensor.has_storage()) return false;
  const c10::StorageImpl& storage = *tensor.storage().unsafeGetStorageImpl();
  if (typeid(storage) == typeid(c10::StorageImpl)) return false;
  return !is_base_format(at_npu::native::get_npu_format(tensor));
}

// Batch normalisation updates its running statistics without declaring it.
bool is_written(const c10::Argument& parameter) {
  bool is_declared = parameter.alias_info() && parameter.alias_info()->isWrite();
  return is_declared || parameter.name().starts_with("running_");
}

bool takes_generator(const c10::Argument& parameter) {
  const c10::TypePtr& type = parameter.type();
  if (auto optional = type->castRaw<c10::OptionalType>()) {
    return optional->getElementType()->kind() == c10::TypeKind::GeneratorType;
  }
  return type->kind() == c10::TypeKind::GeneratorType;
}

c10::Device device_of(Values arguments) {
  for (const at::Tensor& tensor : tensors_in(arguments)) {
    if (is_on_npu(tensor)) return tensor.device();
  }
  for (const IValue& value : arguments) {
    if (value.isDevice() && value.toDevice().has_index()) return value.toDevice();
  }
  return at::empty({0}, at::TensorOptions(c10::Device(c10::kPrivateUse1))).device();
}

at::Tensor allocated(at::IntArrayRef sizes, at::ScalarType dtype, c10::Device device) {
  if (belongs_in_scratch(sizes, dtype)) return in_scratch(sizes, dtype, device);
  return at::empty_strided(sizes, c10::contiguous_strides(sizes), at::device(device).dtype(dtype));
}

at::Tensor converted(const at::Tensor& tensor, at::ScalarType dtype) {
  if (tensor.scalar_type() == dtype) return tensor;
  return allocated(tensor.sizes(), dtype, tensor.device()).copy_(tensor);
}

static c10::impl::LocalDispatchKeySet only_kernels() {
  auto keys = c10::impl::tls_local_dispatch_key_set();
  keys.included_ = c10::DispatchKeySet(c10::DispatchKey::BackendSelect);
  keys.excluded_ = c10::default_excluded_set | c10::autograd_dispatch_keyset_with_ADInplaceOrView;
  return keys;
}

StraightToKernels::StraightToKernels() : keys_(only_kernels()) {}

}  // namespace sim
