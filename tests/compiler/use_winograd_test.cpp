#include "tests/compiler/test_graph.h"

namespace npu::compiler {
namespace {

TEST(UseWinograd, AConvolutionAndItsEpilogueAreOneInstructionOnWeightsMadeAhead) {
  TestGraph test;
  const Value image = permute(test.input({1, 8, 8, 32}), {0, 3, 1, 2});
  output(permute(relu(convolve(image, test.weight({48, 32, 3, 3}))), {0, 2, 3, 1}));
  EXPECT_EQ(test.instruction_names(), Names{"winograd"});
  EXPECT_EQ(test.instruction_names({"use_winograd"}), Names{"convolution"});
  EXPECT_EQ(test.compiled().constants.at(0).program.arguments.back().size_bytes, 16 * 32 * 48 * 4);
}

TEST(UseWinograd, RandomConvolutionsStayCloseToTheDirectSum) {
  for (int seed = 0; seed < 24; ++seed) {
    TestGraph test;
    const int64_t channels = 16 + seed % 5 * 11;
    const isa::Window window{{3, 1, seed % 3}, {3, 1, seed % 2}};
    const Value image = test.input({1 + seed % 2, channels, 10 + seed % 4, 10 + seed % 7});
    output(convolution(image, test.weight({32 + 3 * seed, channels, 3, 3}) * 0.1, window,
                       image.size(2) + 2 * window.y.padding - 2, image.size(3) + 2 * window.x.padding - 2, 1));
    EXPECT_EQ(std::ranges::count(test.instruction_names(), "winograd"), 1) << seed;
    test.expect_close_to_unoptimised();
  }
}

TEST(UseWinograd, ManyWeightsOfAHalfTypeStayDirectOnASmallImage) {
  const auto is_tiled = [](DType dtype, int64_t channels, int64_t side) {
    TestGraph test;
    const Shape shape{channels, channels, 3, 3};
    const Value weight = add_input(test.graph, dtype, shape, contiguous_strides(shape), op::Input::Kind::kStatic);
    output(convolve(convert(test.input({1, channels, side, side}), dtype), weight));
    return std::ranges::count(test.instruction_names(), "winograd") == 1;
  };
  EXPECT_FALSE(is_tiled(DType::kBf16, 256, 8));
  EXPECT_TRUE(is_tiled(DType::kF32, 256, 8));
  EXPECT_TRUE(is_tiled(DType::kBf16, 64, 8));
  EXPECT_TRUE(is_tiled(DType::kBf16, 256, 12));
}

TEST(UseWinograd, OtherConvolutionsStayDirect) {
  TestGraph test;
  const Value image = test.input({1, 64, 12, 12});
  output(convolve(image, test.input({64, 64, 3, 3})));
  output(convolve(image, test.weight({64, 64, 5, 5})));
  output(convolve(image, test.weight({8, 64, 3, 3})));
  output(convolve(test.input({1, 16, 12, 12}), test.weight({24, 16, 3, 3})));
  output(convolve(image, test.weight({64, 32, 3, 3}), 2));
  output(convolve(image, test.weight({64, 1, 3, 3}), 64));
  output(convolve(test.input({1, 64, 4, 4}), test.weight({64, 64, 3, 3})));
  output(convolve(test.input({1, 64, 1, 99}), test.weight({64, 64, 3, 3})));
  output(convolution(image, test.weight({64, 64, 3, 3}), {{3, 1}, {3, 2}}, 10, 5, 1));
  output(convolution(image, test.weight({64, 64, 3, 3}), {{3, 1, 0, 2}, {3, 1}}, 8, 10, 1));
  EXPECT_EQ(std::ranges::count(test.instruction_names(), "winograd"), 0);
}

}  // namespace
}  // namespace npu::compiler
