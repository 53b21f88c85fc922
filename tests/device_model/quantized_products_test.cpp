#include <set>

#include "device_model/engines/host/simd/byte_kernels.h"
#include "tests/device_model/reference_programs.h"

namespace npu::testing {
namespace {

std::vector<int64_t> read_integers(const Workbench& bench, const Operand& operand) {
  std::vector<int64_t> values;
  for (const uint64_t bits : bench.read(operand)) values.push_back(from_immediate<int64_t>(bits, operand.dtype));
  return values;
}

// Gives each element `value(index)`.
std::vector<int64_t> fill_integers(Workbench& bench, const Operand& operand, const auto& value) {
  Elements elements;
  for (int64_t index = 0; index < element_count(operand.sizes); ++index) {
    elements.push_back(to_immediate(value(index), operand.dtype));
  }
  bench.write(operand, elements);
  return read_integers(bench, operand);
}

// Checks it on each row of the table of kernels that the host can run, on each SIMD target.
void check_every_kernel(const Workbench& bench, const isa::Instruction& instruction) {
  std::set<HostFeature> features;
  for_each_target([&] {
    for (const simd::ByteKernels& kernels : simd::byte_kernel_table()) {
      const OnlyHostFeature only(kernels.needs);
      if (host_has(kernels.needs)) features.insert(kernels.needs);
    }
  });
  for (const HostFeature feature : features) {
    const OnlyHostFeature only(feature);
    SCOPED_TRACE(simd::byte_kernels().name);
    bench.check(instruction);
  }
}

ProgramBuilder raw_sums(Workbench& bench, const Dims& sizes) {
  ProgramBuilder epilogue;
  epilogue.store(epilogue.add({kProduct, kI32}), bench.output(kI32, sizes));
  return epilogue;
}

// Takes a zero point that varies by row out of the product, as dynamic quantisation does.
int64_t corrected_product(Workbench& bench, ProgramBuilder& epilogue, const Dims& sizes) {
  const int64_t rank = std::ssize(sizes);
  const auto factor = [&](int64_t repeated_axis) {
    const Operand operand = bench.input(kI64, sizes, {1, bench.one_in(8) ? Dims{} : Dims{repeated_axis}});
    fill_integers(bench, operand, [&](int64_t) {
      return bench.between(-(int64_t{1} << 33), int64_t{1} << 33) >> bench.between(0, 30);
    });
    return epilogue.load(operand);
  };
  const int64_t product = epilogue.add({kConvert, kI64, {epilogue.add({kProduct, kI32})}});
  const int64_t term = epilogue.apply(kMul, {factor(rank - 1), factor(rank - 2)});
  const int64_t difference = epilogue.apply(kSub, {product, term});
  if (bench.one_in(8)) epilogue.store(product, bench.output(kI64, sizes));
  return epilogue.add({kConvert, kI32, {difference}});
}

// The steps that the engine runs in one pass, with any of them left out, and near misses of those.
ProgramBuilder rescaling(Workbench& bench, const Dims& sizes) {
  ProgramBuilder epilogue;
  const int64_t rank = std::ssize(sizes);
  const Dims repeated = bench.one_in(2) ? Dims{rank - 2} : Dims{};
  const auto load = [&](DType dtype) {
    return epilogue.load(bench.input(dtype, sizes, {bench.one_in(12) ? 0 : 1, dtype == kF32 ? repeated : Dims{}}));
  };
  const auto perhaps = [&](int64_t value, VectorOp op, std::initializer_list<float> numbers) {
    return bench.one_in(6) ? value : epilogue.apply(op, {value, epilogue.constant(bench.pick(numbers))});
  };
  const auto combined = [&](VectorOp op, int64_t a, int64_t b) {
    return epilogue.apply(op, bench.one_in(4) ? Dims{b, a} : Dims{a, b});
  };
  const int64_t sums = bench.one_in(4) ? corrected_product(bench, epilogue, sizes) : epilogue.add({kProduct, kI32});
  int64_t value = combined(kMul, epilogue.add({kConvert, kF32, {sums}}), load(kF32));
  const int64_t scaled = value;
  if (bench.one_in(4)) value = combined(kMul, value, epilogue.load(bench.input(kF32, sizes, {0, {rank - 1}})));
  for (int64_t count = bench.between(0, 2); count > 0; --count) value = combined(kAdd, value, load(kF32));
  if (bench.one_in(4)) value = epilogue.apply(kMul, {value, perhaps(bench.one_in(4) ? scaled : value, kMax, {0})});
  if (bench.one_in(2)) {
    const int64_t codes = epilogue.add({kConvert, kF32, {load(bench.pick({kU8, kI8}))}});
    value = combined(kAdd, value, perhaps(perhaps(codes, kSub, {3, -128, 77, 0.1}), kMul, {0.3, 900}));
  }
  value = perhaps(perhaps(value, kMax, {0, -5000.5}), kMin, {6000, 70001});
  const DType dtype = bench.pick({kU8, kI8, kF32});
  if (dtype != kF32) {
    value = perhaps(epilogue.apply(kRound, {perhaps(value, kMul, {0x1p-9, 0.001, 0.001, -0.002})}), kAdd,
                    {0, 7, -128, 0.5});
    value = epilogue.add({kConvert, dtype, {perhaps(perhaps(value, kMax, {0, -128}), kMin, {127, 255})}});
  }
  epilogue.store(value, bench.output(dtype, sizes, {bench.one_in(12) ? 0 : 1}));
  return epilogue;
}

struct IntegerLayer {
  Dims image;
  isa::Window window;
  int64_t groups;
  int64_t columns;
  bool is_extreme = false;           // Every byte is at one end of its range, or next to where pairs begin to saturate.
  bool is_symmetric = false;         // Whether the weights surely have no zero points.
  std::optional<int64_t> only_byte;  // Of every pixel, with every weight at its least.
  std::optional<int64_t> usual_byte;  // Of nearly every pixel.
};

int64_t window_count(const isa::WindowAxis& axis, int64_t size) {
  return std::max<int64_t>(1, (size + axis.padding - 1 - axis.source(0, axis.size - 1)) / axis.stride + 1);
}

isa::Window random_window(Workbench& bench, int64_t most_size) {
  const auto axis = [&] {
    return isa::WindowAxis{bench.between(1, most_size), bench.between(1, 2), bench.between(0, 2), bench.between(1, 2)};
  };
  return {axis(), axis()};
}

void check_integer_convolution(Workbench& bench, const IntegerLayer& layer) {
  const Dims& in = layer.image;
  const auto& [down, across] = layer.window;
  const int64_t height = window_count(down, in[1]);
  const int64_t width = window_count(across, in[2]);
  const int64_t groups = layer.groups;
  const int64_t channels = in[3] / groups;
  const int64_t depth = layer.window.taps() * channels;
  const int64_t quads = ceil_div(depth, 4);
  const int64_t panels = ceil_div(layer.columns, 16);
  const int64_t rows = in[0] * height * width;

  const Operand image = bench.input(bench.pick({kU8, kI8}), in, {bench.pick({1, 4})});
  const int64_t least = image.dtype == kI8 ? -128 : 0;
  const int64_t zero_point = least + bench.pick<int64_t>({0, 99, 100, 128, 255, bench.between(0, 255)});
  const auto byte = [&] {
    return layer.is_extreme ? bench.pick<int64_t>({0, 0, 63, 64, 128, 129, 192, 193, 255, 255}) : bench.between(0, 255);
  };
  const int64_t rarity =
      layer.usual_byte ? 40 : bench.pick({1, 1, 40});  // Four bytes of 64 are the most that share 16-bit sums.
  const int64_t usual = layer.usual_byte.value_or(64);
  const auto pixels = fill_integers(
      bench, image, [&](int64_t) { return least + layer.only_byte.value_or(bench.one_in(rarity) ? byte() : usual); });
  const Operand weights = bench.input(kI8, {groups, panels, quads, 64}, kContiguous);
  const auto codes = fill_integers(bench, weights, [&](int64_t) { return (layer.only_byte ? 0 : byte()) - 128; });
  const Operand zeros = bench.input(kI32, {groups, panels, 16}, kContiguous);
  const int64_t symmetry = layer.is_symmetric ? 1 : bench.pick({1, 2});
  const auto zero = fill_integers(bench, zeros, [&](int64_t) { return bench.one_in(symmetry) ? 0 : byte() - 128; });
  const auto weight = [&](int64_t k, int64_t column) {
    return codes[((column / 16 * quads + k / 4) * 16 + column % 16) * 4 + k % 4] - zero[column];
  };
  const Operand totals = bench.input(kI32, {groups, panels, 16}, kContiguous);
  fill_integers(bench, totals, [&](int64_t column) {
    int64_t total = 0;
    for (int64_t k = 0; k < depth; ++k) total += weight(k, column);
    return total;
  });

  Elements product;
  for (int64_t index = 0; index < groups * rows * layer.columns; ++index) {
    const int64_t row = index / layer.columns % rows;
    const int64_t group = index / layer.columns / rows;
    int64_t sum = 0;
    for (int64_t k = 0; k < depth; ++k) {
      const int64_t y = down.source(row / width % height, k / channels / across.size);
      const int64_t x = across.source(row % width, k / channels % across.size);
      if (y < 0 || y >= in[1] || x < 0 || x >= in[2]) continue;
      const int64_t pixel =
          pixels[((row / width / height * in[1] + y) * in[2] + x) * in[3] + group * channels + k % channels];
      sum += (pixel - zero_point) * weight(k, group * panels * 16 + index % layer.columns);
    }
    product.push_back(to_immediate(sum, kI32));
  }
  const Dims sizes{groups, rows, layer.columns};
  const ProgramBuilder epilogue = bench.one_in(3) ? raw_sums(bench, sizes) : rescaling(bench, sizes);
  expect_results(bench, epilogue, 0, product);
  check_every_kernel(bench, isa::IntegerConvolution{image, weights, zeros, totals, epilogue.outputs, epilogue.inputs,
                                                    epilogue.steps, layer.window, height, width, zero_point});
}

TEST(IntegerConvolution, RandomLayersEqualThePlainSum) {
  for (int seed = 0; seed < 200 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    if (seed % 5 == 0) bench.use_special_values();
    const int64_t groups = bench.pick({1, 1, 3});
    const Dims image{bench.between(1, 2), bench.between(1, 6), bench.between(1, 7),
                     groups * bench.pick<int64_t>({4, 12, bench.between(1, 19)})};
    check_integer_convolution(bench, {image, random_window(bench, 3), groups,
                                      bench.pick<int64_t>({16, 48, 112, bench.between(1, 120)}), seed % 2 == 0});
  }
}

TEST(IntegerConvolution, SmallGroupsSideBySideEqualThePlainSum) {
  for (int seed = 0; seed < 60 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    bench.use_joined_groups();
    const int64_t size = bench.pick({4, 8});
    const bool is_wide = seed % 10 == 1;
    const Dims image{bench.between(1, 2), bench.between(1, is_wide ? 3 : 15), is_wide ? 401 : bench.between(1, 15),
                     size * bench.between(4, is_wide ? 5 : 19)};
    check_integer_convolution(bench,
                              {image, random_window(bench, 3), image[3] / size, size, seed % 2 == 0, seed % 5 != 0});
  }
}

TEST(IntegerConvolution, AFewFiltersEqualThePlainSum) {
  for (int seed = 0; seed < 50 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    const isa::WindowAxis down{bench.between(1, 5), bench.between(1, 2), bench.between(0, 4), bench.between(1, 2)};
    const isa::WindowAxis across{bench.between(1, 9), bench.between(1, 2), bench.between(0, 9)};
    const Dims image{bench.between(1, 2), bench.between(9, 11), seed % 25 == 1 ? 401 : bench.between(40, 50),
                     4 * bench.between(3, 9)};
    check_integer_convolution(bench, {image, {down, across}, 1, bench.between(1, 4), seed % 2 == 0, seed % 5 != 0});
  }
}

TEST(IntegerConvolution, BlockingNeverChangesAResult) {
  int seed = 0;
  for (const IntegerLayer& layer :
       {IntegerLayer{{7, 1, 1, isa::kMaxIntegerDepth}, {}, 1, 3, true}, IntegerLayer{{13, 1, 1, 700}, {}, 1, 530},
        IntegerLayer{{110, 1, 1, 300}, {}, 1, 320}, IntegerLayer{{1, 40, 41, 3}, {{7, 2, 3}, {7, 2, 3}}, 1, 64},
        IntegerLayer{{2, 12, 13, 32}, {{3, 1, 1}, {3, 1, 1}}, 2, 70}}) {
    Workbench bench(++seed);
    check_integer_convolution(bench, layer);
  }
}

// Without VNNI, these go as couples, as unsigned bytes and as signed ones, each at the edge of what 16 bits can sum.
TEST(IntegerConvolution, AFewLargeBytesAmongSmallOnesAreExact) {
  int seed = 0;
  for (const int64_t usual : {10, 64, 100, 128, 192}) {
    for (const int64_t rows : {1, 2, 7, 31}) {
      for (const int64_t depth : {27, 198, 400}) {
        Workbench bench(++seed);
        check_integer_convolution(
            bench,
            {.image = {rows, 1, 1, depth}, .groups = 1, .columns = 112, .is_extreme = true, .usual_byte = usual});
      }
    }
  }
}

// With AVX2 alone, so many rows and columns repay sums that stay in 16 bits for longer.
TEST(IntegerConvolution, LargeLayersOfSmallBytesAreExact) {
  for (int seed = 0; seed < 8; ++seed) {
    Workbench bench(seed);
    check_integer_convolution(bench, {.image = {60 + seed, 1, 1, seed < 4 ? 125 : 510},
                                      .groups = seed < 4 ? 1 : 2,
                                      .columns = 420,
                                      .usual_byte = seed % 2 == 0 ? 3 : 125});
  }
}

TEST(IntegerConvolution, TilesOfThreeByThreeWindowsEqualThePlainSum) {
  for (int seed = 0; seed < 24 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    const int64_t groups = bench.pick({1, 1, 2});
    const bool is_deep = seed % 4 == 0;
    const int64_t channels = is_deep ? bench.pick({128, 136, 272}) : bench.pick({8, 16, 24, 48});
    const Dims image{bench.between(1, 2), bench.between(7, 9), bench.between(7, is_deep ? 9 : 50), groups * channels};
    const isa::Window window{{3, 1, bench.between(1, 2)}, {3, 1, bench.between(0, 3)}};
    check_integer_convolution(
        bench, {image, window, groups, bench.between(1, is_deep ? 36 : 70), seed % 3 == 0, seed % 5 != 0});
  }
}

TEST(IntegerConvolution, TheLargestSumsOfATileAreExact) {
  for (const int64_t byte : {0, 255}) {
    Workbench bench(static_cast<int>(byte));
    check_integer_convolution(bench, {{1, 8, 8, 256}, {{3, 1, 1}, {3, 1, 1}}, 1, 16, true, true, byte});
  }
}

// A random image of bytes, and the differences of its pixels from its zero point.
struct ByteImage {
  ByteImage(Workbench& bench, const IntegerLayer& layer)
      : window(layer.window),
        operand(bench.input(bench.pick({kU8, kI8}), layer.image, {bench.pick({1, 4})})),
        least(operand.dtype == kI8 ? -128 : 0),
        zero_point(least + bench.pick<int64_t>({0, 128, 255, bench.between(0, 255)})),
        out{layer.image[0], window_count(window.y, layer.image[1]), window_count(window.x, layer.image[2]),
            layer.image[3]},
        pixels(fill_integers(bench, operand, [&](int64_t) {
          return least + (layer.is_extreme ? bench.pick<int64_t>({0, 255}) : bench.between(0, 255));
        })) {}

  // Calls `visit(tap, difference)` for the pixels under the window of an element of the output.
  void for_each_tap(int64_t index, const auto& visit) const {
    const Dims& in = operand.sizes;
    const int64_t place = index / out[3];
    for (int64_t tap = 0; tap < window.taps(); ++tap) {
      const int64_t y = window.y.source(place / out[2] % out[1], tap / window.x.size);
      const int64_t x = window.x.source(place % out[2], tap % window.x.size);
      if (y < 0 || y >= in[1] || x < 0 || x >= in[2]) continue;
      visit(tap, pixels[((place / out[2] / out[1] * in[1] + y) * in[2] + x) * in[3] + index % out[3]] - zero_point);
    }
  }

  isa::Window window;
  Operand operand;
  int64_t least;
  int64_t zero_point;
  Dims out;
  std::vector<int64_t> pixels;
};

void check_integer_depthwise(Workbench& bench, const IntegerLayer& layer) {
  const ByteImage image(bench, layer);
  const int64_t channels = layer.image[3];
  const auto byte = [&](int64_t) {
    return layer.is_extreme ? bench.pick<int64_t>({-128, 127}) : bench.between(-128, 127);
  };
  const Operand weights = bench.input(kI8, {layer.window.taps(), channels}, {1});
  const Operand zeros = bench.input(kI8, {channels}, {1});
  const auto codes = fill_integers(bench, weights, byte);
  const int64_t symmetry = bench.pick({1, 3});
  const auto zero =
      fill_integers(bench, zeros, [&](int64_t index) { return bench.one_in(symmetry) ? 0 : byte(index); });
  Elements product;
  for (int64_t index = 0; index < element_count(image.out); ++index) {
    int64_t sum = 0;
    image.for_each_tap(index, [&](int64_t tap, int64_t pixel) {
      sum += pixel * (codes[tap * channels + index % channels] - zero[index % channels]);
    });
    product.push_back(to_immediate(sum, kI32));
  }
  const Dims sizes{element_count(image.out) / channels, channels};
  const ProgramBuilder epilogue = bench.one_in(2) ? raw_sums(bench, sizes) : rescaling(bench, sizes);
  expect_results(bench, epilogue, 0, product);
  check_every_kernel(
      bench, isa::IntegerDepthwise{image.operand, weights, zeros, epilogue.outputs, epilogue.inputs, epilogue.steps,
                                   layer.window, image.out[1], image.out[2], image.zero_point});
}

TEST(IntegerDepthwise, RandomLayersEqualThePlainSum) {
  for (int seed = 0; seed < 150 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    const Dims image{bench.between(1, 2), bench.between(1, 9), bench.between(1, 9), bench.between(1, 100)};
    check_integer_depthwise(bench, {.image = image, .window = random_window(bench, 6), .is_extreme = seed % 2 == 0});
  }
}

TEST(IntegerDepthwise, WindowsOfOneLineEqualThePlainSum) {
  for (int seed = 0; seed < 80 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    const isa::WindowAxis down{1, bench.between(1, 2), bench.between(0, 1)};
    const isa::WindowAxis across{bench.between(2, 33), bench.between(1, 3), bench.between(0, 40), bench.between(1, 3)};
    const int64_t width = across.size * across.dilation + bench.between(0, 150);
    const Dims image{bench.between(1, 2), bench.between(1, 3), width, bench.between(1, seed % 8 == 0 ? 300 : 70)};
    check_integer_depthwise(bench, {.image = image, .window = {down, across}, .is_extreme = seed % 2 == 0});
  }
}

TEST(IntegerDepthwise, BlockingNeverChangesAResult) {
  int seed = 0;
  for (const IntegerLayer& layer :
       {IntegerLayer{{2, 7, 7, 410}, {{3, 1, 1}, {3, 1, 1}}}, IntegerLayer{{1, 9, 75, 96}, {{3, 2, 1}, {3, 2, 1}}},
        IntegerLayer{{1, 40, 13, 24}, {{7, 1, 3}, {7, 1, 3}}}, IntegerLayer{{2, 1, 500, 33}, {{}, {9, 1, 90, 3}}},
        IntegerLayer{{1, 128, 256, 1}, {{128}, {256}}, 1, 1, true}}) {
    Workbench bench(++seed);
    check_integer_depthwise(bench, layer);
  }
}

TEST(IntegerPool, GivesTheGreatestCodeOrTheExactSum) {
  for (int seed = 0; seed < 100 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    const Dims sizes{bench.between(1, 2), bench.between(1, 6), bench.between(1, 6),
                     bench.between(1, seed % 9 == 0 ? 1200 : 90)};
    const ByteImage image(bench, {.image = sizes, .window = random_window(bench, 4), .is_extreme = seed % 3 == 0});
    const PoolKind kind = bench.pick({PoolKind::kMax, PoolKind::kSum});
    const Operand out = bench.output(kind == PoolKind::kMax ? image.operand.dtype : kI32, image.out, {1});
    Elements expected;
    for (int64_t index = 0; index < element_count(image.out); ++index) {
      int64_t result = kind == PoolKind::kMax ? image.least : 0;
      image.for_each_tap(index, [&](int64_t /*tap*/, int64_t pixel) {
        result = kind == PoolKind::kMax ? std::max(result, pixel + image.zero_point) : result + pixel;
      });
      expected.push_back(to_immediate(result, out.dtype));
    }
    bench.expect(out, expected);
    bench.check(isa::IntegerPool{image.operand, out, image.window, kind, image.zero_point});
  }
}

TEST(Rounding, InOneStepEqualsItsVectorOps) {
  for (int seed = 0; seed < 100 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    bench.use_special_values();
    const Dims sizes{bench.between(1, 5), bench.between(1, 150)};
    ProgramBuilder program;
    const auto step = [&](VectorOp op, int64_t value, std::initializer_list<float> numbers) {
      if (bench.one_in(12)) program.store(value, bench.output(kF32, sizes));
      return program.apply(op, {value, program.constant(bench.pick(numbers))});
    };
    int64_t value = step(kAdd, program.load(bench.input(kF32, sizes)), {0, 0.25});
    value = step(kAdd, program.apply(kRound, {step(kMul, value, {2, 37.5, 3e9, 0, -40})}), {0, 3, 128, -128});
    value = step(kMin, step(kMax, value, {0, 0, -128, -8, 200}), {255, 255, 127, 7, 300});
    const DType dtype = bench.pick({kU8, kI8});
    program.store(program.add({kConvert, dtype, {value}}), bench.output(dtype, sizes));
    check_vector(bench, program);
  }
}

TEST(ByteKernels, TheLastOfEachTargetNeedsNoFeature) {
  for_each_target([] {
    const OnlyHostFeature none(HostFeature::kNone);
    EXPECT_EQ(&simd::byte_kernels(), &simd::byte_kernel_table().back());
  });
}

TEST(ScaledMatmul, EqualsAMatmulByTheWeightsThatTheCodesStandFor) {
  for (int seed = 0; seed < 80 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    if (seed % 4 > 1) bench.use_many_zeros();
    const int64_t rows_per_byte = 1 + seed % 2;
    const int64_t group_rows = rows_per_byte * bench.pick({1, 3, 16, 35});
    const int64_t groups = bench.pick({1, 2, 11});
    const int64_t depth = groups * group_rows;
    const int64_t rows = bench.pick({1, 2, 3, 4, 5, 20, 40});
    const int64_t columns = bench.between(1, 140);
    const int64_t panels = ceil_div(columns, 16);
    isa::ScaledMatmul matmul{
        bench.input(kF32, {rows, depth}, {1}), bench.input(kU8, {panels, depth / rows_per_byte, 16}, {2}),
        bench.input(kF32, {panels, groups, 16}, {1}), bench.input(kF32, {panels, groups, 16}, {1})};
    const std::vector<int64_t> bytes = read_integers(bench, matmul.codes);
    const std::vector<float> left = bench.read_floats(matmul.a);
    const std::vector<float> scales = bench.read_floats(matmul.scales);
    const std::vector<float> zeros = bench.read_floats(matmul.zeros);
    Elements product;
    for (int64_t index = 0; index < rows * columns; ++index) {
      const int64_t panel = index % columns / 16;
      const int64_t lane = index % columns % 16;
      float sum = 0;
      for (int64_t k = 0; k < depth; ++k) {
        const int64_t byte = bytes[(panel * depth + k) / rows_per_byte * 16 + lane];
        const auto code = static_cast<float>(rows_per_byte == 1 ? byte : byte >> (k % 2 * 4) & 15);
        const int64_t group = (panel * groups + k / group_rows) * 16 + lane;
        sum = std::fma(left[index / columns * depth + k],
                       std::fma(code, scales[group], -(zeros[group] * scales[group])), sum);
      }
      product.push_back(bits_of(sum));
    }
    ProgramBuilder epilogue;
    epilogue.store(epilogue.product(), bench.output(kF32, {rows, columns}));
    matmul.outputs = epilogue.outputs;
    matmul.epilogue = epilogue.steps;
    expect_results(bench, epilogue, 0, product);
    bench.check(matmul);
  }
}

}  // namespace
}  // namespace npu::testing
