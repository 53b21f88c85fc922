// The dot product that the kernels of bytes are written over: `add` gives each lane of `sum` the four products of that
// lane's left and right bytes, exactly. Highway includes this once for each target.
//
// The hosts' own instructions are written in assembly, as Highway 1.0 lacks them, and an intrinsic would need all that
// it is inlined into to be compiled for its feature. The table in dot_kernels.cpp keeps each from hosts that lack it.
#if defined(NPU_DOT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NPU_DOT_INL_H
#undef NPU_DOT_INL_H
#else
#define NPU_DOT_INL_H
#endif

#include "device_model/engines/host/simd/lanes-inl.h"
#include "device_model/isa/operand.h"

HWY_BEFORE_NAMESPACE();
namespace npu::simd::HWY_NAMESPACE {

using Quads = hn::Vec<I>;

HWY_INLINE Quads repeated_byte(uint8_t byte) { return hn::Set(I(), static_cast<int32_t>(byte * 0x01010101U)); }

// Rows are spread evenly over tiles, as one of very few would wait for its weights.
struct SpreadRows {
  int64_t tiles;
  int64_t height;
  int64_t taller;  // The first this many have that height, and the others one row less.
};
HWY_INLINE SpreadRows spread_rows(int64_t rows, int64_t most_height) {
  const int64_t tiles = quotient(rows + most_height - 1, most_height);
  const int64_t height = quotient(rows + tiles - 1, tiles);
  return {tiles, height, rows - tiles * (height - 1)};
}

// One byte in each lane.
HWY_INLINE Quads load_bytes(const uint8_t* from) {
  return hn::PromoteTo(I(), hn::LoadU(hn::Rebind<uint8_t, I>(), from));
}

// The same for fewer bytes than there are lanes. It touches no memory past those.
HWY_INLINE Quads load_first_bytes(const uint8_t* from, int64_t count) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  const hn::Rebind<uint8_t, I> bytes;
  return hn::PromoteTo(I(), hn::MaskedLoad(hn::FirstN(bytes, count), bytes, from));
#else
  uint8_t lanes[kLanes] = {};
  NPU_UNROLLED for (int lane = 0; lane < kLanes; ++lane) {
    if (lane < count) lanes[lane] = from[lane];
  }
  return load_bytes(lanes);
#endif
}

// The twin of all the others, on any host.
template <bool ReadsSigned>
struct PortableDot {
  static constexpr bool kReadsSigned = ReadsSigned;

  static HWY_NOINLINE Quads products(Quads left, Quads right) {
    Quads sum = hn::Zero(I());
    NPU_UNROLLED for (int shift = 24; shift >= 0; shift -= 8) {
      Quads factor = hn::ShiftRight<24>(hn::ShiftLeftSame(left, shift));
      if constexpr (!ReadsSigned) factor = hn::And(factor, hn::Set(I(), 255));
      sum = hn::Add(sum, hn::Mul(factor, hn::ShiftRight<24>(hn::ShiftLeftSame(right, shift))));
    }
    return sum;
  }
  static HWY_INLINE void add(Quads& sum, Quads left, Quads right) { sum = hn::Add(sum, products(left, right)); }
};

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
using Pairs = hn::Repartition<int16_t, I>;

// On AMD's cores, an integer broadcast would take a turn on an adder.
HWY_INLINE Quads repeated_lane(const int32_t* from) {
  Quads all;
  asm volatile("vbroadcastss %1, %0" : "=v"(all.raw) : "m"(*from));
  return all;
}

// The earlier (0) or the later (1) two bytes of each quad, in 16 bits with their signs.
HWY_INLINE Quads widened_pair(Quads quads, int pair) {
  alignas(16) static constexpr int32_t kPlaces[2][4]{{0x01000000, 0x05000400, 0x09000800, 0x0D000C00},
                                                     {0x03000200, 0x07000600, 0x0B000A00, 0x0F000E00}};
  const Quads high = hn::TableLookupBytes(quads, hn::LoadDup128(I(), kPlaces[pair]));
  return hn::BitCast(I(), hn::ShiftRight<8>(hn::BitCast(Pairs(), high)));
}

struct PairsDot {
  static constexpr bool kReadsSigned = false;

  // Exact only if no two neighbouring products have a sum past 16 bits.
  static HWY_INLINE void add_pairs(Quads& sum, Quads left, Quads right) {
    decltype(sum.raw) pairs;
    asm("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
        : "+v"(sum.raw), "=&v"(pairs)
        : "v"(left.raw), "v"(right.raw), "vm"(hn::Set(I(), 0x00010001).raw));
  }
  static HWY_INLINE void add(Quads& sum, Quads left, Quads right) {
    const auto weights = hn::BitCast(Pairs(), right);
    add_words(sum, hn::And(left, hn::Set(I(), 0x00FF00FF)), hn::ShiftRight<8>(hn::ShiftLeft<8>(weights)));
    add_words(sum, hn::BitCast(I(), hn::ShiftRight<8>(hn::BitCast(hn::RebindToUnsigned<Pairs>(), left))),
              hn::ShiftRight<8>(weights));
  }
  static HWY_INLINE void add_words(Quads& sum, Quads left, hn::Vec<Pairs> right) {
    auto total = sum.raw;
    decltype(total) products;
    asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                 : "+v"(total), "=v"(products)
                 : "v"(left.raw), "v"(right.raw));
    sum.raw = total;
  }
};

struct Avx512VnniDot {
  static constexpr bool kReadsSigned = false;
  static HWY_INLINE void add(Quads& sum, Quads left, Quads right) {
    asm("%{evex%} vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(left.raw), "v"(right.raw));
  }
};
#endif

#if HWY_TARGET == HWY_AVX2
struct AvxVnniDot {
  static constexpr bool kReadsSigned = false;
  static HWY_INLINE void add(Quads& sum, Quads left, Quads right) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(left.raw), "x"(right.raw));
  }
};
#endif

#if HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON
// The directive only tells the assembler to accept the instruction.
#define NPU_ARM_DOT(name) ".arch armv8.2-a+crypto+dotprod+i8mm\n\t" name " %0.4s, %1.16b, %2.16b"

struct ArmDot {
  static constexpr bool kReadsSigned = true;
  static HWY_INLINE void add(Quads& sum, Quads left, Quads right) {
    asm(NPU_ARM_DOT("sdot") : "+w"(sum.raw) : "w"(left.raw), "w"(right.raw));
  }
};

struct ArmI8mmDot {
  static constexpr bool kReadsSigned = false;
  static HWY_INLINE void add(Quads& sum, Quads left, Quads right) {
    asm(NPU_ARM_DOT("usdot") : "+w"(sum.raw) : "w"(left.raw), "w"(right.raw));
  }
};
#endif

}  // namespace npu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
