#include "device_model/engines/host/simd/pool_kernels.h"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device_model/engines/host/simd/pool_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "device_model/engines/host/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {
namespace {

// `Parts` vectors of one pixel's channels. With `Ragged`, only `lanes` of the one vector are in use.
template <bool Sums, int Parts, bool Ragged>
HWY_INLINE void pool_channels(const PoolRun& run, const float* image, float* out, int64_t lanes) {
  const auto each_tap = [&](const auto& take) NPU_INLINED {
    const float* line = image;
    NPU_ROLLED for (int64_t lines = run.lines; lines > 0; --lines, line += run.line_step) {
      const float* tap = line;
      NPU_ROLLED for (int64_t taps = run.taps; taps > 0; --taps, tap += run.tap_step) {
        NPU_UNROLLED for (int part = 0; part < Parts; ++part) {
          take(part, Ragged ? load_first(tap, lanes) : hn::LoadU(D(), tap + part * kLanes));
        }
      }
    }
  };
  V sums[Parts];
  V greatest[Parts];
  NPU_UNROLLED for (V& sum : sums) sum = hn::Zero(D());
  NPU_UNROLLED for (V& value : greatest) value = splat(-INFINITY);
  each_tap([&](int part, V value) NPU_INLINED {
    sums[part] = add(sums[part], value);
    if (!Sums) greatest[part] = at_least(greatest[part], value);
  });
  if (!Sums) {
    // That passed over any NaN, and a sum is the cheapest way to learn of one.
    NPU_UNROLLED for (int part = 1; part < Parts; ++part) sums[0] = add(sums[0], sums[part]);
    if (HWY_UNLIKELY(!hn::AllTrue(D(), hn::Eq(sums[0], sums[0])))) {
      each_tap([&](int part, V value) NPU_INLINED { greatest[part] = max(greatest[part], value); });
    }
  }
  NPU_UNROLLED for (int part = 0; part < Parts; ++part) {
    const V result = Sums ? sums[part] : greatest[part];
    Ragged ? store_first(result, out, lanes) : hn::StoreU(result, D(), out + part * kLanes);
  }
}

// Covers the channels from `channel` on with this many vectors at a time, then with fewer.
template <bool Sums, int Parts>
HWY_INLINE void pool_pixel(const PoolRun& run, const float* image, float* out, int64_t channel) {
  for (; channel + Parts * kLanes <= run.channels; channel += Parts * kLanes) {
    pool_channels<Sums, Parts, false>(run, image + channel, out + channel, kLanes);
  }
  if constexpr (Parts > 1) {
    pool_pixel<Sums, Parts - 1>(run, image, out, channel);
  } else if (kLanes > 1 && channel < run.channels) {
    pool_channels<Sums, 1, true>(run, image + channel, out + channel, run.channels - channel);
  }
}

template <bool Sums>
void pool_run(const PoolRun& given) {
  const PoolRun run = given;  // No store can change a copy.
  for (int64_t pixel = 0; pixel < run.pixels; ++pixel) {
    pool_pixel<Sums, 4>(run, run.image + pixel * run.pixel_step, run.out + pixel * run.out_step, 0);
  }
}

}  // namespace

PoolPixels get_pool_pixels(bool sums) { return sums ? pool_run<true> : pool_run<false>; }

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npu::simd {

HWY_EXPORT(get_pool_pixels);
PoolPixels pool_pixels(bool sums) { return HWY_DYNAMIC_DISPATCH(get_pool_pixels)(sums); }

}  // namespace npu::simd
#endif
