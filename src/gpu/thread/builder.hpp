// Writes the thread IR. It folds constants, knows each integer's range, and reuses what it has already computed, so the
// lowering can spell out every element and leave the repeats to it.
#pragma once

#include <deque>
#include <functional>
#include <unordered_map>

#include "gpu/thread/ir.hpp"
#include "passes/intervals.hpp"

namespace tegula::detail::gpu::thread {

class Builder;

/// A value, with operators that add to its program. A number takes the other operand's type.
struct Expr {
  Builder* builder = nullptr;
  Value value = -1;

  DType dtype() const;
  std::optional<ir::Bits> constant() const;
  bool is(ir::Bits bits) const { return constant() == bits; }
  Expr to(DType dtype) const;
  Expr like(i64 number) const;
  bool exists() const { return builder != nullptr; }
};
using Exprs = std::vector<Expr>;

class Builder {
 public:
  explicit Builder(Program& program) : program_(program) { blocks_.emplace_back(); }

  SourceLocation where;

  Program& program() { return program_; }
  /// Moves all that has been written into the program.
  void finish() { program_.body = std::move(blocks_.front()); }

  Op op(Code code, const Exprs& operands = {}) const;
  /// Adds the operation, with results of these types; or if it is pure, finds an equal one.
  Exprs add(Op op, const std::vector<DType>& results = {});
  Expr add(Op op, DType result) { return add(std::move(op), std::vector{result})[0]; }
  void add(Code code, const Exprs& operands = {}, int count = 0);

  Expr constant(DType dtype, ir::Bits bits);
  Expr u32(i64 number) { return constant(DType::u32, ir::wrap(DType::u32, number)); }
  Expr index(i64 number) { return constant(DType::i64, number); }
  Expr truth(bool holds) { return constant(DType::boolean, holds ? 1 : 0); }
  /// Its value lies from `low` to `high`.
  Expr bounded_query(Query query, DType dtype, i64 low, i64 high, int parameter = -1, int index = 0);
  Expr query(Query query, DType dtype, int parameter, int index = 0);
  /// `result` matters only to a cast or bitcast.
  Expr compute(OpCode code, Exprs operands, DType result = DType::boolean, bool is_approximate = false);
  Expr select(Expr condition, Expr chosen, Expr otherwise) {
    return compute(OpCode::select, {condition, chosen, otherwise});
  }
  Expr bitcast(Expr value, DType dtype) { return compute(OpCode::bitcast, {value}, dtype); }
  Expr shuffle_xor(Expr value, int lanes);
  Exprs pinned(Exprs values);

  // packing.cpp
  /// Fields of `bits` each, side by side.
  Expr pack(const Exprs& fields, int bits, DType result);
  Expr extract(Expr word, int index, int bits, DType result);
  /// Elements as they lie in memory: as u32 words, or as one u8 or u16. And back again.
  Exprs to_words(const Exprs& elements, int bits = 0);
  Exprs from_words(const Exprs& words, DType dtype, int count, int bits = 0);
  /// The 16-bit floats that have arithmetic on pairs.
  std::vector<DType> paired_types;

  Expr variable(Expr first);
  Expr get(Expr variable) { return add(op(Code::get, {variable}), variable.dtype()); }
  void set(Expr variable, Expr value) { add(Code::set, {variable, value}); }
  /// Where all of a role's threads agree on the condition, a barrier may stand inside.
  void branch(Expr condition, bool is_uniform, const std::function<void()>& then,
              const std::function<void()>& otherwise = {});
  /// Adds a loop or a role, whose block `body` writes.
  void nest(Op op, const std::function<void()>& body);
  void loop(Expr begin, Expr end, int unroll, const std::function<void(Expr)>& body);
  Block record(const std::function<void()>& body);

  const passes::Interval& range(Expr value) const { return ranges_[value.value]; }
  bool fits(Expr value, DType dtype) const;
  /// Says what is known of a value from elsewhere.
  Expr bound(Expr value, i128 low, i128 high);
  /// As the sum of another value, if any, and a number, with no wrapping.
  std::pair<Expr, i64> split(Expr value) const;

 private:
  friend struct Expr;
  /// What the simplifications need of a pure operation.
  struct Definition {
    Code code = Code::variable;
    OpCode arithmetic = OpCode::constant;
    std::array<Value, 3> operands{-1, -1, -1};
    ir::Bits bits = 0;
    int index = 0, count = 0;
    bool is_exact = false;
  };
  const Definition& definition(Expr value) const { return definitions_[value.value]; }
  bool is(Expr value, OpCode code) const {
    return definition(value).code == Code::compute && definition(value).arithmetic == code;
  }
  Expr operand(Expr value, int index) const { return {value.builder, definition(value).operands.at(index)}; }
  Expr fresh(DType dtype);
  std::optional<passes::Interval> range_of(OpCode code, const Exprs& operands, DType result) const;
  Expr simplify(OpCode code, const Exprs& operands, DType result);
  /// A power of two that divides it.
  u64 alignment(Expr value, int depth = 8) const;
  Expr negated_if(Expr condition, Expr value);
  Expr choose_extreme(Expr condition, Expr chosen, Expr otherwise);
  Expr simplify_cast(Expr value, DType to);
  Expr simplify_binary(OpCode code, Expr a, Expr b);
  Expr simplify_order(OpCode code, Expr a, Expr b);
  // packing.cpp
  /// Some bits of a u32.
  struct Field {
    Expr word;
    int first = 0, bits = 0;
  };
  Expr widen_field(Expr field);
  /// The narrow float that an f32 was widened from, if any.
  Expr narrow_source(Expr wide);
  Expr narrow_pair(DType dtype, Expr low, Expr high);
  Expr twice(DType dtype, double number);
  Expr small_floats_as(DType dtype, Expr low, Expr high);
  Expr field_pair(const Field& low, const Field& high);
  Expr pack_pair(Expr low, Expr high);
  Expr small_integers_as(DType dtype, Expr low, Expr high);
  Expr compute_pair(OpCode code, DType dtype, Expr left, Expr right);
  Expr integer_pair(Expr low, Expr high);
  Expr pack_bytes(const Exprs& fields, int bits);

  Program& program_;
  std::vector<Block> blocks_;  // that are open
  std::deque<Definition> definitions_;
  std::deque<passes::Interval> ranges_;
  std::unordered_map<std::string, Value> known_;
  std::vector<std::string> learnt_;                               // its keys, in order
  std::unordered_map<Value, Value> narrow_sources_;               // of the f32 that are narrow floats widened
  std::unordered_map<Value, std::pair<Value, Value>> negations_;  // the operands of each `negated_if`
};

#define TEGULA_OPERATOR(symbol, code)                                                              \
  inline Expr operator symbol(Expr a, Expr b) { return a.builder->compute(OpCode::code, {a, b}); } \
  inline Expr operator symbol(Expr a, i64 b) { return a symbol a.like(b); }
TEGULA_OPERATOR(+, add)
TEGULA_OPERATOR(-, subtract)
TEGULA_OPERATOR(*, multiply)
TEGULA_OPERATOR(/, divide)
TEGULA_OPERATOR(%, remainder)
TEGULA_OPERATOR(&, bit_and)
TEGULA_OPERATOR(|, bit_or)
TEGULA_OPERATOR(^, bit_xor)
TEGULA_OPERATOR(<<, shift_left)
TEGULA_OPERATOR(>>, shift_right)
TEGULA_OPERATOR(<, less)
TEGULA_OPERATOR(<=, less_equal)
#undef TEGULA_OPERATOR

inline Expr operator!(Expr a) { return a.builder->compute(OpCode::bit_not, {a}); }
inline Expr equal(Expr a, Expr b) { return a.builder->compute(OpCode::equal, {a, b}); }
inline Expr equal(Expr a, i64 b) { return equal(a, a.like(b)); }
inline Expr min(Expr a, Expr b) { return a.builder->compute(OpCode::minimum, {a, b}); }
inline Expr max(Expr a, Expr b) { return a.builder->compute(OpCode::maximum, {a, b}); }
inline Expr clamp(Expr a, i64 low, i64 high) { return max(min(a, a.like(high)), a.like(low)); }

}  // namespace tegula::detail::gpu::thread
