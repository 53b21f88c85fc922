#include "device_model/rtl/tile_commands.h"

#include <bit>
#include <utility>

namespace npu::rtl {
namespace {

using namespace timing;
using tiles::Part;

void require_of_tiles(bool holds, const char* problem) {
  if (!holds) throw std::invalid_argument(std::string("the RTL cannot run the tile program: ") + problem);
}

uint16_t count_field(int64_t count) {
  require_of_tiles(count >= 1 && count <= UINT16_MAX, "a size does not fit in 16 bits");
  return count;
}

// Lines of pixels of elements. A vector is one pixel.
struct Grid {
  int64_t lines = 1;
  int64_t pixels = 1;
  int64_t elements = 1;
  int64_t element_bytes = 1;

  int64_t pixel_pitch() const { return elements * element_bytes; }
  int64_t line_pitch() const { return pixels * pixel_pitch(); }
};

// A box of a grid.
struct Cut {
  Range lines;
  Range pixels;
  Range elements;
};

class CommandWriter {
 public:
  CommandWriter(const Layer& layer, const Placement& placement)
      : layer_(layer), product_(*layer.product), placement_(placement) {}

  // A beat that is too much for one command takes several.
  void add_beat(std::span<const Part> stores, std::span<const Part> loads, std::span<const tiles::Pass> passes) {
    while (!stores.empty() || !loads.empty() || !passes.empty()) {
      TileCommand tile;
      if (!stores.empty()) tile.store = transfer_of(take_first(stores));
      for (Transfer& load : tile.loads) {
        if (!loads.empty()) load = transfer_of(take_first(loads));
      }
      if (!passes.empty()) tile.pass = pass_of(take_first(passes));
      append(tile, words_);
    }
  }

  std::vector<uint64_t> finish() { return std::move(words_); }

 private:
  template <class Item>
  static const Item& take_first(std::span<const Item>& items) {
    return std::exchange(items, items.subspan(1)).front();
  }

  Role role_of(const Part& part) const { return layer_.roles.at(part.access); }

  // The whole operand, and the part's box of it.
  std::pair<Grid, Cut> locate(const Part& part) const {
    const Dims& image = product_.image.sizes;
    const tiles::Box& box = part.box;
    switch (role_of(part)) {
      case Role::kImage:
        return {{image[0] * image[1], image[2], image[3], 1}, {box[kLines], box[kRows], box[kDepth]}};
      case Role::kWeights:
        return {{product_.window.taps(), image[3], layer_.columns(), 1},
                {{0, product_.window.taps()}, box[kDepth], box[kColumns]}};
      case Role::kOut:
        return {{image[0] * product_.out_height, product_.out_width, layer_.columns(), size_bytes(layer_.out().dtype)},
                {box[kLines], box[kRows], box[kColumns]}};
      default:
        return {{1, 1, layer_.columns(), sizeof(float)}, {{}, {}, box[kColumns]}};
    }
  }

  // What lies in SRAM from the part's offset, and the box of the operand that this holds.
  std::pair<Grid, Cut> on_chip(const Part& part) const {
    const auto [whole, cut] = locate(part);
    const auto is_within = [](const Range& range, int64_t size) {
      return range.first >= 0 && range.count >= 1 && range.step >= 1 &&
             range.first + (range.count - 1) * range.step < size;
    };
    require_of_tiles(is_within(cut.lines, whole.lines) && is_within(cut.pixels, whole.pixels) &&
                         is_within(cut.elements, whole.elements) && cut.elements.step == 1 && part.ring_lines == 0,
                     "a box leaves its operand");
    const Cut held = part.is_kept ? Cut{{0, whole.lines}, {0, whole.pixels}, {0, whole.elements}} : cut;
    const Grid grid{held.lines.count, held.pixels.count, held.elements.count, whole.element_bytes};
    require_of_tiles(
        part.offset_bytes >= 0 && part.offset_bytes <= bus::kResetSramBytes - grid.lines * grid.line_pitch(),
        "a part leaves SRAM");
    return {grid, held};
  }

  Transfer transfer_of(const Part& part) const {
    const Grid held = on_chip(part).first;
    const auto [whole, cut] = locate(part);
    Transfer transfer{.sram = static_cast<uint16_t>(part.offset_bytes), .rows = 1, .planes = 1};
    if (role_of(part) == Role::kWeights) {
      transfer.address = placement_.weights(cut.pixels, cut.elements);
      transfer.run_bytes = count_field(held.lines * held.line_pitch());
      return transfer;
    }
    const std::array<uint32_t, 5> by_role{placement_.image, 0, placement_.scales, placement_.biases, placement_.out};
    transfer.address = by_role[static_cast<size_t>(role_of(part))] + cut.lines.first * whole.line_pitch() +
                       cut.pixels.first * whole.pixel_pitch() + cut.elements.first * whole.element_bytes;
    transfer.row_stride = cut.pixels.step * whole.pixel_pitch();
    transfer.plane_stride = cut.lines.step * whole.line_pitch();
    // Neighbouring runs are one, since each run rounds up to whole requests.
    int64_t run_bytes = held.pixel_pitch();
    int64_t rows = held.pixels;
    int64_t planes = held.lines;
    if (transfer.row_stride == run_bytes) run_bytes *= std::exchange(rows, 1);
    if (rows == 1 && transfer.plane_stride == run_bytes) run_bytes *= std::exchange(planes, 1);
    transfer.run_bytes = count_field(run_bytes);
    transfer.rows = count_field(rows);
    transfer.planes = count_field(planes);
    return transfer;
  }

  // Addresses wrap around, so a box is described by where its operand's first element would be.
  void read_image(const Part& part, const tiles::Box& loops, ArrayPass& pass) const {
    const auto [grid, held] = on_chip(part);
    const auto& [y, x] = product_.window;
    // Where the DMA engine has stepped over what no window covers, each result has one input.
    const int64_t height = held.lines.step > 1 ? product_.out_height : product_.image.sizes[1];
    pass.height = height;
    pass.width = held.pixels.step > 1 ? product_.out_width : product_.image.sizes[2];
    pass.stride_y = y.stride / held.lines.step;
    pass.stride_x = x.stride / held.pixels.step;
    pass.top = static_cast<int16_t>(-y.padding);
    pass.left = static_cast<int16_t>(loops[kRows].first * pass.stride_x - x.padding);
    pass.first_line = loops[kLines].first % product_.out_height;
    pass.pixel_pitch = grid.pixel_pitch();
    pass.line_pitch = grid.line_pitch();
    pass.image_pitch = height * grid.line_pitch();
    pass.image =
        part.offset_bytes +
        (loops[kLines].first / product_.out_height * height - held.lines.first / held.lines.step) * grid.line_pitch() -
        held.pixels.first / held.pixels.step * grid.pixel_pitch() + loops[kDepth].first - held.elements.first;
  }

  void write_results(const Part& part, const tiles::Box& loops, ArrayPass& pass) const {
    const auto [grid, held] = on_chip(part);
    pass.out_pitch = grid.pixel_pitch();
    pass.out_line_pitch = grid.line_pitch();
    pass.out = part.offset_bytes + (loops[kLines].first - held.lines.first) * grid.line_pitch() +
               (loops[kRows].first - held.pixels.first) * grid.pixel_pitch() +
               (loops[kColumns].first - held.elements.first) * grid.element_bytes;
  }

  ArrayPass pass_of(const tiles::Pass& given) const {
    const tiles::Box& loops = given.box;
    ArrayPass pass = layer_.pass;
    pass.flags |= (given.starts_sums ? bus::kPassStartsSums : 0) | (given.ends_sums ? bus::kPassEndsSums : 0);
    pass.pixels = count_field(loops[kLines].count * loops[kRows].count);
    pass.line_pixels = count_field(loops[kRows].count);
    pass.columns = count_field(loops[kColumns].count);
    pass.channels = count_field(loops[kDepth].count);
    if (!given.starts_sums || !given.ends_sums) {
      const int64_t sums_bytes = int64_t{4} * pass.pixels * pass.columns;
      require_of_tiles(given.sums_offset_bytes >= 0 && given.sums_offset_bytes <= bus::kResetSramBytes - sums_bytes,
                       "the sums leave SRAM");
      pass.sums = given.sums_offset_bytes;
    }
    for (const Part& part : given.operands) {
      const Role role = role_of(part);
      if (role == Role::kImage) {
        read_image(part, loops, pass);
      } else if (role == Role::kOut) {
        write_results(part, loops, pass);
      } else if (role == Role::kWeights) {
        const Cut held = on_chip(part).second;
        require_of_tiles(held.pixels == loops[kDepth] && held.elements == loops[kColumns],
                         "a pass takes only part of a box of weights");
        pass.weights = part.offset_bytes;
      } else {
        const int64_t skipped = loops[kColumns].first - on_chip(part).second.elements.first;
        (role == Role::kScales ? pass.scales : pass.biases) = part.offset_bytes + skipped * sizeof(float);
      }
    }
    return pass;
  }

  const Layer& layer_;
  const isa::IntegerConvolution& product_;
  const Placement& placement_;
  std::vector<uint64_t> words_;
};

}  // namespace

void append(const TileCommand& tile, std::vector<uint64_t>& words) {
  const CommandHeader header{.size_words = 1 + bus::kResetTileWords, .kind = CommandKind::kTile};
  const auto payload = std::bit_cast<std::array<uint64_t, bus::kResetTileWords>>(tile);
  words.push_back(std::bit_cast<uint64_t>(header));
  words.insert(words.end(), payload.begin(), payload.end());
}

std::vector<uint64_t> tile_commands(const Layer& layer, const tiles::Stage& stage, const Placement& placement) {
  CommandWriter writer(layer, placement);
  writer.add_beat({}, stage.weights, {});
  const tiles::Tile none;
  const auto tile = [&](int64_t index) -> const tiles::Tile& {
    return index >= 0 && index < std::ssize(stage.tiles) ? stage.tiles[index] : none;
  };
  for (int64_t beat = -1; beat <= std::ssize(stage.tiles); ++beat) {
    writer.add_beat(tile(beat - 1).stores, tile(beat + 1).loads, tile(beat).passes);
  }
  return writer.finish();
}

}  // namespace npu::rtl
