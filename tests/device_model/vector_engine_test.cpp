#include <numeric>

#include "device_model/engines/engine.h"
#include "device_model/isa/facts.gen.h"
#include "tests/device_model/reference_programs.h"

namespace npu::testing {
namespace {

TEST(VectorEngine, RandomElementwiseProgramsMatchTheReference) {
  for (int seed = 0; seed < 400 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    if (seed % 3 == 0) bench.use_special_values();
    ProgramBuilder program;
    const Dims sizes = bench.random_sizes(bench.between(0, 4), seed % 10 == 0 ? 60000 : 3000);
    add_random_steps(bench, program, sizes, 0, bench.between(1, 8));
    check_vector(bench, program);
  }
}

TEST(VectorEngine, RandomProgramsWithReductionsMatchTheReference) {
  for (int seed = 0; seed < 400 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    if (seed % 5 == 0) bench.use_special_values();
    ProgramBuilder program;
    const Dims sizes = bench.random_sizes(bench.between(1, 4), seed % 10 == 1 ? 60000 : 3000);
    const int64_t row_rank = bench.between(1, std::ssize(sizes));
    add_random_steps(bench, program, sizes, row_rank, bench.between(1, 8));
    check_vector(bench, program, row_rank);
  }
}

TEST(VectorEngine, RowsLongerThanOneRunReduceInTheStatedOrder) {
  const std::vector<Dims> rows{{2048}, {2049}, {4096}, {6500}, {3, 1500}, {700, 7}, {5, 31, 33}};
  for (int seed = 0; seed < 70 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    ProgramBuilder program;
    const Dims& row = rows[seed % rows.size()];
    add_random_steps(bench, program, joined({bench.pick({1, 2, 3, 19})}, row), std::ssize(row), bench.between(2, 7));
    check_vector(bench, program, std::ssize(row));
  }
}

TEST(VectorEngine, AReductionThatLooksAheadKeepsTheStatedOrder) {
  for (const Dims& sizes : {Dims{300, 8, 196}, Dims{70, 8, 784}}) {
    Workbench bench(sizes[0]);
    Operand image = bench.input(kF32, sizes, kContiguous);
    Operand out = bench.output(kF32, sizes, kContiguous);
    image.strides = out.strides = {sizes[2], sizes[0] * sizes[2], 1};
    ProgramBuilder program;
    const int64_t value = program.load(image);
    program.store(program.apply(kSub, {value, program.apply(kReduceSum, {value})}), out);
    check_vector(bench, program, 2);
  }
}

TEST(VectorEngine, ManyShortRowsReduceInTheStatedOrder) {
  const std::vector<Dims> rows{{1}, {2}, {3}, {7}, {2, 4}, {3, 3}, {21}, {32}};
  for (int seed = 0; seed < 160 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    if (seed % 3 == 0) bench.use_special_values();
    ProgramBuilder program;
    const Dims& row = rows[seed % rows.size()];
    add_random_steps(bench, program, joined({bench.pick({3, 5}), 97}, row), std::ssize(row), bench.between(2, 7));
    check_vector(bench, program, std::ssize(row));
  }
}

TEST(VectorEngine, ASoftmaxOverPlanesMayReplaceThem) {
  for (const int64_t planes : {1, 2, 5, 19, 32}) {
    Workbench bench(planes);
    Operand image = bench.output(kF32, {301, planes}, kContiguous);
    image.strides = {1, 301};
    ProgramBuilder program;
    const int64_t x = program.load(image);
    const int64_t greatest = program.apply(kReduceMax, {x});
    const int64_t shifted = program.apply(kSub, {x, greatest});
    const int64_t total = program.apply(kReduceSum, {shifted});
    program.store(total, bench.output(kF32, image.sizes, {.repeated_axes = {1}}));
    program.store(program.apply(kDiv, {shifted, total}), image);
    program.store(greatest, bench.output(kF32, image.sizes, {.repeated_axes = {1}}));
    check_vector(bench, program, 1);
  }
}

TEST(VectorEngine, AShortSumOfNegativeZerosIsPositive) {
  Workbench bench(0);
  const Operand zeros = bench.input(kF32, {300, 3}, kContiguous);
  bench.write_floats(zeros, std::vector(900, -0.0F));
  ProgramBuilder program;
  program.store(program.apply(kReduceSum, {program.load(zeros)}),
                bench.output(kF32, zeros.sizes, {.repeated_axes = {1}}));
  check_vector(bench, program, 1);
}

TEST(VectorEngine, TheGroupsOfAChannelsLastImageReduceInTheStatedOrder) {
  for (int seed = 0; seed < 24 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    const Dims sizes{bench.between(1, 2), bench.pick({1, 5, 13}), bench.pick({2, 3, 20}), bench.pick({70, 1100})};
    const auto channels_last = [&](Operand image) {
      image.strides = {sizes[1] * sizes[2] * sizes[3], sizes[2], 1, sizes[1] * sizes[2]};
      return image;
    };
    const bool is_in_place = seed % 3 == 0;
    const Operand out = channels_last(bench.output(is_in_place ? kF32 : bench.pick({kF32, kBf16}), sizes, kContiguous));
    ProgramBuilder program;
    const int64_t x = program.load(is_in_place ? out : channels_last(bench.input(kF32, sizes, kContiguous)));
    const int64_t centered = program.apply(kSub, {x, program.apply(kReduceSum, {x})});
    const int64_t spread = program.apply(kReduceSum, {program.apply(kMul, {centered, centered})});
    const int64_t scale = program.load(bench.input(kF32, sizes, {.repeated_axes = {0, 3}}));
    const int64_t y = program.apply(kMul, {program.apply(kDiv, {centered, spread}), scale});
    program.store(spread, bench.output(kF32, sizes, {.repeated_axes = {2, 3}}));
    program.store(out.dtype == kF32 ? y : program.add({kConvert, out.dtype, {y}}), out);
    check_vector(bench, program, 2);
  }
}

TEST(VectorEngine, RowsThatLieSideBySideReduceInTheStatedOrder) {
  for (int seed = 0; seed < 90 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    if (seed % 4 == 0) bench.use_special_values();
    const bool is_long = seed % 6 == 1;
    const Dims sizes{bench.between(1, 2), bench.between(8, is_long ? 20 : 150), bench.between(2, is_long ? 7000 : 70)};
    Operand image = bench.input(kF32, {sizes[0], sizes[2], sizes[1]}, {1});
    std::swap(image.sizes[1], image.sizes[2]);
    std::swap(image.strides[1], image.strides[2]);
    const Operand out = bench.output(kF32, sizes, {.repeated_axes = {2}});
    ProgramBuilder program;
    const int64_t x = program.load(image);
    int64_t value = program.apply(bench.pick({kReduceSum, kReduceSum, kReduceMax, kReduceMin}), {x});
    if (bench.one_in(2)) value = program.apply(kDiv, {value, program.constant(49)});
    if (bench.one_in(3)) value = program.apply(kAdd, {value, program.load(out)});
    if (bench.one_in(8)) program.store(program.apply(kSub, {x, value}), bench.output(kF32, sizes));
    program.store(value, out);
    check_vector(bench, program, 1);
  }
}

TEST(VectorEngine, AnOffsetBesideAReductionCountsFromItsBuffersStart) {
  for (const Dims& sizes : {Dims{8, 40}, Dims{40, 1100}}) {
    for (const bool is_side_by_side : {true, false}) {
      Workbench bench(1);
      const Dims whole{sizes[0], 2, sizes[1]};
      Operand image = bench.input(kF32, {2 * sizes[0] * sizes[1]}, kContiguous);
      image.sizes = whole;
      image.strides = is_side_by_side ? Dims{1, sizes[0] * sizes[1], sizes[0]} : Dims{2, 1, 2 * sizes[0]};
      Operand counted = bench.input(kI64, {sizes[0] + 5}, kContiguous);
      counted = {counted.buffer, kI64, counted.offset + 5, whole, {1, 0, 0}};
      ProgramBuilder program;
      const int64_t total = program.apply(kReduceSum, {program.load(image)});
      program.inputs.push_back(counted);
      const int64_t offset = program.add({kConvert, kF32, {program.add({kOffset, kI64, {}, 1})}});
      program.store(program.apply(kAdd, {total, offset}), bench.output(kF32, whole, {.repeated_axes = {1, 2}}));
      check_vector(bench, program, 2);
    }
  }
}

// Runs of these ops stay in registers.
void check_chain(Workbench& bench, const Dims& sizes, int64_t length, const Layout& layout) {
  ProgramBuilder program;
  int64_t value = program.load(bench.input(kF32, sizes, layout));
  while (length-- > 0) {
    const int64_t other = bench.one_in(3)   ? program.constant(float_of(bench.random_element(kF32)))
                          : bench.one_in(6) ? bench.between(0, value)
                                            : program.load(bench.input(kF32, sizes, layout));
    value = program.apply(bench.pick({kAdd, kSub, kMul, kDiv, kMax, kMin}),
                          bench.one_in(5) ? Dims{other, value} : Dims{value, other});
  }
  program.store(value, bench.output(kF32, sizes, layout));
  check_vector(bench, program);
}

TEST(VectorEngine, ChainsOfArithmeticMatchTheReference) {
  for (int seed = 0; seed < 200 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    if (seed % 2 == 0) bench.use_special_values();
    check_chain(bench, {bench.between(1, 5), bench.between(1, 300)}, bench.between(2, bench.pick({5, 40})),
                {bench.pick({0, 0, 1, 2})});
  }
}

TEST(VectorEngine, AResultTooLargeForTheCachesArrivesWhole) {
  constexpr int64_t kCount = (8 << 20) + 77;
  std::vector<float> memory(kCount + 32);
  ThreadPool pool(2);
  const isa::VectorProgram add_two{
      {kLoad, kF32}, {kConstant, kF32, {}, bits_of(2)}, {kAdd, kF32, {0, 1}}, {kStore, kF32, {2}}};
  // Only an aligned vector can bypass the caches.
  const auto aligned = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(memory.data()) % 64 / 4);
  for (const int64_t offset : {aligned, aligned + 1}) {
    std::iota(memory.begin(), memory.end(), 0.0F);
    const Operand operand{0, kF32, offset, {kCount}, {1}};
    prepare(isa::Vector{{operand}, {operand}, add_two})(
        {std::array{reinterpret_cast<std::byte*>(memory.data())}, pool});
    for (int64_t index = 0; index < std::ssize(memory); ++index) {
      ASSERT_EQ(memory[index], index >= offset && index < offset + kCount ? index + 2 : index);
    }
  }
}

TEST(VectorEngine, EveryOpHandlesSpecialValuesOfEveryTypeItAccepts) {
  for (size_t code = 0; code < kVectorOps.size(); ++code) {
    const auto op = static_cast<VectorOp>(code);
    for (const DType dtype : {kBool, kI64, kF32, kF64}) {
      if (cost_of(op) == VectorCost::kFree || !accepts(op, dtype) || op == kCheck) continue;
      Workbench bench(code);
      bench.use_special_values();
      const Dims sizes{301, 21};
      ProgramBuilder program;
      Dims arguments;
      while (arguments.size() < arity(op)) {
        const Operand input = bench.input(op == kSelect && arguments.empty() ? kBool : dtype, sizes, kContiguous);
        if (can_fault(op, dtype) && !arguments.empty()) {
          Elements divisors = bench.read(input);
          std::ranges::replace(divisors, uint64_t{0}, UINT64_MAX);
          bench.write(input, divisors);
        }
        arguments.push_back(program.load(input));
      }
      const int64_t value = program.apply(op, arguments);
      program.store(value, bench.output(program.steps[value].dtype, sizes));
      check_vector(bench, program, 1);
    }
  }
}

TEST(VectorEngine, ACheckFaultsOnOneFalseElement) {
  Workbench bench(0);
  const Operand flags = bench.input(kBool, {5000}, kContiguous);
  const isa::Vector check{
      {bench.output(kBool, {5000})}, {flags}, {{kLoad, kBool}, {kCheck, kBool, {0}}, {kStore, kBool, {1}}}};
  Elements given(5000, 1);
  bench.write(flags, given);
  EXPECT_EQ(bench.result(check, check.outputs[0]), given);
  given[4321] = 0;
  bench.write(flags, given);
  EXPECT_EQ(fault_of([&] { bench.result(check, check.outputs[0], 2); }), FaultKind::kEngineFault);
}

TEST(VectorEngine, SignedZerosSurviveOnEveryTarget) {
  for (const VectorOp op : {kAdd, kSub, kMul, kMax, kMin, kNeg, kAbs, kSqrt, kRound}) {
    Workbench bench(0);
    ProgramBuilder program;
    Dims arguments{program.load(bench.input(kF32, {4}, kContiguous)),
                   program.load(bench.input(kF32, {4}, kContiguous))};
    bench.write_floats(program.inputs[0], {0.0F, 0.0F, -0.0F, -0.0F});
    bench.write_floats(program.inputs[1], {0.0F, -0.0F, 0.0F, -0.0F});
    arguments.resize(arity(op));
    program.store(program.apply(op, arguments), bench.output(kF32, {4}));
    check_vector(bench, program);
  }
}

TEST(VectorEngine, ConvertsBetweenEveryPairOfTypes) {
  const int count = kNames<DType>.size();
  for (int pair = 0; pair < count * count; ++pair) {
    Workbench bench(pair);
    bench.use_special_values();
    ProgramBuilder program;
    const int64_t value = program.load(bench.input(static_cast<DType>(pair / count), {9, 67}));
    program.store(value, bench.output(static_cast<DType>(pair % count), {9, 67}));
    check_vector(bench, program);
  }
}

TEST(VectorEngine, AnyNonZeroByteIsTrue) {
  Workbench bench(0);
  ProgramBuilder program;
  const int64_t flags = program.load(bench.input(kBool, {4}, kContiguous));
  bench.write(program.inputs[0], {0, 2, 128, 255});
  program.store(program.apply(kNot, {flags}), bench.output(kBool, {4}));
  program.store(program.apply(kSelect, {flags, program.constant(1), program.constant(2)}), bench.output(kF32, {4}));
  check_vector(bench, program);
}

TEST(VectorEngine, IntegerDivisionByZeroFaults) {
  for (const VectorOp op : {kDiv, kFloorDiv, kFmod, kRemainder}) {
    Workbench bench(0);
    ProgramBuilder program;
    const int64_t value = program.load(bench.input(kI64, {50000}, kContiguous));
    program.store(program.apply(op, {value, program.add({kConstant, kI64})}), bench.output(kI64, {50000}));
    EXPECT_EQ(fault_of([&] { bench.result(program.vector(), program.outputs[0], 3); }), FaultKind::kEngineFault);
  }
}

TEST(VectorEngine, TheLastStoreMayOverwriteAnInput) {
  for (int seed = 0; seed < 150 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    const Dims sizes = seed % 5 == 0 ? Dims{3, 4500} : bench.random_sizes(bench.between(1, 3), 5000);
    const int64_t row_rank = bench.between(0, 1);
    const Operand both = bench.output(kF32, sizes);
    ProgramBuilder program;
    const int64_t old = program.load(both);
    add_random_steps(bench, program, sizes, row_rank, bench.between(1, 5));
    const int64_t other = program.add({kConvert, kF32, program.steps.back().arguments});
    program.store(program.apply(kSub, {old, other}), both);
    check_vector(bench, program, row_rank);
  }
}

// A normalisation that also updates its running statistic.
TEST(VectorEngine, AValueForEachRowIsUpdatedInPlaceOnceHoweverLongTheRow) {
  for (const int64_t columns : {100, 5000}) {
    Workbench bench(0);
    const Dims sizes{3, columns};
    const Operand running = bench.output(kF32, sizes, {.repeated_axes = {1}});
    ProgramBuilder program;
    const int64_t old = program.load(running);
    const int64_t value = program.load(bench.input(kF32, sizes, kContiguous));
    const int64_t updated = program.apply(kAdd, {old, program.apply(kReduceSum, {value})});
    program.store(program.apply(kSub, {value, updated}), bench.output(kF32, sizes));
    program.store(updated, running);
    check_vector(bench, program, 1);
  }
}

TEST(VectorEngine, AValueOutlivesAnotherStoreToItsOutput) {
  Workbench bench(0);
  ProgramBuilder program;
  const int64_t value = program.load(bench.input(kF32, {100}, kContiguous));
  const int64_t negated = program.apply(kNeg, {value});
  program.store(negated, bench.output(kF32, {100}, kContiguous));
  program.add({kStore, kF32, {value}, 0});
  program.store(negated, bench.output(kF32, {100}));
  check_vector(bench, program);
}

TEST(Scan, AccumulatesInOrderInTheWideType) {
  for (int seed = 0; seed < 90 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    if (seed % 4 == 0) bench.use_special_values();
    const DType dtype = bench.pick({kI64, kF32, kF64});
    const Dims sizes = seed % 10 == 0 ? Dims{40, 900} : bench.random_sizes(bench.between(1, 3), 3000);
    const isa::Scan scan{bench.input(dtype, sizes), bench.output(dtype, sizes),
                         bench.pick({ScanKind::kSum, ScanKind::kProduct})};
    const bool sums = scan.kind == ScanKind::kSum;
    Elements elements = bench.read(scan.source);
    uint64_t whole = 0;
    double real = 0;
    for (size_t index = 0; index < elements.size(); ++index) {
      if (index % sizes.back() == 0) real = whole = sums ? 0 : 1;
      const auto value = from_immediate<double>(elements[index], dtype);
      whole = sums ? whole + elements[index] : whole * elements[index];
      real = sums ? real + value : real * value;
      elements[index] = dtype == kI64 ? whole : to_immediate(real, dtype);
    }
    bench.expect(scan.out, elements);
    bench.check(scan);
  }
}

uint64_t pooled(const isa::Pool& pool, const std::vector<float>& image, int64_t index) {
  const Dims& in = pool.image.sizes;
  const Dims& out = pool.out.sizes;
  const auto& [down, across] = pool.window;
  const int64_t pixel = index / out[3];
  float sum = 0;
  float best = -INFINITY;
  int64_t where = -1;
  for (int64_t tap = 0; tap < down.size * across.size; ++tap) {
    const int64_t y = pixel / out[2] % out[1] * down.stride - down.padding + tap / across.size * down.dilation;
    const int64_t x = pixel % out[2] * across.stride - across.padding + tap % across.size * across.dilation;
    if (y < 0 || y >= in[1] || x < 0 || x >= in[2]) continue;
    const float value = image[((pixel / out[2] / out[1] * in[1] + y) * in[2] + x) * in[3] + index % out[3]];
    sum += value;
    if (where < 0 || value > best || std::isnan(value)) {
      best = value;
      where = y * in[2] + x;
    }
  }
  return pool.kind == PoolKind::kArgmax ? where : bits_of(pool.kind == PoolKind::kSum ? sum : best);
}

TEST(Pool, ReducesEachWindowAndSkipsPadding) {
  for (int seed = 0; seed < 250 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    if (seed % 2 == 0) bench.use_special_values();
    const auto axis = [&] {
      return isa::WindowAxis{seed % 7 == 0 ? bench.between(7, 10) : bench.between(1, 4), bench.between(1, 3),
                             bench.between(0, 3), bench.between(1, 2)};
    };
    const int64_t side = seed % 10 == 0 ? 30 : 9;
    const Dims in{bench.between(1, 3), bench.between(1, side), bench.between(1, side),
                  bench.pick({1, 3, 8, 24, 37, 115})};
    const Dims out{in[0], bench.between(1, side), bench.between(1, side), in[3]};
    const PoolKind kind = bench.pick({PoolKind::kMax, PoolKind::kArgmax, PoolKind::kSum});
    const isa::Pool pool{bench.input(kF32, in, {1}),
                         bench.output(kind == PoolKind::kArgmax ? kI64 : kF32, out, {1}),
                         {axis(), axis()},
                         kind};
    const std::vector<float> image = bench.read_floats(pool.image);
    Elements expected;
    while (std::ssize(expected) < element_count(out)) expected.push_back(pooled(pool, image, std::ssize(expected)));
    bench.expect(pool.out, expected);
    bench.check(pool);
  }
}

}  // namespace
}  // namespace npu::testing
