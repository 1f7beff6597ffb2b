// Reading and writing single numbers, by CANN's code for their type.
#pragma once
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace sim {

// Wide enough for every 64-bit integer.
using Number = long double;

constexpr int kHalf = 1, kComplex64 = 16, kComplex128 = 17, kBFloat16 = 27, kComplex32 = 33;

#define NATIVE_TYPES(X)                                                               \
  X(0, float) X(2, int8_t) X(3, int32_t) X(4, uint8_t) X(6, int16_t) X(7, uint16_t)   \
  X(8, uint32_t) X(9, int64_t) X(10, uint64_t) X(11, double) X(12, bool)

inline size_t width(int type) {
#define X(code, T) \
  if (type == code) return sizeof(T);
  NATIVE_TYPES(X)
#undef X
  if (type == kHalf || type == kBFloat16) return 2;
  return type == kComplex128 ? 16 : type == kComplex64 ? 8 : type == kComplex32 ? 4 : 1;
}

// A 16-bit float, by hand because older compilers have no such type.
struct ShortFloat {
  int fraction_bits, bias;

  int infinity() const { return (2 * bias + 1) << fraction_bits; }

  Number decode(uint16_t bits) const {
    int magnitude = bits & 0x7fff, exponent = magnitude >> fraction_bits;
    int scale = exponent ? exponent - 1 : 0;
    int steps = magnitude - (scale << fraction_bits);
    double value = std::ldexp(steps, scale + 1 - bias - fraction_bits);
    if (magnitude >= infinity()) value = magnitude == infinity() ? INFINITY : NAN;
    return bits >> 15 ? -value : value;
  }

  uint16_t encode(double value) const {
    int sign = std::signbit(value) << 15;
    if (!std::isfinite(value)) return sign | infinity() | std::isnan(value) << (fraction_bits - 1);
    int exponent = std::fmax(std::logb(value), 1 - bias);
    double steps = std::nearbyint(std::ldexp(std::fabs(value), fraction_bits - exponent));
    double magnitude = std::ldexp(exponent + bias - 1, fraction_bits) + steps;
    return sign | int(std::fmin(magnitude, infinity()));
  }
};

inline ShortFloat short_float(int type) {
  if (type == kHalf) return {10, 15};
  if (type == kBFloat16) return {7, 127};
  fprintf(stderr, "[simulator] arithmetic on dtype %d is not modelled\n", type);
  abort();
}

template <class T>
T read_as(const char* bytes) {
  T value;
  memcpy(&value, bytes, sizeof value);
  return value;
}

template <class T>
void write_as(char* bytes, T value) {
  memcpy(bytes, &value, sizeof value);
}

inline Number load(const char* bytes, int type) {
#define X(code, T) \
  if (type == code) return read_as<T>(bytes);
  NATIVE_TYPES(X)
#undef X
  return short_float(type).decode(read_as<uint16_t>(bytes));
}

inline void store(char* bytes, int type, Number value) {
#define X(code, T) \
  if (type == code) return write_as<T>(bytes, value);
  NATIVE_TYPES(X)
#undef X
  write_as(bytes, short_float(type).encode(value));
}

}  // namespace sim
