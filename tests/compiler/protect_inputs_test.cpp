#include "tests/compiler/test_graph.h"

namespace npu::compiler {
namespace {

void overwrite(Value input, Value value) {
  add_output(value, contiguous_strides(value.shape()), input.node().as<op::Input>()->index);
}

// Against a run that gives each output memory of its own.
void expect_right_in_place(const TestGraph& test) {
  TestGraph apart = test;
  for (Output& output : apart.graph.outputs) output.overwrites = -1;
  expect_same_bits(test.run(), apart.run());
  expect_same_bits(test.run(optional_passes()), apart.run());
}

TEST(ProtectInputs, SeveralElementwiseUpdatesAreOneSweep) {
  TestGraph test;
  const Value weights = test.input({5000});
  const Value velocity = test.input({5000});
  const Value faster = velocity * 0.5 + weights;
  overwrite(velocity, faster);
  overwrite(weights, weights * 0.25 + faster * velocity);
  EXPECT_EQ(test.instruction_names(), Names{"vector"});
  expect_right_in_place(test);
}

TEST(ProtectInputs, AScatterWritesOverItsBase) {
  TestGraph test;
  const Value table = test.input({9, 40});
  const Value rows = reshape(iota(test.graph, 3) * 2, {3, 1});
  overwrite(table, scatter(table, test.input({3, 40}), {rows}, {ScatterKind::kSum, {op::View::kRepeat, 1}, {0}}));
  EXPECT_EQ(test.instruction_names(), Names{"scatter"});
  expect_right_in_place(test);
}

TEST(ProtectInputs, AnOutputWaitsWhileItsInputIsStillNeeded) {
  const std::vector<void (*)(Value, Value)> programs{
      [](Value a, Value b) { overwrite(a, transpose(a, 0, 1) + b); },
      [](Value a, Value b) { overwrite(a, matmul(a, b) + a); },
      [](Value a, Value b) { overwrite(a, concatenate({slice(a, 0, 1, 69), slice(b, 0, 0, 1)}, 0)); },
      [](Value a, Value b) { overwrite(a, a - sum(a, {0}) * b); },
      [](Value a, Value b) {
        overwrite(a, b);
        overwrite(b, a);
      },
      [](Value a, Value b) {
        overwrite(a, exp(b));
        overwrite(b, matmul(b, a));
      },
  };
  for (const auto build : programs) {
    TestGraph test;
    const Value a = test.input({70, 70});
    build(a, test.input({70, 70}));
    expect_right_in_place(test);
  }
}

}  // namespace
}  // namespace npu::compiler
