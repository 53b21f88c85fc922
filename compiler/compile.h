// The pipeline: a graph in, an executable out, with the IR verified after each pass.
#pragma once

#include <functional>
#include <set>

#include "compiler/ir/graph.h"
#include "device_model/program/guarded_executable.h"

namespace npu::compiler {

struct Options {
  // Names from optional_passes().
  std::set<std::string, std::less<>> disabled_passes;
  // Receives the IR after each pass, and at last the disassembly.
  std::function<void(const std::string& stage, const std::string& text)> dump;
};

struct Compilation {
  // At the example sizes. Its arguments are the graph's inputs, then its outputs.
  Instance example;
  int64_t peak_live_bytes = 0;

  // The sizes in `example`, for `guarded`.
  std::vector<std::pair<int64_t, Size>> sized_words;
  Shape argument_bytes;
  Size arena_bytes;
  std::vector<Shape> result_sizes;
  std::vector<Shape> result_strides;
};

std::vector<std::string> optional_passes();

// Throws InvalidArgument for an unknown pass.
Compilation compile(Graph graph, const OriginNames& origins = {}, const Options& options = {});

}  // namespace npu::compiler
