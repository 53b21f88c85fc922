// Fourier transforms, of a vector's width of rows at a time. A real row of even length is a complex one of half of it.
#include <algorithm>

#include "device_model/engines/engine.h"
#include "device_model/engines/host/panels.h"
#include "device_model/engines/host/scratch.h"
#include "device_model/engines/numeric/fourier_plan.h"

namespace npu {
namespace {

// Longer rows go one at a time, since a group of them would not stay in cache.
constexpr int64_t kLongestGroupedRow = 1 << 14;

template <class T>
class Transform {
 public:
  explicit Transform(const isa::Fourier& fourier)
      : fourier_(fourier),
        reads_(fourier.source.sizes[fourier.source.rank() - 2]),
        writes_(fourier.out.sizes[fourier.out.rank() - 2]),
        has_real_source_(fourier.source.sizes.back() == 1),
        has_real_result_(fourier.out.sizes.back() == 1),
        length_(has_real_result_ ? writes_ : reads_),
        is_halved_((has_real_source_ || has_real_result_) && length_ % 2 == 0),
        scale_(fourier.scalings == 0 ? 1
                                     : 1 / (fourier.scalings == 1 ? std::sqrt(length_) : static_cast<double>(length_))),
        plan_(is_halved_ ? length_ / 2 : length_) {
    for (int64_t k = 0; is_halved_ && k <= length_ / 2; ++k) turns_.emplace_back(root_of_unity(k, length_));
  }

  void run(const EngineContext& context) const {
    const int64_t count = element_count(fourier_.out.sizes) / writes_ / fourier_.out.sizes.back();
    const int64_t group = length_ > kLongestGroupedRow || count < 4 ? 1 : kGroup;
    const int64_t plane = (plan_.room() + 1) * group;
    context.pool.run_ranges(ceil_div(count, group), 4096 / plane, [&](int64_t begin, int64_t end) {
      thread_local Scratch kept;
      Scratch passing;
      T* memory = (length_ > kLongestGroupedRow ? passing : kept).template get<T>(4 * plane);
      for (int64_t first = begin * group; first < end * group; first += group) {
        Rows from;
        Rows to;
        // A last group that is not full repeats its last row.
        for (int64_t row = 0; row < group; ++row) {
          const int64_t batch = std::min(first + row, count - 1);
          from[row] = matrix_of(fourier_.source, context.start(fourier_.source), batch).template row<T>(0);
          to[row] = matrix_of(fourier_.out, context.start(fourier_.out), batch).template row<T>(0);
        }
        const Planes data{memory, memory + plane};
        const Planes spare{memory + 2 * plane, memory + 3 * plane};
        group == 1 ? transform<1>(from, to, data, spare) : transform<kGroup>(from, to, data, spare);
      }
    });
  }

 private:
  static constexpr int64_t kGroup = simd::kGroupOf<T>;
  using Planes = simd::Planes<T>;
  using Rows = std::array<T*, kGroup>;

  // An inverse transform is the conjugate of the forward one of the conjugates.
  T sign() const { return fourier_.inverse ? -1 : 1; }

  template <int64_t Group>
  void transform(const Rows& from, const Rows& to, Planes data, Planes spare) const {
    const int64_t step = fourier_.source.strides[fourier_.source.rank() - 2];
    if (has_real_source_ && is_halved_) {
      read<Group>(from, length_ / 2, 2 * step, step, 1, data);
    } else {
      read<Group>(from, reads_, step, fourier_.source.strides.back(), sign(), data);
      if (has_real_source_) std::fill_n(data.imaginary, reads_ * Group, 0);
    }
    if (has_real_result_) {
      std::fill_n(data.imaginary, Group, 0);
      if (is_halved_) std::fill_n(data.imaginary + length_ / 2 * Group, Group, 0);
      is_halved_ ? kernels_.combine_ends(data, length_ / 2, Group, turns_.data(), 1) : mirror<Group>(data);
    }
    const Planes result = plan_.run(data, spare, Group);
    const int64_t out_step = fourier_.out.strides[fourier_.out.rank() - 2];
    if (has_real_result_ && is_halved_) return write<Group>(result, length_ / 2, 2 * out_step, out_step, 1, to);
    if (has_real_result_) return write<Group>({result.real, result.real}, writes_, out_step, 0, 1, to);
    if (is_halved_) {
      for (T* part : {result.real, result.imaginary}) std::copy_n(part, Group, part + length_ / 2 * Group);
      kernels_.combine_ends(result, length_ / 2, Group, turns_.data(), -1);
    }
    const int64_t part_step = fourier_.out.strides.back();
    const int64_t direct = is_halved_ ? std::min(writes_, length_ / 2 + 1) : writes_;
    write<Group>(result, direct, out_step, part_step, sign(), to);
    for (T* row : std::span(to).first(Group)) {
      for (int64_t k = direct; k < writes_; ++k) {
        row[k * out_step] = row[(length_ - k) * out_step];
        row[k * out_step + part_step] = -row[(length_ - k) * out_step + part_step];
      }
    }
  }

  template <int64_t Group>
  void read(const Rows& from, int64_t count, int64_t step, int64_t part_step, T imaginary_sign, Planes to) const {
    if (has_real_source_ && !is_halved_) part_step = 0;
    const bool is_packed = Group > 1 && step == 2 && part_step == 1;
    const int64_t done = is_packed ? kernels_.read_rows(from.data(), count, imaginary_sign, to) : 0;
    for (int64_t first = done; first < count; first += kGroup) {
      for (int64_t row = 0; row < Group; ++row) {
        const T* const source = from[row];
        for (int64_t k = first; k < std::min(count, first + kGroup); ++k) {
          to.real[k * Group + row] = source[k * step];
          to.imaginary[k * Group + row] = source[k * step + part_step] * imaginary_sign;
        }
      }
    }
  }

  template <int64_t Group>
  void write(Planes from, int64_t count, int64_t step, int64_t part_step, T imaginary_sign, const Rows& to) const {
    const T scale = scale_;
    const bool is_packed = Group > 1 && step == 2 && part_step == 1;
    const int64_t done = is_packed ? kernels_.write_rows(from, count, {scale, scale * imaginary_sign}, to.data()) : 0;
    for (int64_t first = done; first < count; first += kGroup) {
      for (int64_t row = 0; row < Group; ++row) {
        T* const result = to[row];
        for (int64_t k = first; k < std::min(count, first + kGroup); ++k) {
          // Adding 0 leaves no negative zero, which would turn an angle of pi into minus pi.
          result[k * step + part_step] = from.imaginary[k * Group + row] * (scale * imaginary_sign) + 0;
          result[k * step] = from.real[k * Group + row] * scale;
        }
      }
    }
  }

  template <int64_t Group>
  void mirror(Planes data) const {
    for (int64_t k = reads_; k < length_; ++k) {
      for (int64_t row = 0; row < Group; ++row) {
        data.real[k * Group + row] = data.real[(length_ - k) * Group + row];
        data.imaginary[k * Group + row] = -data.imaginary[(length_ - k) * Group + row];
      }
    }
  }

  isa::Fourier fourier_;
  int64_t reads_;
  int64_t writes_;
  bool has_real_source_;
  bool has_real_result_;
  int64_t length_;
  bool is_halved_;
  T scale_;
  simd::NumericKernels<T> kernels_ = simd::numeric_kernels<T>();
  FourierPlan<T> plan_;
  std::vector<std::complex<T>> turns_;
};

template <class T>
Routine routine_of(const isa::Fourier& fourier) {
  return std::bind_front(&Transform<T>::run, std::make_shared<const Transform<T>>(fourier));
}

}  // namespace

Routine prepare_routine(const isa::Fourier& instruction) {
  return instruction.out.dtype == DType::kF32 ? routine_of<float>(instruction) : routine_of<double>(instruction);
}

}  // namespace npu
