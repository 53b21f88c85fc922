#include "tests/compiler/random_chips.h"

#include "tests/compiler/random_graph.h"

namespace npu::compiler {
namespace {

class RandomLayers : public TestGraph {
 public:
  explicit RandomLayers(int seed) : random_(seed) {}

  void add_large_layers() {
    Value x = input({up_to(3), up_to(24), up_to(14), up_to(40)});
    for (int64_t layer = up_to(4); layer > 0; --layer) {
      const int64_t kind = up_to(5);
      if (kind == 1) x = relu(convolve(x, weight({up_to(40), x.size(1), 3, 3})));
      if (kind == 2) x = x + convolve(x, weight({x.size(1), 1, 3, 3}), x.size(1).fixed());
      if (kind == 3) x = map(VectorOp::kTanh, {matmul(x, weight({x.size(3), up_to(150)}))});
      if (kind == 4) x = softmax(x, 3, false);
      if (kind != 5) continue;
      const Shape keys{x.size(0), 1, up_to(200), x.size(3)};
      x = attention(x, input(keys), input(keys), {}, {}, {.causal = up_to(2) == 1});
    }
    output(x);
  }

  void add_windows(bool in_bytes) {
    in_bytes_ = in_bytes;
    Value x = input({up_to(2), 2 * up_to(3), 8 + up_to(24), 4 + up_to(12)});
    for (int64_t layer = 1 + up_to(4); layer > 0; --layer) {
      const int64_t channels = x.size(1).fixed();
      const int64_t kind = up_to(6);
      if (kind <= 2) x = relu(convolved(x, 2 * up_to(8), kind, any_window(x)));
      if (kind == 3) x = convolved(x, channels, channels, any_window(x));
      if (kind == 4) {
        const isa::Window window = any_window(x);
        x = pool(up_to(2) == 1 ? PoolKind::kMax : PoolKind::kSum, x, window, results(x, 2, window.y),
                 results(x, 3, window.x));
      }
      if (kind < 5) continue;
      const Value wide = relu(convolved(x, 2 * channels, 1, {}));
      x = x + convolved(convolved(wide, 2 * channels, 2 * channels, {{3, 1, 1, 1}, {3, 1, 1, 1}}), channels, 1, {});
    }
    output(x);
  }

 private:
  int64_t up_to(int64_t most) { return 1 + static_cast<int64_t>(random_() % most); }

  static int64_t results(Value x, int64_t axis, const isa::WindowAxis& window) {
    return (x.size(axis).fixed() + 2 * window.padding - (window.size - 1) * window.dilation - 1) / window.stride + 1;
  }

  isa::Window any_window(Value x) {
    const auto along = [&](int64_t axis) {
      isa::WindowAxis window{up_to(4), up_to(3) == 1 ? up_to(3) : 1, 0, up_to(4) == 1 ? 2 : 1};
      window.padding = up_to(window.size / 2 + 1) - 1;
      return x.size(axis).fixed() > (window.size - 1) * window.dilation ? window : isa::WindowAxis{};
    };
    return {along(2), along(3)};
  }

  static Value dequantized(Value codes, double scale) {
    const auto everywhere = [&](double number) { return constant(codes.graph(), number, DType::kF32, codes.shape()); };
    return emit(codes.graph(), op::Dequantize{Dims(codes.rank())}, DType::kF32, codes.shape(),
                {codes, everywhere(scale), everywhere(0)});
  }

  Value convolved(Value x, int64_t outputs, int64_t groups, const isa::Window& window) {
    Value filters = weight({outputs, x.size(1) / groups, window.y.size, window.x.size});
    if (in_bytes_) {
      const auto codes = [](Value floats) { return convert(map(VectorOp::kTanh, {floats}) * 100.0, DType::kI8); };
      x = dequantized(codes(x), 0.01);
      filters = dequantized(codes(filters), 0.004);
    }
    const Value sums = convolution(x, filters, window, results(x, 2, window.y), results(x, 3, window.x), groups);
    return sums + weight({outputs, 1, 1});
  }

  std::mt19937 random_;
  bool in_bytes_ = false;
};

}  // namespace

int seed_count(int usual) {
  const char* wanted = std::getenv("NPU_TEST_SEEDS");
  return wanted != nullptr ? std::stoi(wanted) : usual;
}

Target random_target(int seed) {
  static const Target standard = load_target("default");
  std::mt19937 random(seed);
  const auto among = [&]<class T>(std::initializer_list<T> choices) {
    return choices.begin()[random() % choices.size()];
  };
  Target target = standard;
  target.cores = among({1, 2, 3});
  target.launch_seconds = among({0.0, 1e-7});
  target.instruction_cycles = among({0, 30});
  target.staging_bytes_per_second = among({0.0, 1e10});
  target.matrix.rows = among({4, 8, 24});
  target.matrix.columns = among({4, 8, 16});
  target.matrix.dataflow = static_cast<Target::Dataflow>(among({0, 1}));
  target.matrix.row_granule = among({1, 8});
  target.matrix.packs_taps = among({false, true});
  target.matrix.rates[static_cast<size_t>(DType::kF32)] = among({0.0, 0.5, 1.0, 2.0});
  target.matrix.accumulator_rows = among({0, 64});
  target.matrix.has_output_stage = among({false, true});
  target.matrix.has_line_buffer = among({false, true});
  target.matrix.depthwise_rate = among({0.0, 1.0});
  target.vector = {among({4, 32}), 4, among({1.0, 0.5}), among({1, 8}), among({0.0, 3.0})};
  target.sram = {among({4096, 16384, 32768, 65536, 262144}),
                 among({2048, 8192, 32768}),
                 among({0.0, 0.25, 1.0}),
                 among({false, true}),
                 static_cast<Target::Tiles>(among({0, 1, 2, 2})),
                 among({0.0, 16.0}),
                 among({0, 4}),
                 among({0, 1024})};
  target.dram.bytes_per_second = among({1e9, 8e9, 6e10});
  target.dram.latency_seconds = among({0.0, 1e-7});
  target.dram.burst_bytes = among({1, 64});
  return target;
}

Executable random_program(int seed) {
  const Names disabled{"use_winograd"};
  if (seed % 4 == 0) return RandomGraph(seed).compiled(disabled);
  RandomLayers layers(seed);
  seed % 4 == 1 ? layers.add_large_layers() : layers.add_windows(seed % 4 == 3);
  return layers.compiled(disabled);
}

}  // namespace npu::compiler
