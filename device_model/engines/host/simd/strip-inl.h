// A strip of a product of floats, for any kind of panel. Highway includes this once for each target.
//
// A `Panels` says what its panels hold, and how they are multiplied:
//   widest(rows)                     How many vectors wide a tile of that many rows is.
//   kRepeats                         Whether a strip may stand for several.
//   multiply(sums, strip, column)    All the steps of a tile.
// If it leaves those steps to Sums::multiply(), it also has:
//   Element                          The type of an element.
//   load(from)                       A vector of a row.
//   add(sum, left, right)            One step of a sum.
#if defined(NPU_STRIP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NPU_STRIP_INL_H
#undef NPU_STRIP_INL_H
#else
#define NPU_STRIP_INL_H
#endif

#include <algorithm>

#include "device_model/engines/host/simd/halves-inl.h"
#include "device_model/engines/host/simd/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {

// Of a column of panels `stride` apart, from the first. A tile either starts a panel or lies within one.
constexpr int64_t panel_offset(uint64_t column, int64_t stride) {
  return column / isa::kPanelColumns * stride + column % isa::kPanelColumns;
}

// The sums of `Rows` by `Width` vectors. With `Ragged`, only `lanes` of the last vector are in use.
template <int Rows, int Width, bool Ragged>
struct Sums {
  static constexpr int kPanels = ceil_div(Width * kLanes, isa::kPanelColumns);

  V sums[Rows][Width];
  int64_t lanes;
  int64_t repeat = 0;  // Which of the strip's.

  int64_t left_offset(const Strip& strip) const { return strip.left_offset + repeat * Rows * strip.left_row_step; }
  static constexpr bool is_ragged(int part) { return Ragged && part == Width - 1; }
  HWY_INLINE V load(const float* row, int part) const {
    return is_ragged(part) ? load_first(row + part * kLanes, lanes) : hn::LoadU(D(), row + part * kLanes);
  }

  template <class Function>
  HWY_INLINE void each(const Function& function) {
    NPU_UNROLLED for (int row = 0; row < Rows; ++row) {
      NPU_UNROLLED for (int part = 0; part < Width; ++part) function(sums[row][part], row, part);
    }
  }

  HWY_INLINE void start(const Strip& strip, int64_t column) {
    if (strip.resume) {
      each([&](V& sum, int row, int part) NPU_INLINED {
        sum = load(strip.partial + (repeat * Rows + row) * strip.partial_stride + column, part);
      });
    } else {
      each([](V& sum, int, int) NPU_INLINED { sum = hn::Zero(D()); });
    }
  }

  HWY_INLINE void claim_destination(const Strip& strip, int64_t column) const {
    if (strip.destination.first == nullptr) return;
    const auto [first, stride_bytes, element_bytes] = strip.destination.from(repeat * Rows, column);
    NPU_UNROLLED for (int row = 0; row < Rows; ++row) {
      NPU_UNROLLED for (int panel = 0; panel < kPanels; ++panel) {
        claim_line(first + row * stride_bytes + panel * isa::kPanelColumns * element_bytes);
      }
    }
  }

  // `visit(from, right)` is called for each row of the panels in turn, with where it is and its vectors.
  template <class Panels, class Visit>
  HWY_INLINE void multiply(const Strip& strip, int64_t column, const Visit& visit) {
    const int64_t depth = strip.depth;
    const int64_t panel_stride = strip.panel_stride;
    const auto* panel = static_cast<const typename Panels::Element*>(strip.panels) + panel_offset(column, panel_stride);
    const int64_t ahead_stride = strip.ahead_stride_bytes;
    const auto* ahead = static_cast<const std::byte*>(strip.ahead != nullptr ? strip.ahead : strip.panels) +
                        static_cast<uint64_t>(column) / isa::kPanelColumns * ahead_stride +
                        repeat * strip.prefetched_bytes();
    const int64_t offset = left_offset(strip);
    for (int64_t segment = 0; segment < strip.segments; ++segment) {
      const float* left[Rows];
      NPU_UNROLLED for (int row = 0; row < Rows; ++row) { left[row] = strip.left[segment * kStripRows + row] + offset; }
      const auto multiply_row = [&](int64_t k) NPU_INLINED {
        V right[Width];
        NPU_UNROLLED for (int part = 0; part < Width; ++part) {
          right[part] = Panels::load(panel + panel_offset(part * kLanes, panel_stride));
        }
        visit(panel, right);
        NPU_UNROLLED for (int row = 0; row < Rows; ++row) {
          const V factor = hn::Set(D(), left[row][k]);
          NPU_UNROLLED for (int part = 0; part < Width; ++part) Panels::add(sums[row][part], factor, right[part]);
        }
        panel += isa::kPanelColumns;
      };
      int64_t k = 0;
      for (; k + 4 <= depth; k += 4) {
        NPU_UNROLLED for (int index = 0; index < kPanels; ++index)
            __builtin_prefetch(ahead + index * ahead_stride, 0, 2);
        ahead += strip.ahead_step_bytes;
        NPU_UNROLLED for (int next = 0; next < 4; ++next) multiply_row(k + next);
      }
      NPU_ROLLED for (; k < depth; ++k) multiply_row(k);
    }
  }

  // A lone row waits mostly for memory, which gives the most when each panel is fetched into L1 a little ahead.
  template <class Panels>
  HWY_INLINE void stream(const Strip& strip, int64_t column) {
    using Element = Panels::Element;
    // Over all the tile's panels. With more on their way, AMD Zen 3 and Zen 5 read memory 3 to 6% more slowly.
    constexpr int64_t kAheadBytes = 2048;
    constexpr int64_t kAheadRows = kAheadBytes / std::max(kPanels, 2) / (isa::kPanelColumns * sizeof(Element));
    const int64_t depth = strip.depth;
    const int64_t stride = strip.panel_stride;
    const float* const left = strip.left[0] + left_offset(strip);
    const auto* panel = static_cast<const Element*>(strip.panels) + panel_offset(column, stride);
    const bool is_last = column + Width * kLanes >= strip.columns;
    const Element* const next = is_last ? static_cast<const Element*>(strip.ahead) : panel + kPanels * stride;
    const Element* ahead = panel + kAheadRows * isa::kPanelColumns;
    for (int64_t k = 0; k < depth; ++k, panel += isa::kPanelColumns, ahead += isa::kPanelColumns) {
      if (k + kAheadRows == depth) ahead = next;
      NPU_UNROLLED for (int index = 0; index < kPanels; ++index) __builtin_prefetch(ahead + index * stride);
      const V factor = hn::Set(D(), left[k]);
      NPU_UNROLLED for (int part = 0; part < Width; ++part) {
        Panels::add(sums[0][part], factor, Panels::load(panel + panel_offset(part * kLanes, stride)));
      }
    }
  }

  template <class Panels>
  HWY_INLINE void multiply(const Strip& strip, int64_t column) {
    if constexpr (Rows == 1) {
      if (strip.segments == 1 && strip.ahead != nullptr) return stream<Panels>(strip, column);
    }
    multiply<Panels>(strip, column, [](const void*, const V*) NPU_INLINED {});
  }

  template <V (*Function)(V, V)>
  HWY_INLINE void combine(const float* operand, int64_t row_stride) {
    V values[Width];
    NPU_UNROLLED for (int row = 0; row < Rows; ++row, operand += row_stride) {
      if (row == 0 || row_stride != 0) {
        NPU_UNROLLED for (int part = 0; part < Width; ++part) values[part] = load(operand, part);
      }
      NPU_UNROLLED for (int part = 0; part < Width; ++part) sums[row][part] = Function(sums[row][part], values[part]);
    }
  }

  // One comparison serves two vectors, on x86. With multiply-adds here, GCC spills a sum in the inner loop on AVX2.
  HWY_INLINE bool surely_has_no_nan() const {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
    // One chain of masks would be longer than a shallow tile's sums.
    __mmask16 is_number[4]{0xFFFF, 0xFFFF, 0xFFFF, 0xFFFF};
    NPU_UNROLLED for (int index = 0; index < Rows * Width; index += 2) {
      const int other = index + 1 < Rows * Width ? index + 1 : index;
      __mmask16& mask = is_number[index / 2 % 4];
      mask = _mm512_mask_cmp_ps_mask(mask, sums[index / Width][index % Width].raw,
                                     sums[other / Width][other % Width].raw, _CMP_ORD_Q);
    }
    const __mmask16 all =
        _kand_mask16(_kand_mask16(is_number[0], is_number[1]), _kand_mask16(is_number[2], is_number[3]));
    return _kortestc_mask16_u8(all, all) != 0;
#elif HWY_TARGET == HWY_AVX2
    V found = hn::Zero(D());
    NPU_UNROLLED for (int index = 0; index < Rows * Width; index += 2) {
      const int other = index + 1 < Rows * Width ? index + 1 : index;
      found = hn::Or(found, V{_mm256_cmp_ps(sums[index / Width][index % Width].raw,
                                            sums[other / Width][other % Width].raw, _CMP_UNORD_Q)});
    }
    return hn::AllFalse(D(), hn::MaskFromVec(found));
#else
    return false;
#endif
  }

  HWY_INLINE void apply(const OutputStep& step, int64_t column) {
    if (step.op == VectorOp::kAdd) {
      combine<add>(step.data + repeat * Rows * step.row_stride + column, step.row_stride);
    } else if (step.op == VectorOp::kMul) {
      combine<mul>(step.data + repeat * Rows * step.row_stride + column, step.row_stride);
    } else if (step.op == VectorOp::kMax) {
      each([&](V& sum, int, int) NPU_INLINED { sum = at_least(sum, hn::Set(D(), step.bound)); });
    } else if (step.op == VectorOp::kMin) {
      each([&](V& sum, int, int) NPU_INLINED { sum = at_most(sum, hn::Set(D(), step.bound)); });
    } else if (step.through == DType::kF16) {
      each([](V& sum, int, int) NPU_INLINED { sum = rounded<Float16>(sum); });
    } else {
      if (HWY_UNLIKELY(!surely_has_no_nan())) each([](V& sum, int, int) NPU_INLINED { sum = with_plain_nan(sum); });
      each([](V& sum, int, int) NPU_INLINED { sum = number_as_bfloat16(sum); });
    }
  }
};

// Stores the vectors of each step of a tile, as the strip's `kept` panels.
template <int Width>
struct Keeper {
  float* row;
  int64_t stride;

  Keeper(const Strip& strip, int64_t column)
      : row(strip.kept + panel_offset(column, strip.kept_stride)), stride(strip.kept_stride) {}
  HWY_INLINE void store(const V* right) {
    NPU_UNROLLED for (int part = 0; part < Width; ++part) {
      float* const to = row + panel_offset(part * kLanes, stride);
      // Nothing else fetches ahead for stores, and each that misses L1 holds up the next.
      if (part * kLanes % isa::kPanelColumns == 0) __builtin_prefetch(to + 6 * isa::kPanelColumns, 1, 3);
      hn::StoreU(right[part], D(), to);
    }
    row += isa::kPanelColumns;
  }
};

struct FloatPanels {
  using Element = float;
  static constexpr bool kRepeats = false;

  // A tile's sums must fit the registers, and with few rows it takes more columns, so that there are enough
  // independent sums to hide the latency of a multiply-add.
  static constexpr int widest(int rows) {
    if (HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_SSE4) return 2;
    if (rows == 1) return 8;
    return rows <= 2 || HWY_TARGET != HWY_AVX2 ? 4 : 2;
  }
  static HWY_INLINE V load(const float* from) { return hn::LoadU(D(), from); }
  static HWY_INLINE void add(V& sum, V left, V right) { accumulate(sum, left, right); }
};

template <class Panels, int Rows, int Width, bool Ragged>
HWY_INLINE void compute_one_tile(const Strip& strip, int64_t column, int64_t repeat) {
  free_vector_registers();
  Sums<Rows, Width, Ragged> tile;
  tile.repeat = repeat;
  tile.lanes = strip.columns - column - (Width - 1) * kLanes;
  tile.claim_destination(strip, column);
  tile.start(strip, column);
  Panels::multiply(tile, strip, column);
  for (const OutputStep& step : strip.steps) tile.apply(step, column);
  const int64_t out_stride = strip.out_stride;
  float* const out = strip.out + repeat * Rows * out_stride + column;
  tile.each([&](V& sum, int row, int part) NPU_INLINED {
    float* to = out + row * out_stride + part * kLanes;
    tile.is_ragged(part) ? store_first(sum, to, tile.lanes) : hn::StoreU(sum, D(), to);
  });
}

template <class Panels, int Rows, int Width, bool Ragged>
HWY_INLINE void compute_tile(const Strip& strip, int64_t column) {
  for (int64_t repeat = 0; repeat < (Panels::kRepeats ? strip.repeats : 1); ++repeat) {
    compute_one_tile<Panels, Rows, Width, Ragged>(strip, column, repeat);
  }
}

// Covers the columns from `column` on with tiles of this width, then with narrower ones.
template <class Panels, int Rows, int Width>
HWY_NOINLINE void compute_columns(const Strip& strip, int64_t column) {
  for (; column + Width * kLanes <= strip.columns; column += Width * kLanes) {
    compute_tile<Panels, Rows, Width, false>(strip, column);
  }
  if (column == strip.columns) return;
  // One vector's sums are too few to hide their latency.
  if constexpr (Width == 2 && kLanes == 16) {
    if (strip.columns - column > kLanes) return compute_tile<Panels, Rows, 2, true>(strip, column);
  }
  if constexpr (Width > 1) {
    compute_columns<Panels, Rows, Width / 2>(strip, column);
  } else if constexpr (kLanes > 1) {
    compute_tile<Panels, Rows, 1, true>(strip, column);
  }
}

template <class Panels, int Rows = kStripRows>
void compute_strip(const Strip& strip) {
  if (strip.rows == Rows) return compute_columns<Panels, Rows, Panels::widest(Rows)>(strip, 0);
  if constexpr (Rows > 1) compute_strip<Panels, Rows - 1>(strip);
}

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
