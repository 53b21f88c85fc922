#include "tests/compiler/test_graph.h"

namespace npu::compiler {
namespace {

// Attention as PyTorch traces it, with batched matmuls of rank 3 around scores of rank 4.
class HandWritten : public TestGraph {
 public:
  explicit HandWritten(int64_t length = 9) : length_(length) {}

  void build(const std::function<Value(Value)>& weigh) {
    const Value query = input({6, length_, 8});
    const Value scores = reshape(matmul(query, transpose(input({6, length_, 8}), 1, 2)), {2, 3, length_, length_});
    const Value weights = reshape(weigh(scores), {6, length_, length_});
    output(matmul(weights, input({6, length_, 5})));
  }
  Value flags() { return map(VectorOp::kLt, {input({2, 1, 1, length_}), constant(graph, 0.3, DType::kF32)}); }
  bool is_fused() const { return std::ranges::count(instruction_names(), "attention") == 1; }

 private:
  int64_t length_;
};

TEST(FuseAttention, TakesEveryOrderOfMasksAfterAScale) {
  using Weigh = std::function<Value(HandWritten&, Value)>;
  const std::vector<Weigh> forms{
      [](HandWritten&, Value s) { return s; },
      [](HandWritten&, Value s) { return s / 3.0; },
      [](HandWritten& t, Value s) { return t.input({9, 9}) + 0.5 * s; },
      [](HandWritten& t, Value s) { return s * 0.5 + t.input({3, 9, 9}) + t.input({2, 1, 1, 9}); },
      [](HandWritten& t, Value s) { return select(t.flags(), s, constant_like(s, -2)) + t.input({9, 1}); },
      [](HandWritten& t, Value s) { return select(t.flags(), constant_like(s, -2), s + t.input({9, 9})); },
      [](HandWritten& t, Value s) { return select(t.flags(), s, constant_like(s, -INFINITY)); },
  };
  for (const Weigh& form : forms) {
    HandWritten test;
    test.build([&](Value scores) { return softmax(form(test, scores), 3); });
    EXPECT_TRUE(test.is_fused()) << &form - forms.data();
    EXPECT_EQ(std::ranges::count(test.instruction_names(), "matmul"), 0);
    test.expect_close_to_unoptimised();
  }
}

TEST(FuseAttention, AHiddenRowIsZeroOrNanAsItsSoftmaxSays) {
  for (const bool zero : {false, true}) {
    HandWritten test;
    test.build([&](Value scores) { return softmax(scores + -INFINITY, 3, zero); });
    ASSERT_TRUE(test.is_fused());
    EXPECT_EQ(std::isnan(test.run()[0][0]), !zero);
    test.expect_close_to_unoptimised();
  }
}

TEST(FuseAttention, LeavesWhatOnlyLooksLikeAttention) {
  using Weigh = std::function<Value(HandWritten&, Value)>;
  const std::vector<Weigh> forms{
      [](HandWritten&, Value s) { return softmax(s, 2); },
      [](HandWritten&, Value s) { return transpose(softmax(s, 3), 2, 3); },
      [](HandWritten&, Value s) { return softmax(transpose(s, 2, 3), 3); },
      [](HandWritten&, Value s) { return softmax(1.0 / s, 3); },
      [](HandWritten&, Value s) { return softmax(map(VectorOp::kTanh, {s}), 3); },
      [](HandWritten& t, Value s) { return softmax((s + t.input({9, 9})) * 0.5, 3); },
      [](HandWritten& t, Value s) { return softmax(s, 3) * t.input({9, 9}); },
      [](HandWritten&, Value s) {
        output(s);
        return softmax(s, 3);
      },
      [](HandWritten&, Value s) {
        const Value weights = softmax(s, 3);
        output(weights);
        return weights;
      },
  };
  for (const Weigh& form : forms) {
    HandWritten test;
    test.build([&](Value scores) { return form(test, scores); });
    EXPECT_FALSE(test.is_fused()) << &form - forms.data();
    test.expect_same_bits_as_unoptimised();
  }
}

TEST(FuseAttention, MemoryGrowsLinearlyWithTheLength) {
  const auto arena_bytes = [](int64_t length, const Names& disabled) {
    HandWritten test(length);
    test.build([](Value scores) { return softmax(scores * 0.25, 3); });
    return test.compiled(disabled).main.arena_bytes;
  };
  EXPECT_LE(arena_bytes(5120, {}), 10 * arena_bytes(512, {}));
  EXPECT_GE(arena_bytes(5120, {"fuse_attention"}), 90 * arena_bytes(512, {"fuse_attention"}));
}

}  // namespace
}  // namespace npu::compiler
