#include "tests/device_model/reference_programs.h"

namespace npu::testing {
namespace {

enum class Ending { kStore, kRandom, kInPlace };

// A random ending starts with steps of the kinds that can run on registers, and with near misses of those.
ProgramBuilder make_epilogue(Workbench& bench, const Dims& sizes, Ending ending, const Dims& repeated_axes = {}) {
  ProgramBuilder program;
  int64_t value = program.product();
  for (int64_t count = ending == Ending::kStore ? 0 : bench.pick({0, 1, 2, 3, 13}); count > 0; --count) {
    if (bench.one_in(3)) value = program.round_through(bench.pick({kF16, kBf16}), value);
    const VectorOp op = bench.pick({kAdd, kMul, kMax, kMin});
    const bool is_usual = !bench.one_in(8);
    const int64_t other = (op == kAdd || op == kMul) == is_usual
                              ? program.load(bench.input(kF32, sizes, {bench.one_in(8) ? 0 : 1, repeated_axes}))
                              : program.constant(float_of(bench.random_element(kF32)));
    value = program.apply(op, bench.one_in(8) ? Dims{other, value} : Dims{value, other});
  }
  if (ending == Ending::kRandom && bench.one_in(2)) {
    add_random_steps(bench, program, sizes, 0, bench.between(1, 4));
    return program;
  }
  const Operand out = bench.output(kF32, sizes, {bench.one_in(4) ? 0 : 1});
  if (ending == Ending::kInPlace) value = program.apply(kAdd, {value, program.load(out)});
  program.store(value, out);
  return program;
}

// Spare columns are NaN, which would show if they reached a result.
Operand packed(Workbench& bench, const Dims& batch, int64_t depth, int64_t columns, std::vector<float>& matrices,
               DType dtype = kF32) {
  const int64_t panels = ceil_div(columns, 16);
  const Operand operand = bench.input(dtype, joined(batch, {panels, depth, 16}), {3});
  std::vector<float> values = bench.read_floats(operand);
  matrices.resize(element_count(batch) * depth * columns);
  for (int64_t index = 0; index < std::ssize(values); ++index) {
    const int64_t panel = index / 16 / depth;
    const int64_t column = panel % panels * 16 + index % 16;
    if (column < columns) {
      matrices[(panel / panels * depth + index / 16 % depth) * columns + column] = values[index];
    } else {
      values[index] = NAN;
    }
  }
  bench.write_floats(operand, values);
  return operand;
}

void check_matmul(Workbench& bench, const Dims& batch, int64_t rows, int64_t depth, int64_t columns, bool is_packed,
                  Ending ending) {
  isa::Matmul matmul{bench.input(kF32, joined(batch, {rows, depth}), {1})};
  std::vector<float> b;
  if (is_packed) {
    matmul.packed_b = packed(bench, batch, depth, columns, b, bench.pick({kF32, kF32, kF16, kBf16}));
  } else {
    matmul.b = bench.input(bench.pick({kF32, kF32, kF16, kBf16}), joined(batch, {depth, columns}));
    b = bench.read_floats(*matmul.b);
  }
  const std::vector<float> a = bench.read_floats(matmul.a);
  Elements product;
  for (int64_t row = 0; row < element_count(batch) * rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      const float* right = &b[row / rows * depth * columns + column];
      float sum = 0;
      for (int64_t k = 0; k < depth; ++k) sum = std::fma(a[row * depth + k], right[k * columns], sum);
      product.push_back(bits_of(sum));
    }
  }
  const ProgramBuilder epilogue = make_epilogue(bench, joined(batch, {rows, columns}), ending);
  matmul.outputs = epilogue.outputs;
  matmul.inputs = epilogue.inputs;
  matmul.epilogue = epilogue.steps;
  expect_results(bench, epilogue, 0, product);
  bench.check(matmul);
}

TEST(Matmul, EveryTileShapeSumsInOrder) {
  for (int64_t rows = 1; rows <= 7; ++rows) {
    for (const int64_t columns : {1, 2, 3, 7, 8, 15, 16, 17, 31, 32, 47, 63, 64, 127, 128, 255}) {
      Workbench bench(rows * 1000 + columns);
      check_matmul(bench, {}, rows, bench.between(1, 13), columns, bench.one_in(2), Ending::kStore);
    }
  }
}

TEST(Matmul, RandomLayoutsAndEpiloguesMatchTheReference) {
  for (int seed = 0; seed < 250 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    if (seed % 4 == 0) bench.use_special_values();
    const Dims batch = bench.random_sizes(bench.between(0, 2), 4);
    const Dims sizes{bench.between(1, bench.pick({2, 45})), bench.between(1, bench.pick({3, 24})),
                     bench.between(1, bench.pick({2, 90}))};
    check_matmul(bench, batch, sizes[0], sizes[1], sizes[2], bench.one_in(2), Ending::kRandom);
  }
}

TEST(Matmul, BlockingNeverChangesAResult) {
  const std::vector<Dims> shapes{{1, 1556, 530}, {2, 769, 130}, {53, 778, 70},  {800, 9, 40},
                                 {410, 130, 33}, {40, 30, 600}, {110, 1546, 5}, {100, 778, 150}};
  for (int seed = 0; seed < 4 * std::ssize(shapes) && !HasFailure(); ++seed) {
    Workbench bench(seed);
    const Dims& shape = shapes[seed / 4];
    check_matmul(bench, {}, shape[0], shape[1], shape[2], seed % 2 == 0,
                 seed % 4 < 2 ? Ending::kStore : Ending::kRandom);
  }
}

TEST(Matmul, LookingAheadAtALargeRightMatrixNeverChangesAResult) {
  for (int seed = 0; seed < 3; ++seed) {
    Workbench bench(seed);
    check_matmul(bench, {3}, 25, seed == 0 ? 70 : 800, seed == 0 ? 7600 : 670, false, Ending::kStore);
  }
}

TEST(Matmul, ManyStripsOfAShallowProductSumInOrder) {
  for (int seed = 0; seed < 24 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    // The deepest is summed in two blocks, and the second is shallow for so few columns.
    const int64_t depth = bench.pick({1, 16, 27, 784});
    check_matmul(bench, {}, bench.between(50, 130), depth, bench.between(1, depth > 100 ? 16 : 100), !bench.one_in(4),
                 bench.pick({Ending::kStore, Ending::kRandom, Ending::kInPlace}));
  }
}

TEST(Matmul, TheLastStoreMayOverwriteAnInputOfTheEpilogue) {
  for (int seed = 0; seed < 24 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    check_matmul(bench, {}, 37, seed % 4 == 0 ? 828 : 11, 70, bench.one_in(2), Ending::kInPlace);
  }
}

// A product's first run skips zeros if it can.
TEST(Matmul, SkippingZerosNeverChangesAResult) {
  const std::vector<Dims> shapes{{16, 64, 200},  {25, 257, 33}, {430, 32, 48},
                                 {101, 70, 130}, {50, 128, 80}, {37, 191, 112}};
  for (int seed = 0; seed < 6 * std::ssize(shapes) && !HasFailure(); ++seed) {
    Workbench bench(seed);
    bench.use_many_zeros();
    if (seed % 5 == 0) bench.use_special_values();
    const Dims& shape = shapes[seed / 6];
    check_matmul(bench, bench.one_in(4) ? Dims{2} : Dims{}, shape[0], shape[1], shape[2], seed % 2 == 0,
                 std::array{Ending::kStore, Ending::kRandom, Ending::kInPlace}[seed % 3]);
  }
}

struct ConvolutionShape {
  Dims image;
  isa::Window window;
  int64_t groups;  // 0 for depthwise.
  int64_t columns;
};

void check_convolution(Workbench& bench, const ConvolutionShape& shape, Ending ending, const Dims& repeated_axes = {}) {
  const Dims& in = shape.image;
  const auto& [down, across] = shape.window;
  const auto positions = [](const isa::WindowAxis& axis, int64_t size) {
    return std::max<int64_t>(0, size + 2 * axis.padding - axis.dilation * (axis.size - 1) - 1) / axis.stride + 1;
  };
  const int64_t height = positions(down, in[1]);
  const int64_t width = positions(across, in[2]);
  const bool depthwise = shape.groups == 0;
  const int64_t groups = depthwise ? 1 : shape.groups;
  const int64_t channels = depthwise ? 1 : in[3] / groups;
  const int64_t columns = depthwise ? in[3] : shape.columns;
  const int64_t taps = down.size * across.size;
  const int64_t rows = in[0] * height * width;

  const Operand image = bench.input(kF32, in, {bench.pick({1, 4})});
  const std::vector<float> pixels = bench.read_floats(image);
  std::vector<float> matrices;
  const DType dtype = depthwise ? kF32 : bench.pick({kF32, kF32, kF16, kBf16});
  const Operand weights = packed(bench, {groups}, taps * channels, columns, matrices, dtype);
  Elements product;
  for (int64_t index = 0; index < groups * rows * columns; ++index) {
    const int64_t column = index % columns;
    const int64_t row = index / columns % rows;
    const int64_t group = index / columns / rows;
    float sum = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t y = row / width % height * down.stride - down.padding + tap / across.size * down.dilation;
      const int64_t x = row % width * across.stride - across.padding + tap % across.size * across.dilation;
      const bool is_inside = y >= 0 && y < in[1] && x >= 0 && x < in[2];
      const int64_t first =
          ((row / width / height * in[1] + y) * in[2] + x) * in[3] + (depthwise ? column : group * channels);
      for (int64_t channel = 0; channel < channels; ++channel) {
        sum = std::fma(is_inside ? pixels[first + channel] : 0.0F,
                       matrices[((group * taps + tap) * channels + channel) * columns + column], sum);
      }
    }
    product.push_back(bits_of(sum));
  }
  const ProgramBuilder epilogue = make_epilogue(bench, {groups, rows, columns}, ending, repeated_axes);
  expect_results(bench, epilogue, 0, product);
  bench.check(isa::Convolution{image, weights, epilogue.outputs, epilogue.inputs, epilogue.steps, shape.window, height,
                               width, depthwise});
}

void check_random_convolutions(int64_t least_groups, int64_t most_groups) {
  for (int seed = 0; seed < 70 && !::testing::Test::HasFailure(); ++seed) {
    Workbench bench(seed);
    if (seed % 7 == 0) bench.use_special_values();
    const auto axis = [&] {
      return isa::WindowAxis{bench.between(1, 4), bench.pick({1, 1, 2, 3}), bench.between(0, 2), bench.pick({1, 1, 2})};
    };
    const int64_t groups = bench.between(least_groups, most_groups);
    const int64_t channels = groups == 0 ? bench.between(1, bench.pick({3, 80})) : groups * bench.between(1, 6);
    const Dims image{bench.between(1, 2), bench.between(1, 8), bench.between(1, 16), channels};
    check_convolution(bench, {image, {axis(), axis()}, groups, bench.between(1, 35)},
                      bench.pick({Ending::kStore, Ending::kRandom, Ending::kInPlace}));
  }
}

TEST(Convolution, DenseSumsInOrder) { check_random_convolutions(1, 1); }
TEST(Convolution, GroupsReadTheirOwnChannels) { check_random_convolutions(2, 4); }

TEST(Convolution, SmallGroupsSideBySideSumInOrder) {
  for (int seed = 0; seed < 60 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    bench.use_joined_groups();
    if (seed % 7 == 0) bench.use_special_values();
    const auto axis = [&] {
      return isa::WindowAxis{bench.between(1, 3), bench.between(1, 2), bench.between(0, 3), bench.between(1, 2)};
    };
    const int64_t size = bench.pick({4, 8});
    const bool is_wide = seed % 10 == 1;
    const Dims image{bench.between(1, 2), bench.between(1, is_wide ? 3 : 17), is_wide ? 401 : bench.between(1, 17),
                     size * bench.between(4, is_wide ? 5 : 19)};
    check_convolution(bench, {image, {axis(), axis()}, image[3] / size, size},
                      bench.pick({Ending::kStore, Ending::kRandom, Ending::kInPlace}));
  }
}

TEST(Convolution, DepthwiseColumnsReadTheirOwnChannel) { check_random_convolutions(0, 0); }

TEST(Convolution, DepthwiseTilesOfEveryShapeSumInOrder) {
  for (int seed = 0; seed < 144 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    if (seed % 7 == 0) bench.use_special_values();
    const int64_t size = 3 + seed % 3 * 2;
    const int64_t stride = 1 + seed / 3 % 2;
    const auto axis = [&] { return isa::WindowAxis{size, stride, bench.pick<int64_t>({0, size / 2, size})}; };
    const bool is_deep = seed % 23 == 0;
    const int64_t channels = is_deep ? 528 : bench.pick<int64_t>({8, 16, 40, bench.between(1, 35)});
    const Dims image{bench.between(1, 2), bench.between(1, 9), bench.between(4, is_deep ? 9 : 36) * stride, channels};
    check_convolution(bench, {image, {axis(), axis()}, 0, 0},
                      bench.pick({Ending::kStore, Ending::kRandom, Ending::kRandom, Ending::kInPlace}), {1});
  }
}

TEST(Convolution, DepthwiseTilesOfOblongWindowsSumInOrder) {
  for (int seed = 0; seed < 64 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    const isa::WindowAxis down{bench.pick({1, 5, 9, 25, 49}), bench.pick({1, 3, 6}), bench.between(0, 10)};
    const isa::WindowAxis across{1 + seed % 4 * 2, 1 + seed / 4 % 2, bench.between(0, 3)};
    const Dims image{bench.between(1, 2), bench.between(1, 30), bench.between(8, 36), bench.between(5, 35)};
    check_convolution(bench, {image, {down, across}, 0, 0}, bench.pick({Ending::kStore, Ending::kRandom}), {1});
  }
}

TEST(Convolution, FewFiltersSumInOrder) {
  for (int seed = 0; seed < 120 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    if (seed % 7 == 0) bench.use_special_values();
    const isa::WindowAxis down{bench.pick({1, 3, 3, 5}), bench.pick({1, 1, 2}), bench.between(0, 6)};
    const isa::WindowAxis across{bench.between(1, 4), bench.pick({1, 1, 2, 3}), bench.pick({0, 1, 2, 40}),
                                 bench.pick({1, 1, 2})};
    const int64_t groups = bench.between(0, 3);
    const int64_t channels = groups == 0 ? bench.between(1, 4) : groups * bench.pick({1, 2, 5});
    const Dims image = seed % 10 == 0
                           ? Dims{1, 4, 600, channels}
                           : Dims{bench.between(1, 2), bench.pick({1, 7, 20}), bench.between(12, 45), channels};
    check_convolution(bench, {image, {down, across}, groups, bench.between(1, 4)},
                      bench.pick({Ending::kStore, Ending::kRandom, Ending::kInPlace}));
  }
}

TEST(Convolution, BlockingNeverChangesAResult) {
  constexpr isa::WindowAxis kThree{3, 1, 1, 1};
  const std::vector<ConvolutionShape> shapes{
      {{1, 5, 10, 330}, {kThree, kThree}, 1, 20},          // Blocks of taps that end within a line of the window.
      {{1, 3, 4, 1656}, {kThree, {2}}, 2, 17},             // Several blocks of channels for each tap.
      {{2, 40, 41, 3}, {{7, 2, 3}, {7, 2, 3}}, 1, 18},     // Several blocks of rows, and joined taps.
      {{1, 20, 130, 3}, {{18, 16}, {16, 16}}, 1, 17},      // Blocks of whole lines of the window.
      {{2, 9, 30, 6}, {}, 2, 20},                          // Pixels that are rows of a matrix.
      {{1, 6, 7, 8}, {kThree, kThree}, 1, 300},            // Several blocks of columns.
      {{1, 11, 70, 60}, {kThree, kThree}, 1, 3},           // Few filters, on blocks of a few short lines.
      {{1, 21, 22, 300}, {kThree, kThree}, 0, 0},          // Several blocks of columns, depthwise.
      {{1, 29, 34, 19}, {{28, 1, 1}, {28, 1, 1}}, 0, 0}};  // More taps than one block holds.
  for (int seed = 0; seed < 2 * std::ssize(shapes) && !HasFailure(); ++seed) {
    Workbench bench(seed);
    check_convolution(bench, shapes[seed / 2], seed % 2 == 0 ? Ending::kStore : Ending::kRandom);
  }
}

TEST(Convolution, SkippingZerosNeverChangesAResult) {
  constexpr isa::WindowAxis kThree{3, 1, 1, 1};
  const std::vector<ConvolutionShape> shapes{
      {{2, 5, 7, 72}, {kThree, kThree}, 1, 40},               // Each tap ends with a short stretch.
      {{1, 9, 11, 64}, {{3, 2, 1}, {2, 1, 2, 2}}, 2, 33},     // Groups, strides and dilation.
      {{2, 13, 9, 32}, {{5, 1, 2}, {5, 2, 2}}, 1, 32},        // Windows that overlap, in several bands.
      {{1, 23, 5, 64}, {{3, 2, 2, 2}, {3, 1, 4, 2}}, 1, 32},  // They overlap only downwards, and some are all padding.
      {{1, 4, 4, 2200}, {kThree, {}}, 1, 32},                 // More channels than one run of padding has.
      {{2, 9, 30, 48}, {}, 1, 100},                           // Pixels that are rows of a matrix.
      {{1, 12, 12, 130}, {{1, 2}, {1, 2}}, 1, 64}};           // And pixels that are not.
  for (int seed = 0; seed < 3 * std::ssize(shapes) && !HasFailure(); ++seed) {
    Workbench bench(seed);
    bench.use_many_zeros();
    check_convolution(bench, shapes[seed / 3], std::array{Ending::kStore, Ending::kRandom, Ending::kInPlace}[seed % 3]);
  }
}

using Square = std::array<float, 16>;

// Applies `step` to each column of the square, then to each row.
Square down_then_across(Square square, std::array<float, 4> (*step)(float, float, float, float)) {
  for (const auto& [along, between] : {std::pair(4, 1), std::pair(1, 4)}) {
    for (int line = 0; line < 4; ++line) {
      float* first = &square[line * between];
      const std::array<float, 4> results = step(first[0], first[along], first[2 * along], first[3 * along]);
      for (int next = 0; next < 4; ++next) first[next * along] = results[next];
    }
  }
  return square;
}

void check_winograd(Workbench& bench, const Dims& in, int64_t columns, Ending ending) {
  const isa::Window window{{3, 1, bench.between(in[1] < 3 ? 1 : 0, 2)}, {3, 1, bench.between(in[2] < 3 ? 1 : 0, 2)}};
  const int64_t height = in[1] + 2 * window.y.padding - 2;
  const int64_t width = in[2] + 2 * window.x.padding - 2;
  const Operand image = bench.input(kF32, in, {bench.pick({1, 4})});
  const std::vector<float> pixels = bench.read_floats(image);
  std::vector<float> matrices;
  const Operand weights = packed(bench, {16}, in[3], columns, matrices);
  Elements product;
  for (int64_t row = 0; row < in[0] * height * width; ++row) {
    const int64_t out_y = row / width % height;
    const int64_t out_x = row % width;
    std::vector<Square> sums(columns);
    for (int64_t channel = 0; channel < in[3]; ++channel) {
      Square tile{};
      for (int point = 0; point < 16; ++point) {
        const int64_t y = out_y / 2 * 2 - window.y.padding + point / 4;
        const int64_t x = out_x / 2 * 2 - window.x.padding + point % 4;
        if (y < 0 || y >= in[1] || x < 0 || x >= in[2]) continue;
        tile[point] = pixels[((row / width / height * in[1] + y) * in[2] + x) * in[3] + channel];
      }
      tile = down_then_across(
          tile, [](float a, float b, float c, float d) { return std::array{a - c, b + c, c - b, b - d}; });
      for (int64_t index = 0; index < 16 * columns; ++index) {
        float& sum = sums[index / 16][index % 16];
        sum = std::fma(tile[index % 16], matrices[(index % 16 * in[3] + channel) * columns + index / 16], sum);
      }
    }
    for (const Square& sum : sums) {
      const auto fold = [](float a, float b, float c, float d) { return std::array{a + b + c, b - c - d, 0.0F, 0.0F}; };
      product.push_back(bits_of(down_then_across(sum, fold)[out_y % 2 * 4 + out_x % 2]));
    }
  }
  const ProgramBuilder epilogue = make_epilogue(bench, {1, in[0] * height * width, columns}, ending);
  expect_results(bench, epilogue, 0, product);
  bench.check(isa::Winograd{image, weights, epilogue.outputs, epilogue.inputs, epilogue.steps, window, height, width});
}

TEST(Winograd, RandomImagesAndEpiloguesMatchTheReference) {
  for (int seed = 0; seed < 60 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    if (seed % 7 == 0) bench.use_special_values();
    const Dims image{bench.between(1, 2), bench.between(1, 8), bench.between(1, 13), bench.between(1, 35)};
    check_winograd(bench, image, bench.between(1, 35), bench.pick({Ending::kStore, Ending::kRandom, Ending::kInPlace}));
  }
}

TEST(Winograd, BlockingNeverChangesAResult) {
  for (int seed = 0; seed < 4; ++seed) {
    Workbench bench(seed);
    check_winograd(bench, seed < 2 ? Dims{2, 5, 61, 3} : Dims{1, 17, 15, 41}, 130,
                   seed % 2 == 0 ? Ending::kStore : Ending::kRandom);
  }
}

TEST(WideMatmul, SumsInOrderAndWrapsIntegers) {
  for (int seed = 0; seed < 40 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    const DType dtype = seed % 2 == 0 ? kF64 : kI64;
    const int64_t batches = bench.between(1, 3);
    const int64_t rows = bench.between(1, seed % 8 < 2 ? 300 : 9);
    const int64_t depth = bench.between(1, 20);
    const int64_t columns = bench.between(1, 40);
    const isa::WideMatmul matmul{bench.input(dtype, {batches, rows, depth}),
                                 bench.input(dtype, {batches, depth, columns}),
                                 bench.output(dtype, {batches, rows, columns})};
    const Elements a = bench.read(matmul.a);
    const Elements b = bench.read(matmul.b);
    Elements sums(batches * rows * columns);
    const auto real = [](uint64_t bits) { return std::bit_cast<double>(bits); };
    for (int64_t at = 0; at < std::ssize(sums); ++at) {
      for (int64_t k = 0; k < depth; ++k) {
        const uint64_t x = a[at / columns * depth + k];
        const uint64_t y = b[(at / columns / rows * depth + k) * columns + at % columns];
        sums[at] =
            dtype == kI64 ? sums[at] + x * y : std::bit_cast<uint64_t>(std::fma(real(x), real(y), real(sums[at])));
      }
    }
    bench.expect(matmul.out, sums);
    bench.check(matmul);
  }
}

}  // namespace
}  // namespace npu::testing
