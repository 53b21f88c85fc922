// Element types, and their scalar conversions.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "device_model/isa/enums.gen.h"

namespace npu {

template <class Enum>
constexpr const char* name_of(Enum value) {
  return kNames<Enum>[static_cast<size_t>(value)];
}

constexpr int64_t size_bytes(DType dtype) { return kDTypeBytes[static_cast<size_t>(dtype)]; }
constexpr bool is_half(DType dtype) { return dtype == DType::kF16 || dtype == DType::kBf16; }
constexpr bool is_float(DType dtype) { return is_half(dtype) || dtype == DType::kF32 || dtype == DType::kF64; }

// Any non-zero byte reads as true, so that arbitrary memory is a valid Bool.
struct Bool {
  uint8_t byte;

  Bool() = default;
  explicit Bool(bool value) : byte(value ? 1 : 0) {}
  explicit operator bool() const { return byte != 0; }
};

struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  explicit BFloat16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    bits = std::isnan(value) ? 0x7FC0 : (wide + 0x7FFF + ((wide >> 16) & 1)) >> 16;
  }
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

struct Float16 {
  uint16_t bits;

  Float16() = default;
  explicit Float16(float value) {
    const float magnitude = std::fabs(value);
    const auto wide = std::bit_cast<uint32_t>(magnitude);
    if (!(magnitude < 65520.0F)) {
      bits = std::isnan(value) ? 0x7E00 : 0x7C00;
    } else if (magnitude < 0x1p-14F) {
      // Floats near one half are 2^-24 apart, as subnormal halves are: the addition does the rounding.
      bits = std::bit_cast<uint32_t>(magnitude + 0.5F) - std::bit_cast<uint32_t>(0.5F);
    } else {
      bits = (wide - (112U << 23) + 0xFFF + ((wide >> 13) & 1)) >> 13;
    }
    bits |= (std::bit_cast<uint32_t>(value) >> 16) & 0x8000;
  }
  explicit operator float() const {
    const uint32_t body = bits & 0x7FFFU;
    const uint32_t rebias = body >= 0x7C00 ? 224U << 23 : 112U << 23;
    const float magnitude =
        body < 0x400 ? static_cast<float>(body) * 0x1p-24F : std::bit_cast<float>((body << 13) + rebias);
    return (bits & 0x8000) != 0 ? -magnitude : magnitude;
  }
};

// The `convert` op on one element.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<From, Bool>) {
    return convert<To>(static_cast<bool>(value) ? 1 : 0);
  } else if constexpr (std::is_class_v<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, Bool>) {
    return Bool(value != 0);
  } else if constexpr (std::is_class_v<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    // C++ leaves the out-of-range case open. This is x86's answer, on every host.
    using Wide = std::conditional_t<sizeof(To) == 8 || std::is_unsigned_v<To>, int64_t, int32_t>;
    constexpr auto kLeast = static_cast<Wide>(uint64_t{1} << (8 * sizeof(Wide) - 1));
    return static_cast<To>(std::fabs(value) < -static_cast<From>(kLeast) ? static_cast<Wide>(value) : kLeast);
  } else {
    return static_cast<To>(value);
  }
}

// Calls `function` with a zero of the C++ type that stores `dtype`.
template <class Function>
decltype(auto) with_type(DType dtype, Function&& function) {
  switch (dtype) {
    case DType::kBool:
      return function(Bool{});
    case DType::kU8:
      return function(uint8_t{});
    case DType::kI8:
      return function(int8_t{});
    case DType::kI16:
      return function(int16_t{});
    case DType::kI32:
      return function(int32_t{});
    case DType::kI64:
      return function(int64_t{});
    case DType::kF16:
      return function(Float16{});
    case DType::kBf16:
      return function(BFloat16{});
    case DType::kF32:
      return function(float{});
    case DType::kF64:
      break;
  }
  return function(double{});
}

// An immediate holds one element in its low bytes.
template <class Number>
uint64_t to_immediate(Number value, DType dtype) {
  return with_type(dtype, [&]<class T>(T) {
    const T element = convert<T>(value);
    uint64_t bits = 0;
    __builtin_memcpy(&bits, &element, sizeof element);
    return bits;
  });
}

template <class Number>
Number from_immediate(uint64_t bits, DType dtype) {
  return with_type(dtype, [&]<class T>(T element) {
    __builtin_memcpy(static_cast<void*>(&element), &bits, sizeof element);
    return convert<Number>(element);
  });
}

}  // namespace npu
