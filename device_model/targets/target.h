// The chip whose time and energy are modelled. docs/reference/targets.md gives the meaning and range of each parameter.
// An optional parameter's default switches its mechanism off, so that an older file keeps its meaning.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "device_model/isa/dtype_names.gen.h"
#include "device_model/isa/enums.gen.h"

namespace npu {

// Zero for a type that has no figure.
using ByDType = std::array<double, kDTypeBytes.size()>;

struct Target {
  enum class Dataflow : uint8_t { kWeightStationary, kOutputStationary };
  enum class Tiles : uint8_t { kFlat, kBlocks, kCascades };

  struct Matrix {
    int64_t arrays = 1;  // In each core.
    int64_t rows = 1;
    int64_t columns = 1;
    Dataflow dataflow = Dataflow::kWeightStationary;
    int64_t row_granule = 1;
    bool packs_taps = false;
    double efficiency = 1;
    ByDType rates{};
    int64_t accumulator_rows = 0;
    bool has_output_stage = false;
    double depthwise_rate = 0;
    bool has_line_buffer = false;
  };
  struct Vector {
    int64_t lanes = 1;  // In each core.
    double function_cycles = 1;
    double efficiency = 1;
    int64_t lane_bytes = 8;
    double requantize_cycles = 0;
  };
  struct Sram {
    int64_t size_bytes = 0;
    int64_t tile_bytes = 0;
    double contention = 0;
    bool keeps_weights = false;
    Tiles tiles = Tiles::kFlat;
    double bytes_per_cycle = 0;
    int64_t banks = 0;
    int64_t stream_bytes = 0;
    bool prices_tiles = false;
  };
  struct Dram {
    int64_t size_bytes = 0;
    double bytes_per_second = 1;
    double latency_seconds = 0;
    int64_t burst_bytes = 1;
    int64_t command_bytes = 0;
    double command_cycles = 0;
  };
  // At `volts`.
  struct Energy {
    double volts = 1;
    ByDType multiply_add_picojoules{};
    double vector_op_picojoules = 0;
    double sram_byte_picojoules = 0;
    double dram_byte_picojoules = 0;
    double leakage_watts = 0;
    double sram_leakage_watts_per_mebibyte = 0;
  };

  std::string name;
  int64_t cores = 1;
  double clock_hz = 1;
  double volts = 1;  // What the operating points give for the clock.
  double launch_seconds = 0;
  double instruction_cycles = 0;
  double host_bytes_per_second = 1;
  double staging_bytes_per_second = 0;
  Matrix matrix;
  Vector vector;
  Sram sram;
  Dram dram;
  Energy energy;
  uint32_t dtypes = kAnyDType;
  std::vector<std::string> unsupported_ops;  // Instructions and vector ops.
  std::string json;                          // All its keys, with those of its base filled in.

  bool has_limits() const { return (~dtypes & ((1U << kDTypeBytes.size()) - 1)) != 0 || !unsupported_ops.empty(); }
};

std::vector<std::string> builtin_target_names();

// Both throw std::invalid_argument, naming the key at fault.
Target parse_target(const std::string& json);
Target load_target(const std::string& name_or_path);

}  // namespace npu
