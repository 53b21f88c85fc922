// assign_layouts, elide_copies and fuse_programs.
#include "tests/compiler/test_graph.h"

namespace npu::compiler {
namespace {

void expect_instructions(const TestGraph& test, const Names& names) {
  EXPECT_EQ(test.instruction_names(), names) << disassemble(test.compiled().main);
  test.expect_same_bits_as_unoptimised();
}

TEST(AssignLayouts, AConvolutionChainConvertsOnlyAtItsEntry) {
  TestGraph test;
  const auto norm = [&](Value x) { return x * test.weight({x.size(1), 1, 1}) + test.weight({x.size(1), 1, 1}); };
  const Value image = test.input({1, 3, 10, 10});
  const Value stem =
      pool(PoolKind::kMax, relu(norm(convolve(image, test.weight({16, 3, 3, 3})))), {{2, 2}, {2, 2}}, 5, 5);
  const Value depthwise = relu(convolve(stem, test.weight({16, 1, 3, 3}), 16));
  const Value grouped = norm(convolve(depthwise, test.weight({16, 4, 3, 3}), 4));
  output(relu(stem + norm(convolve(grouped, test.weight({16, 16, 1, 1})))));
  expect_instructions(test, {"copy", "convolution", "pool", "convolution", "convolution", "convolution"});
}

TEST(AssignLayouts, AChannelsLastImageNeedsNoCopy) {
  TestGraph test;
  const Value image = permute(test.input({2, 6, 6, 8}), {0, 3, 1, 2});
  output(permute(convolve(image, test.weight({8, 8, 3, 3})), {0, 2, 3, 1}));
  expect_instructions(test, {"convolution"});
}

TEST(AssignLayouts, TwoEnginesShareOneCopy) {
  TestGraph test;
  const Value image = test.input({1, 8, 6, 6});
  output(convolve(image, test.weight({8, 8, 3, 3})) + convolve(image, test.weight({8, 8, 1, 1})));
  expect_instructions(test, {"copy", "convolution", "convolution"});
}

TEST(ElideCopies, AnEngineWritesStraightToTheOutput) {
  TestGraph test;
  output(scan(ScanKind::kSum, test.input({4, 5}), 1));
  expect_instructions(test, {"scan"});
  EXPECT_EQ(test.instruction_names({"elide_copies"}), (Names{"scan", "copy"}));
}

TEST(ElideCopies, APartATransposeOrASecondOutputIsStillCopied) {
  TestGraph test;
  const auto running = [&] { return scan(ScanKind::kSum, test.input({4, 5}), 1); };
  output(slice(running(), 0, 1, 2));
  output(transpose(running(), 0, 1));
  const Value twice = running();
  output(twice);
  output(twice);
  expect_instructions(test, {"scan", "scan", "scan", "copy", "copy", "copy"});
}

TEST(FusePrograms, AnExpressionTreeIsOneProgram) {
  TestGraph test;
  const Value a = test.input({5, 6});
  const Value b = test.input({6});
  output(reshape(exp(a) * b, {30}) + reshape(relu(a - b), {30}) * exp(test.input({})));
  expect_instructions(test, {"vector"});
  EXPECT_EQ(test.compiled().main.arena_bytes, 0);
}

TEST(FusePrograms, SoftmaxAndNormsAreOneProgramEach) {
  for (const int64_t length : {33, 5000}) {
    TestGraph rows;
    output(softmax(rows.input({3, 4, length}) * 0.5, 2));
    expect_instructions(rows, {"vector"});
    TestGraph columns;
    output(softmax(columns.input({3, length, 4}), 1, true));
    expect_instructions(columns, {"vector"});
    TestGraph norm;
    const Value x = norm.input({3, 4, length}) + norm.input({length});
    output(layer_norm(x, norm.weight({length}), norm.weight({length})));
    expect_instructions(norm, {"vector"});
  }
}

TEST(FusePrograms, BiasActivationAndResidualJoinTheMatmulAcrossAReshape) {
  TestGraph test;
  const Value x = test.input({2, 7, 16});
  const Value hidden = matmul(reshape(x, {14, 16}), test.weight({16, 16})) + test.weight({16});
  output(map(VectorOp::kGelu, {reshape(hidden, {2, 7, 16})}) + x);
  expect_instructions(test, {"matmul"});
}

TEST(FusePrograms, AValueWithAnotherReaderIsStillStored) {
  TestGraph test;
  const Value x = test.input({8, 8});
  const Value shared = exp(x);
  output(matmul(shared, x) + shared * 2.0);
  expect_instructions(test, {"vector", "matmul"});
}

TEST(FusePrograms, AReductionDoesNotJoinAnEpilogue) {
  TestGraph test;
  const Value x = matmul(test.input({8, 8}), test.weight({8, 8}));
  output(x / sum(x * x, {1}));
  expect_instructions(test, {"matmul", "vector"});
  EXPECT_EQ(std::get<isa::Matmul>(test.instructions()[0]).outputs.size(), 1);
}

TEST(FusePrograms, AConsumerThatReadsOtherPositionsStaysApart) {
  using Form = std::function<Value(Value)>;
  const std::vector<Form> forms{
      [](Value y) { return y + transpose(y, 0, 1); },    [](Value y) { return slice(y, 1, 0, 5) * slice(y, 1, 1, 5); },
      [](Value y) { return y * pick(y, 0, 2); },         [](Value y) { return y - transpose(sum(y, {1}), 0, 1); },
      [](Value y) { return sum(y, {0}) * sum(y, {1}); }, [](Value y) { return sum(sum(y, {1}), {0}); },
  };
  for (const Form& form : forms) {
    TestGraph test;
    output(form(exp(test.input({6, 6}))));
    EXPECT_GE(test.instruction_names().size(), 2) << &form - forms.data();
    test.expect_same_bits_as_unoptimised();
  }
}

TEST(FusePrograms, AVeryLongChainIsCutIntoValidPrograms) {
  TestGraph test;
  Value x = test.input({10});
  for (int step = 0; step < 1000; ++step) x = x * 0.999 + step;
  output(x);
  EXPECT_LT(test.instruction_names().size(), 50);
  test.expect_same_bits_as_unoptimised();
}

}  // namespace
}  // namespace npu::compiler
