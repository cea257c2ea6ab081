// Both tests come down to one question: has sum(coefficient[i] * x[i]) = target a solution with 0 <= x[i] <= bound[i]?
#include "runtime/launch/overlap.hpp"

#include <numeric>
#include <utility>

#include "support/shapes.hpp"

namespace tegula::detail {
namespace {

struct Term {
  i64 coefficient;
  i64 bound;
};

i64 reach_of(const std::vector<Term>& terms) {
  i64 reach = 0;
  for (const Term& term : terms) reach += term.coefficient * term.bound;
  return reach;
}

/// The x with x * value = 1 (mod modulus), for coprime arguments.
i64 modular_inverse(i64 value, i64 modulus) {
  i64 x = 1;
  i64 next_x = 0;
  for (i64 other = modulus; other != 0;) {
    x = std::exchange(next_x, x - value / other * next_x);
    value = std::exchange(other, value % other);
  }
  return (x % modulus + modulus) % modulus;
}

class Search {
 public:
  explicit Search(std::vector<Term> terms) {
    std::sort(terms.begin(), terms.end(), [](const Term& a, const Term& b) { return a.coefficient < b.coefficient; });
    for (const Term& term : terms) {
      if (term.coefficient == 0 || term.bound == 0) continue;
      // A term whose steps the one below it can fill merges with it: dense axes become one.
      Term* below = terms_.empty() ? nullptr : &terms_.back();
      if (below != nullptr && term.coefficient % below->coefficient == 0 &&
          term.coefficient / below->coefficient <= below->bound + 1) {
        below->bound += term.coefficient / below->coefficient * term.bound;
      } else {
        terms_.push_back(term);
      }
    }
    for (const Term& term : terms_) {
      reaches_.push_back(reaches_.back() + term.coefficient * term.bound);
      divisors_.push_back(std::gcd(divisors_.back(), term.coefficient));
    }
  }

  Overlap solve(i64 target) { return solve(count_of(terms_), target); }

 private:
  /// Uses the `count` smallest terms.
  Overlap solve(int count, i64 target) {
    if (target == 0) return Overlap::yes;
    if (target < 0 || target > reaches_[count] || target % divisors_[count] != 0) return Overlap::no;
    if (count == 1) return Overlap::yes;
    const Term& term = terms_[count - 1];
    // What remains must be a multiple of the other terms' divisor, which fixes x modulo `period`.
    const i64 period = divisors_[count - 1] / divisors_[count];
    const i64 inverse = modular_inverse(term.coefficient / divisors_[count], period);
    const auto residue = static_cast<i64>(i128{target / divisors_[count]} * inverse % period);
    const i64 least = divide_up(std::max<i64>(target - reaches_[count - 1], 0), term.coefficient);
    const i64 most = std::min(term.bound, target / term.coefficient);
    for (i64 x = least + ((residue - least) % period + period) % period; x <= most; x += period) {
      if (--work_left_ < 0) return Overlap::unknown;
      if (const Overlap found = solve(count - 1, target - x * term.coefficient); found != Overlap::no) return found;
    }
    return Overlap::no;
  }

  std::vector<Term> terms_;
  std::vector<i64> reaches_{0};   // entry n: of the first n terms
  std::vector<i64> divisors_{0};  // likewise
  int work_left_ = 200'000;
};

/// The terms whose sums are the offsets of all of a view's bytes.
std::vector<Term> byte_terms(const Footprint& view) {
  std::vector<Term> terms{{1, view.element_size - 1}};
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    if (view.shape[axis] > 1) terms.push_back({view.strides[axis] * view.element_size, view.shape[axis] - 1});
  }
  return terms;
}

}  // namespace

Overlap overlap(const Footprint& a, const Footprint& b) {
  if (element_count(a.shape) == 0 || element_count(b.shape) == 0) return Overlap::no;
  // Counting a's bytes up from its first, and b's down from its last, makes every coefficient positive.
  std::vector<Term> terms = byte_terms(a);
  const std::vector<Term> others = byte_terms(b);
  const i128 distance = i128{b.address} + reach_of(others) - i128{a.address};
  terms.insert(terms.end(), others.begin(), others.end());
  if (distance < 0 || distance > reach_of(terms)) return Overlap::no;
  return Search(std::move(terms)).solve(static_cast<i64>(distance));
}

Overlap self_overlap(const Footprint& view) {
  if (element_count(view.shape) == 0) return Overlap::no;
  // Two positions collide if their difference d has sum(stride * d) = 0. Take each axis in turn as the last on which
  // they differ: there d is from 1 to extent - 1, and on those before it from 1 - extent to extent - 1.
  std::vector<Term> before;
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    if (view.shape[axis] == 1) continue;
    std::vector<Term> terms = before;
    terms.push_back({view.strides[axis], view.shape[axis] - 2});
    const Overlap found = Search(std::move(terms)).solve(reach_of(before) / 2 - view.strides[axis]);
    if (found != Overlap::no) return found;
    before.push_back({view.strides[axis], 2 * (view.shape[axis] - 1)});
  }
  return Overlap::no;
}

}  // namespace tegula::detail
