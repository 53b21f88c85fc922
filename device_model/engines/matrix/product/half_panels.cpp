#include "device_model/engines/matrix/product/half_panels.h"

#include "device_model/engines/host/scratch.h"

namespace npu {
namespace {

// A copy of a block as floats repays itself if this many strips use it.
constexpr int64_t kFewestSharingStrips = 3;

}  // namespace

void HalfPanels::Block::multiply_halves(simd::Strip& strip) {
  if (pairs_ != nullptr) {
    strip.panel_bound = &bound_;
    return pairs_->multiply(strip);
  }
  has_floats_ = strips_ >= kFewestSharingStrips && strip.rows >= simd::kFewestKeepingRows;
  if (!has_floats_) return panels_.multiply_halves_(strip);
  // The first strip stores the floats as it makes them, behind its own multiplications.
  thread_local Scratch scratch;
  strip.kept_stride = isa::panel_rows(strip.segments * strip.depth) * isa::kPanelColumns;
  strip.kept = scratch.get<float>(ceil_div(strip.columns, isa::kPanelColumns) * strip.kept_stride);
  panels_.multiply_halves_(strip);
  strip.panels = strip.kept;
  strip.panel_stride = strip.kept_stride;
}

}  // namespace npu
