#include "compiler/model/scaled_size.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace npu::model {
namespace {

using compiler::Size;

// With no greater terms, only a product that should be whole can be rounded across an integer.
constexpr int64_t kGreatestTerm = 1 << 14;

struct Fraction {
  int64_t above;
  int64_t below;
};

std::optional<Fraction> fraction_of(double factor) {
  for (int64_t below = 1; factor > 0 && below <= kGreatestTerm && factor * below <= kGreatestTerm; ++below) {
    const int64_t above = std::llround(factor * below);
    if (static_cast<double>(above) / below == factor) return Fraction{above, below};
  }
  return std::nullopt;
}

// Whether `times * below * factor` misses the whole number that it should be, as 90 * 0.7 does. Between two powers of
// two the error grows and the precision does not, so the answer changes once at most. Guards keep to its side of that.
bool misses(Size times, Fraction fraction, double factor, bool upwards) {
  const auto misses_at = [&](int64_t count) {
    return static_cast<double>(count * fraction.below) * factor != static_cast<double>(count * fraction.above);
  };
  if (times == 0) return false;
  // A power of two has the precision of the numbers above it when it is missed upwards, and else of those below.
  const int64_t shift = upwards ? 0 : 1;
  const auto power = static_cast<int64_t>(std::bit_floor<uint64_t>(times.example() * fraction.above - shift));
  const auto first_from = [&](int64_t whole) { return (whole + shift + fraction.above - 1) / fraction.above; };
  const int64_t first = first_from(power);
  const int64_t end = first_from(std::max<int64_t>(2 * power, 1));
  int64_t change = first;
  for (int64_t limit = end; change < limit;) {
    const int64_t middle = (change + limit) / 2;
    misses_at(middle) ? limit = middle : change = middle + 1;
  }
  return times >= first && times < end && times >= change;
}

}  // namespace

std::optional<Size> ScaledSize::rounded(bool upwards) const {
  const std::optional<Fraction> fraction = divisor > 1 ? Fraction{1, divisor} : fraction_of(factor);
  if (!fraction || size < 0) return std::nullopt;
  const auto [above, below] = *fraction;
  const Size exact = (size * above + (upwards ? below - 1 : 0)) / below;
  // An error of up to half a float64's least precision is always rounded away.
  const double error = divisor > 1 ? 0 : std::fma(factor, below, -above) / above;
  if ((upwards ? error : -error) < 0x1p-54 || size % below != 0) return exact;
  return misses(size / below, *fraction, factor, upwards) ? exact + (upwards ? 1 : -1) : exact;
}

}  // namespace npu::model
