#include "tests/device_model/workbench.h"

namespace npu::testing {
namespace {

isa::Random generator(Workbench& bench, uint64_t seed, uint64_t position, DType dtype, int64_t count) {
  isa::Random random{bench.input(kI64, {1}), bench.input(kI64, {1}), bench.output(dtype, {count}, kContiguous)};
  bench.write(random.seed, {seed});
  bench.write(random.position, {position});
  return random;
}

// The answer for a zero key and counter is from the known-answer tests of Random123.
TEST(Random, IsPhilox4x32WithTenRounds) {
  Workbench bench(0);
  const isa::Random random = generator(bench, 0, 0, kI64, 2);
  bench.expect(random.out, {0xE169C58D6627E8D5, 0x9B00DBD8BC57AC4C});
  bench.check(random);
}

TEST(Random, ANumberDependsOnlyOnItsPosition) {
  Workbench bench(0);
  constexpr uint64_t kSeed = 0x123456789ABCDEF;
  constexpr uint64_t kStart = (uint64_t{1} << 34) - 400;  // The counter carries into its second word.
  const isa::Random whole = generator(bench, kSeed, kStart, kI64, 30000);
  const Elements pairs = bench.result(whole, whole.out);
  const isa::Random later = generator(bench, kSeed, kStart + 1000, kF32, 50001);
  Elements expected(50001);
  for (size_t at = 0; at < expected.size(); ++at) {
    const auto word = static_cast<uint32_t>(pairs[500 + at / 2] >> (at % 2 * 32));
    expected[at] = bits_of(static_cast<float>(word >> 8) / (1 << 24));
  }
  bench.expect(later.out, expected);
  bench.check(later);
}

}  // namespace
}  // namespace npu::testing
