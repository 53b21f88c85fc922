#include <numeric>

#include "device_model/engines/matrix/product/trusted_pairs.h"
#include "device_model/engines/vector/half_roundings.h"
#include "tests/device_model/reference_programs.h"

namespace npu::testing {
namespace {

TEST(HalfTypes, EveryValueWidensExactly) {
  for (const DType half : {kF16, kBf16}) {
    Workbench bench(0);
    const Operand all = bench.input(half, {1 << 16}, kContiguous);
    Elements bits(1 << 16);
    std::iota(bits.begin(), bits.end(), 0);
    bench.write(all, bits);
    ProgramBuilder program;
    program.store(program.add({kConvert, kF32, {program.load(all)}}), bench.output(kF32, all.sizes, kContiguous));
    check_vector(bench, program);
  }
}

TEST(HalfTypes, TiesAndTheirNeighboursRoundToNearestEven) {
  for (const DType half : {kF16, kBf16}) {
    Elements floats{0x7F800001, 0x7FFFFFFF, 0xFFFF8000, 0x7F7FFFFF, bits_of(65519.996F), bits_of(65520), bits_of(1e9F)};
    for (uint64_t bits = 0; bits < 1 << 16; bits += bits % 128 < 3 || bits % 128 > 124 ? 1 : 61) {
      const auto tie =
          static_cast<float>((from_immediate<double>(bits, half) + from_immediate<double>(bits + 1, half)) / 2);
      for (const uint64_t near : {bits_of(tie) - 1, bits_of(tie), bits_of(tie) + 1})
        floats.push_back(near & UINT32_MAX);
    }
    Workbench bench(0);
    const Dims sizes{std::ssize(floats)};
    const Operand input = bench.input(kF32, sizes, kContiguous);
    bench.write(input, floats);
    ProgramBuilder program;
    const int64_t value = program.load(input);
    program.store(program.add({kConvert, half, {value}}), bench.output(half, sizes, kContiguous));
    program.store(program.round_through(half, value), bench.output(kF32, sizes, kContiguous));
    const int64_t linked = program.apply(kMul, {program.round_through(half, value), program.constant(-1)});
    program.store(linked, bench.output(kF32, sizes, kContiguous));
    check_vector(bench, program);
  }
}

TEST(HalfTypes, RoundingsAmongOtherStepsEqualTheirConversions) {
  for (int seed = 0; seed < 150 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    if (seed % 2 == 0) bench.use_special_values();
    const Dims sizes{bench.between(1, 5), bench.between(1, seed % 16 == 0 ? 3000 : 150)};
    const DType usual = bench.pick({kF16, kBf16});
    ProgramBuilder program;
    int64_t value = program.load(bench.input(kF32, sizes));
    for (int64_t count = bench.between(1, 6); count > 0; --count) {
      const VectorOp op = bench.pick({kAdd, kMul, kMax, kMax, kMin});
      value = program.apply(op, {value, bench.one_in(3) ? program.load(bench.input(kF32, sizes))
                                                        : program.constant(bench.pick({0.0F, 0.1F, -0.5F, 0.501F}))});
      const DType half = bench.one_in(6) ? bench.pick({kF16, kBf16}) : usual;
      if (!bench.one_in(4)) value = program.round_through(half, value);
      const int64_t before = value - 1;
      if (bench.one_in(6) && program.steps[before].op == kConvert) program.store(before, bench.output(half, sizes));
    }
    const bool reduces = seed % 4 == 0;
    if (reduces) value = program.round_through(usual, program.apply(kSub, {value, program.apply(kReduceMax, {value})}));
    program.store(value, bench.output(kF32, sizes));
    check_vector(bench, program, reduces ? 1 : 0);
  }
}

// A tile of a product rounds in a quicker way unless one of its sums is special.
void check_special_sum(int64_t rows, int64_t columns, int64_t place, uint32_t special) {
  Workbench bench(place);
  const Operand image = bench.input(kF32, {1, 1, rows, 1}, kContiguous);
  const Operand weights = bench.input(kF32, {1, ceil_div(columns, 16), 1, 16}, kContiguous);
  const Operand addends = bench.input(kF32, {1, rows, columns}, kContiguous);
  bench.write_floats(image, std::vector<float>(rows));
  bench.write_floats(weights, std::vector<float>(round_up(columns, 16)));
  Elements values = bench.read(addends);
  for (uint64_t& bits : values) bits |= 1;
  values[place] = special;
  bench.write(addends, values);
  ProgramBuilder epilogue;
  const int64_t sum = epilogue.apply(kAdd, {epilogue.product(), epilogue.load(addends)});
  epilogue.store(epilogue.add({kConvert, kF32, {epilogue.add({kConvert, kBf16, {sum}})}}),
                 bench.output(kF32, addends.sizes, kContiguous));
  expect_results(bench, epilogue, 0, Elements(values.size()));
  bench.check(isa::Convolution{image, weights, epilogue.outputs, epilogue.inputs, epilogue.steps, {}, 1, rows});
}

TEST(HalfTypes, OneSpecialSumAnywhereInATileRoundsAsItsConversion) {
  constexpr int64_t kRows = 6;
  constexpr int64_t kColumns = 64;
  constexpr std::array<uint32_t, 9> kSpecials{0x3F808000, 0xBF818000, 0x00008000, 0x7F7F8000, 0x7F7FFFFF,
                                              0xFF800000, 0x7FFFFFFF, 0xFFC00001, 0x7FC08000};
  for (int64_t place = 0; place < kRows * kColumns && !HasFailure(); ++place) {
    check_special_sum(kRows, kColumns, place, kSpecials[place % kSpecials.size()]);
  }
}

// Rounded as a number, this one would become a zero.
TEST(HalfTypes, ANanIsFoundInEachVectorOfATileOfAnyShape) {
  constexpr int64_t kColumns = 64 + 16 + 8;
  for (int64_t rows = 1; rows <= simd::kStripRows; ++rows) {
    for (int64_t place = 0; place < rows * kColumns && !HasFailure(); place += 4) {
      check_special_sum(rows, kColumns, place, 0x7FFFFFFF);
    }
  }
}

TEST(HalfTypes, OnlyARoundingThatChangesNothingIsDropped) {
  const auto dropped_steps = [](float bound, DType second) {
    ProgramBuilder program;
    const int64_t clamped =
        program.apply(kMin, {program.round_through(kBf16, program.product()), program.constant(bound)});
    program.store(program.round_through(second, clamped), {});
    return program.steps.size() - without_idle_roundings(program.steps).size();
  };
  EXPECT_EQ(dropped_steps(6, kBf16), 2);
  EXPECT_EQ(dropped_steps(6.001F, kBf16), 0);
  EXPECT_EQ(dropped_steps(6, kF16), 0);
}

// A convolution of one line of `pixels` by a window of `taps`, with one pixel of padding if there are several.
struct HalfLayer {
  int64_t pixels;
  int64_t taps;
  int64_t channels;
  int64_t columns;
  bool negates = false;  // That step is interpreted, so finished sums are stored over those that were resumed.
};

// Each function takes an element's place in the depth, and a random bfloat16, and gives the element.
using Adjust = std::function<float(int64_t k, float value)>;
float unchanged(int64_t /*k*/, float value) { return value; }

void check_every_way(Workbench& bench, DType half, const HalfLayer& layer, const Adjust& left, const Adjust& right) {
  const auto [pixels, taps, channels, columns, negates] = layer;
  const int64_t depth = taps * channels;
  const auto fill = [&](const Operand& operand, int64_t run, int64_t count, const Adjust& adjust) {
    std::vector<float> values = bench.read_floats(operand);
    for (int64_t index = 0; index < std::ssize(values); ++index) {
      values[index] = adjust(index / run % count, static_cast<float>(BFloat16(values[index])));
    }
    bench.write_floats(operand, values);
    return bench.read_floats(operand);
  };
  const Operand image = bench.input(kF32, {1, 1, pixels, channels}, {bench.pick({1, 4})});
  const Operand weights = bench.input(half, {1, ceil_div(columns, 16), depth, 16}, {2});
  const std::vector<float> a = fill(image, 1, channels, left);
  const std::vector<float> b = fill(weights, 16, depth, right);
  const isa::WindowAxis across{taps, 1, taps > 1 ? 1 : 0};
  Elements product;
  for (int64_t index = 0; index < pixels * columns; ++index) {
    const int64_t column = index % columns;
    float sum = 0;
    for (int64_t k = 0; k < depth; ++k) {
      const int64_t x = across.source(index / columns, k / channels);
      const float pixel = x >= 0 && x < pixels ? a[x * channels + k % channels] : 0;
      sum = std::fma(pixel, b[(column / 16 * depth + k) * 16 + column % 16], sum);
    }
    product.push_back(bits_of(sum));
  }
  ProgramBuilder epilogue;
  const int64_t result = negates ? epilogue.apply(kNeg, {epilogue.product()}) : epilogue.product();
  epilogue.store(result, bench.output(kF32, {1, pixels, columns}, {1}));
  expect_results(bench, epilogue, 0, product);
  for (const HostFeature feature : {HostFeature::kNone, HostFeature::kEmulatedPairs, HostFeature::kAvx512Bf16}) {
    const OnlyHostFeature only(feature);
    if (feature != HostFeature::kNone && (half != kBf16 || !host_has(feature))) continue;
    bench.check(isa::Convolution{image, weights, epilogue.outputs, {}, epilogue.steps, {{}, across}, 1, pixels});
  }
}

TEST(HalfPanels, EveryWayOfMultiplyingGivesTheSumsOfFloats) {
  for (int seed = 0; seed < 60 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    if (seed % 5 == 0) bench.use_special_values();
    const HalfLayer layer{bench.between(1, 40), bench.between(1, 3), bench.pick<int64_t>({2, 3, 18, 32, 50}),
                          bench.between(1, 140)};
    check_every_way(bench, seed % 3 == 0 ? kF16 : kBf16, layer, unchanged, unchanged);
  }
  for (const DType half : {kF16, kBf16}) {
    Workbench bench(0);
    check_every_way(bench, half, {20, 1, 1556, 70}, unchanged, unchanged);
  }
}

// Their strips stand for several each, and a line of the window may be odd.
TEST(HalfPanels, TallAndShallowProductsGiveTheSumsOfFloats) {
  for (int seed = 0; seed < 24 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    const HalfLayer layer{bench.between(100, 300), bench.pick<int64_t>({1, 3, 7}), bench.pick<int64_t>({3, 17, 24}),
                          bench.pick<int64_t>({17, 64, 300})};
    // A few rows cannot be paired.
    int64_t count = 0;
    const auto some_tiny = [&](int64_t, float value) { return ++count % 1000 == 0 ? std::ldexp(value, -128) : value; };
    const auto huge = [](int64_t, float value) { return std::ldexp(value, 100); };
    seed % 3 == 0 ? check_every_way(bench, kBf16, layer, some_tiny, huge)
                  : check_every_way(bench, kBf16, layer, unchanged, unchanged);
  }
}

TEST(HalfPanels, RepeatedStripsResumeTheirSumsWhetherOrNotTheyCanBePaired) {
  int64_t count = 0;
  const auto some_tiny = [&](int64_t, float value) { return ++count % 50000 == 0 ? std::ldexp(value, -128) : value; };
  for (const bool negates : {false, true}) {
    Workbench bench(0);
    check_every_way(bench, kBf16, {130, 1, 1556, 20, negates}, some_tiny, unchanged);
  }
}

TEST(HalfPanels, PairsNeverLoseASubnormalNumberOrABit) {
  const auto times = [](int exponent) { return [=](int64_t, float value) { return std::ldexp(value, exponent); }; };
  const auto small_then_zero = [](int64_t k, float value) { return k < 100 ? std::ldexp(value, -70) : 0; };
  // Their products are normal, and cancel but for 2^-14 of themselves.
  const auto cancelling = [](int exponent, float last) {
    return [=](int64_t k, float) { return std::ldexp(k == 0 ? 129.0F / 128 : k == 1 ? last : 0, exponent); };
  };
  int seed = 0;
  const auto check = [&](int64_t depth, const Adjust& left, const Adjust& right) {
    Workbench bench(++seed);
    check_every_way(bench, kBf16, {19, 1, depth, 20}, left, right);
  };
  check(18, times(-128), times(100));
  check(18, times(100), times(-128));
  check(18, times(-64), times(-64));
  for (const int64_t place : {0, 1, 18}) {
    const auto alone = [=](int exponent) {
      return [=](int64_t k, float value) { return k == place ? std::ldexp(value, exponent) : 0; };
    };
    check(19, alone(-128), times(100));
    check(19, times(100), alone(-128));
  }
  check(1656, small_then_zero, small_then_zero);
  // The first block of the depth leaves negative zeros, and the second is odd.
  check(
      1557, [](int64_t k, float) { return k == 0 ? 0x1p-100F : 1; },
      [](int64_t k, float) { return k == 0 ? -0x1p-100F : -0.0F; });
  check(18, [](int64_t k, float value) { return k == 7 ? value * 1.001F : value; }, unchanged);
  for (const int exponent : {-55, -56, -57, -58}) check(18, cancelling(-56, 130.0F / 128), cancelling(exponent, -1));
}

TEST(HalfPanels, RowsThatAreBoundedOnceServeEveryBlockOfColumns) {
  Workbench bench(1);
  check_every_way(bench, kBf16, {19, 1, 1556, 150}, unchanged, unchanged);
  // Only the second block of the depth can be paired.
  Workbench other(2);
  const auto not_a_half = [](int64_t k, float value) { return k == 7 ? value * 1.001F : value; };
  check_every_way(other, kBf16, {19, 1, 1556, 150}, not_a_half, unchanged);
}

// The pairs would lose it, and it decides the sums of every window that reads it.
TEST(HalfPanels, OneSubnormalNumberAnywhereInAnImageIsFound) {
  for (int seed = 0; seed < 200 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    const auto axis = [&] {
      const int64_t size = bench.between(1, 3);
      return isa::WindowAxis{size, bench.between(1, 3), bench.between(0, size), bench.between(1, 2)};
    };
    const isa::Window window{axis(), axis()};
    const int64_t groups = bench.between(1, 2);
    const int64_t channels = bench.pick<int64_t>({16, 17, 40});
    const int64_t side = bench.between(7, seed % 8 == 0 ? 24 : 9);
    const auto results_along = [&](const isa::WindowAxis& along) {
      return (side + along.padding - along.source(0, along.size - 1) - 1) / along.stride + 1;
    };
    const int64_t height = results_along(window.y);
    const int64_t width = results_along(window.x);
    const Operand image = bench.input(kF32, {2, side, side, groups * channels}, {bench.pick({1, 4})});
    const Operand weights = bench.input(kBf16, {groups, 2, window.taps() * channels, 16}, {2});
    std::vector<float> pixels(element_count(image.sizes));
    pixels[bench.between(0, std::ssize(pixels) - 1)] = 0x1p-130F;
    bench.write_floats(image, pixels);
    bench.write_floats(weights, std::vector<float>(element_count(weights.sizes), 0x1p100F));
    ProgramBuilder epilogue;
    epilogue.store(epilogue.product(), bench.output(kF32, {groups, 2 * height * width, 20}, {1}));
    const isa::Convolution convolution{image, weights, epilogue.outputs, {}, epilogue.steps, window, height, width};
    {
      const OnlyHostFeature floats(HostFeature::kNone);
      bench.expect(epilogue.outputs[0], bench.result(convolution, epilogue.outputs[0]));
    }
    for (const HostFeature feature : {HostFeature::kEmulatedPairs, HostFeature::kAvx512Bf16}) {
      const OnlyHostFeature only(feature);
      if (host_has(feature)) bench.check(convolution);
    }
  }
}

TEST(HalfPanels, APairInstructionThatSumsOtherwiseIsNotTrusted) {
  const OnlyHostFeature only(HostFeature::kEmulatedPairs);
  simd::PairKernels kernels = *simd::pair_kernels();
  EXPECT_TRUE(sums_as_matmul_does(kernels));
  using Step = float (*)(float sum, double first, double second);
  static Step step;
  kernels.multiply = [](const simd::Strip& strip) {
    for (int64_t index = 0; index < strip.rows * strip.columns; ++index) {
      const int64_t column = index % strip.columns;
      const auto* right = static_cast<const BFloat16*>(strip.panels) + column / 16 * strip.panel_stride + column % 16;
      const auto product = [&](int64_t k) {
        return strip.left[index / strip.columns][k] * convert<double>(right[16 * k]);
      };
      float sum = 0;
      for (int64_t k = 0; k < strip.depth; k += 2) sum = step(sum, product(k), product(k + 1));
      strip.out[index] = sum;
    }
  };
  const auto is_trusted = [&](Step candidate) {
    step = candidate;
    return sums_as_matmul_does(kernels);
  };
  EXPECT_TRUE(is_trusted([](float sum, double a, double b) -> float { return static_cast<float>(sum + a) + b; }));
  EXPECT_FALSE(is_trusted([](float sum, double a, double b) -> float { return static_cast<float>(sum + b) + a; }));
  EXPECT_FALSE(is_trusted([](float sum, double a, double b) -> float { return sum + a + b; }));
  EXPECT_FALSE(is_trusted([](float sum, double a, double b) { return sum + static_cast<float>(a + b); }));
}

}  // namespace
}  // namespace npu::testing
