#include "device_model/engines/host/vector_routines.h"

#include <cstring>
#include <limits>
#include <utility>

#include "device_model/engines/host/element_functions.h"
#include "device_model/engines/host/simd/colour_kernels.h"
#include "device_model/engines/host/simd/half_kernels.h"
#include "device_model/engines/host/simd/libm_kernels.h"
#include "device_model/engines/host/simd/quantized_kernels.h"

namespace npu {
namespace {

template <class In, class Function>
void map_elements(const Tile a, const Tile b, const Tile out, int64_t rows, int64_t columns, Function function) {
  using Out = decltype(function(In{}, In{}));
  for (int64_t row = 0; row < rows; ++row) {
    const In* from_a = a.row<In>(row);
    const In* from_b = b.row<In>(row);
    Out* to = out.row<Out>(row);
    // Unit strides and a value held in a register are what the host compiler can vectorise.
    if (b.column_stride == 0) {
      const In same = *from_b;
      for (int64_t column = 0; column < columns; ++column) to[column] = function(from_a[column], same);
    } else {
      for (int64_t column = 0; column < columns; ++column) {
        to[column] = function(from_a[column * a.column_stride], from_b[column]);
      }
    }
  }
}

template <class T>
void select(const Tile* arguments, const Tile& out, int64_t rows, int64_t columns) {
  const Tile condition = arguments[0];
  const Tile a = arguments[1];
  const Tile b = arguments[2];
  for (int64_t row = 0; row < rows; ++row) {
    const uint8_t* chooses = condition.row<uint8_t>(row);
    const T* from_a = a.row<T>(row);
    const T* from_b = b.row<T>(row);
    T* to = out.row<T>(row);
    for (int64_t column = 0; column < columns; ++column) {
      // A mask and not a branch, which the data would make unpredictable.
      const T mask = chooses[column * condition.column_stride] != 0 ? ~T{0} : T{0};
      to[column] = (from_a[column * a.column_stride] & mask) | (from_b[column * b.column_stride] & ~mask);
    }
  }
}

template <VectorOp Combine, class T>
void reduce(const Tile& source, const Tile& out, int64_t rows, int64_t columns) {
  using Limits = std::numeric_limits<T>;
  T identity = Combine == VectorOp::kMul ? 1 : 0;
  if (Combine == VectorOp::kMax) identity = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  if (Combine == VectorOp::kMin) identity = Limits::has_infinity ? Limits::infinity() : Limits::max();
  for (int64_t row = 0; row < rows; ++row) {
    const T* from = source.row<T>(row);
    std::array<T, isa::kReductionLanes> lanes;
    lanes.fill(identity);
    for (int64_t start = 0; start < columns; start += isa::kReductionLanes) {
      const int64_t count = std::min(isa::kReductionLanes, columns - start);
      for (int64_t lane = 0; lane < count; ++lane) lanes[lane] = apply<Combine>(lanes[lane], from[start + lane]);
    }
    for (int64_t half = isa::kReductionLanes / 2; half > 0; half /= 2) {
      for (int64_t lane = 0; lane < half; ++lane) lanes[lane] = apply<Combine>(lanes[lane], lanes[lane + half]);
    }
    out.row<std::conditional_t<std::is_integral_v<T>, int64_t, double>>(0)[row] = lanes[0];
  }
}

template <VectorOp Op, class T>
void routine(const Tile* arguments, const Tile& out, int64_t rows, int64_t columns) {
  constexpr VectorForm kForm = form_of(Op);
  if constexpr (kForm == VectorForm::kUnary) {
    map_elements<T>(arguments[0], {arguments[0].data}, out, rows, columns, [](T a, T) { return apply<Op>(a, a); });
  } else if constexpr (kForm == VectorForm::kBinary) {
    map_elements<T>(arguments[0], arguments[1], out, rows, columns, [](T a, T b) { return apply<Op>(a, b); });
  } else if constexpr (kForm == VectorForm::kCompare) {
    map_elements<T>(arguments[0], arguments[1], out, rows, columns, [](T a, T b) { return compare<Op>(a, b); });
  } else if constexpr (kForm == VectorForm::kReduce) {
    reduce<combiner_of(Op), T>(arguments[0], out, rows, columns);
  } else if constexpr (kForm == VectorForm::kSelect) {
    using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, std::conditional_t<sizeof(T) == 4, uint32_t, uint8_t>>;
    select<Bits>(arguments, out, rows, columns);
  }
}

template <VectorOp Op, DType Type, class T>
constexpr TileRoutine routine_if_accepted() {
  if constexpr (accepts(Op, Type)) return routine<Op, T>;
  return nullptr;
}

template <DType Type, class T, size_t... Ops>
constexpr std::array<TileRoutine, sizeof...(Ops)> routines_for(std::index_sequence<Ops...> /*ops*/) {
  return {routine_if_accepted<static_cast<VectorOp>(Ops), Type, T>()...};
}

template <DType Type, class T>
constexpr auto kRoutines = routines_for<Type, T>(std::make_index_sequence<kVectorOps.size()>());

// Rows of `Size` to twice as many bytes, each as two moves that may overlap. A call of the library would take longer.
template <size_t Size>
void copy_short_rows(const Tile& source, const Tile& out, int64_t rows, int64_t element_bytes, size_t row_bytes) {
  if constexpr (Size > 4) {
    if (row_bytes < Size) return copy_short_rows<Size / 2>(source, out, rows, element_bytes, row_bytes);
  }
  const std::byte* from = source.data;
  std::byte* to = out.data;
  const int64_t from_step = source.row_stride * element_bytes;
  const int64_t to_step = out.row_stride * element_bytes;
  for (; rows > 0; --rows, from += from_step, to += to_step) {
    std::array<std::byte, Size> last;
    std::memcpy(last.data(), from + row_bytes - Size, Size);
    std::memmove(to, from, Size);
    std::memcpy(to + row_bytes - Size, last.data(), Size);
  }
}

template <class T>
void copy_elements(Tile source, Tile out, int64_t rows, int64_t columns) {
  if (source.row_stride == columns * source.column_stride && out.row_stride == columns * out.column_stride) {
    columns *= std::exchange(rows, 1);
  } else if (const size_t bytes = columns * sizeof(T);
             source.column_stride == 1 && out.column_stride == 1 && bytes >= 4 && bytes <= 32) {
    return copy_short_rows<16>(source, out, rows, sizeof(T), bytes);
  } else if ((columns < 8 && rows > columns) || (rows >= 8 && out.row_stride < out.column_stride)) {
    // The longer loop goes inside, or else the one whose stores are nearer each other.
    std::swap(rows, columns);
    std::swap(source.row_stride, source.column_stride);
    std::swap(out.row_stride, out.column_stride);
  }
  for (int64_t row = 0; row < rows; ++row) {
    const T* from = source.row<T>(row);
    T* to = out.row<T>(row);
    if (out.column_stride == 1 && source.column_stride == 1) {
      std::memmove(to, from, columns * sizeof(T));
    } else if (out.column_stride == 1 && source.column_stride == 0) {
      std::fill_n(to, columns, T{*from});
    } else if (out.column_stride == 1 && source.column_stride == 2) {  // A known stride can be vectorised.
      for (int64_t column = 0; column < columns; ++column) to[column] = from[2 * column];
    } else {
      for (int64_t column = 0; column < columns; ++column) {
        to[column * out.column_stride] = from[column * source.column_stride];
      }
    }
  }
}

}  // namespace

TileRoutine find_routine(VectorOp op, DType dtype) {
  const auto index = static_cast<size_t>(op);
  if (dtype == DType::kBool) return kRoutines<DType::kBool, Bool>[index];
  if (dtype == DType::kI64) return kRoutines<DType::kI64, int64_t>[index];
  if (dtype == DType::kF64) return kRoutines<DType::kF64, double>[index];
  if (const TileRoutine estimated = simd::libm_routine(op)) return estimated;
  const bool has_mask = op == VectorOp::kSelect || form_of(op) == VectorForm::kCompare;
  const TileRoutine tuned = has_mask ? simd::mask_routine(op) : simd::f32_routine(op);
  return tuned != nullptr ? tuned : kRoutines<DType::kF32, float>[index];
}

TileRoutine find_conversion(DType from, DType to) {
  if (const TileRoutine tuned = simd::conversion(from, to)) return tuned;
  if (const TileRoutine tuned = simd::half_conversion(from, to)) return tuned;
  if (const TileRoutine tuned = simd::integer_conversion(from, to)) return tuned;
  return with_type(from, [&]<class From>(From) {
    return with_type(to, []<class To>(To) -> TileRoutine {
      return [](const Tile* arguments, const Tile& out, int64_t rows, int64_t columns) {
        for (int64_t row = 0; row < rows; ++row) {
          std::transform(arguments->row<From>(row), arguments->row<From>(row) + columns, out.row<To>(row),
                         [](From value) { return convert<To>(value); });
        }
      };
    });
  });
}

void copy_tile(const Tile& source, const Tile& out, int64_t rows, int64_t columns, int64_t element_bytes) {
  if (rows == 3 && element_bytes <= 4 && source.column_stride == 1 && out.row_stride == 1 && out.column_stride == 3) {
    return simd::join_colours(element_bytes)(source, out.data, columns);
  }
  if (element_bytes == 4 && rows >= 4 && columns >= 4) {
    if (source.row_stride == 1 && source.column_stride > 1 && out.column_stride == 1) {
      return simd::transpose()(source.row<float>(0), source.column_stride, out.row<float>(0), out.row_stride, rows,
                               columns);
    }
    if (out.row_stride == 1 && out.column_stride > 1 && source.column_stride == 1) {
      return simd::transpose()(source.row<float>(0), source.row_stride, out.row<float>(0), out.column_stride,
                               /*rows=*/columns, /*columns=*/rows);  // NOLINT(readability-suspicious-call-argument)
    }
  }
  if (element_bytes <= 2 && std::min(rows, columns) * element_bytes >= 16) {
    if (source.row_stride == 1 && source.column_stride > 1 && out.column_stride == 1) {
      return simd::transpose_narrow(element_bytes)({source.data, source.column_stride}, out, rows, columns);
    }
    if (out.row_stride == 1 && out.column_stride > 1 && source.column_stride == 1) {
      return copy_tile({source.data, 1, source.row_stride}, {out.data, out.column_stride, 1},
                       /*rows=*/columns, /*columns=*/rows,
                       element_bytes);  // NOLINT(readability-suspicious-call-argument)
    }
  }
  if (element_bytes == 1) return copy_elements<uint8_t>(source, out, rows, columns);
  if (element_bytes == 2) return copy_elements<uint16_t>(source, out, rows, columns);
  if (element_bytes == 4) return copy_elements<uint32_t>(source, out, rows, columns);
  copy_elements<uint64_t>(source, out, rows, columns);
}

}  // namespace npu
