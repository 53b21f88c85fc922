// The commonest of the ops that are defined as the C library's f64 function, rounded once to f32.
//
// Each is first estimated in vectors of f64, by a Taylor series. If all values within the estimate's error round to one
// float, the library's does too. If not, or if the estimate is NaN, the library is called. So the bits are its own.
#include "device_model/engines/host/simd/libm_kernels.h"

#include "device_model/engines/host/element_functions.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device_model/engines/host/simd/libm_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "device_model/engines/host/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {
#if HWY_NATIVE_FMA && HWY_TARGET != HWY_SCALAR
namespace {

using Doubles = hn::Repartition<double, D>;
using Words = hn::RebindToUnsigned<Doubles>;
using Narrow = hn::Rebind<float, Doubles>;
using Wide = hn::Vec<Doubles>;
constexpr int64_t kWideLanes = kLanes / 2;

// No estimate is further than this from the true value, as a share of it.
constexpr double kEstimateError = 0x1p-37;
// Adding this rounds a small number to an integer n, and leaves n + 1023 in the low bits of the sum.
constexpr double kWideRounder = 0x1.8p52 + 1023;

HWY_INLINE Wide wide(double value) { return hn::Set(Doubles(), value); }
HWY_INLINE Wide nan_unless(hn::Mask<Doubles> holds, Wide value) { return hn::IfThenElse(holds, value, wide(NAN)); }
HWY_INLINE Wide keeping_zero(Wide x, Wide result) { return hn::IfThenElse(hn::Eq(x, wide(0)), x, result); }

constexpr double inverse_factorial(int n) { return n == 0 ? 1 : inverse_factorial(n - 1) / n; }
constexpr double exp_term(int power) { return inverse_factorial(power + 1); }
constexpr double sin_term(int power) { return (power % 2 == 0 ? 1 : -1) * inverse_factorial(2 * power + 1); }
constexpr double atanh_term(int power) { return 1.0 / (2 * power + 1); }

template <double (*Term)(int), int Last, int Step, int Power>
HWY_INLINE Wide horner(Wide x) {
  constexpr double kTerm = Term(Power);
  if constexpr (Power + Step > Last) {
    return wide(kTerm);
  } else {
    return hn::MulAdd(horner<Term, Last, Step, Power + Step>(x), x, wide(kTerm));
  }
}

// The even and the odd powers are two short chains, which run side by side.
template <double (*Term)(int), int Last>
HWY_INLINE Wide series(Wide x) {
  const Wide square = hn::Mul(x, x);
  return hn::MulAdd(horner<Term, Last, 2, 1>(square), x, horner<Term, Last, 2, 0>(square));
}

// exp(x) - less. Past the bounds, its float changes no more.
HWY_INLINE Wide exp_less(Wide x, double less) {
  x = hn::IfThenElse(hn::Gt(hn::Abs(x), wide(120)), hn::CopySignToAbs(wide(120), x), x);
  const Wide rounded = hn::MulAdd(x, wide(std::numbers::log2e), wide(kWideRounder));
  const Wide rest = hn::MulAdd(hn::Sub(rounded, wide(kWideRounder)), wide(-std::numbers::ln2), x);
  const Wide power = hn::BitCast(Doubles(), hn::ShiftLeft<52>(hn::BitCast(Words(), rounded)));
  return hn::MulAdd(hn::Mul(power, rest), series<exp_term, 10>(rest), hn::Sub(power, wide(less)));
}

// `excess` is x - 1, which the caller may know better.
HWY_INLINE Wide logarithm(Wide x, Wide excess) {
  // x is 2^n times a fraction from sqrt(1/2) to sqrt(2).
  const auto bits = hn::BitCast(Words(), x);
  const auto biased = hn::ShiftRight<52>(hn::BitCast(Words(), hn::Mul(x, wide(std::numbers::sqrt2))));
  const Wide n = hn::Sub(hn::Or(hn::BitCast(Doubles(), biased), wide(0x1p52)), wide(0x1p52 + 1023));
  const Wide fraction =
      hn::BitCast(Doubles(), hn::Add(hn::Sub(bits, hn::ShiftLeft<52>(biased)), hn::BitCast(Words(), wide(1))));
  excess = hn::IfThenElse(hn::Eq(n, wide(0)), excess, hn::Sub(fraction, wide(1)));
  // log(1 + e) is 2 atanh(e / (2 + e)).
  const Wide ratio = hn::Div(excess, hn::Add(excess, wide(2)));
  const Wide result = hn::MulAdd(hn::Add(ratio, ratio), series<atanh_term, 8>(hn::Mul(ratio, ratio)),
                                 hn::Mul(n, wide(std::numbers::ln2)));
  return nan_unless(hn::And(hn::Gt(x, wide(0)), hn::Lt(x, wide(INFINITY))), result);
}
HWY_INLINE Wide logarithm(Wide x) { return logarithm(x, hn::Sub(x, wide(1))); }

// sin(x + turn * pi)
HWY_INLINE Wide sine(Wide x, double turn) {
  constexpr double kRestOfPi = 1.2246467991473532e-16;
  const Wide rounded = hn::Add(hn::MulAdd(x, wide(std::numbers::inv_pi), wide(turn)), wide(0x1.8p52));
  const Wide n = hn::Sub(hn::Sub(rounded, wide(0x1.8p52)), wide(turn));
  const Wide rest = hn::MulAdd(n, wide(-kRestOfPi), hn::MulAdd(n, wide(-std::numbers::pi), x));
  const Wide sign = hn::BitCast(Doubles(), hn::ShiftLeft<63>(hn::BitCast(Words(), rounded)));
  const Wide result = hn::Mul(hn::Xor(rest, sign), series<sin_term, 8>(hn::Mul(rest, rest)));
  return nan_unless(hn::Lt(hn::Abs(x), wide(0x1p24)), result);
}

template <VectorOp Op>
HWY_INLINE Wide estimate(Wide a, Wide b) {
  using enum VectorOp;
  if constexpr (Op == kExpm1) return keeping_zero(a, exp_less(a, 1));
  if constexpr (Op == kLog) return logarithm(a);
  if constexpr (Op == kLog1P) return keeping_zero(a, logarithm(hn::Add(a, wide(1)), a));
  if constexpr (Op == kLog2) return hn::Mul(logarithm(a), wide(std::numbers::log2e));
  if constexpr (Op == kLog10) return hn::Mul(logarithm(a), wide(std::numbers::log10e));
  if constexpr (Op == kSin) return keeping_zero(a, sine(a, 0));
  if constexpr (Op == kCos) return sine(a, 0.5);
  if constexpr (Op == kPow) return exp_less(hn::Mul(logarithm(a), b), 0);
}

template <VectorOp Op>
void estimated(const Tile* arguments, const Tile& out, int64_t rows, int64_t columns) {
  const Tile a = arguments[0];
  const Tile b = arguments[arity(Op) - 1];
  for (int64_t row = 0; row < rows; ++row) {
    const float* const from_a = a.row<float>(row);
    const float* const from_b = b.row<float>(row);
    float* const to = out.row<float>(row);
    const auto call_library = [&](int64_t column) NPU_INLINED {
      return apply<Op>(from_a[column * a.column_stride], from_b[column * b.column_stride]);
    };
    int64_t column = 0;
    const auto load = [&](const float* from, int64_t stride) NPU_INLINED {
      return hn::PromoteTo(Doubles(), stride == 0 ? hn::Set(Narrow(), *from) : hn::LoadU(Narrow(), from + column));
    };
    for (; column + kWideLanes <= columns; column += kWideLanes) {
      const Wide value = estimate<Op>(load(from_a, a.column_stride), load(from_b, b.column_stride));
      const auto low = hn::DemoteTo(Narrow(), hn::Mul(value, wide(1 - kEstimateError)));
      const auto high = hn::DemoteTo(Narrow(), hn::Mul(value, wide(1 + kEstimateError)));
      if (HWY_LIKELY(hn::AllTrue(Narrow(), hn::Eq(low, high)))) {
        hn::StoreU(low, Narrow(), to + column);
        continue;
      }
      for (int64_t at = column; at < column + kWideLanes; ++at) to[at] = call_library(at);
    }
    for (; column < columns; ++column) to[column] = call_library(column);
  }
}

template <VectorOp... Ops>
TileRoutine estimated_among(VectorOp op) {
  TileRoutine found = nullptr;
  ((found = op == Ops ? estimated<Ops> : found), ...);
  return found;
}

}  // namespace

TileRoutine get_libm_routine(VectorOp op) {
  using enum VectorOp;
  return estimated_among<kExpm1, kLog, kLog1P, kLog2, kLog10, kSin, kCos, kPow>(op);
}
#else
TileRoutine get_libm_routine(VectorOp /*op*/) { return nullptr; }
#endif

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npu::simd {

HWY_EXPORT(get_libm_routine);
TileRoutine libm_routine(VectorOp op) { return HWY_DYNAMIC_DISPATCH(get_libm_routine)(op); }

}  // namespace npu::simd
#endif
