#include "signature.h"

namespace sim {

template <class Plain>
static void append(Signature& signature, Plain value) {
  signature.append(reinterpret_cast<const char*>(&value), sizeof value);
}

static void append_tensor(Signature& signature, const at::Tensor& tensor) {
  append(signature, tensor.scalar_type());
  append(signature, tensor.device());
  append(signature, tensor.unsafeGetTensorImpl()->is_wrapped_number());
  append(signature, is_private(tensor));
  append(signature, has_names(tensor));
  append(signature, int8_t(tensor.dim()));
  for (int64_t size : tensor.sizes()) append(signature, size);
  for (int64_t stride : tensor.strides()) append(signature, stride);
}

// In place, a float cannot change a result's shape or dtype. Leaving it out spares optimizers,
// whose factors change with each step, from learning anew every time.
static void append_value(Signature& signature, const IValue& value, bool is_in_place) {
  if (value.isTensor()) {
    signature += 'T';
    if (value.toTensor().defined()) append_tensor(signature, value.toTensor());
  } else if (value.isList()) {
    signature += 'L';
    for (const IValue& item : value.toListRef()) append_value(signature, item, is_in_place);
  } else if (value.isInt()) {
    signature += 'I';
    append(signature, value.toInt());
  } else if (value.isDouble()) {
    signature += 'D';
    append(signature, is_in_place ? 0.0 : value.toDouble());
  } else if (value.isBool()) {
    signature += value.toBool() ? '1' : '0';
  } else if (value.isGenerator()) {
    signature += 'G';
    append(signature, value.toGenerator().device().type());
  } else if (!value.isNone()) {
    signature += c10::str(value);
  }
  signature += ';';
}

Signature signature_of(const c10::OperatorHandle& op, Values arguments) {
  Signature signature;
  signature.reserve(256);
  append(signature, &op.schema());
  append(signature, c10::get_default_dtype_as_scalartype());
  bool is_in_place = op.schema().name().ends_with('_');
  for (const IValue& value : arguments) append_value(signature, value, is_in_place);
  return signature;
}

}  // namespace sim
