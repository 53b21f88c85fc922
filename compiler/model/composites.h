// Ops that PyTorch writes in terms of others before a backend sees them. A front end that has no PyTorch calls them by
// their ATen names: linear, matmul, einsum, rms_norm, lstm.input and gru.input.
#pragma once

#include "compiler/ops/op_table.h"

namespace npu::model {

const compiler::OpTable& composite_table();

// The only result of an entry of the op table.
compiler::Value lower_part(const compiler::Call& call, const char* op, std::vector<compiler::Attribute> arguments);
compiler::Value linear(const compiler::Call& call, compiler::Value input, compiler::Value weight,
                       std::optional<compiler::Value> bias);

compiler::Value einsum(const compiler::Call& call);
// Both are unrolled if the length is fixed, and are loops otherwise.
compiler::Results lstm(const compiler::Call& call);
compiler::Results gru(const compiler::Call& call);

}  // namespace npu::model
