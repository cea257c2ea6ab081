// Records IR for one call of the tile language, making NumPy's implicit conversions and broadcasts explicit.
#pragma once

#include "trace/tracer.hpp"

namespace tegula::detail::trace {

class Builder {
 public:
  /// `operation` and `where` go into errors.
  Builder(std::string_view operation, SourceLocation where)
      : tracer_(Tracer::current(where)), operation_(operation), where_(where) {}

  Tracer& tracer() const { return tracer_; }
  SourceLocation where() const { return where_; }
  std::string_view operation() const { return operation_; }
  ir::Type type(Value value) const { return tracer_.type(value); }
  [[noreturn]] void refuse(const std::string& reason) const;
  /// `axis` counted from the start; a negative one counts from the end.
  int resolve_axis(int axis, int rank) const;
  ir::Bits fit(const Literal& literal, DType dtype) const;

  Value read(Variable variable) const { return tracer_.read(variable, where_); }
  /// The operand as `dtype`: a literal must fit, and a variable is cast.
  Value read(const Operand& operand, DType dtype) const;
  Variable declare(Value value) const { return tracer_.declare(value, where_); }

  ir::Op op(OpCode code, std::vector<Value> operands = {}) const { return make_op(code, std::move(operands), where_); }
  Value constant(DType dtype, ir::Bits bits) const;
  Value index(i64 number) const { return constant(DType::i64, static_cast<ir::Bits>(number)); }
  Value cast(Value value, DType dtype) const;
  Value reshape(Value value, const Shape& shape) const;
  Value broadcast(Value value, const Shape& shape) const;
  /// Broadcasts the values against each other.
  void align(std::vector<Value>& values) const;
  Value iota(DType dtype, const Shape& shape, int axis) const;
  Value apply(OpCode code, std::vector<Value> operands) const;
  /// With a number of the first operand's type as the second.
  Value apply(OpCode code, Value value, const Literal& number) const {
    return apply(code, {value, read(number, type(value).dtype)});
  }
  Value bitcast(Value value, DType dtype) const;
  Value reduce(OpCode combiner, Value value, int axis) const;
  Value select(Value condition, Value chosen, Value otherwise) const {
    return apply(OpCode::select, {condition, chosen, otherwise});
  }
  /// A scalar of `value`'s element type.
  Value like(Value value, const Literal& number) const { return read(number, type(value).dtype); }
  Value is_nan(Value value) const { return apply(OpCode::not_equal, {value, value}); }
  /// A narrow float as f32, and anything else as it is.
  Value widened(Value value) const { return ir::is_narrow(type(value).dtype) ? cast(value, DType::f32) : value; }
  /// The bits of a value, as an unsigned integer.
  Value bits_of(Value value) const { return bitcast(value, ir::unsigned_of_size(size_of(type(value).dtype))); }
  /// `position` is an i32 tile of the same rank, which broadcasts on the other axes. It is not checked.
  Value take(Value value, Value position, int axis) const;
  Value flip(Value value, int axis) const;
  /// `value`, as a constant for `vjp`.
  Value without_gradient(Value value) const;
  /// `mask`, turned off where `position` fails its obligation to lie below `count`.
  Value check_elements(Value position, Value count, Value mask, std::string subject) const;
  /// The launch fails with `message` if `condition` is ever false.
  void check(Value condition, std::string message, ir::CheckKind kind) const;
  /// `position` under the obligation to lie below `count`.
  Value check_index(Value position, Value count, std::string subject,
                    ir::CheckKind kind = ir::CheckKind::tile_index) const;

 private:
  Tracer& tracer_;
  std::string_view operation_;
  SourceLocation where_;
};

}  // namespace tegula::detail::trace
