#pragma once

#include "device_model/engines/engine.h"
#include "device_model/engines/host/lookahead.h"
#include "device_model/engines/host/simd/quantized_kernels.h"

namespace npu {

// Runs a vector program one block at a time, each step by a routine over the whole block, with the values between
// steps in L1. Runs of plain arithmetic are one step, with the values in registers. The operands are seen as matrices:
// their last `row_rank` axes (at least one) are the columns, and the others (at least one) are the rows.
class VectorInterpreter {
 public:
  struct Block {
    int64_t row;  // A block's rows differ only in the last of the row axes.
    int64_t rows;
    int64_t column;
    int64_t columns;
  };

  // With `bypasses_cache`, each thread calls simd::finish_bypassing_stores() after its blocks.
  VectorInterpreter(const isa::VectorProgram& program, std::span<const isa::Operand> inputs,
                    std::span<const isa::Operand> outputs, int64_t row_rank, bool bypasses_cache = false);

  // Whether no value is kept between steps, so that a block need not fit L1.
  bool is_one_sweep() const;

  // With reductions, a block has whole rows. `product` is the value of the op of that name. All of `ahead` is
  // fetched on the way.
  void run(const EngineContext& context, const Block& block, const Tile& product = {},
           Lookahead* ahead = nullptr) const;
  // Fills `ahead` with what a block reads and writes.
  void look_ahead(const EngineContext& context, const Block& block, Lookahead& ahead) const;
  // Of one element of each operand that it fetches.
  int64_t bytes_per_element() const;
  // Claims the lines of the dense outputs of a block that is run soon, so that its stores do not wait for memory.
  void claim_outputs(const EngineContext& context, const Block& block) const;
  // The first of those outputs, if there is one, from that row on.
  ByteRows first_dense_output(const EngineContext& context, int64_t row) const;

 private:
  struct Memory {
    isa::Operand operand;  // With the row axes only.
    Dims column_sizes;     // Coalesced. Empty if the operand does not vary along a row.
    Dims column_strides;

    bool is_dense() const { return column_strides.size() == 1 && column_strides[0] == 1; }
    // Not if every row reads the same, nor if a row lies in pieces so short that its neighbours share their lines.
    bool is_worth_fetching() const;
  };

  struct Step {
    VectorOp op;
    DType dtype;
    int64_t element_bytes;
    size_t arity = 0;
    std::array<int, 3> arguments{};
    uint64_t immediate = 0;
    bool varies_by_row = false;
    bool varies_by_column = false;
    bool writes_through = false;  // The next step stores it, and it is computed in place there.
    bool is_deferred = false;     // It is computed as a link of a later step's chain.
    std::vector<int> chain;       // The steps that this one computes, itself last. Each takes the last as argument 0.
    std::optional<simd::Rounding>
        rounding;                 // If it does all of one, to argument 0, and the steps between are deferred.
    DType through = DType::kF32;  // A half type, if it rounds argument 0 to that and the step between is deferred.
    int memory = -1;
    int slot = -1;
    int pass = 0;  // How many reductions must finish, one after another, before it is known.
    TileRoutine routine = nullptr;
    TileRoutine combine = nullptr;  // A reduction's runs.
    TileRoutine narrow = nullptr;   // A reduction's total, to its dtype.

    bool sweeps() const { return combine != nullptr || (varies_by_column && !is_deferred); }
  };

  struct Frame;

  Step plan_step(const isa::Step& step, size_t input_count) const;
  std::vector<int> count_uses() const;
  void find_roundings(const isa::VectorProgram& program);
  void find_half_roundings(const isa::VectorProgram& program);
  void find_chains();
  void assign_slots();
  void plan_passes();
  int64_t count_sweeps(int64_t columns) const;
  void execute(int index, const Frame& frame, bool last_pass) const;
  void load(const Step& step, Tile& value, const Frame& frame) const;
  void store(const Step& step, const Frame& frame) const;
  void compute(const Step& step, const Tile& out, const Frame& frame) const;
  void compute_chain(const Step& step, const Tile& out, const Frame& frame) const;
  void reduce(const Step& step, Tile& value, const Frame& frame) const;

  std::vector<Memory> memories_;  // Inputs, then outputs.
  size_t input_count_;
  std::vector<Step> steps_;
  int slot_count_ = 0;
  // A row longer than one run is swept once for each generation of reductions, then once for the stores.
  std::vector<std::vector<int>> passes_;
  bool stores_whole_rows_ = false;
  int64_t stretch_ = 0;  // If a row lies in long stretches of memory, as a channel of a batch does, their length.
  bool bypasses_cache_;
  simd::RunChain run_chain_ = simd::chain_routine();
  simd::RoundToBytes round_to_bytes_ = simd::round_to_bytes();
};

}  // namespace npu
