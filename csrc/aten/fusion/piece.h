// The graph of one eager call, kept so that it can be joined with those of the calls around it.
#pragma once

#include "compiler/ir/graph.h"

namespace npu::aten {

struct Piece {
  // How the call sees the memory at one of its arguments.
  struct Operand {
    DType dtype = DType::kF32;
    int64_t size_bytes = 0;
    bool is_dense = false;  // It has each element from its first to its last, once.
    compiler::op::Input::Kind kind = compiler::op::Input::Kind::kVariable;

    bool has_elements_of(const Operand& other) const {
      return is_dense && other.is_dense && dtype == other.dtype && size_bytes == other.size_bytes;
    }
  };

  // False if the call might fault, or if its bits might depend on the calls around it.
  static bool can_be(const compiler::Graph& graph);
  // Null unless it can be one, has no empty input, and writes something with no gaps.
  static std::shared_ptr<const Piece> of(compiler::Graph graph, bool has_weight, bool writes_destinations);

  uint64_t number = 0;  // Never repeats.
  compiler::Graph graph;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  bool opens_run = false;            // It is a product by a weight, with a result that is worth keeping in cache.
  bool writes_destinations = false;  // If not, each output is a new allocation.
};

// Pieces, and how they are connected. Values are numbered in the order in which they first appear: for each piece in
// turn, the inputs that come from outside, and then all of its outputs.
struct Wiring {
  struct Result {
    int value = 0;
    int overwrites = -1;  // The value from outside that was in its memory, if any.
  };

  std::vector<std::shared_ptr<const Piece>> pieces;
  std::vector<int> inputs;  // The value at each input of each piece.
  std::vector<Result> results;
};

// Its inputs are the values from outside, in order.
compiler::Graph join(const Wiring& wiring);

}  // namespace npu::aten
