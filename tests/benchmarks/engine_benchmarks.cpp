// The engines, through the driver, as fractions of what the host can do on as many threads. A host's speed drifts, so
// each iteration measures the reference and then the subject, and the fraction is the median of those pairs.
// `best_fraction` compares the best run of each, which shows what is left when other tenants of the cores are idle.
#include <benchmark/benchmark.h>

#include <chrono>
#include <functional>
#include <random>

#include "csrc/runtime/driver/driver.h"
#include "device_model/engines/host/simd/byte_kernels.h"
#include "device_model/engines/host/thread_pool.h"
#include "device_model/isa/codec.h"
#include "device_model/program/executable.h"
#include "tests/benchmarks/fma_peak.h"

namespace npu::benchmarks {
namespace {

using enum VectorOp;
constexpr DType kF32 = DType::kF32;
constexpr runtime::Stream kStream;

// One instruction on a device of its own.
class Subject {
 public:
  int threads() const { return driver_.config().threads; }

  // A new contiguous buffer of random numbers from `-bound` to `bound`. Other types take the bits of those floats.
  isa::Operand operand(const Dims& sizes, DType dtype = kF32, float bound = 1) {
    const int64_t size_bytes = element_count(sizes) * npu::size_bytes(dtype);
    const runtime::Address address = driver_.allocate(size_bytes, kStream);
    std::vector<float> values(1 << 18);
    for (float& value : values) value = bound == 0 ? 0 : std::uniform_real_distribution<float>(-bound, bound)(random_);
    const auto bytes = std::as_bytes(std::span(values));
    for (int64_t done = 0; done < size_bytes; done += std::ssize(bytes)) {
      driver_.upload(address + done, bytes.first(std::min(std::ssize(bytes), size_bytes - done)), kStream);
    }
    addresses_.push_back(address);
    program_.arguments.push_back({Argument::Kind::kWrite, size_bytes});
    return {std::ssize(addresses_) - 1, dtype, 0, sizes, contiguous_strides(sizes)};
  }

  // Packed matrices, laid out as the compiler lays them out.
  isa::Operand panels(Dims batch, int64_t depth, int64_t columns) {
    batch.insert(batch.end(), {ceil_div(columns, isa::kPanelColumns), isa::panel_rows(depth), isa::kPanelColumns});
    isa::Operand packed = operand(batch);
    packed.sizes[packed.rank() - 2] = depth;
    return packed;
  }

  void load(const isa::Instruction& instruction) {
    isa::encode(instruction, program_.words);
    executable_ = driver_.load({program_});
  }

  void launch(int64_t times) {
    while (times-- > 0) driver_.launch(*executable_, addresses_, kStream);
    driver_.synchronize_device(0);
  }

  // The device's byte copy is the C library's, with the range shared between the device's threads.
  void copy(const isa::Operand& out, const isa::Operand& source) {
    driver_.copy(addresses_[out.buffer], addresses_[source.buffer], source.end_bytes(), kStream);
    driver_.synchronize_device(0);
  }

 private:
  runtime::Driver driver_{runtime::Config::from_environment()};
  std::mt19937 random_;
  Program program_;
  std::vector<uint64_t> addresses_;
  std::shared_ptr<const runtime::LoadedExecutable> executable_;
};

// Does something, and returns how much work that was.
using Work = std::function<double()>;

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

void compare(benchmark::State& state, const std::string& unit, const std::string& reference_name, const Work& reference,
             const Work& subject, int threads) {
  const auto measure = [](const Work& work, std::vector<double>& rates) {
    const auto start = std::chrono::steady_clock::now();
    const double amount = work();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    rates.push_back(amount / elapsed.count() / 1e9);
    return elapsed.count();
  };
  reference();
  subject();
  std::vector<double> reference_rates;
  std::vector<double> subject_rates;
  std::vector<double> fractions;
  while (state.KeepRunning()) {
    measure(reference, reference_rates);
    state.SetIterationTime(measure(subject, subject_rates));
    fractions.push_back(subject_rates.back() / reference_rates.back());
  }
  state.counters[unit] = median(subject_rates);
  state.counters[reference_name + "_" + unit] = median(reference_rates);
  state.counters["fraction_of_" + reference_name] = median(fractions);
  state.counters["best_fraction"] = std::ranges::max(subject_rates) / std::ranges::max(reference_rates);
  state.SetLabel(std::string(simd::target_name()) + ", " + std::to_string(threads) + " threads");
}

// `run_at_peak` gives a count of operations, of which a multiply-add is two.
void compare_with_peak(benchmark::State& state, Subject& subject, int64_t multiply_adds,
                       const std::string& unit = "gflops",
                       const std::function<double(int64_t)>& run_at_peak = run_fma_chains) {
  ThreadPool pool(subject.threads());
  const auto peak = [&] {
    std::atomic<double> operations = 0;
    pool.run(int64_t{64} * pool.threads(), [&](int64_t) { operations += run_at_peak(200'000); });
    return operations.load();
  };
  // Small products are repeated, so that waking the device's threads is not what is measured.
  const int64_t times = ceil_div(int64_t{1'000'000'000} * subject.threads(), multiply_adds);
  const auto product = [&] {
    subject.launch(times);
    return 2.0 * static_cast<double>(times * multiply_adds);
  };
  compare(state, unit, "peak", peak, product, subject.threads());
}

const isa::VectorProgram kStoreProduct{{kProduct, kF32}, {kStore, kF32, {0}}};

void gemm(benchmark::State& state) {
  const int64_t rows = state.range(0);
  const int64_t columns = state.range(1);
  const int64_t depth = state.range(2);
  Subject subject;
  subject.load(isa::Matmul{.a = subject.operand({rows, depth}),
                           .packed_b = subject.panels({}, depth, columns),
                           .outputs = {subject.operand({rows, columns})},
                           .epilogue = kStoreProduct});
  compare_with_peak(state, subject, rows * columns * depth);
}

void convolution_3x3(benchmark::State& state) {
  const int64_t images = state.range(0);
  const int64_t side = state.range(1);
  const int64_t channels = state.range(2);
  constexpr isa::WindowAxis kAxis{.size = 3, .padding = 1};
  Subject subject;
  subject.load(isa::Convolution{.image = subject.operand({images, side, side, channels}),
                                .weights = subject.panels({1}, 9 * channels, channels),
                                .outputs = {subject.operand({1, images * side * side, channels})},
                                .epilogue = kStoreProduct,
                                .window = {kAxis, kAxis},
                                .out_height = side,
                                .out_width = side});
  compare_with_peak(state, subject, images * side * side * 9 * channels * channels);
}

// From bytes to bytes, with a scale and a bias for each column, as a quantised layer has. The peak is that of the
// host's dot product of bytes.
void integer_layer(benchmark::State& state, const Dims& image, const isa::WindowAxis& axis, int64_t columns) {
  const simd::ByteKernels& kernels = simd::byte_kernels();
  if (kernels.needs == HostFeature::kNone) {
    return state.SkipWithError("The host has no dot product of bytes.");
  }
  Subject subject;
  const int64_t depth = axis.size * axis.size * image[3];
  const int64_t panels = ceil_div(columns, isa::kPanelColumns);
  const Dims sizes{1, image[0] * image[1] * image[2], columns};
  const auto by_column = [&] { return isa::Operand{subject.operand({columns}).buffer, kF32, 0, sizes, {0, 0, 1}}; };
  const auto constant = [](float value) { return isa::Step{kConstant, kF32, {}, to_immediate(value, kF32)}; };
  subject.load(isa::IntegerConvolution{.image = subject.operand(image, DType::kU8),
                                       .weights = subject.operand({1, panels, ceil_div(depth, 4), 64}, DType::kI8),
                                       .zeros = subject.operand({1, panels, 16}, DType::kI32, 0),
                                       .totals = subject.operand({1, panels, 16}, DType::kI32),
                                       .outputs = {subject.operand(sizes, DType::kU8)},
                                       .inputs = {by_column(), by_column()},
                                       .epilogue = {{kProduct, DType::kI32},
                                                    {kConvert, kF32, {0}},
                                                    {kLoad, kF32, {}, 0},
                                                    {kMul, kF32, {1, 2}},
                                                    {kLoad, kF32, {}, 1},
                                                    {kAdd, kF32, {3, 4}},
                                                    constant(1e-3F),
                                                    {kMul, kF32, {5, 6}},
                                                    {kRound, kF32, {7}},
                                                    constant(0),
                                                    {kMax, kF32, {8, 9}},
                                                    constant(255),
                                                    {kMin, kF32, {10, 11}},
                                                    {kConvert, DType::kU8, {12}},
                                                    {kStore, DType::kU8, {13}}},
                                       .window = {axis, axis},
                                       .out_height = image[1],
                                       .out_width = image[2]});
  compare_with_peak(state, subject, element_count(sizes) * depth, "gops",
                    [&](int64_t rounds) { return 2 * kernels.run_at_peak(rounds); });
}

void int8_gemm(benchmark::State& state) {
  integer_layer(state, {state.range(0), 1, 1, state.range(2)}, {}, state.range(1));
}

void int8_convolution_3x3(benchmark::State& state) {
  integer_layer(state, {state.range(0), state.range(1), state.range(1), state.range(2)}, {.size = 3, .padding = 1},
                state.range(2));
}

// min(max(x * 1.5 + 0.25, 0) * x, 6). Bandwidth counts the bytes read and the bytes written.
void elementwise_chain(benchmark::State& state) {
  Subject subject;
  const isa::Operand source = subject.operand({(state.range(0) << 20) / 4});
  const isa::Operand out = subject.operand(source.sizes);
  const auto constant = [](float value) { return isa::Step{kConstant, kF32, {}, to_immediate(value, kF32)}; };
  subject.load(isa::Vector{{out},
                           {source},
                           {{kLoad, kF32},
                            constant(1.5F),
                            {kMul, kF32, {0, 1}},
                            constant(0.25F),
                            {kAdd, kF32, {2, 3}},
                            constant(0),
                            {kMax, kF32, {4, 5}},
                            {kMul, kF32, {6, 0}},
                            constant(6),
                            {kMin, kF32, {7, 8}},
                            {kStore, kF32, {9}}}});
  const double moved_bytes = 2.0 * static_cast<double>(source.end_bytes());
  const auto copy = [&] {
    subject.copy(out, source);
    return moved_bytes;
  };
  const auto chain = [&] {
    subject.launch(1);
    return moved_bytes;
  };
  compare(state, "gb_per_second", "memcpy", copy, chain, subject.threads());
}

void in_pairs(benchmark::internal::Benchmark* benchmark) {
  benchmark->Iterations(61)->UseManualTime()->Unit(benchmark::kMillisecond);
}

BENCHMARK(gemm)->ArgNames({"m", "n", "k"})->Args({2048, 2048, 2048})->Args({512, 1536, 384})->Apply(in_pairs);
BENCHMARK(convolution_3x3)
    ->ArgNames({"batch", "side", "channels"})
    ->Args({1, 56, 256})
    ->Args({8, 28, 128})
    ->Apply(in_pairs);
BENCHMARK(int8_gemm)->ArgNames({"m", "n", "k"})->Args({2048, 2048, 2048})->Args({512, 1536, 384})->Apply(in_pairs);
BENCHMARK(int8_convolution_3x3)
    ->ArgNames({"batch", "side", "channels"})
    ->Args({1, 56, 256})
    ->Args({8, 28, 128})
    ->Apply(in_pairs);
BENCHMARK(elementwise_chain)->ArgName("mib")->Arg(256)->Apply(in_pairs);

}  // namespace
}  // namespace npu::benchmarks
