#include "outline.h"

#include <cmath>
#include <sstream>

#include "text.h"

namespace sim {

static void write_tensor(std::ostream& json, const at::Tensor& tensor) {
  bool is_dense = tensor.defined() && tensor.layout() == at::kStrided && !tensor.is_nested();
  if (!is_dense || tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
    json << (tensor.defined() ? "\"other\"" : "null");
    return;
  }
  json << "{\"dtype\": \"" << python_name_of(tensor.scalar_type())
       << "\", \"shape\": " << tensor.sizes() << ", \"device\": \""
       << (tensor.is_cpu() ? "cpu" : "npu") << "\", \"contiguous\": " << tensor.is_contiguous()
       << ", \"conjugated\": " << tensor.is_conj() << ", \"negated\": " << tensor.is_neg()
       << ", \"requires_grad\": " << (tensor.requires_grad() && c10::GradMode::is_enabled())
       << ", \"has_a_tangent\": " << tensor._fw_grad(0).defined() << "}";
}

static void write_value(std::ostream& json, const IValue& value) {
  if (value.isTensor()) {
    write_tensor(json, value.toTensor());
  } else if (value.isList()) {
    const char* separator = "";
    json << "[";
    for (const IValue& item : value.toListRef()) {
      write_value(json << std::exchange(separator, ", "), item);
    }
    json << "]";
  } else if (value.isInt() || value.isBool()) {
    json << value.toScalar().toLong();
  } else if (value.isDouble() && std::isfinite(value.toDouble())) {
    json << value.toDouble();
  } else {
    json << (value.isNone() ? "null" : "\"other\"");
  }
}

// A dtype or a memory format is a number here, and has its name there.
static void write_argument(std::ostream& json, const c10::Argument& parameter,
                           const IValue& value) {
  static const char* const kFormats[] = {"contiguous_format", "preserve_format", "channels_last",
                                         "channels_last_3d"};
  if (value.isInt() && parameter.name().ends_with("dtype") &&
      value.toInt() < int(c10::ScalarType::NumOptions) && value.toInt() >= 0) {
    json << '"' << python_name_of(value.toScalarType()) << '"';
  } else if (value.isInt() && parameter.name() == "memory_format") {
    json << '"' << kFormats[value.toInt()] << '"';
  } else {
    write_value(json, value);
  }
}

std::string outline_of_call(const c10::OperatorHandle& op, Values arguments) {
  std::ostringstream json;
  json.imbue(std::locale::classic());
  json << "[\"" << op.operator_name() << '"';
  for (size_t i = 0; i < arguments.size(); ++i) {
    const c10::Argument& parameter = op.schema().arguments()[i];
    json << ", [\"" << parameter.name() << "\", " << parameter.is_out() << ", ";
    write_argument(json, parameter, arguments[i]);
    json << "]";
  }
  json << "]\n";
  return json.str();
}

}  // namespace sim
