#include <cstring>

#include "device_model/machine/striping.h"
#include "tests/device_model/workbench.h"

namespace npu::testing {
namespace {

constexpr int64_t kArena = 1;

// Expand, depthwise and project, with their constants in buffer 0 and their images in the arena.
class Bottleneck {
 public:
  Bottleneck(Workbench& bench, DType dtype, int64_t images, int64_t side, isa::WindowAxis axis)
      : bench_(bench), dtype_(dtype) {
    Operand image = allocate(kArena, dtype, {images, side, side, 8});
    image = add_layer(image, bench.one_in(3) ? isa::WindowAxis{3, 1, 1, 1} : isa::WindowAxis{}, 200, false);
    image = add_layer(image, axis, 200, true);
    result = add_layer(image, {}, 8, false);
  }

  // What the result holds afterwards, or nothing if stripes were declined.
  std::optional<std::vector<std::byte>> run(const Stripes* stripes, size_t first, int threads) const {
    std::array memory = memory_;
    const std::array starts{memory[0].data(), memory[1].data()};
    ThreadPool pool(threads);
    for (size_t index = 0; index < program.size(); ++index) {
      if (stripes == nullptr || index != first) {
        prepare(program[index])({starts, pool});
        continue;
      }
      if (!stripes->run({starts, pool}, nullptr)) return std::nullopt;
      index += stripes->layer_count() - 1;
    }
    return std::vector(starts[kArena] + result.offset * size_bytes(dtype_), starts[kArena] + result.end_bytes());
  }

  Operand& output(size_t layer) {
    Operand* found = nullptr;
    isa::for_each_operand(program[layer], [&](Operand& operand, isa::Access access) {
      if (access == isa::Access::kWrite) found = &operand;
    });
    return *found;
  }

  Operand allocate(int64_t buffer, DType dtype, const Dims& sizes) {
    std::vector<std::byte>& bytes = memory_[buffer];
    const int64_t start = round_up(std::ssize(bytes), 64);
    bytes.resize(start + element_count(sizes) * size_bytes(dtype));
    std::array<uint64_t, 251> some;
    for (uint64_t& element : some) element = dtype == kI32 ? 0 : bench_.random_element(dtype);
    for (int64_t index = 0; index < element_count(sizes); ++index) {
      std::memcpy(&bytes[start + index * size_bytes(dtype)], &some[index % some.size()], size_bytes(dtype));
    }
    return {buffer, dtype, start / size_bytes(dtype), sizes, contiguous_strides(sizes)};
  }

  std::vector<isa::Instruction> program;
  Operand result;

 private:
  // Each adds a tensor of its result's shape, as a shortcut does.
  Operand add_layer(const Operand& image, isa::WindowAxis axis, int64_t channels, bool is_depthwise) {
    const int64_t side = (image.sizes[1] + axis.padding - axis.source(0, axis.size - 1) - 1) / axis.stride + 1;
    const isa::Window window{axis, axis};
    const int64_t depth = window.taps() * (is_depthwise ? 1 : image.sizes[3]);
    const int64_t panels = ceil_div(channels, 16);
    Dims sizes{1, image.sizes[0] * side * side, channels};
    if (is_depthwise && dtype_ == kU8) sizes.erase(sizes.begin());
    const Operand out = allocate(kArena, dtype_, sizes);
    const Operand addend = allocate(0, dtype_, sizes);
    const isa::VectorProgram on_floats{{kProduct, kF32}, {kLoad, kF32}, {kAdd, kF32, {0, 1}}, {kStore, kF32, {2}}};
    const isa::VectorProgram on_bytes{{kProduct, kI32},      {kLoad, kU8},         {kConvert, kI64, {0}},
                                      {kConvert, kI64, {1}}, {kAdd, kI64, {2, 3}}, {kConvert, kU8, {4}},
                                      {kStore, kU8, {5}}};
    if (dtype_ == kF32) {
      program.emplace_back(isa::Convolution{image,
                                            allocate(0, kF32, {1, panels, depth, 16}),
                                            {out},
                                            {addend},
                                            on_floats,
                                            window,
                                            side,
                                            side,
                                            is_depthwise});
    } else if (is_depthwise) {
      program.emplace_back(isa::IntegerDepthwise{image,
                                                 allocate(0, kI8, {depth, channels}),
                                                 allocate(0, kI8, {channels}),
                                                 {out},
                                                 {addend},
                                                 on_bytes,
                                                 window,
                                                 side,
                                                 side,
                                                 7});
    } else {
      const Operand zeros = allocate(0, kI32, {1, panels, 16});
      program.emplace_back(isa::IntegerConvolution{image,
                                                   allocate(0, kI8, {1, panels, ceil_div(depth, 4), 64}),
                                                   zeros,
                                                   zeros,
                                                   {out},
                                                   {addend},
                                                   on_bytes,
                                                   window,
                                                   side,
                                                   side,
                                                   0});
    }
    isa::validate(program.back());
    const Dims pixels{image.sizes[0], side, side, channels};
    return {kArena, dtype_, out.offset, pixels, contiguous_strides(pixels)};
  }

  Workbench& bench_;
  DType dtype_;
  std::array<std::vector<std::byte>, 2> memory_;
};

// How many layers run together from each instruction on.
Dims groups_of(const std::vector<isa::Instruction>& program) {
  Dims counts;
  for (const auto& stripes : find_stripes(program, kArena)) counts.push_back(stripes ? stripes->layer_count() : 0);
  return counts;
}

TEST(Stripes, GiveTheBitsOfTheInstructionsInTurn) {
  const isa::WindowAxis axes[]{{3, 1, 1, 1}, {3, 2, 1, 1}, {3, 2, 0, 1}, {5, 1, 2, 1}, {3, 1, 2, 2}, {2, 3, 0, 1}};
  for (int seed = 0; seed < 24; ++seed) {
    Workbench bench(seed);
    const DType dtype = seed / 6 % 2 == 0 ? kF32 : kU8;
    Bottleneck block(bench, dtype, bench.between(1, 2), bench.between(62, 70), axes[seed % 6]);
    // The result replaces the first image, whose lines later stripes still read.
    if (seed >= 12) block.result.offset = block.output(2).offset = 0;
    const auto found = find_stripes(block.program, kArena);
    ASSERT_EQ(groups_of(block.program), (Dims{3, 0, 0}));
    const auto expected = block.run(nullptr, 0, 1);
    EXPECT_TRUE(block.run(found[0].get(), 0, 1) == expected);
    for (const int threads : {2, 3}) EXPECT_TRUE(block.run(found[0].get(), 0, threads).value_or(*expected) == expected);
  }
}

TEST(Stripes, HalveASmallImageOfBytes) {
  for (int seed = 0; seed < 8; ++seed) {
    Workbench bench(seed);
    const Bottleneck block(bench, kU8, 8, 7 + seed % 3, {3 + seed % 2 * 2, 1, 1 + seed % 2, 1});
    const auto found = find_stripes(block.program, kArena);
    if (!found[0]) GTEST_SKIP() << "This host's L2 is too small for that to pay.";
    EXPECT_TRUE(block.run(found[0].get(), 0, 2) == block.run(nullptr, 0, 1));
  }
}

TEST(Stripes, LeaveOutAResultThatIsReadAgain) {
  for (const size_t read : {0, 1}) {
    Workbench bench(0);
    Bottleneck block(bench, kF32, 1, 40, {3, 1, 1, 1});
    const Operand whole = block.output(read);
    const Operand last{kArena, kF32, whole.offset + element_count(whole.sizes) - 1, {1}, {1}};
    block.program.emplace_back(isa::Copy{last, block.allocate(0, kF32, {1})});
    ASSERT_EQ(groups_of(block.program), (read == 0 ? Dims{0, 2, 0, 0} : Dims{2, 0, 0, 0}));
    const auto found = find_stripes(block.program, kArena);
    EXPECT_TRUE(block.run(found[1 - read].get(), 1 - read, 2) == block.run(nullptr, 0, 1));

    // Writing every other element does not end its life, and writing them all does.
    const Operand sparse{kArena, kF32, last.offset - 1, {2}, {2}};
    block.program.emplace(block.program.begin() + 3, isa::Copy{block.allocate(0, kF32, {2}), sparse});
    EXPECT_NE(groups_of(block.program)[0], 3);
    block.program.emplace(block.program.begin() + 3, isa::Copy{block.allocate(0, kF32, whole.sizes), whole});
    EXPECT_EQ(groups_of(block.program)[0], 3);
  }
}

TEST(Stripes, LeaveOutResultsThatTheHostCanSee) {
  Workbench bench(0);
  const Bottleneck block(bench, kF32, 1, 40, {3, 1, 1, 1});
  for (const auto& stripes : find_stripes(block.program, kArena + 1)) EXPECT_FALSE(stripes);
}

TEST(Stripes, LeaveOutALayerThatCountsItsRowsOrMayFault) {
  for (const isa::Step& step : {isa::Step{kOffset, kI64}, isa::Step{kCheck, kBool, {0}}}) {
    Workbench bench(0);
    Bottleneck block(bench, kF32, 1, 40, {3, 1, 1, 1});
    std::get<isa::Convolution>(block.program[2]).epilogue.push_back(step);
    EXPECT_EQ(groups_of(block.program), (Dims{2, 0, 0}));
  }
}

}  // namespace
}  // namespace npu::testing
