// A channels-last image stays so between convolutions, whatever stands between them.
#include "compiler/ops/axes.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/nn/correlation.h"
#include "tests/compiler/test_graph.h"

namespace npu::compiler {
namespace {

Value channels_last_input(TestGraph& test) { return permute(test.input({2, 12, 12, 24}), {0, 3, 1, 2}); }

void convolve_and_output(TestGraph& test, Value image) {
  output(permute(convolve(image, test.weight({8, 24, 1, 1})), {0, 2, 3, 1}));
}

TEST(Layouts, AGatherOfPixelsMovesThemWhole) {
  TestGraph test;
  convolve_and_output(test, take_along(channels_last_input(test), 3, clamped(iota(test.graph, 16) - 2, 0, 11)));
  ASSERT_EQ(test.instruction_names(), (Names{"gather", "convolution"}));
  const auto gather = std::get<isa::Gather>(test.instructions()[0]);
  EXPECT_EQ(gather.out.sizes.back(), 24);
  EXPECT_EQ(gather.source.strides[3], 1);
  test.expect_same_bits_as_unoptimised();
}

TEST(Layouts, RepeatingPixelsTransposesNothing) {
  TestGraph test;
  const Value repeated = broadcast(unsqueeze(channels_last_input(test), 4), {2, 24, 12, 12, 2});
  convolve_and_output(test, reshape(repeated, {2, 24, 12, 24}));
  ASSERT_EQ(test.instruction_names(), (Names{"copy", "convolution"}));
  const auto copy = std::get<isa::Copy>(test.instructions()[0]);
  EXPECT_EQ(copy.source.strides.back(), 1);
  EXPECT_EQ(copy.out.strides.back(), 1);
}

TEST(Layouts, AGroupNormIsOneProgram) {
  TestGraph test;
  const Value groups = reshape(channels_last_input(test), {2, 6, 4, 144});
  const Value centered = groups - sum(groups, {2, 3});
  convolve_and_output(test, reshape(centered / sum(centered * centered, {2, 3}), {2, 24, 12, 12}));
  EXPECT_EQ(test.instruction_names(), (Names{"vector", "convolution"}));
  test.expect_same_bits_as_unoptimised();
}

TEST(Layouts, TheFiltersOfATransposedConvolutionAreFlippedAhead) {
  TestGraph test;
  output(spread_features(channels_last_input(test), test.weight({24, 8, 4, 4}), {{4, 2, 1}, {4, 2, 1}}, {24, 24}, 1));
  EXPECT_EQ(std::ranges::count(test.instruction_names(), "gather"), 0);
  EXPECT_EQ(std::ranges::count(test.instruction_names(), "pack"), 0);
  test.expect_same_bits_as_unoptimised();
}

TEST(Layouts, AGatherThatMayFaultIsLeftToEachLaunch) {
  for (const auto& [least, most, gathers] : {std::tuple(0, 9, 0), {-1, 9, 1}, {0, 10, 1}}) {
    TestGraph test;
    output(take_along(test.weight({10, 4}), 0, clamped(iota(test.graph, 5), least, most)) + test.input({5, 4}));
    EXPECT_EQ(std::ranges::count(test.instruction_names(), "gather"), gathers) << least << " to " << most;
  }
}

}  // namespace
}  // namespace npu::compiler
