#include "device_model/engines/host/simd/numeric_kernels.h"

#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device_model/engines/host/simd/numeric_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// The transform of `radix` vectors, in place. `Radix` is 0 for a prime that is known only at run time.
template <int Radix, class D, class V, class T>
HWY_INLINE void small_transform(D d, V* re, V* im, int radix, const std::complex<T>* roots, int64_t root_step) {
  const auto cross = [](V& a, V& b) HWY_ATTR {
    const V difference = a - b;
    a = a + b;
    b = difference;
  };
  if constexpr (Radix == 2) {
    cross(re[0], re[1]);
    cross(im[0], im[1]);
  } else if constexpr (Radix == 4) {
    for (V* part : {re, im}) {
      cross(part[0], part[2]);
      cross(part[1], part[3]);
      cross(part[0], part[1]);
    }
    const V even_re = re[2], even_im = im[2], odd_re = re[3], odd_im = im[3];
    re[2] = re[1], im[2] = im[1];
    re[1] = even_re + odd_im, im[1] = even_im - odd_re;
    re[3] = even_re - odd_im, im[3] = even_im + odd_re;
  } else if constexpr (Radix == 8) {
    for (int k = 0; k < 4; ++k) cross(re[k], re[k + 4]), cross(im[k], im[k + 4]);
    const V diagonal = hn::Set(d, std::numbers::sqrt2_v<T> / 2);
    V odd_re[4] = {re[4], (re[5] + im[5]) * diagonal, im[6], (im[7] - re[7]) * diagonal};
    V odd_im[4] = {im[4], (im[5] - re[5]) * diagonal, hn::Neg(re[6]), (re[7] + im[7]) * hn::Neg(diagonal)};
    small_transform<4>(d, re, im, 4, roots, root_step);
    small_transform<4>(d, odd_re, odd_im, 4, roots, root_step);
    for (int k = 3; k >= 0; --k) {
      re[2 * k] = re[k], re[2 * k + 1] = odd_re[k];
      im[2 * k] = im[k], im[2 * k + 1] = odd_im[k];
    }
  } else {
    // Terms k and radix - k share their cosines, and have opposite sines.
    constexpr int kRoom = Radix == 0 ? kGreatestRadix : Radix;
    V pair_re[kRoom], pair_im[kRoom];
    for (int k = 1; 2 * k < radix; ++k) {
      pair_re[k] = re[k] + re[radix - k], pair_re[radix - k] = re[k] - re[radix - k];
      pair_im[k] = im[k] + im[radix - k], pair_im[radix - k] = im[k] - im[radix - k];
    }
    for (int term = 1; 2 * term < radix; ++term) {
      V even_re = re[0], even_im = im[0], odd_re = hn::Zero(d), odd_im = hn::Zero(d);
      for (int k = 1; 2 * k < radix; ++k) {
        const std::complex<T> root = roots[term * k % radix * root_step];
        const V cosine = hn::Set(d, root.real()), sine = hn::Set(d, root.imag());
        even_re = even_re + pair_re[k] * cosine, odd_re = odd_re + pair_re[radix - k] * sine;
        even_im = even_im + pair_im[k] * cosine, odd_im = odd_im + pair_im[radix - k] * sine;
      }
      re[term] = even_re - odd_im, re[radix - term] = even_re + odd_im;
      im[term] = even_im + odd_re, im[radix - term] = even_im - odd_re;
    }
    for (int k = 1; 2 * k < radix; ++k) re[0] = re[0] + pair_re[k], im[0] = im[0] + pair_im[k];
  }
}

template <int Radix, class D, class T>
HWY_NOINLINE void butterflies_of(D d, const Butterflies<T> pass, Planes<T> from, Planes<T> to) {
  using V = hn::Vec<D>;
  constexpr int kRoom = Radix == 0 ? kGreatestRadix : Radix;
  const int radix = Radix == 0 ? pass.radix : Radix;
  for (int64_t group = 0; group < pass.count; ++group) {
    for (int64_t at = 0; at < pass.run; at += hn::Lanes(d)) {
      V re[kRoom], im[kRoom];
      for (int k = 0; k < radix; ++k) {
        re[k] = hn::LoadU(d, from.real + (k * pass.count + group) * pass.run + at);
        im[k] = hn::LoadU(d, from.imaginary + (k * pass.count + group) * pass.run + at);
      }
      small_transform<Radix>(d, re, im, radix, pass.roots, pass.count * pass.root_step);
      for (int k = 0; k < radix; ++k) {
        V real = re[k], imaginary = im[k];
        if (k > 0 && group > 0) {
          const std::complex<T> root = pass.roots[k * group * pass.root_step];
          real = re[k] * hn::Set(d, root.real()) - im[k] * hn::Set(d, root.imag());
          imaginary = re[k] * hn::Set(d, root.imag()) + im[k] * hn::Set(d, root.real());
        }
        hn::StoreU(real, d, to.real + (group * radix + k) * pass.run + at);
        hn::StoreU(imaginary, d, to.imaginary + (group * radix + k) * pass.run + at);
      }
    }
  }
}

template <class D, class T>
void butterflies_in(D d, const Butterflies<T>& pass, Planes<T> from, Planes<T> to) {
  if (pass.radix == 8) return butterflies_of<8>(d, pass, from, to);
  if (pass.radix == 4) return butterflies_of<4>(d, pass, from, to);
  if (pass.radix == 2) return butterflies_of<2>(d, pass, from, to);
  if (pass.radix == 3) return butterflies_of<3>(d, pass, from, to);
  if (pass.radix == 5) return butterflies_of<5>(d, pass, from, to);
  butterflies_of<0>(d, pass, from, to);
}

template <class T>
void butterflies(const Butterflies<T>& pass, Planes<T> from, Planes<T> to) {
  const hn::ScalableTag<T> whole;
  if (pass.run % hn::Lanes(whole) == 0) return butterflies_in(whole, pass, from, to);
  butterflies_in(hn::CappedTag<T, 1>(), pass, from, to);
}

template <class D, class V, size_t Lanes>
HWY_INLINE void transpose_square([[maybe_unused]] D d, [[maybe_unused]] V (&rows)[Lanes]) {
#if HWY_TARGET != HWY_SCALAR
#pragma GCC unroll 4
  for (size_t width = 1; width < Lanes; width *= 2) {
    V mixed[Lanes];
#pragma GCC unroll 8
    for (size_t pair = 0; pair < Lanes / 2; ++pair) {
      mixed[pair] = hn::ConcatEven(d, rows[2 * pair + 1], rows[2 * pair]);
      mixed[pair + Lanes / 2] = hn::ConcatOdd(d, rows[2 * pair + 1], rows[2 * pair]);
    }
#pragma GCC unroll 16
    for (size_t row = 0; row < Lanes; ++row) rows[row] = mixed[row];
  }
#endif
}

template <class T>
int64_t read_rows(const T* const* rows, int64_t count, T imaginary_factor, Planes<T> to) {
  constexpr hn::ScalableTag<T> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  const int64_t whole = kLanes == 1 ? 0 : 2 * count / kLanes * kLanes;
  for (int64_t at = 0; at < whole; at += kLanes) {
    for (int64_t first = 0; first < kGroupOf<T>; first += kLanes) {
      hn::Vec<decltype(d)> square[kLanes];
#pragma GCC unroll 16
      for (int64_t row = 0; row < kLanes; ++row) square[row] = hn::LoadU(d, rows[first + row] + at);
      transpose_square(d, square);
#pragma GCC unroll 8
      for (int64_t k = 0; k < kLanes / 2; ++k) {
        const int64_t place = (at / 2 + k) * kGroupOf<T> + first;
        hn::StoreU(square[2 * k], d, to.real + place);
        hn::StoreU(square[2 * k + 1] * hn::Set(d, imaginary_factor), d, to.imaginary + place);
      }
    }
  }
  return whole / 2;
}

template <class T>
int64_t write_rows(Planes<T> from, int64_t count, std::complex<T> factors, T* const* rows) {
  constexpr hn::ScalableTag<T> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  const int64_t whole = kLanes == 1 ? 0 : 2 * count / kLanes * kLanes;
  for (int64_t at = 0; at < whole; at += kLanes) {
    for (int64_t first = 0; first < kGroupOf<T>; first += kLanes) {
      hn::Vec<decltype(d)> square[kLanes];
#pragma GCC unroll 8
      for (int64_t k = 0; k < kLanes / 2; ++k) {
        const int64_t place = (at / 2 + k) * kGroupOf<T> + first;
        square[2 * k] = hn::LoadU(d, from.real + place) * hn::Set(d, factors.real());
        square[2 * k + 1] = hn::LoadU(d, from.imaginary + place) * hn::Set(d, factors.imag()) + hn::Zero(d);
      }
      transpose_square(d, square);
#pragma GCC unroll 16
      for (int64_t row = 0; row < kLanes; ++row) hn::StoreU(square[row], d, rows[first + row] + at);
    }
  }
  return whole / 2;
}

template <class D, class T>
void combine_ends_in(D d, Planes<T> data, int64_t half, int64_t run, const std::complex<T>* turns, T direction) {
  using V = hn::Vec<D>;
  const V factor = hn::Set(d, direction < 0 ? T{0.5} : T{1});
  for (int64_t k = 0; 2 * k <= half; ++k) {
    const V turn_re = hn::Set(d, -direction * turns[k].imag()), turn_im = hn::Set(d, direction * turns[k].real());
    for (int64_t at = 0; at < run; at += hn::Lanes(d)) {
      const int64_t low = k * run + at, high = (half - k) * run + at;
      const V low_re = hn::LoadU(d, data.real + low), low_im = hn::LoadU(d, data.imaginary + low);
      const V high_re = hn::LoadU(d, data.real + high), high_im = hn::LoadU(d, data.imaginary + high);
      const V sum_re = low_re + high_re, sum_im = low_im - high_im;
      const V rest_re = low_re - high_re, rest_im = low_im + high_im;
      const V turned_re = rest_re * turn_re - rest_im * turn_im, turned_im = rest_re * turn_im + rest_im * turn_re;
      hn::StoreU((sum_re + turned_re) * factor, d, data.real + low);
      hn::StoreU((sum_im + turned_im) * factor, d, data.imaginary + low);
      hn::StoreU((sum_re - turned_re) * factor, d, data.real + high);
      hn::StoreU((turned_im - sum_im) * factor, d, data.imaginary + high);
    }
  }
}

template <class T>
void combine_ends(Planes<T> data, int64_t half, int64_t run, const std::complex<T>* turns, T direction) {
  const hn::ScalableTag<T> whole;
  if (run % hn::Lanes(whole) == 0) return combine_ends_in(whole, data, half, run, turns, direction);
  combine_ends_in(hn::CappedTag<T, 1>(), data, half, run, turns, direction);
}

// From `at` on, as far as whole steps of `Width` vectors go. Gives where it stopped.
template <int Width, class D, class T>
HWY_INLINE int64_t subtract_from(D d, int64_t at, T* to, int64_t count, const T* rows, int64_t stride, const T* factors,
                                 int64_t depth) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  for (; at + Width * lanes <= count; at += Width * lanes) {
    hn::Vec<D> rest[Width];
    for (int part = 0; part < Width; ++part) rest[part] = hn::LoadU(d, to + at + part * lanes);
    for (int64_t k = 0; k < depth; ++k) {
      for (int part = 0; part < Width; ++part) {
        rest[part] = rest[part] - hn::LoadU(d, rows + k * stride + at + part * lanes) * hn::Set(d, factors[k]);
      }
    }
    for (int part = 0; part < Width; ++part) hn::StoreU(rest[part], d, to + at + part * lanes);
  }
  return at;
}

template <class T>
void subtract_rows(T* to, int64_t count, const T* rows, int64_t stride, const T* factors, int64_t depth) {
  int64_t at = subtract_from<4>(hn::ScalableTag<T>(), 0, to, count, rows, stride, factors, depth);
  at = subtract_from<1>(hn::ScalableTag<T>(), at, to, count, rows, stride, factors, depth);
  subtract_from<1>(hn::CappedTag<T, 1>(), at, to, count, rows, stride, factors, depth);
}

template <int Width, class D, class T>
HWY_INLINE int64_t combine_from(D d, int64_t at, T* to, int64_t count, const T* rows, int64_t stride,
                                const SparseRow<T> factors) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  for (; at + Width * lanes <= count; at += Width * lanes) {
    hn::Vec<D> sums[Width];
    for (auto& sum : sums) sum = hn::Zero(d);
    for (int64_t k = 0; k < factors.count; ++k) {
      const T* row = rows + HWY_MIN(static_cast<uint64_t>(factors.columns[k]), factors.last_column) * stride + at;
      const hn::Vec<D> factor = hn::Set(d, factors.values[k]);
      for (int part = 0; part < Width; ++part) sums[part] = sums[part] + hn::LoadU(d, row + part * lanes) * factor;
    }
    for (int part = 0; part < Width; ++part) hn::StoreU(sums[part], d, to + at + part * lanes);
  }
  return at;
}

template <class T>
void combine_rows(T* to, int64_t count, const T* rows, int64_t stride, const SparseRow<T>& factors) {
  int64_t at = combine_from<8>(hn::ScalableTag<T>(), 0, to, count, rows, stride, factors);
  at = combine_from<4>(hn::ScalableTag<T>(), at, to, count, rows, stride, factors);
  at = combine_from<1>(hn::ScalableTag<T>(), at, to, count, rows, stride, factors);
  combine_from<1>(hn::CappedTag<T, 1>(), at, to, count, rows, stride, factors);
}

template <class T>
NumericKernels<T> kernels_of() {
  return {butterflies<T>, read_rows<T>, write_rows<T>, combine_ends<T>, subtract_rows<T>, combine_rows<T>};
}

NumericKernels<float> float_kernels() { return kernels_of<float>(); }
NumericKernels<double> double_kernels() { return kernels_of<double>(); }

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npu::simd {

HWY_EXPORT(float_kernels);
HWY_EXPORT(double_kernels);

template <>
NumericKernels<float> numeric_kernels() {
  return HWY_DYNAMIC_DISPATCH(float_kernels)();
}

template <>
NumericKernels<double> numeric_kernels() {
  return HWY_DYNAMIC_DISPATCH(double_kernels)();
}

}  // namespace npu::simd
#endif
