// Each row of the table of kernels by itself. It needs no engine, so it is quick to run under an emulator.
#include "device_model/engines/host/simd/byte_kernels.h"

#include <gtest/gtest.h>

#include <random>

namespace npu::simd {
namespace {

// Every other call gives only the ends of the signed and unsigned ranges.
std::vector<uint8_t> random_bytes(std::mt19937& random, int64_t count) {
  const bool is_extreme = random() % 2 == 0;
  std::vector<uint8_t> bytes(count);
  for (uint8_t& byte : bytes) byte = is_extreme ? std::array{0, 127, 128, 255}[random() % 4] : random() % 256;
  return bytes;
}

int32_t quad_product(const ByteKernels& kernels, const uint8_t* left, const uint8_t* right) {
  int32_t sum = 0;
  for (int at = 0; at < 4; ++at) {
    sum += (kernels.reads_signed ? static_cast<int8_t>(left[at]) : left[at]) * static_cast<int8_t>(right[at]);
  }
  return sum;
}

void for_each_kernel_case(void (*check)(const ByteKernels& kernels, int64_t rows, int64_t columns, std::mt19937&)) {
  for (const ByteKernels& kernels : byte_kernel_table()) {
    const OnlyHostFeature only(kernels.needs);
    if (!host_has(kernels.needs)) continue;
    ::testing::Test::RecordProperty(kernels.name, "tested");
    std::mt19937 random;
    for (int64_t rows = 1; rows <= 14; ++rows) {
      for (const int64_t columns : {16, 32, 48, 64, 80, 144}) {
        SCOPED_TRACE(::testing::Message() << kernels.name << ", " << rows << " by " << columns);
        check(kernels, rows, columns, random);
      }
    }
  }
}

TEST(ByteKernels, EveryShapeOfProductIsExact) {
  for_each_kernel_case([](const ByteKernels& kernels, int64_t rows, int64_t columns, std::mt19937& random) {
    if (kernels.multiply == nullptr) return;
    const int64_t segments = 1 + random() % 3;
    const int64_t quads = 1 + random() % 7;
    const int64_t depth = segments * quads;
    const std::vector<uint8_t> left = random_bytes(random, 4 * rows * depth);
    const std::vector<uint8_t> panels = random_bytes(random, 4 * depth * columns);
    std::vector<const uint8_t*> starts(segments * rows);
    for (int64_t at = 0; at < std::ssize(starts); ++at) starts[at] = &left[4 * (at % rows * depth + at / rows * quads)];
    std::vector<int32_t> totals(columns);
    for (int32_t& total : totals) total = static_cast<int32_t>(random() % 20000) - 10000;
    const int32_t left_zero = static_cast<int32_t>(random() % 384) - 128;

    std::vector<int32_t> expected((rows + 1) * columns);
    for (int64_t at = 0; at < rows * columns; ++at) {
      const int64_t column = at % columns;
      expected[at] = -left_zero * totals[column];
      for (int64_t k = 0; k < depth; ++k) {
        expected[at] += quad_product(kernels, &left[4 * (at / columns * depth + k)],
                                     &panels[4 * ((column / 16 * depth + k) * 16 + column % 16)]);
      }
    }
    std::vector<int32_t> sums(expected.size());
    const auto* const weights = reinterpret_cast<const int8_t*>(panels.data());
    kernels.multiply({rows, starts.data(), rows, segments, quads},
                     {columns, weights, nullptr, totals.data(), left_zero, sums.data(), weights, 0});
    EXPECT_EQ(sums, expected);
  });
}

TEST(ByteKernels, EveryShapeOfDepthwiseBlockIsExact) {
  for_each_kernel_case([](const ByteKernels& kernels, int64_t rows, int64_t columns, std::mt19937& random) {
    if (rows % kDepthwiseRows != 0) return;
    const int64_t taps = 1 + random() % 7;
    const std::vector<uint8_t> pixels = random_bytes(random, 4 * taps * rows * columns);
    const std::vector<uint8_t> weights = random_bytes(random, 4 * taps * columns);
    std::vector<const int32_t*> starts(taps * rows);
    for (size_t at = 0; at < starts.size(); ++at)
      starts[at] = reinterpret_cast<const int32_t*>(&pixels[4 * at * columns]);
    std::vector<int32_t> first(columns);
    for (int32_t& sum : first) sum = static_cast<int32_t>(random() % 20000) - 10000;

    std::vector<int32_t> expected((rows + 1) * columns);
    for (int64_t at = 0; at < rows * columns; ++at) {
      expected[at] = first[at % columns];
      for (int64_t tap = 0; tap < taps; ++tap) {
        expected[at] += quad_product(kernels, &pixels[4 * (tap * rows * columns + at)],
                                     &weights[4 * (tap * columns + at % columns)]);
      }
    }
    std::vector<int32_t> sums(expected.size());
    kernels.depthwise({rows, columns, taps, starts.data(), rows, reinterpret_cast<const int32_t*>(weights.data()),
                       first.data(), sums.data()});
    EXPECT_EQ(sums, expected);
  });
}

}  // namespace
}  // namespace npu::simd
