#include "tests/rtl/random_commands.h"

#include <array>
#include <bit>
#include <cmath>

#include "device_model/isa/dims.h"

namespace npu::rtl {

RandomCommands::RandomCommands(uint32_t seed, Counts& counts)
    : random_(seed), counts_(counts), sram_start_(one_in(4) ? -4 * between(1, kZoneBytes / 2) : between(0, 60000)) {}

float RandomCommands::figure() {
  constexpr std::array<uint32_t, 8> kEdges{0,          1,          0x007FFFFF, 0x00800000,
                                           0x3F000000, 0x7F7FFFFF, 0x7F800000, 0x7FC00001};
  if (one_in(12)) return std::bit_cast<float>(kEdges[between(0, 7)] | between(0, 1) << 31);
  if (one_in(12)) return std::bit_cast<float>(static_cast<uint32_t>(word()));
  // A few bits make ties likely.
  const float fraction =
      one_in(3) ? static_cast<float>(between(1, 4)) / 4 : static_cast<float>(word() >> 40) * 0x1p-24F;
  return std::ldexp(one_in(4) ? -fraction : fraction, 3 - static_cast<int>(between(0, 12)));
}

uint32_t RandomCommands::place(uint32_t size_bytes, bool is_read) {
  if (is_read && one_in(3)) return kConstants + between(0, kConstantBytes - size_bytes);
  return kData + half_ * kHalfBytes + between(0, kHalfBytes - size_bytes);
}

// At the edge of a window, on one side or the other, or far from all.
uint64_t RandomCommands::stray(uint32_t size_bytes) {
  const std::array<uint64_t, 7> addresses{kData - between(0, 1),
                                          kConstants - size_bytes + between(0, 1),
                                          kConstants + kConstantBytes - size_bytes + between(0, 1),
                                          kConstants,
                                          kBase,
                                          UINT32_MAX - between(0, 8),
                                          kData + (uint64_t{1} << between(32, 63))};
  return addresses[between(0, addresses.size() - 1)];
}

// The runs of a store never overlap, so that each byte has just an old value and a new one.
Transfer RandomCommands::transfer(uint32_t first, uint32_t room_bytes, bool is_load) {
  Transfer made;
  made.rows = between(1, 4);
  made.planes = between(1, 3);
  made.run_bytes = between(1, 20);
  made.row_stride = is_load && one_in(6) ? between(0, 4) : made.run_bytes + between(0, 9);
  made.plane_stride = made.rows * made.row_stride + between(0, 30);
  made.address =
      place((made.planes - 1) * made.plane_stride + (made.rows - 1) * made.row_stride + made.run_bytes, is_load);
  made.sram = zone_ + first + between(0, room_bytes - made.rows * made.planes * made.run_bytes);
  return made;
}

// A zone has an image, weights, figures, sums and results, in that order, and then 256 bytes that no pass uses.
ArrayPass RandomCommands::pass() {
  ArrayPass made;
  do {
    made.taps_y = between(1, 3);
    made.taps_x = between(1, 3);
    made.channels = between(1, 19);
    made.columns = between(1, 15);
    made.pixels = between(1, 20);
    made.line_pixels = between(1, 6);
    made.out_height = between(1, 4);
    made.first_line = between(0, made.out_height - 1);
    made.height = between(1, 4);
    made.width = between(1, 5);
    made.pixel_pitch = made.channels + between(0, 2);
    made.line_pitch = made.width * made.pixel_pitch + between(0, 3);
    made.image_pitch = made.height * made.line_pitch + between(0, 3);
    made.out_pitch = 4 * made.columns + between(0, 2);
    made.out_line_pitch = made.line_pixels * made.out_pitch + between(0, 3);
  } while (made.taps_y * made.taps_x * made.channels * made.columns > 500 || made.pixels * made.columns > 126 ||
           ceil_div(made.first_line + ceil_div(made.pixels, made.line_pixels), made.out_height) * made.image_pitch >
               376 ||
           ceil_div(made.pixels, made.line_pixels) * made.out_line_pitch > 500);
  made.image = zone_ + between(0, 7);
  made.weights = zone_ + 384 + between(0, 7);
  made.scales = zone_ + kFiguresInZone + (one_in(8) ? between(0, 3) : 0);
  made.biases = zone_ + kFiguresInZone + 64;
  made.sums = zone_ + 1024 + between(0, 7);
  made.out = zone_ + 1536 + between(0, 7);
  made.top = static_cast<int16_t>(-between(0, 1));
  made.left = static_cast<int16_t>(1 - between(0, 2));
  made.stride_y = between(0, 2);
  made.stride_x = between(1, 2);
  made.dilation_y = between(1, 2);
  made.dilation_x = between(1, 2);
  made.zero_point = between(0, 255);
  made.flags = between(0, 31) | between(0, 2) * bus::kPassToFloats | (one_in(2) ? bus::kPassEndsSums : 0) |
               (one_in(2) ? bus::kPassStartsSums : 0);
  made.scale = figure();
  made.inverse_step = figure();
  made.least = one_in(2) ? -INFINITY : one_in(2) ? 0 : -100 * figure();
  made.most = one_in(2) ? INFINITY : 100 * figure();
  made.code_zero = static_cast<int16_t>(one_in(16) ? word() : between(0, 255) - 128);
  made.code_least = static_cast<int16_t>(one_in(16) ? word() : -128 * between(0, 1));
  made.code_most = static_cast<int16_t>(one_in(16) ? word() : made.code_least + 255);
  return made;
}

void RandomCommands::spoil(TileCommand& tile) {
  Transfer& any = one_in(2) ? tile.store : tile.loads[between(0, 3)];
  ArrayPass& pass = tile.pass;
  const std::array<uint16_t*, 6> counts{&any.rows,      &any.planes,       &pass.columns,
                                        &pass.channels, &pass.line_pixels, &pass.out_height};
  switch (between(0, 9)) {
    case 0:
    case 1:
      *counts[between(0, 5)] = 0;
      break;
    case 2:
      any.reserved = 1U << between(0, 31);
      break;
    case 3:
      (one_in(2) ? pass.taps_y : pass.taps_x) = 0;
      break;
    case 4:
      pass.flags |= one_in(2) ? 128 : bus::kPassToCodes | bus::kPassToFloats;
      break;
    case 5:
      pass.first_line = pass.out_height;
      break;
    case 6:
      any.sram = bus::kResetSramBytes + 1 - any.run_bytes * any.rows * any.planes;
      if (any.run_bytes * any.rows * any.planes == 1) any.run_bytes = 0;
      break;
    case 7:  // In 32 bits, the span would wrap around into the window.
      any.rows = 3;
      any.row_stride = 1U << 31;
      break;
    default:
      any.address = stray((any.planes - 1) * any.plane_stride + (any.rows - 1) * any.row_stride + any.run_bytes);
  }
}

RandomCommand RandomCommands::tile() {
  RandomCommand made{CommandKind::kTile};
  TileCommand tile;
  if (one_in(2)) tile.pass = pass();
  const uint32_t first = tile.pass.pixels > 0 ? 2048 : 0;
  if (one_in(2)) tile.store = transfer(first, kZoneBytes - first, false);
  for (Transfer& load : tile.loads) {
    if (one_in(3)) load = transfer(first, kZoneBytes - first, true);
  }
  if (one_in(5)) {
    spoil(tile);
    made.is_shared = true;
  }
  const auto words = std::bit_cast<std::array<uint64_t, bus::kResetTileWords>>(tile);
  made.payload.assign(words.begin(), words.end());
  if (one_in(8)) {
    ++counts_["older descriptors"];
    const uint32_t size_words = between(0, bus::kResetTileWords - 1);
    made.payload.resize(size_words == 2 && tile.store.planes > 1 ? 3 : size_words);  // Its planes would overlap.
  } else if (one_in(8)) {
    ++counts_["newer descriptors"];
    for (uint32_t count = between(1, 3); count > 0; --count) made.payload.push_back(one_in(4) ? word() : 0);
  }
  return made;
}

RandomCommand RandomCommands::next(int queue) {
  const bool takes_others = one_in(5);
  half_ = queue ^ static_cast<int>(takes_others);
  zone_ = sram_start_ + half_ * kZoneBytes;
  const uint32_t size_bytes = one_in(10) ? 0 : between(1, 40);
  RandomCommand made;
  switch (between(0, 9)) {
    case 0:
      if (one_in(2)) made.kind = static_cast<CommandKind>(one_in(2) ? between(3, 5) : between(7, 255));
      break;
    case 1:
    case 2: {
      const uint32_t source = place(size_bytes + 24, true);
      const bool overlaps = source < kConstants && one_in(2);
      made = {CommandKind::kCopy,
              {overlaps ? source + between(0, 24) : place(size_bytes, false), source + 12, size_bytes}};
      break;
    }
    case 3:
      made = {CommandKind::kWrite, {place(size_bytes, false), size_bytes}};
      for (uint32_t count = ceil_div(size_bytes, 8) + between(0, 1); count > 0; --count) made.payload.push_back(word());
      break;
    default:
      made = tile();
  }
  if (made.kind != CommandKind::kTile && one_in(4)) {
    made.is_shared = true;
    if (made.payload.empty() || one_in(3)) {
      made.payload.resize(made.payload.empty() || one_in(2) ? made.payload.size() + 1 : made.payload.size() - 1);
    } else if (one_in(4)) {
      made.payload[made.kind == CommandKind::kCopy ? 2 : 1] += uint64_t{1} << between(12, 63);
    } else {
      made.payload[made.kind == CommandKind::kCopy ? between(0, 1) : 0] = stray(size_bytes);
    }
  }
  made.is_shared |= takes_others;
  return made;
}

}  // namespace npu::rtl
