// simplify, share_subexpressions and remove_dead_code.
#include "tests/compiler/test_graph.h"

namespace npu::compiler {
namespace {

TEST(Simplify, ChainsOfViewsBecomeOneDescriptor) {
  TestGraph test;
  const Value x = test.input({6, 8, 10});
  output(exp(pick(slice(permute(slice(x, 2, 1, 4, 2), {2, 0, 1}), 1, 2, 3), 2, 5)));
  ASSERT_EQ(test.instruction_names({"fuse_programs", "elide_copies"}).front(), "vector");
  EXPECT_EQ(std::get<isa::Vector>(test.instructions().at(0)).inputs.at(0).offset, 2 * 80 + 5 * 10 + 1);
  test.expect_same_bits_as_unoptimised();
}

TEST(Simplify, AReshapeThatIsUndoneCopiesNothing) {
  TestGraph test;
  const Value turned = transpose(test.input({4, 6}), 0, 1);
  output(matmul(test.input({3, 6}), reshape(reshape(turned, {24}), {6, 4})));
  EXPECT_EQ(test.instruction_names(), Names{"matmul"});
  EXPECT_EQ(test.instruction_names({"simplify"}), (Names{"copy", "matmul"}));
}

TEST(Simplify, IdentitiesVanish) {
  TestGraph test;
  output((1.0 * test.input({5}) / 1.0 - 0.0) + -0.0);
  EXPECT_EQ(test.instruction_names(), Names{"copy"});
}

TEST(Simplify, AddingZeroAndMultiplyingByZeroStay) {
  TestGraph test;  // The first changes a negative zero, and the second keeps a NaN.
  output((test.input({5}) + 0.0) * 0.0);
  EXPECT_EQ(test.count_steps(VectorOp::kAdd), 1);
  EXPECT_EQ(test.count_steps(VectorOp::kMul), 1);
}

TEST(Simplify, WorkOnABroadcastIsDoneOnce) {
  TestGraph test;
  output(exp(broadcast(test.input({7}), {100, 7})));
  EXPECT_EQ(element_count(std::get<isa::Vector>(test.instructions().at(0)).outputs[0].sizes), 7);
  test.expect_same_bits_as_unoptimised();
}

Names padded_convolution(float border, const Shape& before) {
  TestGraph test;
  const Value padded = pad(test.input({1, 4, 9, 9}), before, {0, 0, 1, 2}, to_immediate(border, DType::kF32));
  const Value weight = test.weight({8, padded.size(1), 3, 3});
  output(convolution(padded, weight, {{3, 2}, {3, 2}}, (padded.size(2) - 1) / 2, (padded.size(3) - 1) / 2, 1));
  test.expect_same_bits_as_unoptimised();
  return test.instruction_names();
}

TEST(Simplify, ZeroPaddingJoinsTheConvolution) {
  EXPECT_EQ(padded_convolution(0, {0, 0, 1, 0}), (Names{"copy", "convolution"}));
}

TEST(Simplify, OtherPaddingStays) {
  EXPECT_GT(padded_convolution(1, {0, 0, 1, 0}).size(), 2);
  EXPECT_GT(padded_convolution(0, {0, 1, 1, 0}).size(), 2);
}

Names attention_on_repeated_heads(int64_t repeated_axis) {
  TestGraph test;
  const auto heads = [&] {
    return reshape(broadcast(unsqueeze(test.input({1, 2, 7, 8}), repeated_axis), {1, 2, 2, 7, 8}), {1, 4, 7, 8});
  };
  const Value query = test.input({1, 4, 1, 8});
  const Value key = heads();
  output(attention(query, key, heads(), {}, {}, {}));
  test.expect_same_bits_as_unoptimised();
  return test.instruction_names();
}

TEST(Simplify, RepeatedHeadsAreSharedAndNotCopied) { EXPECT_EQ(attention_on_repeated_heads(2), Names{"attention"}); }

TEST(Simplify, TiledHeadsAreNotRepeatedHeads) {
  EXPECT_EQ(attention_on_repeated_heads(1), (Names{"copy", "copy", "attention"}));
}

TEST(ShareSubexpressions, EqualWorkIsDoneOnce) {
  TestGraph test;
  const Value x = test.input({4, 4});
  output(matmul(x, x) + matmul(x, x));
  EXPECT_EQ(test.instruction_names(), Names{"matmul"});
  EXPECT_EQ(test.instruction_names({"share_subexpressions"}).size(), 2);
}

TEST(ShareSubexpressions, AnyDifferenceKeepsNodesApart) {
  TestGraph test;
  const Value x = test.input({4, 4});
  output(x * 0.0);
  output(x * -0.0);
  output(slice(x, 0, 0, 2) * 0.0);
  output(slice(x, 0, 1, 2) * 0.0);
  output(test.input({4, 4}) * 0.0);
  EXPECT_EQ(test.count_steps(VectorOp::kMul), 5);
  test.expect_same_bits_as_unoptimised();
}

TEST(RemoveDeadCode, OnlyWhatNoOutputNeedsGoes) {
  TestGraph test;
  const Value x = test.input({4, 4});
  const Value used = matmul(x, x);
  matmul(used, x);
  output(used);
  EXPECT_EQ(test.instruction_names(), Names{"matmul"});
  EXPECT_EQ(test.instruction_names({"remove_dead_code"}).size(), 2);
}

}  // namespace
}  // namespace npu::compiler
