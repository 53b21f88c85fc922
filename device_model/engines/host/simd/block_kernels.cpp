#include "device_model/engines/host/simd/block_kernels.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device_model/engines/host/simd/block_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "device_model/engines/host/simd/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {
namespace {

using isa::kPanelColumns;
constexpr int kRunQuads = isa::BlockLayout::kRunDepth / 4;
// The host's own prefetcher stops at the end of each page.
constexpr int64_t kPrefetchBytes = 1024;

HWY_INLINE Quads repeated_quad(const int8_t* bytes) {
  int32_t quad = 0;
  std::memcpy(&quad, bytes, sizeof quad);
  return hn::Set(I(), quad);
}

// The arithmetic of one format on one of the host's dot products. A dot product of signed bytes takes wide codes with
// their zero already out.
template <class Dot, int Group, bool HasOffsets, bool IsWide>
struct Arithmetic {
  using Rounded = RoundedGroup<Group>;
  static constexpr bool kFlipsCodes = IsWide && Dot::kReadsSigned;

  static HWY_INLINE Quads factor(Quads stored) { return kFlipsCodes ? hn::Xor(stored, repeated_byte(128)) : stored; }
  static HWY_INLINE Quads first_sum(const Rounded& group) {
    return HasOffsets || kFlipsCodes ? hn::Zero(I()) : hn::Set(I(), group.start);
  }
  static HWY_INLINE void add(Quads& sum, Quads codes, Quads bytes) {
    if constexpr (!IsWide && requires { Dot::add_pairs(sum, codes, bytes); }) {
      Dot::add_pairs(sum, codes, bytes);  // Codes of up to 7 bits cannot saturate it.
    } else {
      Dot::add(sum, codes, bytes);
    }
  }
  static HWY_INLINE void finish(V& total, Quads sum, V scale, V offset, const Rounded& group) {
    accumulate(total, hn::ConvertTo(D(), sum), hn::Mul(scale, splat(group.step)));
    if constexpr (HasOffsets) accumulate(total, offset, splat(group.total));
  }

  template <int Rows, int Vectors>
  static HWY_INLINE void multiply_tile(const Rounded* rows, const std::byte* expanded, int64_t groups, float* sums,
                                       int64_t sums_stride, bool resumes) {
    constexpr int64_t kLineBytes = 4 * kExpandedColumns;
    V totals[Rows][Vectors];
    NPU_UNROLLED for (int row = 0; row < Rows; ++row) {
      NPU_UNROLLED for (int part = 0; part < Vectors; ++part) {
        totals[row][part] = resumes ? hn::LoadU(D(), sums + row * sums_stride + part * kLanes) : hn::Zero(D());
      }
    }
    for (int64_t group = 0; group < groups; ++group, rows += kBlockStripRows) {
      Quads exact[Rows][Vectors];
      NPU_UNROLLED for (int row = 0; row < Rows; ++row) {
        NPU_UNROLLED for (Quads& sum : exact[row]) sum = first_sum(rows[row]);
      }
      NPU_UNROLLED for (int quad = 0; quad < Group / 4; ++quad, expanded += kLineBytes) {
        Quads codes[Vectors];
        NPU_UNROLLED for (int part = 0; part < Vectors; ++part) codes[part] = load_quads(expanded + part * kLanes * 4);
        NPU_UNROLLED for (int row = 0; row < Rows; ++row) {
          const Quads bytes = repeated_quad(rows[row].bytes + 4 * quad);
          NPU_UNROLLED for (int part = 0; part < Vectors; ++part) add(exact[row][part], codes[part], bytes);
        }
      }
      const auto* const scales = reinterpret_cast<const float*>(expanded);
      NPU_UNROLLED for (int row = 0; row < Rows; ++row) {
        NPU_UNROLLED for (int part = 0; part < Vectors; ++part) {
          const V offset = HasOffsets ? hn::Load(D(), scales + kExpandedColumns + part * kLanes) : hn::Zero(D());
          finish(totals[row][part], exact[row][part], hn::Load(D(), scales + part * kLanes), offset, rows[row]);
        }
      }
      expanded += 2 * kLineBytes;
    }
    NPU_UNROLLED for (int row = 0; row < Rows; ++row) {
      NPU_UNROLLED for (int part = 0; part < Vectors; ++part) {
        hn::StoreU(totals[row][part], D(), sums + row * sums_stride + part * kLanes);
      }
    }
  }

  static void multiply_strip(const std::byte* rounded, const std::byte* expanded, int64_t groups, float* sums,
                             int64_t sums_stride, bool resumes) {
    constexpr int kRows = kLanes == 16 || HWY_ARCH_ARM ? kBlockStripRows : kBlockStripRows / 2;
    NPU_ROLLED for (int64_t column = 0; column < kExpandedColumns; column += 2 * kLanes) {
      NPU_ROLLED for (int64_t row = 0; row < kBlockStripRows; row += kRows) {
        multiply_tile<kRows, 2>(reinterpret_cast<const Rounded*>(rounded) + row, expanded + 4 * column, groups,
                                sums + row * sums_stride + column, sums_stride, resumes);
      }
    }
  }
};

template <class Dot, BlockFormat Format>
struct Product {
  using View = BlockView<Format>;
  static constexpr isa::BlockLayout kLayout = View::kLayout;
  static constexpr int kRuns = kLayout.depth / isa::BlockLayout::kRunDepth;
  static constexpr int kRunGroups = View::kGroups / kRuns;
  using Sums = Arithmetic<Dot, kLayout.group, kLayout.has_offsets, kLayout.bits == 8>;
  using Rounded = Sums::Rounded;

  static HWY_INLINE V offset(const View& view, int64_t group) {
    if constexpr (kLayout.has_offsets) return view.offset(group);
    return hn::Zero(D());
  }

  static HWY_INLINE void add_run(V& total, const View& view, int64_t run, const Rounded* groups) {
    NPU_UNROLLED for (int half = 0; half < kRunGroups; ++half) {
      // Two chains, as each step must wait for the last.
      Quads sums[2] = {Sums::first_sum(groups[half]), hn::Zero(I())};
      NPU_UNROLLED for (int quad = 0; quad < View::kGroupQuads; ++quad) {
        Sums::add(sums[quad % 2], Sums::factor(view.quad(run, half * View::kGroupQuads + quad)),
                  repeated_quad(groups[half].bytes + 4 * quad));
      }
      const int64_t group = run * kRunGroups + half;
      Sums::finish(total, hn::Add(sums[0], sums[1]), view.scale(group), offset(view, group), groups[half]);
    }
  }

  static void multiply_row(const std::byte* rounded, const BlockPanels& panels, float* sums) {
    constexpr int kShareBytes = kLayout.size_bytes() / kRuns;
    const auto [first, stride_bytes, count, blocks, next_bytes] = panels;
    const int64_t panel_bytes = blocks * kLayout.size_bytes();
    const auto* groups = reinterpret_cast<const Rounded*>(rounded);
    std::fill_n(sums, count * kPanelColumns, 0.0F);
    for (int64_t block = 0; block < panel_bytes; block += kLayout.size_bytes()) {
      NPU_ROLLED for (int64_t run = 0; run < kRuns; ++run, groups += kRunGroups) {
        int64_t ahead = block + run * kShareBytes + kPrefetchBytes;
        if (ahead >= panel_bytes) ahead += next_bytes - panel_bytes;
        NPU_ROLLED for (int64_t panel = 0; panel < count; ++panel) {
          const std::byte* const start = first + panel * stride_bytes;
          NPU_UNROLLED for (int line = 0; line < kShareBytes; line += 64) __builtin_prefetch(start + ahead + line);
#pragma GCC unroll 2
          for (int64_t column = 0; column < kPanelColumns; column += kLanes) {
            V total = hn::LoadU(D(), sums + panel * kPanelColumns + column);
            add_run(total, {start + block, column}, run, groups);
            hn::StoreU(total, D(), sums + panel * kPanelColumns + column);
          }
        }
      }
    }
  }

  // A missing second panel repeats the first.
  static void expand(const BlockPanels& panels, std::byte* expanded) {
    NPU_ROLLED for (int64_t column = 0; column < kExpandedColumns; column += kLanes) {
      const int64_t panel = std::min(column / kPanelColumns, panels.count - 1);
      View view{panels.first + panel * panels.stride_bytes, column % kPanelColumns};
      auto* to = reinterpret_cast<int32_t*>(expanded) + column;
      for (int64_t index = 0; index < panels.blocks; ++index, view.start += kLayout.size_bytes()) {
        NPU_ROLLED for (int64_t run = 0; run < kRuns; ++run) {
          NPU_UNROLLED for (int quad = 0; quad < kRunQuads; ++quad) {
            hn::Store(Sums::factor(view.quad(run, quad)), I(), to);
            to += kExpandedColumns;
            if ((quad + 1) % View::kGroupQuads != 0) continue;
            const int64_t group = run * kRunGroups + quad / View::kGroupQuads;
            hn::Store(hn::BitCast(I(), view.scale(group)), I(), to);
            hn::Store(hn::BitCast(I(), offset(view, group)), I(), to + kExpandedColumns);
            to += 2 * kExpandedColumns;
          }
        }
      }
    }
  }
};

template <int Group, int Zero, bool HasOffsets>
void round_row(const float* row, int64_t groups, std::byte* rounded, int64_t stride_bytes) {
  const hn::Rebind<int8_t, I> bytes;
  for (int64_t index = 0; index < groups; ++index, row += Group, rounded += stride_bytes) {
    // As integers, magnitudes keep their order and NaN is the greatest.
    Quads magnitudes = hn::Zero(I());
    NPU_UNROLLED for (int lane = 0; lane < Group; lane += kLanes) {
      magnitudes = hn::Max(magnitudes, hn::BitCast(I(), hn::Abs(hn::LoadU(D(), row + lane))));
    }
    const auto greatest = std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(I(), magnitudes)));
    auto& group = *reinterpret_cast<RoundedGroup<Group>*>(rounded);
    int32_t sum = 0;
    if (greatest >= 0x1p-100F && greatest < INFINITY) {
      const V inverse = splat(127 / greatest);
      Quads sums = hn::Zero(I());
      NPU_UNROLLED for (int lane = 0; lane < Group; lane += kLanes) {
        // The sum's low bits are the nearest integer.
        const V shifted = hn::Add(hn::Mul(hn::LoadU(D(), row + lane), inverse), splat(0x1.8p23F));
        const Quads whole = hn::Sub(hn::BitCast(I(), shifted), hn::BitCast(I(), splat(0x1.8p23F)));
        hn::StoreU(hn::DemoteTo(bytes, whole), bytes, group.bytes + lane);
        sums = hn::Add(sums, whole);
      }
      sum = hn::GetLane(hn::SumOfLanes(I(), sums));
      group.step = greatest / 127;
    } else {
      std::ranges::fill(group.bytes, 0);
      group.step = greatest < 1 ? 0 : NAN;
    }
    if constexpr (HasOffsets) {
      group.total = group.step * static_cast<float>(sum);
    } else {
      group.start = -Zero * sum;
    }
  }
}

template <BlockFormat Format>
void decode(const std::byte* panel, int64_t blocks, int64_t column, float* weights) {
  using View = BlockView<Format>;
  constexpr isa::BlockLayout kLayout = View::kLayout;
  const int64_t lane = column % kLanes;
  View view{panel, column - lane};
  for (int64_t block = 0; block < blocks; ++block, view.start += kLayout.size_bytes()) {
    NPU_ROLLED for (int quad = 0; quad < kLayout.depth / 4; ++quad) {
      float scales[kLanes];
      float offsets[kLanes] = {};
      int32_t codes[kLanes];
      hn::StoreU(view.scale(quad / View::kGroupQuads), D(), scales);
      if constexpr (kLayout.has_offsets) hn::StoreU(view.offset(quad / View::kGroupQuads), D(), offsets);
      hn::StoreU(view.quad(quad / kRunQuads, quad % kRunQuads), I(), codes);
      for (int shift = 0; shift < 32; shift += 8) {
        const float weight = static_cast<float>((codes[lane] >> shift & 255) - kLayout.zero) * scales[lane];
        *weights++ = kLayout.has_offsets ? weight + offsets[lane] : weight;
      }
    }
  }
}

constexpr auto kFormatCodes = std::make_index_sequence<kNames<BlockFormat>.size()>();

template <class Dot, BlockFormat Format>
constexpr BlockRoutines routines_of() {
  using Kind = Product<Dot, Format>;
  constexpr isa::BlockLayout kLayout = Kind::kLayout;
  return {round_row<kLayout.group, kLayout.zero, kLayout.has_offsets>, Kind::multiply_row, Kind::expand,
          Kind::Sums::multiply_strip};
}

template <class Dot, size_t... Codes>
constexpr auto every_format(std::index_sequence<Codes...> /*codes*/) {
  return std::array{routines_of<Dot, static_cast<BlockFormat>(Codes)>()...};
}

template <class Dot>
BlockRoutines routines_over(BlockFormat format) {
  static constexpr auto kRoutines = every_format<Dot>(kFormatCodes);
  return kRoutines[static_cast<size_t>(format)];
}

template <size_t... Codes>
constexpr auto every_decoder(std::index_sequence<Codes...> /*codes*/) {
  return std::array<DecodeColumn, sizeof...(Codes)>{decode<static_cast<BlockFormat>(Codes)>...};
}

constexpr BlockKernels kBlockKernels[] = {
#if HWY_TARGET == HWY_AVX2
    {"AVX-VNNI", HostFeature::kAvxVnni, routines_over<AvxVnniDot>},
#endif
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
    {"AVX-512 VNNI", HostFeature::kAvx512Vnni, routines_over<Avx512VnniDot>},
#endif
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    {"byte pairs", HostFeature::kBytePairs, routines_over<PairsDot>},
#endif
#if HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON
    {"Arm dot product", HostFeature::kArmDot, routines_over<ArmDot>},
#endif
    {"portable", HostFeature::kNone, routines_over<PortableDot<kLanes == 1>>},
};

}  // namespace

std::span<const BlockKernels> get_block_kernel_table() { return kBlockKernels; }
DecodeColumn get_decode_column(BlockFormat format) { return every_decoder(kFormatCodes)[static_cast<size_t>(format)]; }

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npu::simd {

HWY_EXPORT(get_block_kernel_table);
std::span<const BlockKernels> block_kernel_table() { return HWY_DYNAMIC_DISPATCH(get_block_kernel_table)(); }

BlockRoutines block_routines(BlockFormat format) {
  return std::ranges::find_if(block_kernel_table(), host_has, &BlockKernels::needs)->routines(format);
}

HWY_EXPORT(get_decode_column);
DecodeColumn decode_column(BlockFormat format) { return HWY_DYNAMIC_DISPATCH(get_decode_column)(format); }

}  // namespace npu::simd
#endif
