#include "device_model/engines/numeric/fourier_plan.h"

#include <algorithm>
#include <bit>
#include <numbers>

namespace npu {
namespace {

// None if the length has a factor that is too large.
std::vector<int> radices_of(int64_t length) {
  std::vector<int> radices;
  for (; length % 8 == 0 && length % 32 != 16; length /= 8) radices.push_back(8);
  for (; length % 4 == 0; length /= 4) radices.push_back(4);
  for (int radix = 2; radix <= simd::kGreatestRadix; ++radix) {
    for (; length % radix == 0; length /= radix) radices.push_back(radix);
  }
  return length == 1 ? radices : std::vector<int>();
}

template <class T>
void multiply(simd::Planes<T> data, const std::vector<std::complex<T>>& factors, int64_t rows) {
  for (int64_t k = 0; k < std::ssize(factors); ++k) {
    const std::complex<T> factor = factors[k];
    for (int64_t at = k * rows; at < (k + 1) * rows; ++at) {
      const T real = data.real[at];
      data.real[at] = real * factor.real() - data.imaginary[at] * factor.imag();
      data.imaginary[at] = real * factor.imag() + data.imaginary[at] * factor.real();
    }
  }
}

}  // namespace

std::complex<double> root_of_unity(int64_t step, int64_t steps) {
  const int64_t quarters = (8 * step + steps) / (2 * steps);
  const double angle =
      std::numbers::pi / 2 * static_cast<double>(4 * step - quarters * steps) / static_cast<double>(steps);
  std::complex<double> root(std::cos(angle), -std::sin(angle));
  for (int64_t turn = 0; turn < quarters; ++turn) root = {root.imag(), -root.real()};
  return root;
}

template <class T>
FourierPlan<T>::FourierPlan(int64_t length) : length_(length), radices_(radices_of(length)) {
  const bool is_smooth = length == 1 || !radices_.empty();
  const int64_t size = is_smooth ? length : static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * length - 1));
  roots_.reserve(size);
  for (int64_t step = 0; step < size; ++step) roots_.emplace_back(root_of_unity(step, size));
  if (is_smooth) return;
  radices_ = radices_of(size);
  std::vector<double> memory(4 * size);
  const simd::Planes<double> filter{memory.data(), memory.data() + size};
  for (int64_t k = 0; k < length; ++k) {
    const std::complex<double> chirp = root_of_unity(k * k % (2 * length), 2 * length);
    chirp_.emplace_back(chirp);
    for (const int64_t at : {k, (size - k) % size}) {
      filter.real[at] = chirp.real() / static_cast<double>(size);
      filter.imaginary[at] = -chirp.imag() / static_cast<double>(size);
    }
  }
  const auto response = FourierPlan<double>(size).run(filter, {&memory[2 * size], &memory[3 * size]}, 1);
  for (int64_t k = 0; k < size; ++k) response_.emplace_back(response.real[k], response.imaginary[k]);
}

template <class T>
void FourierPlan<T>::run_passes(simd::Planes<T>& data, simd::Planes<T>& spare, int64_t rows) const {
  int64_t done = 1;
  for (const int radix : radices_) {
    kernels_.butterflies({radix, room() / done / radix, done * rows, roots_.data(), done}, data, spare);
    std::swap(data, spare);
    done *= radix;
  }
}

template <class T>
simd::Planes<T> FourierPlan<T>::run(simd::Planes<T> data, simd::Planes<T> spare, int64_t rows) const {
  if (chirp_.empty()) {
    run_passes(data, spare, rows);
    return data;
  }
  multiply(data, chirp_, rows);
  for (T* part : {data.real, data.imaginary}) std::fill(part + length_ * rows, part + room() * rows, 0);
  run_passes(data, spare, rows);
  multiply(data, response_, rows);
  // Swapping the parts, before and after, turns the transform into its inverse.
  std::swap(data.real, data.imaginary);
  run_passes(data, spare, rows);
  std::swap(data.real, data.imaginary);
  multiply(data, chirp_, rows);
  return data;
}

template class FourierPlan<float>;
template class FourierPlan<double>;

}  // namespace npu
