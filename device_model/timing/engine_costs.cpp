#include "device_model/timing/engine_costs.h"

#include <algorithm>
#include <cmath>

namespace npu::timing {
namespace {

using Kind = Step::Kind;

constexpr double kJoulesPerPicojoule = 1e-12;

double parts(double size, double part) { return std::ceil(size / part); }

bool is_depthwise(const Step& step) { return step.kind == Kind::kElementwise && step.multiply_adds > 0; }

double array_rate(const Step& step, const Target& target) {
  return step.kind == Kind::kElementwise ? 0 : target.matrix.rates[static_cast<size_t>(step.dtype)];
}

// The multiply-adds of all the arrays in a cycle, if they take the step as a depthwise convolution.
double depthwise_rate(const Step& step, const Target& target) {
  const Target::Matrix& array = target.matrix;
  if (!is_depthwise(step)) return 0;
  return array.depthwise_rate * array.rates[static_cast<size_t>(step.dtype)] *
         static_cast<double>(target.cores * array.arrays * array.columns);
}

double lane_count(const Target& target) { return static_cast<double>(target.cores * target.vector.lanes); }

double lane_multiply_adds(const Step& step, const Target& target) {
  return depthwise_rate(step, target) > 0 ? 0 : step.multiply_adds;
}

// The bytes that a step writes for each of its points, which a reduction has few of. A pool keeps its input's scale.
double requantized_share(const Step& step) {
  if (step.nest && step.nest->slide) return 0;
  double results = 0;
  for (const Access& access : step.accesses) {
    if (access.is_write && (access.dtype == DType::kI8 || access.dtype == DType::kU8)) results += access.size_bytes;
  }
  return results / static_cast<double>(std::max<int64_t>(step.sizes[kRows], 1));
}

double lane_cycles(const Step& step, const Target& target) {
  const bool is_layer = step.kind == Kind::kProduct || is_depthwise(step);
  const double simple_ops = is_layer && target.matrix.has_output_stage ? 0 : step.simple_ops;
  const double cycles = simple_ops + lane_multiply_adds(step, target) + step.functions * target.vector.function_cycles;
  if (step.kind != Kind::kElementwise || is_layer) return cycles;
  return std::max(cycles, 1.0) + requantized_share(step) * target.vector.requantize_cycles;
}

// The clock's cycles for each of a lane's.
double lane_slowness(const Step& step, const Target& target) {
  const auto width = static_cast<double>(size_bytes(step.result_dtype));
  return std::max(width / static_cast<double>(target.vector.lane_bytes), 1.0) / target.vector.efficiency;
}

// An array with a small accumulator takes an image in square patches, and a patch line by line. A line that a patch
// cuts short is padded to whole passes, and no line is shorter than one. Returns the rows streamed for each pixel.
double line_padding(const Step& step, const Target::Matrix& array) {
  if (array.accumulator_rows == 0 || !step.nest || !step.nest->slide) return 1;
  const int64_t width = step.nest->slide->x.results;
  int64_t streamed = step.taps > 1 ? std::max(width, array.rows) : width;
  if (width * step.nest->slide->y.results > array.accumulator_rows) {
    const auto side = static_cast<int64_t>(std::sqrt(array.accumulator_rows));
    streamed = width / side * round_up(side, array.rows) + round_up(width % side, array.rows);
  }
  return static_cast<double>(streamed) / static_cast<double>(width);
}

// The results or scores that the vector engine works on.
double vector_points(const Step& step, const Extents& extents) {
  const double points = static_cast<double>(extents[kBatch]) * extents[kRows] * extents[kColumns];
  return step.kind == Kind::kAttention ? points * extents[kDepth] * step.visible_share : points;
}

double products_in(const Step& step, const Extents& extents) {
  const double points = vector_points(step, extents);
  if (step.kind == Kind::kAttention) return points * static_cast<double>(step.key_width + step.value_width);
  return points * (step.kind == Kind::kProduct ? static_cast<double>(extents[kDepth]) : step.multiply_adds);
}

// An array holds a block of one matrix while the other streams past. The next block shifts in meanwhile, a row in
// each cycle, so no pass is shorter than the array. The arrays share out the blocks, or else the streamed rows.
double array_cycles(const Target& target, double rate, double batch, double rows, double columns, double depth) {
  const Target::Matrix& array = target.matrix;
  const auto arrays = static_cast<double>(target.cores * array.arrays);
  const auto height = static_cast<double>(array.rows);
  const double across = batch * parts(columns, static_cast<double>(array.columns));
  if (array.dataflow == Target::Dataflow::kOutputStationary) {
    return parts(across * parts(rows, height), arrays) * std::max(depth / rate, height);
  }
  const auto pass = [&](double streamed) {
    const auto granule = static_cast<double>(array.row_granule);
    return std::max(parts(streamed, granule) * granule, height) / rate;
  };
  const double blocks = across * parts(depth, height);
  return std::min(parts(blocks, arrays) * pass(rows), blocks * pass(parts(rows, arrays)));
}

// The left factor streams past each block of columns, so SRAM gives it that many times. A line buffer gives a
// pixel to all of a convolution's taps.
double sram_bytes(const Step& step, const Target& target) {
  double total = 0;
  for (const Access& access : step.accesses) total += access.size_bytes;
  if (array_rate(step, target) == 0) return total;
  const auto width = static_cast<double>(target.matrix.columns);
  const auto columns = static_cast<double>(step.sizes[step.kind == Kind::kAttention ? kDepth : kColumns]);
  const double reuse = target.matrix.has_line_buffer ? static_cast<double>(step.taps) : 1;
  return total +
         multiply_adds(step) / reuse / columns * parts(columns, width) * static_cast<double>(size_bytes(step.dtype));
}

TileCycles unstarved_cycles(const Step& step, const Target& target, const Extents& extents, bool ends_sums) {
  TileCycles cycles;
  if (ends_sums || step.kind == Kind::kAttention) {
    cycles.vector = parts(vector_points(step, extents), lane_count(target)) * lane_cycles(step, target) *
                    lane_slowness(step, target);
  }
  if (const double rate = depthwise_rate(step, target); rate > 0) {
    Extents padded = extents;
    padded[kColumns] = round_up(extents[kColumns], target.matrix.columns);
    cycles.matrix = products_in(step, padded) / rate / target.matrix.efficiency;
  }
  if (step.kind == Kind::kElementwise) return cycles;
  const double rate = array_rate(step, target);
  if (rate == 0)
    return {0, cycles.vector + parts(products_in(step, extents), lane_count(target)) * lane_slowness(step, target)};
  const double rows = static_cast<double>(extents[kRows]) * line_padding(step, target.matrix);
  const auto product = [&](int64_t columns, int64_t depth) {
    return array_cycles(target, rate, static_cast<double>(extents[kBatch]), rows, static_cast<double>(columns),
                        static_cast<double>(depth));
  };
  const double passes = step.kind == Kind::kProduct ? product(extents[kColumns], extents[kDepth])
                                                    : step.visible_share * (product(extents[kDepth], step.key_width) +
                                                                            product(step.value_width, extents[kDepth]));
  const auto fill_and_drain = static_cast<double>(target.matrix.rows + target.matrix.columns);
  cycles.matrix = (passes + fill_and_drain) / target.matrix.efficiency;
  return cycles;
}

}  // namespace

TileCycles tile_cycles(const Step& step, const Target& target, const Extents& extents, bool ends_sums) {
  TileCycles cycles = unstarved_cycles(step, target, extents, ends_sums);
  if (target.sram.bytes_per_cycle == 0) return cycles;
  const double depth = std::min(static_cast<double>(extents[kDepth]) / static_cast<double>(step.sizes[kDepth]), 1.0);
  const double share =
      vector_points(step, extents) / vector_points(step, step.sizes) * (step.kind == Kind::kProduct ? depth : 1);
  double& busier = cycles.matrix > cycles.vector ? cycles.matrix : cycles.vector;
  busier = std::max(busier, share * sram_bytes(step, target) / target.sram.bytes_per_cycle);
  return cycles;
}

double contention(const Target& target) {
  const Target::Sram& sram = target.sram;
  return sram.banks == 0 ? sram.contention : sram.contention + (1 - sram.contention) / static_cast<double>(sram.banks);
}

double multiply_adds(const Step& step) { return products_in(step, step.sizes); }

double peak_multiply_adds_per_cycle(const Step& step, const Target& target) {
  const Target::Matrix& array = target.matrix;
  const double rate = array_rate(step, target);
  if (const double depthwise = depthwise_rate(step, target); depthwise > 0) return depthwise;
  return rate == 0 ? lane_count(target)
                   : rate * static_cast<double>(target.cores * array.arrays * array.rows * array.columns);
}

double vector_ops(const Step& step, const Target& target) {
  return vector_points(step, step.sizes) * (lane_cycles(step, target) - lane_multiply_adds(step, target));
}

double dynamic_joules(const Step& step, const Target& target, double dram_bytes) {
  const Target::Energy& energy = target.energy;
  const double listed = energy.multiply_add_picojoules[static_cast<size_t>(step.dtype)];
  const double picojoules = multiply_adds(step) * (listed > 0 ? listed : 2 * energy.vector_op_picojoules) +
                            vector_ops(step, target) * energy.vector_op_picojoules +
                            (sram_bytes(step, target) + dram_bytes) * energy.sram_byte_picojoules;
  const double swing = target.volts / energy.volts;
  return picojoules * swing * swing * kJoulesPerPicojoule + transfer_joules(target, dram_bytes);
}

double transfer_joules(const Target& target, double dram_bytes) {
  return dram_bytes * target.energy.dram_byte_picojoules * kJoulesPerPicojoule;
}

double leakage_watts(const Target& target) {
  const Target::Energy& energy = target.energy;
  const double mebibytes = static_cast<double>(target.sram.size_bytes) / (1 << 20);
  return (energy.leakage_watts + mebibytes * energy.sram_leakage_watts_per_mebibyte) * target.volts / energy.volts;
}

}  // namespace npu::timing
