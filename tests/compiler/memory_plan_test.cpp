#include "compiler/plan/memory_plan.h"

#include "compiler/passes/passes.h"
#include "tests/compiler/test_graph.h"

namespace npu::compiler {
namespace {

constexpr int64_t kMatrixBytes = int64_t{32} * 32 * 4;

Schedule schedule_of(Graph graph) {
  assign_layouts(graph);
  return select_instructions(graph);
}

TEST(MemoryPlan, AChainOfMatmulsAlternatesBetweenTwoBuffers) {
  TestGraph test;
  Value x = test.input({32, 32});
  for (int layer = 0; layer < 10; ++layer) x = matmul(x, test.weight({32, 32}));
  output(x);
  EXPECT_EQ(test.compiled().main.arena_bytes, 2 * kMatrixBytes);
  EXPECT_EQ(test.compiled({"reuse_memory"}).main.arena_bytes, 9 * kMatrixBytes);
  test.expect_same_bits_as_unoptimised();
}

TEST(MemoryPlan, AnElementwiseChainRunsInPlace) {
  TestGraph test;
  output(exp(relu(exp(test.input({32, 32})) - 2.0)));
  EXPECT_EQ(plan_memory(schedule_of(test.graph)).arena_bytes, kMatrixBytes);
}

TEST(MemoryPlan, AValueThatIsStillNeededOrReadElsewhereIsNotOverwritten) {
  using Form = std::function<Value(Value)>;
  for (const Form& form :
       std::vector<Form>{[](Value y) { return relu(y) * y; }, [](Value y) { return y + transpose(y, 0, 1); },
                         [](Value y) { return matmul(y, y); }}) {
    TestGraph test;
    output(form(exp(test.input({32, 32}))));
    EXPECT_EQ(plan_memory(schedule_of(test.graph)).arena_bytes, 2 * kMatrixBytes);
  }
}

TEST(PlanVerifier, RefusesEachKindOfBadPlan) {
  TestGraph test;
  const Value first = exp(test.input({32, 32}));
  const Value second = matmul(first, first);
  output(relu(transpose(second, 0, 1) + second) + first);
  const Schedule schedule = schedule_of(test.graph);
  const MemoryPlan apart = plan_memory(schedule, false);
  EXPECT_NO_THROW(verify(schedule, apart));
  const auto with = [&](size_t temporary, Size offset_bytes) {
    MemoryPlan plan = apart;
    plan.offset_bytes.at(temporary) = offset_bytes;
    return plan;
  };
  EXPECT_NO_THROW(verify(schedule, with(3, 2 * kMatrixBytes)));                   // In place.
  EXPECT_THROW(verify(schedule, with(3, 2 * kMatrixBytes + 64)), InternalError);  // Shifted over its input.
  EXPECT_THROW(verify(schedule, with(1, 0)), InternalError);                      // A matmul over its operand.
  EXPECT_THROW(verify(schedule, with(2, kMatrixBytes)), InternalError);           // Over a transposed input.
  EXPECT_THROW(verify(schedule, with(3, 0)), InternalError);                      // Over a value that is read later.
  EXPECT_THROW(verify(schedule, with(4, apart.arena_bytes)), InternalError);      // Outside the arena.
}

}  // namespace
}  // namespace npu::compiler
