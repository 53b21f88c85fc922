#include <numeric>

#include "tests/device_model/workbench.h"

namespace npu::testing {
namespace {

// NaN is the greatest, and the two zeros are equal.
bool comes_before(uint64_t a, uint64_t b, DType dtype) {
  if (dtype == kI64) return static_cast<int64_t>(a) < static_cast<int64_t>(b);
  const auto x = from_immediate<double>(a, dtype);
  const auto y = from_immediate<double>(b, dtype);
  return x < y || (std::isnan(y) && !std::isnan(x));
}

TEST(Sort, OrdersRowsAndKeepsTiesInOrderIfStable) {
  for (int seed = 0; seed < 120 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    bench.use_special_values();
    const DType dtype = bench.pick({kI64, kF32, kF64});
    const int64_t rows = bench.between(1, 5);
    const int64_t length = bench.between(1, seed % 2 == 0 ? 1500 : 40);
    const int64_t kept = bench.pick({length, bench.between(1, length), int64_t{1}});
    const isa::Sort sort{bench.input(dtype, {rows, length}), bench.output(kI64, {rows, kept}), bench.one_in(2),
                         bench.one_in(2)};
    const Elements source = bench.read(sort.source);
    const Elements actual = bench.result(sort, sort.out);
    for (int64_t row = 0; row < rows; ++row) {
      const auto precedes = [&](uint64_t a, uint64_t b) {
        if (sort.descending) std::swap(a, b);
        return comes_before(source[row * length + a], source[row * length + b], dtype);
      };
      Elements order(length);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, precedes);
      std::vector<bool> is_taken(length);
      for (int64_t at = 0; at < kept; ++at) {
        const uint64_t got = actual[row * kept + at];
        ASSERT_TRUE(got < length && !is_taken[got]);
        is_taken[got] = true;
        ASSERT_TRUE(sort.stable ? got == order[at] : !precedes(got, order[at]) && !precedes(order[at], got));
      }
    }
    bench.expect(sort.out, actual);
    bench.check(sort);
  }
}

}  // namespace
}  // namespace npu::testing
