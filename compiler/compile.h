// The pipeline: a graph in, an executable out, with the IR verified after each pass.
#pragma once

#include <functional>
#include <set>

#include "compiler/ir/graph.h"
#include "device_model/program/executable.h"

namespace npu::compiler {

struct Options {
  // Names from optional_passes().
  std::set<std::string, std::less<>> disabled_passes;
  // Receives the IR after each pass, and at last the disassembly.
  std::function<void(const std::string& stage, const std::string& text)> dump;
};

struct Compilation {
  // Its arguments are the graph's inputs, then its outputs.
  Executable executable;
  int64_t peak_live_bytes = 0;
};

std::vector<std::string> optional_passes();

// Throws InvalidArgument for an unknown pass.
Compilation compile(Graph graph, const OriginNames& origins = {}, const Options& options = {});

}  // namespace npu::compiler
