#include "compiler/ir/table_ops.h"
#include "compiler/model/own_ops/own_ops.h"
#include "compiler/ops/families.h"
#include "device_model/isa/block_formats.h"

namespace npu::compiler {
namespace {

// Here the operands are the caller's, so a broken rule of the instruction is the caller's mistake.
Value checked_instruction(Graph& graph, Op op, Shape shape, const std::vector<Value>& inputs) {
  for (const Value input : inputs) NPU_CHECK(input.count() > 0, "an operand is empty");
  const Value result = emit(graph, std::move(op), DType::kF32, std::move(shape), inputs);
  const std::optional<std::string> problem = broken_table_rule(graph, result.node());
  NPU_CHECK(!problem, *problem);
  return result;
}

Value of_rank(const Call& call, size_t index, int64_t rank) {
  const Value value = call.tensor(index);
  NPU_CHECK(value.rank() == rank, "operand ", index, " must have ", rank, " axes, but has the shape ",
            to_string(value.shape()));
  return value;
}

BlockFormat format_named(const std::string& name) {
  const auto* const found = std::ranges::find(kNames<BlockFormat>, name);
  NPU_CHECK(found != kNames<BlockFormat>.end(), "there is no block format named ", name);
  return static_cast<BlockFormat>(found - kNames<BlockFormat>.begin());
}

Value widening_linear(const Call& call) { return matmul(of_rank(call, 0, 2), transpose(of_rank(call, 1, 2), 0, 1)); }

Value block_linear(const Call& call) {
  const Value input = of_rank(call, 0, 2);
  return checked_instruction(call.graph, op::BlockMatmul{format_named(call.text(2))}, {input.size(0), call.integer(3)},
                             {input, call.tensor(1)});
}

Value block_embedding(const Call& call) {
  const Value indices = of_rank(call, 0, 1);
  const Value blocks = of_rank(call, 1, 3);
  const BlockFormat format = format_named(call.text(2));
  return checked_instruction(call.graph, op::BlockGather{format, call.integer(3)},
                             {indices.size(0), blocks.size(1) * isa::layout_of(format).depth}, {blocks, indices});
}

Value attend_to_cache(const Call& call) {
  std::vector<Value> inputs;
  for (size_t index = 0; index < 6; ++index) {
    if (index < 4 || call.has(index)) inputs.push_back(call.tensor(index));
  }
  const op::CachedAttention settings{.scale = static_cast<float>(call.number(6)),
                                     .cap = static_cast<float>(call.number(7)),
                                     .reach = call.integer(8),
                                     .has_key_scales = call.has(4),
                                     .has_value_scales = call.has(5)};
  return checked_instruction(call.graph, settings, inputs[0].shape(), inputs);
}

}  // namespace
}  // namespace npu::compiler

void npu::model::add_decoding(compiler::OpTable& table) {
  constexpr auto kKind = compiler::OpKind::kCompiledOnly;
  define(table, {"npu::widening_linear"}, kKind, compiler::widening_linear);
  define(table, {"npu::block_linear"}, kKind, compiler::block_linear);
  define(table, {"npu::block_embedding"}, kKind, compiler::block_embedding);
  define(table, {"npu::cached_attention"}, kKind, compiler::attend_to_cache);
}
