// Messages.
#pragma once
#include <c10/core/ScalarType.h>
#include <c10/util/Exception.h>

#include <algorithm>
#include <map>

namespace sim {

inline std::string first_line_of(const std::exception& error) {
  std::string text = error.what();
  return text.substr(0, text.find('\n'));
}

// As Python names it, but for its case in a rare one such as UInt16.
inline std::string python_name_of(c10::ScalarType dtype) {
  static const auto& names =
      *new std::map<c10::ScalarType, std::string>{{c10::kFloat, "float32"},
                                                  {c10::kComplexHalf, "complex32"},
                                                  {c10::kFloat8_e4m3fn, "float8_e4m3fn"},
                                                  {c10::kFloat8_e5m2, "float8_e5m2"},
                                                  {c10::kHalf, "float16"},
                                                  {c10::kBFloat16, "bfloat16"},
                                                  {c10::kDouble, "float64"},
                                                  {c10::kChar, "int8"},
                                                  {c10::kShort, "int16"},
                                                  {c10::kInt, "int32"},
                                                  {c10::kLong, "int64"},
                                                  {c10::kByte, "uint8"},
                                                  {c10::kBool, "bool"},
                                                  {c10::kComplexFloat, "complex64"},
                                                  {c10::kComplexDouble, "complex128"}};
  return names.contains(dtype) ? names.at(dtype) : c10::toString(dtype);
}

// While it lives, torch's C++ gives this thread no warning.
class NoWarnings : c10::WarningHandler {
  void process(const c10::Warning&) override {}
  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

}  // namespace sim
