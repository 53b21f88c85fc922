#include "device_model/machine/tile_unit.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace npu {
namespace {

constexpr uint32_t kArraySide = 8;
constexpr uint32_t kQuietNan = 0x7FC00000;

TileCommand decode_tile(std::span<const uint64_t> payload) {
  std::array<uint64_t, bus::kResetTileWords> words{};
  const size_t known = std::min(payload.size(), words.size());
  std::ranges::copy(payload.first(known), words.begin());
  require_of_command(std::ranges::all_of(payload.subspan(known), [](uint64_t word) { return word == 0; }),
                     "a tile uses fields that are newer than this device");
  const auto tile = std::bit_cast<TileCommand>(words);
  const ArrayPass& pass = tile.pass;
  require_of_command(pass.pixels == 0 || (pass.columns > 0 && pass.channels > 0 && pass.taps_y > 0 && pass.taps_x > 0 &&
                                          pass.line_pixels > 0 && pass.first_line < pass.out_height),
                     "a pass has an impossible size");
  require_of_command(pass.pixels == 0 || pass.flags < (bus::kPassToCodes | bus::kPassToFloats),
                     "a pass has impossible flags");
  return tile;
}

std::byte* reach(const Transfer& transfer, const AddressSpace& memory, isa::Access access) {
  const uint64_t runs = uint64_t{transfer.rows} * transfer.planes;
  if (transfer.sram + runs * transfer.run_bytes > bus::kResetSramBytes) {
    throw Fault(FaultKind::kPageFault, "page fault: a transfer passes the end of SRAM");
  }
  const uint64_t last_run =
      (transfer.rows - uint64_t{1}) * transfer.row_stride + (transfer.planes - uint64_t{1}) * transfer.plane_stride;
  return memory.translate(transfer.address, last_run + transfer.run_bytes, access);
}

}  // namespace

void TileUnit::run(std::span<const uint64_t> payload, const AddressSpace& memory) {
  const TileCommand tile = decode_tile(payload);
  const std::array transfers{tile.store, tile.loads[0], tile.loads[1], tile.loads[2], tile.loads[3]};
  for (const Transfer& each : transfers) {
    require_of_command(each.run_bytes == 0 || (each.rows > 0 && each.planes > 0 && each.reserved == 0),
                       "a transfer has an impossible field");
  }
  std::array<std::byte*, transfers.size()> starts{};
  for (size_t index = 0; index < transfers.size(); ++index) {
    if (transfers[index].run_bytes == 0) continue;
    starts[index] = reach(transfers[index], memory, index == 0 ? isa::Access::kWrite : isa::Access::kRead);
  }
  sram.resize(bus::kResetSramBytes);
  for (size_t index = 0; index < transfers.size(); ++index) {
    const Transfer& each = transfers[index];
    for (size_t run = 0; each.run_bytes > 0 && run < size_t{each.rows} * each.planes; ++run) {
      std::byte* far = starts[index] + run / each.rows * each.plane_stride + run % each.rows * each.row_stride;
      std::byte* near = &sram[each.sram + run * each.run_bytes];
      std::memcpy(index == 0 ? far : near, index == 0 ? near : far, each.run_bytes);
    }
  }
  if (tile.pass.pixels > 0) multiply(tile.pass);
}

// In the array's order, which decides what is written before the watchdog stops it.
void TileUnit::multiply(const ArrayPass& pass) {
  uint64_t blocks = 0;
  for (uint32_t left = 0; left < pass.columns; left += kArraySide) {
    for (uint32_t first = 0; first < pass.pixels; first += kArraySide) {
      blocks += pass.taps_y * pass.taps_x * ceil_div(pass.channels, kArraySide);
      if (watchdog_blocks != 0 && blocks > watchdog_blocks) {
        throw Fault(FaultKind::kWatchdog, "watchdog: a pass takes over " + std::to_string(watchdog_blocks) + " blocks");
      }
      for (uint32_t pixel = first; pixel < std::min<uint32_t>(first + kArraySide, pass.pixels); ++pixel) {
        for (uint32_t column = left; column < std::min<uint32_t>(left + kArraySide, pass.columns); ++column) {
          const uint32_t place = pass.sums + 4 * (pixel * pass.columns + column);
          const uint32_t before = (pass.flags & bus::kPassStartsSums) != 0 ? 0 : read(place, 4);
          const uint32_t sum = before + product(pass, pixel, column);
          (pass.flags & bus::kPassEndsSums) != 0 ? finish(pass, pixel, column, sum) : write(place, 4, sum);
        }
      }
    }
  }
}

uint32_t TileUnit::product(const ArrayPass& pass, uint32_t pixel, uint32_t column) const {
  const auto number = [&](uint32_t byte) {
    return (pass.flags & bus::kPassSignedImage) != 0 ? static_cast<int8_t>(byte) : static_cast<int>(byte);
  };
  const uint32_t line = pass.first_line + pixel / pass.line_pixels;
  uint32_t sum = 0;
  for (uint32_t tap = 0; tap < uint32_t{pass.taps_y} * pass.taps_x; ++tap) {
    const uint16_t y = pass.top + line % pass.out_height * pass.stride_y + tap / pass.taps_x * pass.dilation_y;
    const uint16_t x = pass.left + pixel % pass.line_pixels * pass.stride_x + tap % pass.taps_x * pass.dilation_x;
    if (y >= pass.height || x >= pass.width) continue;
    const uint32_t start = pass.image + line / pass.out_height * pass.image_pitch + uint32_t{y} * pass.line_pitch +
                           uint32_t{x} * pass.pixel_pitch;
    for (uint32_t channel = 0; channel < pass.channels; ++channel) {
      const uint32_t weight = read(pass.weights + (tap * pass.channels + channel) * pass.columns + column, 1);
      sum += (number(read(start + channel, 1)) - number(pass.zero_point)) * static_cast<int8_t>(weight);
    }
  }
  return sum;
}

void TileUnit::finish(const ArrayPass& pass, uint32_t pixel, uint32_t column, uint32_t sum) {
  const auto has = [&](uint32_t flag) { return (pass.flags & flag) != 0; };
  const auto of_column = [&](uint32_t address) { return std::bit_cast<float>(read(address + 4 * column, 4)); };
  const uint32_t start =
      pass.out + pixel / pass.line_pixels * pass.out_line_pitch + pixel % pass.line_pixels * pass.out_pitch;
  if (!has(bus::kPassToFloats | bus::kPassToCodes)) return write(start + 4 * column, 4, sum);

  auto value = static_cast<float>(static_cast<int32_t>(sum));
  value *= has(bus::kPassHasScales) ? of_column(pass.scales) : pass.scale;
  if (has(bus::kPassHasBiases)) value += of_column(pass.biases);
  if (pass.least > value || std::isnan(pass.least)) value = pass.least;
  if (pass.most < value || std::isnan(pass.most)) value = pass.most;
  if (has(bus::kPassToFloats)) {
    return write(start + 4 * column, 4, std::isnan(value) ? kQuietNan : std::bit_cast<uint32_t>(value));
  }
  value = std::nearbyint(value * pass.inverse_step) + static_cast<float>(pass.code_zero);
  const float code = std::min<float>(std::max<float>(value, pass.code_least), pass.code_most);
  write(start + column, 1, std::isnan(value) ? 0 : static_cast<int32_t>(code));
}

uint32_t TileUnit::read(uint32_t address, int size_bytes) const {
  uint32_t value = 0;
  for (int byte = 0; byte < size_bytes; ++byte) {
    value |= static_cast<uint32_t>(sram[(address + byte) % bus::kResetSramBytes]) << 8 * byte;
  }
  return value;
}

void TileUnit::write(uint32_t address, int size_bytes, uint32_t value) {
  for (int byte = 0; byte < size_bytes; ++byte) {
    sram[(address + byte) % bus::kResetSramBytes] = static_cast<std::byte>(value >> 8 * byte);
  }
}

}  // namespace npu
