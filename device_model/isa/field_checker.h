#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "device_model/isa/vector_program.h"

namespace npu::isa {

// The checks that the generated validators are made of. Each throws Fault, naming the instruction and the field.
class FieldChecker {
 public:
  explicit FieldChecker(const char* instruction) : instruction_(instruction) {}

  // The first operand that names a letter of `shape` binds it; later ones must agree.
  void operand(const char* field, const Operand& value, uint32_t dtypes, std::string_view shape);
  void operand(const char* field, const std::optional<Operand>& value, uint32_t dtypes, std::string_view shape);
  void operand(const char* field, const std::vector<Operand>& values, uint32_t dtypes, std::string_view shape);
  // Only an epilogue has a `product`.
  void program(const VectorProgram& steps, const std::vector<Operand>& inputs, const std::vector<Operand>& outputs,
               std::optional<DType> product) const;
  void window(const Window& value) const;
  void range(const char* field, int64_t value, int64_t least, int64_t most) const;
  void require(bool holds, const char* rule) const;
  int64_t size(char letter) const { return letters_[letter - 'A']->front(); }

 private:
  void geometry(const char* field, const Operand& value) const;
  void match(const char* field, const Operand& value, std::string_view shape);
  [[noreturn]] void fail(const std::string& problem) const;

  const char* instruction_;
  std::array<std::optional<DimsView>, 26> letters_;
};

}  // namespace npu::isa
