// Sizes, strides and offsets that may be known only at launch.
#pragma once

#include <concepts>
#include <cstdint>
#include <iosfwd>

namespace npu::compiler {

struct Expression;

// An integer, or an expression of a SizeTable's variables. It always has an example: its value for the arguments that
// the graph is being compiled with.
//
// A comparison gives the example's answer. If other values of the variables could give another, it adds a guard to the
// table, and the executable will not take them. So code that is right for integers is right for sizes. Where either
// answer leads to a right program, as in an optimisation, use `is_same`, `is_surely_less` or `example`: they add none.
//
// Arithmetic is that of int64_t, but throws InvalidArgument on overflow.
class Size {
 public:
  Size() = default;
  template <std::integral Integer>
  Size(Integer value) : example_(static_cast<int64_t>(value)) {}  // NOLINT(google-explicit-constructor)
  Size(int64_t example, const Expression* expression) : example_(example), expression_(expression) {}

  int64_t example() const { return example_; }
  // Null for an integer.
  const Expression* expression() const { return expression_; }
  bool is_fixed() const { return expression_ == nullptr; }
  // The example, with a guard that the size is that.
  int64_t fixed() const;

  friend Size operator+(Size a, Size b);
  friend Size operator*(Size a, Size b);
  friend Size operator/(Size a, Size b);
  friend Size operator-(Size a, Size b);
  friend Size operator-(Size a) { return Size() - a; }
  friend Size operator%(Size a, Size b) { return a - a / b * b; }
  Size& operator+=(Size other) { return *this = *this + other; }
  Size& operator*=(Size other) { return *this = *this * other; }

  friend bool operator==(Size a, Size b) {
    return a.expression_ == b.expression_ ? a.example_ == b.example_ : a.equals(b);
  }
  friend bool operator<(Size a, Size b) {
    return a.expression_ == b.expression_ ? a.example_ < b.example_ : a.precedes(b);
  }
  friend bool operator>(Size a, Size b) { return b < a; }
  friend bool operator<=(Size a, Size b) { return !(b < a); }
  friend bool operator>=(Size a, Size b) { return !(a < b); }

  // The example, so that a message adds no guard.
  friend std::ostream& operator<<(std::ostream& out, Size size);

 private:
  bool equals(Size other) const;
  bool precedes(Size other) const;

  int64_t example_ = 0;
  const Expression* expression_ = nullptr;
};

// Whether the two are known to be equal for all values of the variables.
inline bool is_same(Size a, Size b) { return a.expression() == b.expression() && a.example() == b.example(); }
bool is_surely_less(Size a, Size b);
// Whether `divisor`, which is positive, is known to divide `value` for all values of the variables.
bool divides(Size divisor, Size value);
// The greater of two sizes that are not negative, with no guard on which that is.
Size larger(Size a, Size b);

}  // namespace npu::compiler
