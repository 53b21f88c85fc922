// The inner loops of Fourier transforms, factorisations and sparse products, for T of float or double. Each product
// and sum rounds by itself, so the width of the vectors changes no bit.
#pragma once

#include <complex>
#include <cstdint>

namespace npu::simd {

inline constexpr int kGreatestRadix = 31;

// Complex numbers, with their parts kept apart.
template <class T>
struct Planes {
  T* real;
  T* imaginary;
};

// One pass of Stockham's transform. It reads [radix, count, run] elements and writes [count, radix, run].
template <class T>
struct Butterflies {
  int radix;  // 8, 4, or a prime.
  int64_t count;
  int64_t run;
  const std::complex<T>* roots;  // Of unity, clockwise: there are `radix * count * root_step`.
  int64_t root_step;
};

// The rows that a transform takes side by side: element `k` of row `r` is at `k * kGroupOf<T> + r` of each plane.
template <class T>
inline constexpr int64_t kGroupOf = 64 / sizeof(T);

template <class T>
struct SparseRow {
  const int64_t* columns;
  const T* values;
  int64_t count;
  uint64_t last_column;  // Stands for any that is out of range.
};

template <class T>
struct NumericKernels {
  void (*butterflies)(const Butterflies<T>& pass, Planes<T> from, Planes<T> to);
  // Between a group of rows of real and imaginary parts in turn, and planes. Each gives how many of the `count` numbers
  // it moved, as it leaves those that fill no vector. `write_rows` leaves no negative zero in an imaginary part.
  int64_t (*read_rows)(const T* const* rows, int64_t count, T imaginary_factor, Planes<T> to);
  int64_t (*write_rows)(Planes<T> from, int64_t count, std::complex<T> factors, T* const* rows);
  // Between the terms of `run` real rows and those of their even and odd elements as complex rows of `half` terms. With
  // `m` the conjugate of the term at the other end, a term `z` becomes `z + m + direction * i * turn * (z - m)`, halved
  // if the direction is -1.
  void (*combine_ends)(Planes<T> data, int64_t half, int64_t run, const std::complex<T>* turns, T direction);
  // to[i] -= rows[k * stride + i] * factors[k], for each k below `depth` in turn.
  void (*subtract_rows)(T* to, int64_t count, const T* rows, int64_t stride, const T* factors, int64_t depth);
  // to[i] = the sum of rows[columns[k] * stride + i] * values[k], for each k in turn.
  void (*combine_rows)(T* to, int64_t count, const T* rows, int64_t stride, const SparseRow<T>& factors);
};

template <class T>
NumericKernels<T> numeric_kernels();
template <>
NumericKernels<float> numeric_kernels();
template <>
NumericKernels<double> numeric_kernels();

}  // namespace npu::simd
