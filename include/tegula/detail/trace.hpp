// The untyped tracer beneath the tile language. Each function records into the kernel that this thread is tracing,
// and throws an Error that names `where` if it cannot.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <tegula/detail/literal.hpp>
#include <tegula/detail/opcode.hpp>
#include <tegula/shape.hpp>
#include <tegula/source_location.hpp>

namespace tegula::detail::trace {

/// Every Tile object is one variable. `trace` is unique in the process, which exposes a handle kept too long.
struct Variable {
  std::uint64_t trace = 0;
  std::uint32_t index = 0;
};

struct Parameter {
  std::uint64_t trace = 0;
  int index = 0;
};

/// A variable, or a literal that takes the type that its operation wants.
struct Operand {
  Operand(Variable traced) : variable(traced) {}
  Operand(Literal number) : literal(number), is_literal(true) {}
  Variable variable;
  Literal literal;
  bool is_literal = false;
};

/// A tensor seen as a grid of tiles. For an Out, the grid covers the program's own piece.
struct Tiling {
  Parameter parameter;
  Shape tile;
  Literal padding;
};

// Variables.
Variable declare(DType dtype, const Operand& value, SourceLocation where);
void assign(Variable& target, Variable source);
/// Where a variable was made: the nearest line known to an operator that cannot learn its own.
SourceLocation origin_of(Variable variable);
Shape shape_of(Variable variable, SourceLocation where);

// Parameters.
Parameter parameter(int index);
Variable scalar_argument(std::uint64_t number);
Variable extent(Parameter tensor, int axis, SourceLocation where);
Variable piece_index(Parameter output, int axis, SourceLocation where);
std::int64_t piece_extent(Parameter output, int axis, SourceLocation where);
Shape piece_shape(Parameter output, SourceLocation where);

// Memory.
Tiling tiled(Parameter tensor, const Shape& tile, Literal padding, SourceLocation where);
Variable tile_count(const Tiling& tiling, int axis, SourceLocation where);
Variable load_tile(const Tiling& tiling, std::initializer_list<Operand> index, SourceLocation where);
void store_tile(const Tiling& tiling, const Operand& value, std::initializer_list<Operand> index, SourceLocation where);
/// The part of `tensor` that matches this program's piece of `output`. They may be the same parameter.
Variable load_piece(Parameter tensor, Parameter output, Literal padding, SourceLocation where);
void store_piece(Parameter output, const Operand& value, SourceLocation where);
Variable valid_in_tile(const Tiling& tiling, std::initializer_list<Operand> index, SourceLocation where);
Variable valid_in_piece(Parameter output, SourceLocation where);

// Values. `elementwise` converts its operands to `dtype`, a select's condition aside, and broadcasts them.
Variable elementwise(OpCode code, DType dtype, std::initializer_list<Operand> operands, SourceLocation where);
Variable convert(OpCode cast_or_bitcast, DType dtype, Variable value, SourceLocation where);
Variable full(DType dtype, const Shape& shape, const Operand& value, SourceLocation where);
Variable iota(DType dtype, const Shape& shape, int axis, SourceLocation where);
Variable reshape(Variable value, const Shape& shape, SourceLocation where);
Variable expand_dims(Variable value, int axis, SourceLocation where);
Variable permute(Variable value, const Shape& order, SourceLocation where);
Variable reduce(OpCode combiner, Variable value, int axis, bool keep_axis, SourceLocation where);
Variable reduce_all(OpCode combiner, Variable value, SourceLocation where);
Variable mma(Variable a, Variable b, const Operand& accumulator, DType result, SourceLocation where);

// Control flow. A scope is known by a number that is unique in the process.
std::uint64_t open_loop(const Operand& begin, const Operand& end, const Operand& step, SourceLocation where);
Variable loop_index(std::uint64_t scope);
/// Ends one pass over the body. Returns true if the host must run the body once more.
bool finish_pass(std::uint64_t scope);
std::uint64_t open_branch(Variable condition, SourceLocation where);
void open_else(std::uint64_t scope);
void close_branch(std::uint64_t scope);
/// Notes that the host has left `scope`. If it is still open, the next operation throws.
void leave(std::uint64_t scope) noexcept;

}  // namespace tegula::detail::trace
