// The variables of one compilation, the expressions that are made of them, and the guards that it has relied on.
#pragma once

#include <set>
#include <string>

#include "compiler/ir/polynomial.h"
#include "compiler/ir/size.h"
#include "device_model/program/guarded_executable.h"

namespace npu::compiler {

class SizeTable;

struct Expression {
  SizeTable* table;
  const Polynomial* polynomial;
  int number;  // In the order of their making, which keeps executables reproducible.
};

// Not thread-safe. It must outlive its sizes.
class SizeTable {
 public:
  // What a polynomial cannot express: a fact, or the quotient or the greater of `a` and `b`. None is ever negative.
  struct Atom {
    Formula::Op op;
    Size a;
    Size b;
    int64_t example;
  };
  struct Condition {
    Guard::Relation relation;
    Size size;
  };

  SizeTable() = default;
  SizeTable(const SizeTable&) = delete;
  SizeTable& operator=(const SizeTable&) = delete;

  // The fact of this index, guarded to be at least `least`, which is from 0 to `example`.
  Size variable(int64_t fact, int64_t example, int64_t least);

  const Atom& atom(int index) const { return atoms_[index]; }
  const std::vector<Condition>& guards() const { return guards_; }

  // The operations of Size. `a` or `b` is one of this table's.
  Size add(Size a, Size b, int64_t factor);
  Size multiply(Size a, Size b);
  Size divide(Size a, Size b);
  Size larger(Size a, Size b);
  bool is_surely_not_negative(Size size);
  // These add the guard that they need.
  bool is_zero(Size size);
  bool is_negative(Size size);

 private:
  Size intern(Polynomial polynomial);
  Size intern(const Atom& atom, int64_t floor);
  Size divide_by_integer(const Polynomial& dividend, int64_t divisor);
  std::optional<int64_t> least(Size size);
  void guard(Guard::Relation relation, Size size);

  std::vector<Atom> atoms_;
  std::vector<int64_t> floors_;  // The least value of each atom that the guards allow.
  std::map<std::tuple<Formula::Op, int, int64_t, int, int64_t>, int> atom_indices_;
  std::map<Polynomial, std::pair<Expression, int64_t>> expressions_;
  std::map<std::tuple<int64_t, int, int64_t, int, int64_t>, Size> results_;
  std::map<int, std::optional<int64_t>> least_values_;
  std::vector<Condition> guards_;
  std::set<std::pair<Guard::Relation, int>> guarded_;
};

Polynomial polynomial_of(Size size);
// As in "384*s1*s3 + 1", where s1 is fact 1.
std::string formula_of(Size size);

}  // namespace npu::compiler
