#include <filesystem>
#include <fstream>
#include <sstream>

#include "device_model/isa/facts.gen.h"
#include "device_model/targets/builtin.gen.h"
#include "device_model/targets/quantities.h"
#include "device_model/targets/section.h"
#include "device_model/targets/target.h"

namespace npu {
namespace {

using targets::Json, targets::Section;
using Names = std::vector<std::string>;

constexpr int64_t kTargetVersion = 1;
constexpr int64_t kMaxMemoryBytes = int64_t{1} << 50;

const char* find_builtin(const std::string& name) {
  for (const auto& [own_name, json] : targets::kBuiltin) {
    if (name == own_name) return json;
  }
  return nullptr;
}

Names dtype_names() { return {kLongDTypeNames.begin(), kLongDTypeNames.end()}; }

// With a dot between a section and its key. A table by type has all the types, as a variant may replace its base's.
Names parameter_names(const Json& document) {
  Names names;
  for (const auto& outer : document.items()) {
    if (!outer.value().is_object()) names.push_back(outer.key());
    for (auto inner = outer.value().begin(); outer.value().is_object() && inner != outer.value().end(); ++inner) {
      names.push_back(outer.key() + "." + inner.key());
    }
  }
  for (const std::string table : {"matrix.rates.", "energy.multiply_add_picojoules."}) {
    for (const std::string& dtype : dtype_names()) names.push_back(table + dtype);
  }
  return names;
}

// A key of a section replaces the base's whole. What the base says of its own origin does not hold for a variant.
Json with_base(Json given) {
  if (!given.contains("base")) return given;
  Json only_base{{"base", given["base"]}};
  const Names names = builtin_target_names();
  const std::string& name = names[Section(only_base, "", {"base"}).choice("base", names)];
  Json merged = Json::parse(find_builtin(name));
  merged.update(
      {{"name", name + " (changed)"}, {"source", "A variant of " + name + "."}, {"validation", "Not validated."}});
  merged.erase("description");
  merged.erase("error");
  given.erase("base");
  for (const auto& item : given.items()) {
    Json& slot = merged[item.key()];
    if (slot.is_object() && item.value().is_object()) {
      slot.update(item.value());
    } else {
      slot = item.value();
    }
  }
  return merged;
}

// uint8 shares the figures of int8.
ByDType read_by_dtype(const Section& parent, const std::string& key, double least, double most) {
  const Names all = dtype_names();
  Names keys = all;
  for (const DType dtype : {DType::kBool, DType::kU8}) std::erase(keys, all[static_cast<size_t>(dtype)]);
  const Section figures = parent.section(key, keys);
  ByDType values{};
  for (size_t dtype = 0; dtype < all.size(); ++dtype) {
    if (figures.has(all[dtype])) values[dtype] = figures.number(all[dtype], least, most);
  }
  values[static_cast<size_t>(DType::kU8)] = values[static_cast<size_t>(DType::kI8)];
  return values;
}

void read_clock(const Section& top, Target& target) {
  std::vector<std::pair<double, double>> points;
  for (const Section& point : top.sections("operating_points", {"clock_hz", "volts"})) {
    const double clock_hz = point.number("clock_hz", 1e6, 1e11);
    const double volts = point.number("volts", 0.1, 5);
    if (!points.empty() && clock_hz <= points.back().first) point.refuse("clock_hz", "above that of the point before");
    if (!points.empty() && volts < points.back().second) point.refuse("volts", "at least that of the point before");
    points.emplace_back(clock_hz, volts);
  }
  target.clock_hz = top.number("clock_hz", 1e6, 1e11);
  const auto above = std::ranges::lower_bound(points, target.clock_hz, {}, &std::pair<double, double>::first);
  if (above == points.end()) {
    std::ostringstream wanted;
    wanted << "at most " << points.back().first << ", the fastest of \"operating_points\"";
    top.refuse("clock_hz", wanted.str());
  }
  target.volts = above->second;
  if (above == points.begin()) return;
  const auto [low_hz, low_volts] = *std::prev(above);
  target.volts = std::lerp(low_volts, above->second, (target.clock_hz - low_hz) / (above->first - low_hz));
}

Target::Matrix read_matrix(const Section& top) {
  const Section matrix =
      top.section("matrix", {"arrays", "rows", "columns", "dataflow", "row_granule", "packs_taps", "efficiency",
                             "rates", "accumulator_rows", "has_output_stage", "depthwise_rate", "has_line_buffer"});
  return {matrix.integer("arrays", 1, 1024),
          matrix.integer("rows", 1, 4096),
          matrix.integer("columns", 1, 4096),
          static_cast<Target::Dataflow>(matrix.choice("dataflow", {"weight_stationary", "output_stationary"})),
          matrix.integer("row_granule", 1, 4096),
          matrix.flag("packs_taps"),
          matrix.number("efficiency", 0.01, 1),
          read_by_dtype(matrix, "rates", 1e-3, 64),
          matrix.integer_or(0, "accumulator_rows", 0, 1 << 24),
          matrix.has("has_output_stage") && matrix.flag("has_output_stage"),
          matrix.number_or(0, "depthwise_rate", 0, 4096),
          matrix.has("has_line_buffer") && matrix.flag("has_line_buffer")};
}

Target::Vector read_vector(const Section& top) {
  const Section vector =
      top.section("vector", {"lanes", "function_cycles", "efficiency", "lane_bytes", "requantize_cycles"});
  return {vector.integer("lanes", 1, 1 << 20), vector.number("function_cycles", 1, 1e4),
          vector.number_or(1, "efficiency", 0.001, 1), vector.integer_or(8, "lane_bytes", 1, 8),
          vector.number_or(0, "requantize_cycles", 0, 1e4)};
}

Target::Sram read_sram(const Section& top) {
  const Section sram = top.section("sram", {"size_bytes", "tile_bytes", "contention", "keeps_weights", "tiles",
                                            "bytes_per_cycle", "banks", "stream_bytes", "prices_tiles"});
  return {sram.integer("size_bytes", 4096, kMaxMemoryBytes),
          sram.integer("tile_bytes", 2048, kMaxMemoryBytes),
          sram.number("contention", 0, 1),
          sram.flag("keeps_weights"),
          static_cast<Target::Tiles>(sram.has("tiles") ? sram.choice("tiles", {"flat", "blocks", "cascades"}) : 0),
          sram.number_or(0, "bytes_per_cycle", 0, 1e9),
          sram.integer_or(0, "banks", 0, 1 << 20),
          sram.integer_or(0, "stream_bytes", 0, kMaxMemoryBytes),
          sram.has("prices_tiles") && sram.flag("prices_tiles")};
}

// The model has no use for these. Estimates report them.
void check_errors(const Section& top) {
  if (!top.has("error")) return;
  const Names keys{"time_factor", "energy_factor"};
  const Section error = top.section("error", keys);
  for (const std::string& key : keys) error.number_or(1, key, 1, 1e6);
}

Target::Energy read_energy(const Section& top, const ByDType& rates) {
  const Section energy =
      top.section("energy", {"volts", "multiply_add_picojoules", "vector_op_picojoules", "sram_byte_picojoules",
                             "dram_byte_picojoules", "leakage_watts", "sram_leakage_watts_per_mebibyte"});
  const ByDType products = read_by_dtype(energy, "multiply_add_picojoules", 1e-6, 1e6);
  for (size_t dtype = 0; dtype < rates.size(); ++dtype) {
    if (static_cast<DType>(dtype) == DType::kU8 || rates[dtype] == 0 || products[dtype] > 0) continue;
    energy.refuse("multiply_add_picojoules", "given for " + dtype_names()[dtype] + ", which \"matrix.rates\" has");
  }
  return {energy.number("volts", 0.1, 5),
          products,
          energy.number("vector_op_picojoules", 0, 1e6),
          energy.number("sram_byte_picojoules", 0, 1e6),
          energy.number("dram_byte_picojoules", 0, 1e6),
          energy.number("leakage_watts", 0, 1e6),
          energy.number("sram_leakage_watts_per_mebibyte", 0, 1e3)};
}

void read_limits(const Section& top, Target& target) {
  if (top.has("dtypes")) {
    target.dtypes = 0;
    for (const size_t dtype : top.choices("dtypes", dtype_names())) target.dtypes |= bit(static_cast<DType>(dtype));
    if (target.dtypes == 0) top.refuse("dtypes", "a list of one or more types");
  }
  if (!top.has("unsupported_ops")) return;
  const Names ops(kOptionalOps.begin(), kOptionalOps.end());
  for (const size_t op : top.choices("unsupported_ops", ops)) target.unsupported_ops.push_back(ops[op]);
}

// Where there is no such file, `path` may be another spelling of a built-in name, such as "TPU-v6e".
std::string read_target_file(const std::string& path) {
  std::error_code ignored;
  if (path.find('\0') != std::string::npos || !std::filesystem::is_regular_file(path, ignored)) {
    const Names names = builtin_target_names();
    if (const std::optional<size_t> found = quantities::find_name(path, names)) return find_builtin(names[*found]);
    throw std::invalid_argument("it is not a file, nor one of " + targets::listed(names));
  }
  std::ifstream file(path, std::ios::binary);
  std::string text(targets::kMaxFileBytes + 1, '\0');
  file.read(text.data(), std::ssize(text));
  if (!file.is_open() || file.bad()) throw std::invalid_argument("it cannot be read");
  text.resize(file.gcount());
  return text;
}

}  // namespace

std::vector<std::string> builtin_target_names() {
  Names names;
  for (const auto& [name, json] : targets::kBuiltin) names.emplace_back(name);
  return names;
}

Target parse_target(const std::string& json) {
  const Json given = targets::parse_object(json);
  if (given.contains("version") && given["version"].is_number_integer() && given["version"] > kTargetVersion) {
    throw std::invalid_argument("its \"version\" is " + given["version"].dump() + ", which needs a newer release");
  }
  Json document = with_base(given);
  const Section top(document, "",
                    {"version",
                     "base",
                     "name",
                     "description",
                     "source",
                     "validation",
                     "calibrated",
                     "error",
                     "digest",
                     "cores",
                     "clock_hz",
                     "operating_points",
                     "launch_seconds",
                     "instruction_cycles",
                     "host_bytes_per_second",
                     "staging_bytes_per_second",
                     "matrix",
                     "vector",
                     "sram",
                     "dram",
                     "energy",
                     "dtypes",
                     "unsupported_ops"});
  if (top.has("version")) top.integer("version", 1, kTargetVersion);
  for (const char* note : {"description", "source", "validation", "digest"}) {
    if (top.has(note)) top.text(note);
  }
  Target target{.name = top.text("name"), .cores = top.integer("cores", 1, 4096)};
  read_clock(top, target);
  target.launch_seconds = top.number("launch_seconds", 0, 1);
  target.instruction_cycles = top.number("instruction_cycles", 0, 1e9);
  target.host_bytes_per_second = top.number("host_bytes_per_second", 1e3, 1e18);
  target.matrix = read_matrix(top);
  target.staging_bytes_per_second = top.number_or(0, "staging_bytes_per_second", 0, 1e18);
  target.vector = read_vector(top);
  target.sram = read_sram(top);
  const Section dram = top.section(
      "dram", {"size_bytes", "bytes_per_second", "latency_seconds", "burst_bytes", "command_bytes", "command_cycles"});
  target.dram = {dram.integer("size_bytes", 1 << 20, kMaxMemoryBytes),
                 dram.number("bytes_per_second", 1e3, 1e18),
                 dram.number("latency_seconds", 0, 1),
                 dram.integer_or(1, "burst_bytes", 1, 1 << 20),
                 dram.integer_or(0, "command_bytes", 0, 1 << 20),
                 dram.number_or(0, "command_cycles", 0, 1e9)};
  check_errors(top);
  target.energy = read_energy(top, target.matrix.rates);
  read_limits(top, target);
  if (top.has("calibrated")) top.choices("calibrated", parameter_names(document));
  target.json = document.dump(2);
  return target;
}

Target load_target(const std::string& name_or_path) {
  try {
    const char* builtin = find_builtin(name_or_path);
    return parse_target(builtin != nullptr ? builtin : read_target_file(name_or_path));
  } catch (const std::invalid_argument& error) {
    const std::string quoted = Json(name_or_path).dump(-1, ' ', false, Json::error_handler_t::replace);
    throw std::invalid_argument("the target " + quoted + " cannot be used: " + error.what());
  }
}

}  // namespace npu
