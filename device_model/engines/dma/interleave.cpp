#include "device_model/engines/dma/interleave.h"

#include <algorithm>
#include <numeric>

namespace npu {
namespace {

constexpr int64_t kLeastLength = 4;
constexpr int64_t kTaskBytes = 64 << 10;

// Lines of `length` elements from each of the ways. Strides are in elements.
struct Lines {
  int64_t length;
  int64_t way_stride;
  int64_t source_stride;
  int64_t out_stride;
};
using Weave = void (*)(const Lines& lines, int64_t count, const std::byte* source, std::byte* out);

template <class T, int64_t Ways>
void weave(const Lines& lines, int64_t count, const std::byte* source, std::byte* out) {
  const auto [length, way_stride, source_stride, out_stride] = lines;
  for (int64_t line = 0; line < count; ++line) {
    const T* const from = reinterpret_cast<const T*>(source) + line * source_stride;
    T* const to = reinterpret_cast<T*>(out) + line * out_stride;
    for (int64_t at = 0; at < length; ++at) {
      for (int64_t way = 0; way < Ways; ++way) to[at * Ways + way] = from[way * way_stride + at];
    }
  }
}

template <class T>
Weave weave_of(int64_t ways) {
  return ways == 2 ? weave<T, 2> : weave<T, 4>;
}

Weave weave_of(int64_t element_bytes, int64_t ways) {
  if (element_bytes == 1) return weave_of<uint8_t>(ways);
  if (element_bytes == 2) return weave_of<uint16_t>(ways);
  return element_bytes == 4 ? weave_of<uint32_t>(ways) : weave_of<uint64_t>(ways);
}

}  // namespace

std::optional<Routine> prepare_interleave(const isa::Copy& copy) {
  // In the order that the result lies in, the last axes are the lines, a line's elements, and the ways.
  std::vector<int64_t> order(copy.out.rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t axis) { return copy.out.strides[axis]; });
  Dims sizes;
  std::array<Dims, 2> strides;
  auto& [source_strides, out_strides] = strides;
  for (const int64_t axis : order) {
    sizes.push_back(copy.out.sizes[axis]);
    source_strides.push_back(copy.source.strides[axis]);
    out_strides.push_back(copy.out.strides[axis]);
  }
  coalesce(sizes, strides);
  const int64_t along = std::ssize(sizes) - 2;
  if (along < 1) return std::nullopt;
  const int64_t ways = sizes.back();
  const int64_t length = sizes[along];
  const int64_t bytes = size_bytes(copy.out.dtype);
  if ((ways != 2 && ways != 4) || length < kLeastLength || length * ways * bytes > kTaskBytes ||
      source_strides[along] != 1 || out_strides[along] != ways || out_strides.back() != 1) {
    return std::nullopt;
  }
  const Lines lines{length, source_strides.back(), source_strides[along - 1], out_strides[along - 1]};
  sizes.resize(along);
  return [copy, sizes, strides, lines, bytes, grain = kTaskBytes / (length * ways * bytes),
          weave = weave_of(bytes, ways)](const EngineContext& context) {
    context.pool.run_ranges(element_count(sizes), grain, [&](int64_t begin, int64_t end) {
      while (begin < end) {
        const int64_t count = std::min(end - begin, sizes.back() - begin % sizes.back());
        weave(lines, count, context.start(copy.source) + offset_of(begin, sizes, strides[0]) * bytes,
              context.start(copy.out) + offset_of(begin, sizes, strides[1]) * bytes);
        begin += count;
      }
    });
  };
}

}  // namespace npu
