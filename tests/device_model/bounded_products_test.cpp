// The product of bytes that keeps long sums in 16 bits, whether or not the engine would choose it for such data.
#include "device_model/engines/host/simd/bounded_kernels.h"
#include "tests/device_model/reference_programs.h"

namespace npu::testing {
namespace {

constexpr int64_t kColumns = 32;

// `byte(row, k)` is as the product reads it, and so less 128 if `is_signed`.
void check_bounded(int64_t rows, int64_t depth, bool is_signed, int32_t most_squares, const auto& byte,
                   const auto& weight) {
  const int64_t quads = ceil_div(depth, 4);
  simd::BoundedBand band{.rows = rows, .depth = depth, .is_signed = is_signed, .most_squares = most_squares};
  band.stride = band.padded_quads();
  std::vector<int8_t> panels(4 * quads * kColumns, 77);
  const auto in_panel = [&](int64_t k, int64_t column) -> int8_t& {
    return panels[((column / 16 * quads + k / 4) * 16 + column % 16) * 4 + k % 4];
  };
  for (int64_t index = 0; index < depth * kColumns; ++index) {
    in_panel(index % depth, index / depth) = static_cast<int8_t>(weight(index % depth, index / depth));
  }
  std::vector<int32_t> left(rows * band.stride, -1);
  std::vector<int32_t> expected(rows * kColumns);
  std::vector<int32_t> expected_totals(rows);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t k = 0; k < depth; ++k) {
      const auto value = static_cast<int32_t>(byte(row, k));
      reinterpret_cast<uint8_t*>(&left[row * band.stride])[k] = value + (is_signed ? 128 : 0);
      expected_totals[row] += value;
      for (int64_t column = 0; column < kColumns; ++column)
        expected[row * kColumns + column] += value * in_panel(k, column);
    }
  }

  std::vector<int32_t> totals(rows);
  std::vector<int32_t> before(rows + 1);
  std::vector<simd::SignedClipping> clippings(2 * rows * band.padded_quads() + 1);
  std::vector<int32_t> squares(band.stretches());
  std::vector<int32_t> starts(rows * band.stretches());
  band.left = left.data();
  band.totals = totals.data();
  band.clippings_before = before.data();
  band.clippings = clippings.data();
  band.squares = squares.data();
  band.starts = starts.data();
  simd::bounder().clip(band, 0);
  EXPECT_EQ(totals, expected_totals);

  const std::vector<int32_t> no_totals(kColumns);
  std::vector<int32_t> sums(rows * kColumns);
  std::vector<int32_t> scratch((rows + 1) * 16);
  for (int64_t row = 0; row < rows; row += 5) {
    const simd::ByteColumns right{kColumns, panels.data(), nullptr, no_totals.data(), 0, &sums[row * kColumns]};
    simd::bounded_product().multiply(band, row, std::min<int64_t>(5, rows - row), right, scratch.data());
  }
  EXPECT_EQ(sums, expected);
}

void where_bounded(const auto& check) {
  bool ran = false;
  for_each_target([&] {
    if (simd::bounded_product().multiply == nullptr) return;
    ran = true;
    check();
  });
  if (!ran) GTEST_SKIP() << "The host has no AVX2.";
}

// Cauchy and Schwarz's bound is reached by weights that are proportional to the bytes.
TEST(BoundedProduct, SumsAtTheEdgeOfSixteenBitsAreExact) {
  where_bounded([] {
    for (const int64_t used : {2, 4, 6, 8, 16}) {
      for (int64_t value = -128; value < 256 && !::testing::Test::HasFailure(); ++value) {
        for (const bool is_signed : {false, true}) {
          if (is_signed ? value > 127 : value < 0) continue;
          SCOPED_TRACE(::testing::Message() << used << " bytes of " << value);
          check_bounded(
              1, 256 * 16, is_signed, simd::kMostSquares, [&](int64_t, int64_t k) { return k % 16 < used ? value : 0; },
              [&](int64_t k, int64_t) { return k % 16 < used ? k / 16 - 128 : 0; });
        }
      }
    }
  });
}

TEST(BoundedProduct, AnyBytesAndAnyLimitGiveThePlainSum) {
  where_bounded([] {
    for (int seed = 0; seed < 400 && !::testing::Test::HasFailure(); ++seed) {
      SCOPED_TRACE(seed);
      Workbench bench(seed);
      const bool is_signed = bench.one_in(2);
      const auto drawn = [&](int64_t least) {
        const auto size = bench.pick<int64_t>({10, 60, 100, 255});
        const auto rarity = bench.pick<int64_t>({1, 10, 300});
        return [&bench, least, size, rarity](int64_t, int64_t) {
          if (bench.one_in(rarity)) return least + bench.pick<int64_t>({0, 1, 127, 128, 129, 254, 255});
          return bench.between(std::max(least, -size), std::min(least + 255, size));
        };
      };
      const auto most_squares = bench.pick<int64_t>({1, simd::kMostSquares, bench.between(2000, simd::kMostSquares)});
      check_bounded(bench.between(1, 12), bench.between(1, seed % 20 == 0 ? 2200 : 100), is_signed,
                    static_cast<int32_t>(most_squares), drawn(is_signed ? -128 : 0), drawn(-128));
    }
  });
}

}  // namespace
}  // namespace npu::testing
