#include "device_model/engines/host/simd/integer_winograd_kernels.h"

#include <array>
#include <utility>

#include "device_model/isa/operand.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device_model/engines/host/simd/integer_winograd_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "device_model/engines/host/simd/dot-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
namespace {

using isa::kPanelColumns;
using Points = IntegerWinograd::Points;

constexpr int kSide = IntegerWinograd::kSide;
constexpr int kSideRead = IntegerWinograd::kSideRead;
constexpr int kPanelParts = kPanelColumns / kLanes;
constexpr int64_t kQuadRowBytes = 4 * kPanelColumns;

// Applies a transform of `In` vectors into `Out` down the columns of a square, and then along its lines.
template <int In, int Out, class Transform, class Load, class Store>
HWY_INLINE void transform_square(const Transform& transform, const Load& load, const Store& store) {
  using Vector = decltype(load(0, 0));
  Vector halfway[Out][In];
  NPU_UNROLLED for (int x = 0; x < In; ++x) {
    transform([&](int y) NPU_INLINED { return load(y, x); },
              [&](int y, Vector value) NPU_INLINED { halfway[y][x] = value; });
  }
  NPU_UNROLLED for (int y = 0; y < Out; ++y) {
    transform([&](int x) NPU_INLINED { return halfway[y][x]; },
              [&](int x, Vector value) NPU_INLINED { store(y, x, value); });
  }
}

// `Step` channels at a time.
template <int Step>
void spread_pixels(const uint8_t* const* pixels, int64_t channel, int64_t channels, uint8_t flipped_bits, Points out) {
  const hn::CappedTag<int16_t, Step> words;
  const hn::Rebind<int8_t, decltype(words)> bytes;
  const auto flip = hn::Set(bytes, static_cast<int8_t>(flipped_bits));
  const auto transform = [](const auto& get, const auto& put) NPU_INLINED {
    const decltype(get(0)) d[]{get(0), get(1), get(2), get(3), get(4), get(5)};
    const auto even = hn::Sub(d[4], d[2]);
    const auto odd = hn::Sub(d[3], d[1]);
    const auto near_even = hn::Sub(d[4], hn::ShiftLeft<2>(d[2]));
    const auto near_odd = hn::Sub(d[3], hn::ShiftLeft<2>(d[1]));
    put(0, hn::Add(hn::ShiftLeft<2>(hn::Sub(d[0], d[2])), even));
    put(1, hn::Add(near_even, near_odd));
    put(2, hn::Sub(near_even, near_odd));
    put(3, hn::Add(even, hn::Add(odd, odd)));
    put(4, hn::Sub(even, hn::Add(odd, odd)));
    put(5, hn::Sub(hn::Sub(d[5], d[3]), hn::ShiftLeft<2>(odd)));
  };
  int64_t at = 0;
  for (; at + Step <= channels; at += Step) {
    transform_square<kSideRead, kSideRead>(
        transform,
        [&](int y, int x) NPU_INLINED {
          const auto* const from = reinterpret_cast<const int8_t*>(pixels[y * kSideRead + x]) + channel + at;
          return hn::PromoteTo(words, hn::Xor(hn::LoadU(bytes, from), flip));
        },
        [&](int y, int x, auto value) NPU_INLINED {
          hn::StoreU(value, words, reinterpret_cast<int16_t*>(out.data + (y * kSideRead + x) * out.stride) + at);
        });
  }
  if constexpr (Step > IntegerWinograd::kChannelStep) {
    if (at < channels)
      spread_pixels<Step / 2>(pixels, channel + at, channels - at, flipped_bits, {out.data + at / 2, out.stride});
  }
}

void spread_weights(const IntegerWinograd::Weights& given, Points out) {
  const IntegerWinograd::Weights weights = given;  // Stores cannot change a copy, so it stays in registers.
  const auto transform = [](const auto& get, const auto& put) NPU_INLINED {
    const decltype(get(0)) g[]{get(0), get(1), get(2)};
    const auto near = hn::Add(g[0], g[2]);
    const auto far = hn::Add(g[0], hn::ShiftLeft<2>(g[2]));
    put(0, g[0]);
    put(1, hn::Add(near, g[1]));
    put(2, hn::Sub(near, g[1]));
    put(3, hn::Add(far, hn::Add(g[1], g[1])));
    put(4, hn::Sub(far, hn::Add(g[1], g[1])));
    put(5, g[2]);
  };
  NPU_ROLLED for (int64_t at = 0; at < weights.channels / 2 * kPanelColumns; at += kLanes) {
    const int64_t pair = at / kPanelColumns;
    const int8_t* const from = weights.first + pair / 2 * kQuadRowBytes + at % kPanelColumns * 4;
    transform_square<3, kSideRead>(
        transform,
        [&](int y, int x) NPU_INLINED {
          const auto* const quads = reinterpret_cast<const int32_t*>(from + (y * 3 + x) * weights.tap_stride_bytes);
          return hn::BitCast(Pairs(), widened_pair(hn::LoadU(I(), quads), static_cast<int>(pair % 2)));
        },
        [&](int y, int x, auto value) NPU_INLINED {
          hn::StoreU(hn::BitCast(I(), value), I(), out.data + (y * kSideRead + x) * out.stride + at);
        });
  }
}

template <int Rows, int Parts>
HWY_NOINLINE void multiply_rows(const int32_t* left, int64_t pairs, const int32_t* right, int32_t* out) {
  Quads sums[Rows][Parts];
  NPU_UNROLLED for (int row = 0; row < Rows; ++row) { NPU_UNROLLED for (Quads& sum : sums[row]) sum = hn::Zero(I()); }
  const int32_t* const end = left + pairs;
  do {
    NPU_UNROLLED for (int step = 0; step < 2; ++step, ++left, right += kPanelColumns) {
      Quads factors[Parts];
      NPU_UNROLLED for (int part = 0; part < Parts; ++part) factors[part] = hn::LoadU(I(), right + part * kLanes);
      NPU_UNROLLED for (int row = 0; row < Rows; ++row) {
        const Quads pair = repeated_lane(left + row * pairs);
        NPU_UNROLLED for (int part = 0; part < Parts; ++part) {
          PairsDot::add_words(sums[row][part], pair, hn::BitCast(Pairs(), factors[part]));
        }
      }
    }
  } while (left != end);
  NPU_UNROLLED for (int row = 0; row < Rows; ++row) {
    NPU_UNROLLED for (int part = 0; part < Parts; ++part) {
      hn::StoreU(sums[row][part], I(), out + row * kPanelColumns + part * kLanes);
    }
  }
}

template <int Parts>
constexpr std::array kByRows{multiply_rows<1, Parts>, multiply_rows<2, Parts>, multiply_rows<3, Parts>,
                             multiply_rows<4, Parts>, multiply_rows<5, Parts>, multiply_rows<6, Parts>};

void multiply_points(Points pixels, int64_t tiles, int64_t channels, int64_t columns, Points weights, Points out,
                     const IntegerWinograd::Weights& next) {
  const auto& by_rows = columns <= kLanes ? kByRows<1> : kByRows<kPanelParts>;
  const int64_t pairs = channels / 2;
  const auto [strips, height, taller] = spread_rows(tiles, std::ssize(by_rows));
  const int64_t quarter_bytes = next.channels * kQuadRowBytes / 16;
  for (int point = 0; point < IntegerWinograd::kPoints; ++point) {
    const int8_t* const ahead = next.first + point / 4 * next.tap_stride_bytes + point % 4 * quarter_bytes;
    for (int64_t at = 0; at < quarter_bytes; at += kQuadRowBytes) __builtin_prefetch(ahead + at, 0, 2);
    for (int64_t strip = 0, tile = 0; strip < strips; ++strip) {
      const int64_t rows = strip < taller ? height : height - 1;
      by_rows[rows - 1](pixels.data + point * pixels.stride + tile * pairs, pairs,
                        weights.data + point * weights.stride, out.data + point * out.stride + tile * kPanelColumns);
      tile += rows;
    }
  }
}

void fold_points(Points products, int64_t columns, const int32_t* first, const IntegerWinograd::Sums& given) {
  constexpr int32_t kInverseOfNine = 0x38E38E39;
  const IntegerWinograd::Sums sums = given;
  // The points are 6, -4, -4, 1, 1 and 24 times too small.
  const auto transform = [](const auto& get, const auto& put) NPU_INLINED {
    const Quads near_even = hn::ShiftLeft<2>(hn::Add(get(1), get(2)));
    const Quads near_odd = hn::ShiftLeft<2>(hn::Sub(get(1), get(2)));
    const Quads even = hn::Add(get(3), get(4));
    const Quads odd = hn::Sub(get(3), get(4));
    put(0, hn::Add(hn::Mul(get(0), hn::Set(I(), 6)), hn::Sub(even, near_even)));
    put(1, hn::Sub(hn::Add(odd, odd), near_odd));
    put(2, hn::Sub(hn::ShiftLeft<2>(even), near_even));
    put(3, hn::Add(hn::Mul(get(5), hn::Set(I(), 24)), hn::Sub(hn::ShiftLeft<3>(odd), near_odd)));
  };
  NPU_ROLLED for (int64_t column = 0; column < columns; column += kLanes) {
    transform_square<kSideRead, kSide>(
        transform,
        [&](int y, int x)
            NPU_INLINED { return hn::LoadU(I(), products.data + (y * kSideRead + x) * products.stride + column); },
        [&](int y, int x, Quads value) NPU_INLINED {
          int32_t* const to = sums.data + y * sums.line_stride + x * sums.pixel_stride + column;
          const Quads result = hn::ShiftRight<6>(hn::Mul(value, hn::Set(I(), kInverseOfNine)));
          hn::StoreU(hn::Add(result, hn::LoadU(I(), first != nullptr ? first + column : to)), I(), to);
        });
  }
}

}  // namespace

IntegerWinograd get_integer_winograd() { return {spread_pixels<16>, spread_weights, multiply_points, fold_points}; }
#else
// No other target takes it.
IntegerWinograd get_integer_winograd() { return {}; }
#endif

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npu::simd {

HWY_EXPORT(get_integer_winograd);
IntegerWinograd integer_winograd() { return HWY_DYNAMIC_DISPATCH(get_integer_winograd)(); }

}  // namespace npu::simd
#endif
