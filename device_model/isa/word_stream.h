// Structs as 64-bit words, by their `fields` lists. A list is its length and then its elements.
#pragma once

#include <cstring>

#include "device_model/isa/fault.h"
#include "device_model/isa/operand.h"

namespace npu::isa {

// Calls `put` with each word of `value`, or with the field itself if it is of a type that is unknown here.
template <class T, class Put>
void for_each_word(const T& value, Put& put) {
  if constexpr (std::is_same_v<T, float>) {
    put(uint64_t{std::bit_cast<uint32_t>(value)});
  } else if constexpr (std::is_scalar_v<T>) {
    put(static_cast<uint64_t>(value));
  } else if constexpr (std::is_same_v<T, std::string>) {
    put(uint64_t{value.size()});
    for (size_t at = 0; at < value.size(); at += sizeof(uint64_t)) {
      uint64_t word = 0;
      std::memcpy(&word, &value[at], std::min(sizeof word, value.size() - at));
      put(word);
    }
  } else if constexpr (requires { value.has_value(); }) {
    put(uint64_t{value.has_value()});
    if (value) for_each_word(*value, put);
  } else if constexpr (requires { value.size(); }) {
    put(uint64_t{value.size()});
    for (const auto& element : value) for_each_word(element, put);
  } else if constexpr (requires { T::fields(value, put); }) {
    T::fields(value, [&](const char*, const auto& field, Access = {}) { for_each_word(field, put); });
  } else {
    put(value);
  }
}

[[noreturn]] inline void malformed(const std::string& problem) {
  throw Fault(FaultKind::kMalformedProgram, "cannot decode the program: " + problem);
}

// Throws Fault if the words end early, or one is out of its field's range. It allocates in proportion to their count.
struct WordReader {
  std::span<const uint64_t> words;

  uint64_t next(const char* field, uint64_t most = UINT64_MAX) {
    if (words.empty()) malformed(std::string("it ends before a ") + field);
    const uint64_t word = words.front();
    if (word > most) malformed(std::string(field) + " cannot be " + std::to_string(word));
    words = words.subspan(1);
    return word;
  }

  template <class T>
  void read(const char* field, T& value) {
    if constexpr (std::is_same_v<T, float>) {
      value = std::bit_cast<float>(static_cast<uint32_t>(next(field, UINT32_MAX)));
    } else if constexpr (std::is_same_v<T, bool>) {
      value = next(field, 1) == 1;
    } else if constexpr (std::is_enum_v<T>) {
      value = static_cast<T>(next(field, kNames<T>.size() - 1));
    } else if constexpr (std::is_scalar_v<T>) {
      value = static_cast<T>(next(field));
    } else if constexpr (std::is_same_v<T, std::string>) {
      value.resize(next(field, words.size_bytes()));
      for (size_t at = 0; at < value.size(); at += sizeof(uint64_t)) {
        const uint64_t word = next(field);
        std::memcpy(&value[at], &word, std::min(sizeof word, value.size() - at));
      }
    } else if constexpr (requires { value.has_value(); }) {
      if (next(field, 1) == 1) read(field, value.emplace());
    } else if constexpr (requires { value.size(); }) {
      const uint64_t count = next(field, words.size());
      value.reserve(std::min<uint64_t>(count, 8));
      while (value.size() < count) read(field, value.emplace_back());
    } else {
      T::fields(value, [&](const char* name, auto& member, Access = {}) { read(name, member); });
    }
  }
};

}  // namespace npu::isa
