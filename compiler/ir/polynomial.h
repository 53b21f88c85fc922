// Polynomials with integer coefficients, in numbered atoms. Arithmetic throws InvalidArgument on overflow.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

namespace npu::compiler {

// The atoms of a product, ascending and with repeats.
using Monomial = std::vector<int>;

struct ByDegree {
  bool operator()(const Monomial& a, const Monomial& b) const {
    return a.size() != b.size() ? a.size() < b.size() : a < b;
  }
};

// No coefficient is 0, so equal polynomials are equal maps.
using Polynomial = std::map<Monomial, int64_t, ByDegree>;

int64_t checked_sum(int64_t a, int64_t b);
int64_t checked_product(int64_t a, int64_t b);

void add_term(Polynomial& sum, const Monomial& atoms, int64_t coefficient);
// `a + factor * b`
Polynomial sum_of(Polynomial a, const Polynomial& b, int64_t factor = 1);
Polynomial product_of(const Polynomial& a, const Polynomial& b);
// If there is no remainder.
std::optional<Polynomial> exact_quotient(Polynomial dividend, const Polynomial& divisor);
// The least value, if each atom is at least its element of `floors` and the polynomial plainly grows with them all.
std::optional<int64_t> least_value(const Polynomial& polynomial, const std::vector<int64_t>& floors);

}  // namespace npu::compiler
