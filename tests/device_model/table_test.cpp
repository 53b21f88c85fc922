// What must hold for every row of the ISA table, a new one included.

#include "device_model/isa/disassembler.h"
#include "device_model/targets/shortfalls.h"
#include "device_model/timing/instruction_work.h"
#include "tests/device_model/samples.gen.h"
#include "tests/device_model/workbench.h"

namespace npu::testing {
namespace {

template <class Kind>
Kind sample_of() {
  for (const Sample& sample : table_samples()) {
    const isa::Instruction instruction = on_numbered_buffers(sample);
    if (const auto* kind = std::get_if<Kind>(&instruction)) return *kind;
  }
  throw std::logic_error(std::string("there is no sample of ") + Kind::kName);
}

std::vector<Shortfall> shortfalls_of(const std::vector<isa::Instruction>& instructions, const std::string& lacking) {
  Program program;
  for (const isa::Instruction& instruction : instructions) isa::encode(instruction, program.words);
  return find_shortfalls(program,
                         parse_target(R"({"base": "default", "name": "t", "unsupported_ops": [)" + lacking + "]}"));
}

// A vector instruction that applies `op` to its input, which need not be valid for it.
isa::Vector applying(VectorOp op) {
  isa::Vector vector = sample_of<isa::Vector>();
  vector.program = {{kLoad, kF32}, {op, kF32, Dims(arity(op))}, {kStore, kF32, {1}}};
  return vector;
}

TEST(Table, CodesThatSavedFilesHoldNeverMove) {
  const auto listed = [](const auto& names) {
    std::string text;
    for (const char* name : names) text += name + std::string(" ");
    return text;
  };
  std::vector<const char*> instructions(std::variant_size_v<isa::Instruction>, "?");
  for (const Sample& sample : table_samples()) {
    const isa::Instruction instruction = on_numbered_buffers(sample);
    instructions[instruction.index()] = isa::name_of(instruction);
  }
  const std::pair<std::string, std::string> lists[]{
      {listed(instructions),
       "copy gather pack vector scan pool matmul convolution attention winograd scatter sort random wide_matmul "
       "integer_convolution scaled_matmul integer_depthwise integer_pool attention_gradient "
       "fourier factor substitute interchange trellis series jump sparse_matmul reinterpret "
       "block_matmul block_gather cached_attention "},
      {listed(kNames<VectorOp>),
       "load offset constant product store convert select add sub mul div floor_div fmod remainder pow atan2 max min "
       "and or xor shift_left shift_right eq ne lt le not neg abs floor ceil round trunc sqrt exp tanh erf sigmoid "
       "silu "
       "gelu gelu_tanh expm1 log log1p log2 log10 erfc sin cos tan asin acos atan sinh cosh asinh acosh atanh "
       "reduce_sum reduce_prod reduce_max reduce_min check copysign nextafter logb hypot lgamma bessel_j0 bessel_j1 "
       "bessel_y0 bessel_y1 digamma zeta erfinv erfcx i0e i1e gcd "},
      {listed(kNames<DType>), "bool u8 i8 i16 i32 i64 f16 bf16 f32 f64 "},
      {listed(kNames<FactorKind>), "cholesky lu qr "},
      {listed(kNames<SeriesKind>),
       "chebyshev_t chebyshev_u chebyshev_v chebyshev_w hermite_h hermite_he laguerre legendre lower_gamma upper_gamma "
       "gamma_slope bessel_k0 bessel_k1 airy_ai "},
      {listed(kNames<PoolKind>), "max argmax sum "},
      {listed(kNames<ScanKind>), "sum product max min log_sum_exp "},
      {listed(kNames<ScatterKind>), "replace sum product max min "}};
  for (const auto& [current, saved] : lists) EXPECT_EQ(current.substr(0, saved.size()), saved);
}

TEST(Table, EverySampleWritesAllOfItsResultsAndNothingElseAlikeOnEveryHost) {
  for (const Sample& sample : table_samples()) {
    Workbench bench(0);
    const isa::Instruction instruction = sample([&](DType dtype, const Dims& sizes) {
      const Operand operand = bench.output(dtype, sizes, kContiguous);
      // Then every index is in range, and sums of weights are their totals.
      if (dtype == kI8 || dtype == kI32 || dtype == kI64) bench.write(operand, Elements(element_count(sizes)));
      return operand;
    });
    std::vector<std::pair<Operand, Elements>> results;
    isa::for_each_operand(instruction, [&](const Operand& operand, isa::Access access) {
      if (access == isa::Access::kWrite) results.emplace_back(operand, bench.result(instruction, operand));
    });
    for (const auto& [operand, elements] : results) {
      bench.write(operand, Elements(elements.size(), to_immediate(101, operand.dtype)));
      bench.expect(operand, elements);
    }
    bench.check(instruction);
  }
}

TEST(Table, EverySampleIsPricedWithItsReadsAndWrites) {
  for (const Sample& sample : table_samples()) {
    const isa::Instruction instruction = on_numbered_buffers(sample);
    if (std::holds_alternative<isa::Jump>(instruction)) continue;  // It writes nothing.
    SCOPED_TRACE(isa::disassemble(instruction));
    const timing::InstructionWork work = timing::work_of(instruction, false);
    const auto writes = std::ranges::count(work.uses, timing::Use::Role::kWrite, &timing::Use::role);
    EXPECT_GT(writes, 0);
    EXPECT_LT(writes, std::ssize(work.uses));
    EXPECT_GT(element_count(work.step.sizes), 1);
  }
}

TEST(Table, ASweepCostsWhatItsRowSays) {
  const timing::Step sort = timing::work_of(sample_of<isa::Sort>(), false).step;
  EXPECT_EQ(sort.sizes[timing::kRows], 2 * 5);
  EXPECT_EQ(sort.simple_ops, 4);  // Two levels keep three elements.
  const isa::Instruction random = sample_of<isa::Random>();
  EXPECT_EQ(timing::work_of(random, false).uses.size(), 2);
}

TEST(Table, AVectorOpIsPricedByItsCostAndNotByItsCode) {
  using Counts = std::pair<double, double>;
  const auto simple_ops_and_functions = [](VectorOp op) {
    const timing::Step step = timing::work_of(applying(op), false).step;
    return Counts(step.simple_ops, step.functions);
  };
  EXPECT_EQ(simple_ops_and_functions(kConvert), Counts(0, 0));
  for (const VectorOp op : {kAdd, kReduceSum, kCopysign, kLogb}) EXPECT_EQ(simple_ops_and_functions(op), Counts(1, 0));
  for (const VectorOp op : {kDiv, kSqrt, kHypot, kI1E}) EXPECT_EQ(simple_ops_and_functions(op), Counts(0, 1));
}

TEST(Shortfalls, EveryFormOfAProductCountsAsThatProduct) {
  const std::vector<isa::Instruction> products{sample_of<isa::Convolution>(),        sample_of<isa::Winograd>(),
                                               sample_of<isa::IntegerConvolution>(), sample_of<isa::Matmul>(),
                                               sample_of<isa::WideMatmul>(),         sample_of<isa::ScaledMatmul>(),
                                               sample_of<isa::Attention>()};
  const std::string convolution = "the target t has no convolution";
  const std::string matmul = "the target t has no matmul";
  EXPECT_EQ(shortfalls_of(products, R"("convolution")"),
            (std::vector<Shortfall>{{0, convolution}, {1, convolution}, {2, convolution}}));
  EXPECT_EQ(shortfalls_of(products, R"("matmul")"),
            (std::vector<Shortfall>{{3, matmul}, {4, matmul}, {5, matmul}, {6, matmul}}));
}

TEST(Shortfalls, AnIntegerConvolutionOfSinglePixelsIsAMatmul) {
  auto product = sample_of<isa::IntegerConvolution>();
  product.image.sizes = {6, 1, 1, 18};
  product.window = {};
  product.out_height = product.out_width = 1;
  EXPECT_EQ(shortfalls_of({product}, R"("convolution")").size(), 0);
  EXPECT_EQ(shortfalls_of({product}, R"("matmul")").size(), 1);
}

TEST(Shortfalls, VectorOpsAreFoundInProgramsAndEpiloguesOnceEach) {
  isa::Vector twice = applying(kSin);
  twice.program.insert(twice.program.begin() + 2, {kSin, kF32, {1}});
  EXPECT_EQ(shortfalls_of({applying(kCos), twice, sample_of<isa::Matmul>()}, R"("sin", "add")"),
            (std::vector<Shortfall>{{1, "the target t has no sin"}, {2, "the target t has no add"}}));
}

TEST(Shortfalls, EveryTargetCanMoveAndConvertData) {
  for (const char* op : {R"("copy")", R"("pack")", R"("vector")", R"("convert")", R"("load")", R"("")"}) {
    EXPECT_THROW(shortfalls_of({}, op), std::invalid_argument) << op;
  }
}

}  // namespace
}  // namespace npu::testing
