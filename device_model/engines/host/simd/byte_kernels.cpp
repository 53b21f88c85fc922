// What the products of bytes need around them, and the pooling of bytes.
#include "device_model/engines/host/simd/byte_kernels.h"

#include <algorithm>
#include <cstring>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device_model/engines/host/simd/byte_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "device_model/engines/host/simd/dot-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {
namespace {

using isa::kPanelColumns;

#if HWY_TARGET != HWY_SCALAR
// Makes four vectors of quads from one vector of each line.
template <int Lines>
HWY_INLINE void interleave_vectors(const uint8_t* const* from, int64_t channel, Quads flip, int32_t* out) {
  const hn::Repartition<uint8_t, I> bytes;
  const hn::Repartition<uint16_t, I> pairs;
  // Interleaving keeps within 128-bit blocks, so each block is first given its part of all four results.
  static constexpr auto kOrder = [] {
    std::array<int32_t, kLanes> order{};
    for (int lane = 0; lane < kLanes; ++lane) order[lane] = lane % 4 * (kLanes / 4) + lane / 4;
    return order;
  }();
  const auto line = [&](int index) NPU_INLINED {
    if (index >= Lines) return hn::Zero(bytes);
    const Quads whole = hn::Xor(hn::BitCast(I(), hn::LoadU(bytes, from[index] + channel)), flip);
    return hn::BitCast(bytes, hn::TableLookupLanes(whole, hn::SetTableIndices(I(), kOrder.data())));
  };
  const auto store = [&](auto first, auto second, int32_t* to) NPU_INLINED {
    const auto low = hn::BitCast(pairs, first);
    const auto high = hn::BitCast(pairs, second);
    hn::StoreU(hn::BitCast(I(), hn::InterleaveLower(pairs, low, high)), I(), to);
    hn::StoreU(hn::BitCast(I(), hn::InterleaveUpper(pairs, low, high)), I(), to + kLanes);
  };
  const auto a = line(0);
  const auto b = line(1);
  const auto c = line(2);
  const auto d = line(3);
  store(hn::InterleaveLower(bytes, a, b), hn::InterleaveLower(bytes, c, d), out + channel);
  store(hn::InterleaveUpper(bytes, a, b), hn::InterleaveUpper(bytes, c, d), out + channel + 2 * kLanes);
}
#endif

template <int Lines>
void interleave_lines(const Tile* lines, int64_t pixels, int64_t channels, uint8_t flipped_bits, int32_t* out) {
  const Quads flip = repeated_byte(flipped_bits);
  const int64_t out_stride = round_up(channels, kPanelColumns);
  const uint8_t* from[Lines];
  int64_t strides[Lines];
  NPU_UNROLLED for (int line = 0; line < Lines; ++line) {
    from[line] = lines[line].row<uint8_t>(0);
    strides[line] = lines[line].row_stride;
  }
  const auto join = [&](int64_t channel, const auto& load) NPU_INLINED {
    Quads quads = load(from[0] + channel);
    if constexpr (Lines > 1) quads = hn::Or(quads, hn::ShiftLeft<8>(load(from[1] + channel)));
    if constexpr (Lines > 2) quads = hn::Or(quads, hn::ShiftLeft<16>(load(from[2] + channel)));
    if constexpr (Lines > 3) quads = hn::Or(quads, hn::ShiftLeft<24>(load(from[3] + channel)));
    hn::StoreU(hn::Xor(quads, flip), I(), out + channel);
  };
  // Pixels that follow one another are one long pixel.
  if (std::ranges::count(strides, out_stride) == Lines && channels == out_stride) channels *= std::exchange(pixels, 1);
  for (; pixels > 0; --pixels, out += out_stride) {
    int64_t channel = 0;
#if HWY_TARGET != HWY_SCALAR
    for (; channel + 4 * kLanes <= channels; channel += 4 * kLanes) interleave_vectors<Lines>(from, channel, flip, out);
#endif
    for (; channel + kLanes <= channels; channel += kLanes) {
      join(channel, [](const uint8_t* bytes) NPU_INLINED { return load_bytes(bytes); });
    }
    if (channel < channels) {
      join(channel, [&](const uint8_t* bytes) NPU_INLINED { return load_first_bytes(bytes, channels - channel); });
    }
    NPU_UNROLLED for (int line = 0; line < Lines; ++line) from[line] += strides[line];
  }
}

void interleave_any(std::span<const Tile> lines, int64_t pixels, int64_t channels, uint8_t flipped_bits, int32_t* out) {
  static constexpr std::array kByLines{interleave_lines<1>, interleave_lines<2>, interleave_lines<3>,
                                       interleave_lines<4>};
  kByLines[lines.size() - 1](lines.data(), pixels, channels, flipped_bits, out);
}

// `Count` is the quads in a group.
template <int Count>
void spread_quads(const GroupedPixels& given) {
  constexpr int kParts = kPanelColumns / kLanes;
  const GroupedPixels pixels = given;  // Stores cannot change a copy, so it stays in registers.
  const Quads flip = repeated_byte(pixels.flipped_bits);
  for (int64_t channel = 0; channel < pixels.channels; channel += kPanelColumns) {
    const int64_t first_read = std::min(channel, pixels.channels - kPanelColumns);
    Quads places[Count][kParts];
    NPU_UNROLLED for (int index = 0; index < Count * kParts; ++index) {
      const Quads groups = hn::And(hn::Iota(I(), channel + index % kParts * kLanes), hn::Set(I(), -4 * Count));
      const Quads starts = hn::And(hn::Add(groups, hn::Set(I(), index / kParts * 4 - first_read)), hn::Set(I(), 12));
      places[index / kParts][index % kParts] = hn::Add(hn::Mul(starts, repeated_byte(1)), hn::Set(I(), 0x03020100));
    }
    const uint8_t* from = pixels.first + first_read;
    int32_t* to = pixels.out + channel;
    for (int64_t left = pixels.count; left > 0; --left, from += pixels.stride) {
#if HWY_TARGET == HWY_SCALAR
      const auto found = [&](Quads place) {
        std::memcpy(&place.raw, from + (place.raw & 15), sizeof(place.raw));
        return hn::Xor(place, flip);
      };
#else
      const Quads bytes = hn::Xor(hn::BitCast(I(), hn::LoadDup128(hn::Repartition<uint8_t, I>(), from)), flip);
      const auto found = [&](Quads place) NPU_INLINED { return hn::TableLookupBytes(bytes, place); };
#endif
      NPU_UNROLLED for (int quad = 0; quad < Count; ++quad, to += pixels.out_stride) {
        NPU_UNROLLED for (int part = 0; part < kParts; ++part)
            hn::StoreU(found(places[quad][part]), I(), to + part * kLanes);
      }
    }
  }
}

void spread_group_quads(const GroupedPixels& pixels) {
  (pixels.group_size == 4 ? spread_quads<1> : spread_quads<2>)(pixels);
}

void subtract_outer_product(int32_t* sums, int64_t rows, int64_t columns, const Tile& of_rows,
                            const int32_t* of_columns) {
  const Tile factors = of_rows;
  for (int64_t row = 0; row < rows; ++row, sums += round_up(columns, kPanelColumns)) {
    const int32_t factor = *factors.row<int32_t>(row);
    int64_t column = 0;
    for (; kLanes > 1 && column + kLanes <= columns; column += kLanes) {
      const Quads term = hn::Mul(hn::Set(I(), factor), hn::LoadU(I(), of_columns + column));
      hn::StoreU(hn::Sub(hn::LoadU(I(), sums + column), term), I(), sums + column);
    }
    for (; column < columns; ++column) {
      sums[column] = static_cast<int32_t>(sums[column] - int64_t{factor} * of_columns[column]);
    }
  }
}

template <class Visit>
HWY_INLINE void for_each_pixel(const BytePatch& patch, int64_t channel, const Visit& visit) {
  const uint8_t* line = patch.first + channel;
  for (int64_t y = 0; y < patch.lines; ++y, line += patch.line_stride) {
    for (int64_t x = 0; x < patch.pixels; ++x) visit(line + x * patch.pixel_stride);
  }
}

// Takes as many whole vectors of up to `Bytes` as there are from `channel` on, and the rest in narrower ones.
template <size_t Bytes>
HWY_INLINE void greatest_from(const BytePatch& patch, int64_t channel, uint8_t* out) {
  const hn::CappedTag<uint8_t, Bytes> d;
  constexpr int64_t kCount = hn::MaxLanes(decltype(d)());
  const auto flip = hn::Set(d, patch.flipped_bits);
  for (; channel + kCount <= patch.channels; channel += kCount) {
    auto greatest = hn::Zero(d);
    for_each_pixel(patch, channel, [&](const uint8_t* pixel) NPU_INLINED {
      greatest = hn::Max(greatest, hn::Xor(hn::LoadU(d, pixel), flip));
    });
    hn::StoreU(hn::Xor(greatest, flip), d, out + channel);
  }
  if constexpr (Bytes > 1) greatest_from<Bytes / 4>(patch, channel, out);
}

void greatest_of_patch(const BytePatch& given, uint8_t* out) {
  const BytePatch patch = given;
  greatest_from<64>(patch, 0, out);
}

void sum_of_patch(const BytePatch& given, int32_t first, int32_t* out) {
  const BytePatch patch = given;
  const Quads flip = hn::Set(I(), patch.flipped_bits);
  for (int64_t channel = 0; channel < patch.channels; channel += kLanes) {
    const int64_t rest = patch.channels - channel;
    Quads sum = hn::Set(I(), first);
    for_each_pixel(patch, channel, [&](const uint8_t* pixel) NPU_INLINED {
      sum = hn::Add(sum, hn::Xor(rest >= kLanes ? load_bytes(pixel) : load_first_bytes(pixel, rest), flip));
    });
    if (rest >= kLanes) {
      hn::StoreU(sum, I(), out + channel);
    } else {
      store_first(hn::BitCast(D(), sum), reinterpret_cast<float*>(out + channel), rest);
    }
  }
}

}  // namespace

Interleave get_interleave() { return interleave_any; }
SpreadGroups get_spread_groups() { return spread_group_quads; }
SubtractOuter get_subtract_outer() { return subtract_outer_product; }
BytePooling get_byte_pooling() { return {greatest_of_patch, sum_of_patch}; }

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npu::simd {

HWY_EXPORT(get_interleave);
HWY_EXPORT(get_spread_groups);
HWY_EXPORT(get_subtract_outer);
HWY_EXPORT(get_byte_pooling);
Interleave interleave() { return HWY_DYNAMIC_DISPATCH(get_interleave)(); }
SpreadGroups spread_groups() { return HWY_DYNAMIC_DISPATCH(get_spread_groups)(); }
SubtractOuter subtract_outer() { return HWY_DYNAMIC_DISPATCH(get_subtract_outer)(); }
BytePooling byte_pooling() { return HWY_DYNAMIC_DISPATCH(get_byte_pooling)(); }

}  // namespace npu::simd
#endif
