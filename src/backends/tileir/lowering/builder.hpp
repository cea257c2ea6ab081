// Appends Tile IR instructions, through values with operators. Operands are broadcast, and numbers take the other's
// type. Nothing here guards against what Tile IR leaves undefined.
#pragma once

#include <functional>
#include <span>
#include <unordered_map>

#include "backends/tileir/module.hpp"

namespace tegula::detail::tileir {

class Builder;

/// An integer's sign is the handle's, and chooses among the instructions.
struct Value {
  Builder* builder = nullptr;
  int id = -1;
  bool is_signed = true;

  explicit operator bool() const { return builder != nullptr; }
  Type type() const;
  Element element() const { return type().element; }
  Shape shape() const { return type().shape; }
  Value with_sign(bool sign) const { return {builder, id, sign}; }
  Value as_unsigned() const { return with_sign(false); }
  /// The bits of every element, if they are known and alike.
  std::optional<u64> known() const;
};

using Values = std::vector<Value>;

/// A value, or a host number that will take the type of the value beside it.
struct Operand {
  Operand(Value given) : value(given) {}
  Operand(int number) : Operand(i64{number}) {}
  Operand(i64 number) : integer(number), real(static_cast<double>(number)) {}
  Operand(double number) : real(number) {}

  Value like(Value other) const;

  Value value;
  i64 integer = 0;
  double real = 0;
};

class Builder {
 public:
  using Body = std::function<Values(const Values&)>;

  Builder() = default;
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  /// Gives up the module, with its prologue first and a return last.
  Module finish();

  Values append(Instruction instruction, const std::vector<Type>& results);
  /// An instruction with one result, which takes the sign of the first operand.
  Value apply(Code code, const Type& result, const Values& operands, std::vector<u64> numbers = {});
  Value constant(const Type& type, u64 bits);
  Value constant(const Shape& shape, const std::vector<std::int32_t>& elements);
  Value index(i64 number) { return constant({Element::i64}, number); }
  /// Each element's position along `axis`, in a tile with extent 1 on the other axes.
  Value iota(const Shape& shape, int axis);
  Value parameter(const Type& type);
  /// Runs `make` at the start of the kernel, so that every block can use what it gives.
  Value in_prologue(const std::function<Value()>& make);

  /// `body` gets the block's arguments, and gives the operands of `ending`.
  Block block(const std::vector<Type>& arguments, Code ending, const Body& body);
  Values branch(Value condition, const std::function<Values()>& then, const std::function<Values()>& otherwise);
  /// Counts up by `step`. The body gets the count and then the carried values. The bounds are signed, and must
  /// be far from both ends of their type: to pipeline a loop, the assembler moves its end by some steps, and lets that
  /// wrap. An unsigned loop of a few iterations then never ends.
  Values count(Value begin, Value end, Operand step, const Values& carried, const Body& body);
  Values repeat_until(const Values& carried, const std::function<Value(const Values&)>& is_done, const Body& body);

  Module module;
  SourceLocation where;

 private:
  friend struct Value;

  Value new_value(const Type& type);

  std::vector<Instruction> prologue_;
  std::vector<Instruction>* current_ = &module.body.instructions;
  std::unordered_map<int, u64> known_;
};

std::vector<int> ids_of(const Values& values);
std::vector<Type> types_of(const Values& values);

/// From a scalar, or along axes of extent 1.
Value broadcast(Value value, const Shape& shape);
Value reshape(Value value, const Shape& shape);
/// Part `index` of the parts of that shape.
Value extract(Value value, const Shape& part, const std::vector<Operand>& index);
Value concatenate(Value first, Value second, int axis);
/// Broadcasts the operands against each other. The result has the type of the last.
Value elementwise(Code code, const std::vector<Operand>& operands, std::vector<u64> numbers = {});

/// Between integers of any widths, by the value's sign. An i1 is 0 or 1.
Value resize(Value value, Element element);
Value reinterpret(Value value, Element element);
Value assume(Value value, Assumption kind, i64 number);

Value select(Value condition, const Operand& a, const Operand& b);
/// For floats, these two give NaN if either is.
Value minimum(Value a, const Operand& b);
Value maximum(Value a, const Operand& b);

Value operator+(const Operand& a, const Operand& b);
Value operator-(const Operand& a, const Operand& b);
Value operator*(const Operand& a, const Operand& b);
Value operator/(const Operand& a, const Operand& b);
Value operator%(const Operand& a, const Operand& b);
Value operator&(const Operand& a, const Operand& b);
Value operator|(const Operand& a, const Operand& b);
Value operator^(const Operand& a, const Operand& b);
Value operator<<(const Operand& a, const Operand& b);
Value operator>>(const Operand& a, const Operand& b);
Value operator-(Value a);
Value operator~(Value a);
Value operator<(const Operand& a, const Operand& b);
Value operator<=(const Operand& a, const Operand& b);
Value is_equal(const Operand& a, const Operand& b);
Value is_unequal(const Operand& a, const Operand& b);

}  // namespace tegula::detail::tileir
