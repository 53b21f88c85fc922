#include <map>
#include <numeric>
#include <utility>

#include "device_model/engines/engine.h"
#include "tests/device_model/workbench.h"

namespace npu::testing {
namespace {

TEST(Copy, MovesElementsBetweenAnyTwoLayouts) {
  for (int seed = 0; seed < 200 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    bench.use_special_values();
    const DType dtype = bench.pick({kU8, kF16, kF32, kF32, kI64});
    const Dims sizes = seed % 20 == 0 ? Dims{3, 131, 203} : bench.random_sizes(bench.between(0, 5), 8000);
    const isa::Copy copy{bench.input(dtype, sizes), bench.output(dtype, sizes)};
    bench.expect(copy.out, bench.read(copy.source));
    bench.check(copy);
  }
}

TEST(Copy, TransposesShortRowsWhereverTheyStart) {
  for (int seed = 0; seed < 120 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    bench.use_special_values();
    const DType dtype = bench.pick({kU8, kU8, kF16, kF32});
    const int64_t count = bench.pick({2, 4, 8});
    const Dims sizes{bench.between(1, 3), bench.between(1, 40), bench.between(1, 20), count};
    const auto somewhere_in = [&](Operand whole) {
      whole.offset = bench.one_in(6) ? whole.offset : round_up(whole.offset, count);
      return Operand{
          whole.buffer, dtype, whole.offset, sizes, {sizes[1] * sizes[2] * count, sizes[2] * count, count, 1}};
    };
    const Dims room{element_count(sizes) + count};
    isa::Copy copy{somewhere_in(bench.input(dtype, room, kContiguous)),
                   somewhere_in(bench.output(dtype, room, kContiguous))};
    copy.source.strides = {copy.source.strides[0], count, sizes[1] * count, 1};
    bench.expect(copy.out, bench.read(copy.source));
    bench.check(copy);
  }
}

TEST(Copy, MakesThreeColoursChannelsLast) {
  for (const DType dtype : {kU8, kF16, kF32, kI64}) {
    for (const int64_t pixels : {5, 64, 1031}) {
      Workbench bench(0);
      bench.use_special_values();
      const Dims sizes{2, 3, pixels};
      isa::Copy copy{bench.input(dtype, sizes, kContiguous), bench.output(dtype, sizes, kContiguous)};
      copy.out.strides = {3 * pixels, 1, 3};
      bench.expect(copy.out, bench.read(copy.source));
      bench.check(copy);
    }
  }
}

TEST(Copy, KeepsNanPayloadsThroughATranspose) {
  Workbench bench(0);
  isa::Copy copy{bench.input(kF32, {9, 9}, kContiguous), bench.output(kF32, {9, 9}, kContiguous)};
  copy.source.strides = {1, 9};
  const Elements signalling(81, 0xFF800123);
  bench.write(copy.source, signalling);
  for_each_target([&] { EXPECT_EQ(bench.result(copy, copy.out), signalling); });
}

TEST(Copy, TransposesOfNarrowTypesMoveEveryElement) {
  for (int seed = 0; seed < 80 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    const DType dtype = seed % 4 < 2 ? kF16 : kU8;
    const Dims sizes{bench.between(1, 70), bench.between(1, 70)};
    isa::Copy copy{bench.input(dtype, {sizes[1], sizes[0]}, {1}), bench.output(dtype, sizes, {1})};
    Operand& turned = seed % 2 == 0 ? copy.source : copy.out;
    std::ranges::reverse(turned.sizes);
    std::ranges::reverse(turned.strides);
    bench.expect(copy.out, bench.read(copy.source));
    bench.check(copy);
  }
}

TEST(Copy, ShufflesPixels) {
  for (const int64_t channels : {3, 16}) {
    Workbench bench(channels);
    const Dims sizes{channels, 9, 2, 21, 2};
    isa::Copy copy{bench.input(kF32, sizes, kContiguous), bench.output(kF32, sizes, kContiguous)};
    copy.source.strides = {4, 84 * channels, 2, 4 * channels, 1};
    copy.out.strides = {1, 84 * channels, 42 * channels, 2 * channels, channels};
    bench.expect(copy.out, bench.read(copy.source));
    bench.check(copy);
  }
}

TEST(Copy, WeavesPlanesIntoOne) {
  for (int seed = 0; seed < 120 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    bench.use_special_values();
    const DType dtype = bench.pick({kU8, kF16, kF32, kI64});
    const int64_t ways = bench.between(2, 4);
    const int64_t width = bench.between(1, 70);
    const Dims sizes{seed % 10 == 0 ? 40 : 2, ways, ways, bench.between(1, 9), width};
    // A repeated way makes it an upsampling.
    isa::Copy copy{bench.input(dtype, sizes, {1, bench.one_in(4) ? Dims{2} : Dims{}}),
                   bench.output(dtype, sizes, kContiguous)};
    copy.out.strides = {copy.out.strides[0], width * ways, 1, width * ways * ways, ways};
    bench.expect(copy.out, bench.read(copy.source));
    bench.check(copy);
  }
}

TEST(Copy, ATransposeThatLooksAheadMovesEveryElement) {
  Workbench bench(0);
  const Dims sizes{3, 131, 1031};
  isa::Copy copy{bench.input(kF32, sizes, kContiguous), bench.output(kF32, sizes, kContiguous)};
  copy.out.strides = {copy.out.strides[0], 1, sizes[1]};
  bench.expect(copy.out, bench.read(copy.source));
  bench.check(copy);
}

TEST(Gather, MovesWholePixels) {
  for (int seed = 0; seed < 24 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    const DType dtype = bench.pick({kU8, kBf16, kF32});
    const int64_t channels = bench.pick({2, 19, 64, 600});
    const int64_t width = channels > 100 ? 70 : 530;
    const Operand image = bench.input(dtype, {3, 7, channels}, {1});
    const Dims sizes{3, width, channels};
    const Operand source{
        image.buffer, dtype, image.offset, joined(sizes, {7}), {image.strides[0], 0, 1, image.strides[1]}};
    const Operand index = bench.input(kI64, sizes, {.repeated_axes = {seed % 2, 2}});
    Elements places(element_count(sizes));
    for (uint64_t& place : places) place = bench.between(-7, 6);
    bench.write(index, places);
    places = bench.read(index);
    const Elements pixels = bench.read(image);
    for (int64_t at = 0; at < std::ssize(places); ++at) {
      places[at] = pixels[(at / channels / width * 7 + (places[at] + 7) % 7) * channels + at % channels];
    }
    const isa::Gather gather{bench.output(dtype, sizes, {1}), source, {index}, true};
    bench.expect(gather.out, places);
    bench.check(gather);
    EXPECT_EQ(fault_of([&] { bench.result(isa::Gather{gather.out, source, {index}, false}, gather.out); }).has_value(),
              std::ranges::any_of(bench.read(index), [](uint64_t place) { return place > 7; }));
  }
}

TEST(Gather, EveryLineMayHaveTheSameIndices) {
  for (const int64_t width : {30, 513, 1300}) {
    Workbench bench(width);
    const Dims sizes{150, width};
    const Operand lines = bench.input(kF32, {150, 9}, {1});
    const Operand source{lines.buffer, kF32, lines.offset, {150, width, 9}, {lines.strides[0], 0, 1}};
    const Operand index = bench.input(kI64, sizes, {.repeated_axes = {0}});
    Elements places(element_count(sizes));
    for (uint64_t& place : places) place = bench.between(0, 8);
    bench.write(index, places);
    places = bench.read(index);
    Elements expected = places;
    const Elements elements = bench.read(lines);
    for (int64_t at = 0; at < std::ssize(places); ++at) expected[at] = elements[at / width * 9 + places[at]];
    const isa::Gather gather{bench.output(kF32, sizes, {1}), source, {index}, false};
    bench.expect(gather.out, expected);
    bench.check(gather);
    places.back() = 9;
    bench.write(index, places);
    EXPECT_EQ(fault_of([&] { bench.result(gather, gather.out); }), FaultKind::kIndexOutOfRange);
  }
}

TEST(Gather, ReadsTheIndexedElements) {
  for (int seed = 0; seed < 150 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    const DType dtype = bench.pick({kU8, kBf16, kF32, kF64});
    const Dims sizes = seed % 15 == 0 ? Dims{150, 70} : bench.random_sizes(bench.between(0, 3), 600);
    const Dims indexed = bench.random_sizes(bench.between(0, 2), 12);
    isa::Gather gather{bench.output(dtype, sizes), bench.input(dtype, joined(sizes, indexed)), {}, bench.one_in(2)};
    const Layout layout = bench.one_in(2) ? Layout{.repeated_axes = {std::ssize(sizes) - 1}} : Layout{};
    Elements places(element_count(sizes));
    std::iota(places.begin(), places.end(), 0);
    for (const int64_t size : indexed) {
      const Operand& index = gather.indices.emplace_back(bench.input(kI64, sizes, layout));
      Elements given(places.size());
      for (uint64_t& value : given) value = bench.between(gather.wrap_negative ? -size : 0, size - 1);
      bench.write(index, given);
      given = bench.read(index);
      for (size_t at = 0; at < places.size(); ++at) places[at] = places[at] * size + (given[at] + size) % size;
    }
    const Elements source = bench.read(gather.source);
    for (uint64_t& place : places) place = source[place];
    bench.expect(gather.out, places);
    bench.check(gather);
  }
}

TEST(Gather, ReportsTheFirstBadIndexOnAnyNumberOfThreads) {
  for (const auto& [bad, wraps] : {std::pair<int64_t, bool>{5, true}, {-6, true}, {-1, false}, {INT64_MIN, true}}) {
    Workbench bench(0);
    const isa::Gather gather{
        bench.output(kF32, {9000}), bench.input(kF32, {9000, 5}), {bench.input(kI64, {9000}, kContiguous)}, wraps};
    Elements indices(9000, 77);
    std::fill_n(indices.begin(), 2900, 4);
    indices[2900] = bad;
    bench.write(gather.indices[0], indices);
    for (const int threads : {1, 2, 3}) {
      try {
        bench.result(gather, gather.out, threads);
        ADD_FAILURE() << "index " << bad << " was accepted";
      } catch (const Fault& fault) {
        EXPECT_EQ(fault.kind(), FaultKind::kIndexOutOfRange);
        EXPECT_EQ(fault.what(), "index " + std::to_string(bad) + " is out of range for a dimension of size 5" +
                                    ", in a program (instruction 0, gather)");
      }
    }
  }
}

// Along the axis `axis` of a tensor of `sizes`, with few enough places that many indices are equal.
TEST(Scatter, CombinesInRowMajorOrderOnAnyNumberOfThreads) {
  for (int seed = 0; seed < 150 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    const auto kind = static_cast<ScatterKind>(bench.between(0, std::ssize(kNames<ScatterKind>) - 1));
    const DType dtype = kind == ScatterKind::kReplace ? bench.pick({kU8, kBf16, kF32, kF64}) : kF32;
    const Dims sizes = seed % 10 == 0 ? Dims{7, 9, 700} : bench.random_sizes(bench.between(1, 3), 600);
    const int64_t axis = bench.between(0, std::ssize(sizes) - 1);
    Dims out_sizes = sizes;
    const int64_t places = out_sizes[axis] = bench.between(1, 6);
    const Layout layout = bench.one_in(2) ? Layout{.repeated_axes = {std::ssize(sizes) - 1}} : Layout{};
    isa::Scatter scatter{bench.input(dtype, out_sizes),
                         bench.output(dtype, out_sizes),
                         bench.input(dtype, sizes),
                         {},
                         {bench.input(kI64, sizes, layout)},
                         kind,
                         true};
    scatter.target = scatter.out;
    scatter.target.sizes = joined(sizes, {places});
    scatter.target.strides.push_back(std::exchange(scatter.target.strides[axis], 0));
    Elements indices(element_count(sizes));
    for (uint64_t& index : indices) index = bench.between(-places, places - 1);
    bench.write(scatter.indices[0], indices);
    indices = bench.read(scatter.indices[0]);

    Elements expected = bench.read(scatter.base);
    const Elements source = bench.read(scatter.source);
    Dims steps = contiguous_strides(out_sizes);
    const int64_t step = std::exchange(steps[axis], 0);
    for (int64_t point = 0; point < std::ssize(source); ++point) {
      uint64_t& held = expected[offset_of(point, sizes, steps) + (indices[point] + places) % places * step];
      const float a = float_of(held);
      const float b = float_of(source[point]);
      const std::map<ScatterKind, uint64_t> combined{{ScatterKind::kReplace, source[point]},
                                                     {ScatterKind::kSum, bits_of(a + b)},
                                                     {ScatterKind::kProduct, bits_of(a * b)},
                                                     {ScatterKind::kMax, bits_of(std::max(a, b))},
                                                     {ScatterKind::kMin, bits_of(std::min(a, b))}};
      held = combined.at(kind);
    }
    bench.expect(scatter.out, expected);
    bench.check(scatter);
  }
}

TEST(Scatter, ABadIndexLeavesTheOutputAsItWas) {
  std::array<float, 4> base{1, 2, 3, 4};
  std::array<float, 4> out{};
  std::array<int64_t, 4> indices{0, 1, 2, 4};
  const auto dense = [](int64_t buffer, DType dtype = kF32) { return Operand{buffer, dtype, 0, {4}, {1}}; };
  const isa::Scatter scatter{dense(0), dense(1), dense(0), {1, kF32, 0, {4, 4}, {0, 1}}, {dense(2, kI64)}};
  const auto bytes = [](auto& array) { return reinterpret_cast<std::byte*>(array.data()); };
  ThreadPool pool(1);
  EXPECT_EQ(fault_of([&] { prepare(scatter)({std::array{bytes(base), bytes(out), bytes(indices)}, pool}); }),
            FaultKind::kIndexOutOfRange);
  EXPECT_EQ(out, (std::array<float, 4>{}));
}

TEST(Pack, WritesPanelsWithZerosInSpareRowsAndColumns) {
  for (int seed = 0; seed < 80 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    const Dims batch = bench.random_sizes(bench.between(0, 2), 4);
    const int64_t depth = bench.between(1, seed % 4 == 0 ? 200 : 20);
    const int64_t columns = bench.between(1, seed % 2 == 0 ? 200 : 33);
    const int64_t panels = ceil_div(columns, 16);
    const int64_t rows = depth + bench.between(0, 2);
    const DType dtype = bench.pick({kF16, kBf16, kF32});
    const isa::Pack pack{bench.input(dtype, joined(batch, {depth, columns})),
                         bench.output(bench.pick({kF32, dtype}), joined(batch, {panels, rows, 16}), kContiguous)};
    const std::vector<float> source = bench.read_floats(pack.source);
    Elements expected(element_count(pack.out.sizes));
    for (int64_t index = 0; index < std::ssize(source); ++index) {
      const int64_t column = index % columns;
      const int64_t panel = index / columns / depth * panels + column / 16;
      expected[(panel * rows + index / columns % depth) * 16 + column % 16] =
          to_immediate(source[index], pack.out.dtype);
    }
    bench.expect(pack.out, expected);
    bench.check(pack);
  }
}

}  // namespace
}  // namespace npu::testing
