// The numerical promises of the ISA table: the error of each approximated function, and the rounding of conversions.
#include <numbers>

#include "device_model/engines/host/vector_routines.h"
#include "tests/device_model/approximations.gen.h"
#include "tests/device_model/workbench.h"

namespace npu::testing {
namespace {

struct Tuned {
  VectorOp op;
  double (*exact)(double);
};

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

// The functions that have f32 kernels of their own. Their true values in f64 are quick enough for a dense sweep.
constexpr Tuned kTuned[] = {
    {VectorOp::kExp, std::exp},
    {VectorOp::kTanh, std::tanh},
    {VectorOp::kErf, std::erf},
    {VectorOp::kSigmoid, logistic},
    {VectorOp::kSilu, [](double x) { return x * logistic(x); }},
    {VectorOp::kGelu, [](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }},
    {VectorOp::kGeluTanh,
     [](double x) { return x * logistic(2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)); }},
};

template <class T>
std::vector<T> computed(VectorOp op, std::vector<T> values) {
  const Tile tile = tile_of(values.data(), 0);
  find_routine(op, sizeof(T) == 4 ? DType::kF32 : DType::kF64)(&tile, tile, 1, std::ssize(values));
  return values;
}

std::vector<float> floats_between(uint64_t first, uint64_t end, uint64_t step) {
  std::vector<float> values;
  for (uint64_t bits = first; bits < end; bits += step) values.push_back(float_of(bits));
  return values;
}

// Tries every `step`th f32.
void check_bounds(uint64_t step) {
  const uint64_t chunk = step << 12;
  for (const Tuned& tuned : kTuned) {
    const ErrorBound bound = find_approximation(tuned.op)->f32;
    double worst_ulps = 0;
    for (uint64_t first = 0; first <= UINT32_MAX; first += chunk) {
      const std::vector<float> inputs = floats_between(first, std::min(first + chunk, uint64_t{1} << 32), step);
      const std::vector<float> results = computed(tuned.op, inputs);
      for (size_t index = 0; index < inputs.size(); ++index) {
        const double exact = tuned.exact(inputs[index]);
        const float result = results[index];
        if (result == static_cast<float>(exact) || (std::isnan(result) && std::isnan(exact))) continue;
        const double error = std::fabs(result - exact);
        if (error <= bound.absolute) continue;
        const double ulps = error / std::ldexp(1.0, std::max(std::ilogb(exact), -126) - 23);
        if (!(ulps <= bound.ulps))
          FAIL() << name_of(tuned.op) << '(' << inputs[index] << ") is off by " << ulps << " ULP";
        worst_ulps = std::max(worst_ulps, ulps);
      }
    }
    ::testing::Test::RecordProperty(name_of(tuned.op), std::to_string(worst_ulps));
  }
}

// Of both signs: every magnitude that the type has, many from 2^-8 to 2^8, and those near 1 and the special ones.
template <class T>
std::vector<T> sweep_arguments() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> values{0, 0.5, 1, 2, 3, Limits::max(), Limits::infinity(), Limits::quiet_NaN()};
  std::mt19937_64 random(1);
  const auto add = [&](int exponent) {
    values.push_back(static_cast<T>(std::ldexp(1 + static_cast<double>(random() >> 11) * 0x1p-53, exponent)));
  };
  const int stride = Limits::max_exponent / 128;
  for (int exponent = Limits::min_exponent - Limits::digits; exponent < Limits::max_exponent; exponent += stride)
    add(exponent);
  for (int count = 0; count < 900; ++count) add(count % 18 - 8);
  for (int bit = 2; bit < Limits::digits; ++bit)
    values.insert(values.end(), {1 - std::ldexp(T{1}, -bit), 1 + std::ldexp(T{1}, -bit)});
  for (size_t index = values.size(); index-- > 0;) values.push_back(-values[index]);
  return values;
}

template <class T>
void check_against_true_values(const Approximation& function, DType dtype) {
  const auto check = [&](T a, T b) {
    T result = 0;
    const std::array arguments{tile_of(&a, 0), tile_of(&b, 0)};
    find_routine(function.op, dtype)(arguments.data(), tile_of(&result, 0), 1, 1);
    return is_within_bound(function, dtype, a, b, result);
  };
  const std::vector<T> values = sweep_arguments<T>();
  for (size_t index = 0; index < values.size(); ++index) {
    const T value = values[index];
    ASSERT_TRUE(check(value, values[index * 7919 % values.size()]));
    if (arity(function.op) == 1) continue;
    const T plain = std::array<T, 5>{2, 3, 1.25, 7.5, -2.25}[index % 5];
    ASSERT_TRUE(check(value, plain));
    ASSERT_TRUE(check(plain, value));
  }
}

TEST(Accuracy, EveryFunctionIsWithinItsBoundOfTheTrueValue) {
  for (const Approximation& function : kApproximations) {
    if (accepts(function.op, kF32)) check_against_true_values<float>(function, kF32);
    if (accepts(function.op, kF64)) check_against_true_values<double>(function, kF64);
  }
}

TEST(Accuracy, ABoundRefusesWhatIsJustOutsideIt) {
  const Approximation& logarithm = *find_approximation(kLog);
  const float near = std::log(3.0);
  EXPECT_TRUE(is_within_bound(logarithm, kF32, 3, 0, near));
  EXPECT_FALSE(is_within_bound(logarithm, kF32, 3, 0, std::nextafter(near, 2.0F)));
  EXPECT_FALSE(is_within_bound(logarithm, kF64, 3, 0, std::log(3.0) * (1 + 1e-14)));
  EXPECT_FALSE(is_within_bound(logarithm, kF64, 3, 0, NAN));
  EXPECT_FALSE(is_within_bound(logarithm, kF64, -3, 0, 1));
  EXPECT_FALSE(is_within_bound(logarithm, kF64, 0, 0, -1e308));
}

TEST(Accuracy, ApproximationsStayWithinTheirStatedBounds) { check_bounds(1021); }

// Disabled because it takes minutes. Run it with --gtest_also_run_disabled_tests after changing a coefficient.
TEST(Accuracy, DISABLED_ApproximationsStayWithinTheirStatedBoundsOnEveryFloat) { check_bounds(1); }

TEST(Accuracy, ApproximationsGiveTheSameBitsOnEveryTarget) {
  const std::vector<float> inputs = floats_between(0, uint64_t{1} << 32, 40009);
  for (const Tuned& tuned : kTuned) {
    const std::vector<float> best = computed(tuned.op, inputs);
    for_each_target([&] {
      const std::vector<float> results = computed(tuned.op, inputs);
      for (size_t index = 0; index < inputs.size(); ++index) {
        if (std::isnan(best[index]) && std::isnan(results[index])) continue;
        ASSERT_EQ(bits_of(results[index]), bits_of(best[index])) << name_of(tuned.op) << ' ' << inputs[index];
      }
    });
  }
}

TEST(Accuracy, ApproximationsAreExactAtZerosInfinitiesAndNan) {
  const std::vector<float> inputs{0.0F, -0.0F, INFINITY, -INFINITY, NAN, 3e38F, -3e38F};
  for (const Tuned& tuned : kTuned) {
    for_each_target([&] {
      const std::vector<float> results = computed(tuned.op, inputs);
      for (size_t index = 0; index < inputs.size(); ++index) {
        const auto exact = static_cast<float>(tuned.exact(inputs[index]));
        EXPECT_TRUE(std::isnan(exact) ? std::isnan(results[index]) : bits_of(results[index]) == bits_of(exact))
            << name_of(tuned.op) << '(' << inputs[index] << ") is " << results[index];
      }
    });
  }
}

// The functions that are estimated in vectors, and must still have the C library's bits.
constexpr Tuned kEstimated[] = {{kExpm1, std::expm1}, {kLog, std::log}, {kLog1P, std::log1p}, {kLog2, std::log2},
                                {kLog10, std::log10}, {kSin, std::sin}, {kCos, std::cos}};

bool is_rounding_of(float result, double exact) {
  return std::isnan(exact) ? std::isnan(result) : bits_of(result) == bits_of(static_cast<float>(exact));
}

void check_estimates(const std::vector<float>& inputs) {
  for (const Tuned& function : kEstimated) {
    const std::vector<float> results = computed(function.op, inputs);
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (is_rounding_of(results[index], function.exact(inputs[index]))) continue;
      FAIL() << name_of(function.op) << '(' << std::hexfloat << inputs[index] << ") is " << results[index];
    }
  }
}

TEST(Accuracy, EstimatesHaveTheBitsOfTheCLibrary) {
  std::vector<float> inputs = floats_between(0, uint64_t{1} << 32, 20011);
  // A vector of one value, since one doubtful lane sends them all to the library.
  for (const float value : sweep_arguments<float>()) inputs.insert(inputs.begin(), 8, value);
  for (int turn = 1; turn < 3000; ++turn) inputs.push_back(static_cast<float>(std::numbers::pi / 2 * turn * turn));
  for_each_target([&] { check_estimates(inputs); });
}

// Disabled because it takes minutes. Run it with --gtest_also_run_disabled_tests after changing an estimate.
TEST(Accuracy, DISABLED_EstimatesHaveTheBitsOfTheCLibraryOnEveryFloat) {
  for (uint64_t first = 0; first <= UINT32_MAX && !HasFailure(); first += 4096) {
    check_estimates(floats_between(first, first + 4096, 1));
  }
}

TEST(Accuracy, PowersHaveTheBitsOfTheCLibrary) {
  std::vector<float> bases = sweep_arguments<float>();
  std::ranges::sort(bases, {}, bits_of);
  std::vector<float> results(bases.size());
  for_each_target([&] {
    for (size_t index = 0; index < bases.size(); index += index < 8 ? 1 : 37) {
      for (const float exponent : {bases[index], bases[bases.size() - 1 - index]}) {
        const std::array arguments{tile_of(bases.data(), 0), tile_of(&exponent, 0, 0)};
        find_routine(kPow, kF32)(arguments.data(), tile_of(results.data(), 0), 1, std::ssize(bases));
        ASSERT_TRUE(std::ranges::equal(results, bases, [&](float result, double base) {
          return is_rounding_of(result, std::pow(base, double{exponent}));
        })) << exponent;
      }
    }
  });
}

TEST(Accuracy, DoublesAreNotComputedAsFloats) {
  const std::vector<double> inputs{-7.3, -1.1, -1e-9, 0.3, 2.9, 30.1};
  for (const Tuned& tuned : kTuned) {
    const std::vector<double> results = computed(tuned.op, inputs);
    for (size_t index = 0; index < inputs.size(); ++index) {
      EXPECT_NEAR(results[index] / tuned.exact(inputs[index]), 1, 1e-13) << name_of(tuned.op);
    }
  }
}

// Checks each finite value of the format, and the floats at and on both sides of each midpoint between two of them.
void check_half_format(DType dtype, int fraction_bits, int bias) {
  const uint64_t infinity = uint64_t{2 * bias + 1U} << fraction_bits;
  const auto magnitude = [&](uint64_t bits) {
    const auto exponent = static_cast<int>(bits >> fraction_bits);
    const uint64_t significand = bits % (1 << fraction_bits) + (exponent > 0 ? 1 << fraction_bits : 0);
    return std::ldexp(static_cast<double>(significand), std::max(exponent, 1) - bias - fraction_bits);
  };
  for (const uint64_t sign : {0, 0x8000}) {
    const float direction = sign == 0 ? 1 : -1;
    const auto narrowed = [&](float value) { return to_immediate(direction * value, dtype) ^ sign; };
    for (uint64_t bits = 0; bits < infinity; ++bits) {
      const auto value = static_cast<float>(magnitude(bits));
      const auto midpoint = static_cast<float>((magnitude(bits) + magnitude(bits + 1)) / 2);
      ASSERT_EQ(bits_of(from_immediate<float>(sign | bits, dtype)), bits_of(direction * value));
      ASSERT_EQ(narrowed(value), bits);
      ASSERT_EQ(narrowed(std::nextafter(midpoint, 0.0F)), bits);
      ASSERT_EQ(narrowed(midpoint), bits + bits % 2);
      ASSERT_EQ(narrowed(std::nextafter(midpoint, INFINITY)), bits + 1);
    }
    EXPECT_EQ(from_immediate<float>(sign | infinity, dtype), direction * INFINITY);
    EXPECT_EQ(narrowed(INFINITY), infinity);
    for (uint64_t bits = infinity + 1; bits < 0x8000; ++bits) {
      ASSERT_TRUE(std::isnan(from_immediate<float>(sign | bits, dtype)));
    }
  }
  for (const uint64_t nan : {0x7F800001U, 0x7FFFFFFFU, 0xFFFFFFFFU}) {
    EXPECT_GT(to_immediate(float_of(nan), dtype) & 0x7FFF, infinity);
  }
}

TEST(Conversion, EveryF16WidensExactlyAndIsRoundedToNearestEven) { check_half_format(DType::kF16, 10, 15); }
TEST(Conversion, EveryBf16WidensExactlyAndIsRoundedToNearestEven) { check_half_format(DType::kBf16, 7, 127); }

TEST(Conversion, FloatsTruncateAndIntegersWrap) {
  EXPECT_EQ(convert<int32_t>(-2.9F), -2);
  EXPECT_EQ(convert<uint8_t>(-1.5), 255);
  EXPECT_EQ(convert<int8_t>(int64_t{200}), -56);
  EXPECT_EQ(convert<int32_t>(3e9), INT32_MIN);
  EXPECT_EQ(convert<int64_t>(NAN), INT64_MIN);
  EXPECT_EQ(convert<Bool>(NAN).byte, 1);
  EXPECT_EQ(convert<Bool>(-0.0).byte, 0);
  EXPECT_EQ(convert<Bool>(int64_t{256}).byte, 1);
}

}  // namespace
}  // namespace npu::testing
