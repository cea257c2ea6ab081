// The untyped tracer beneath the tile language. Each function records into the kernel that this thread is tracing,
// and throws an Error that names `where` if it cannot.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <span>
#include <string_view>
#include <tegula/detail/literal.hpp>
#include <tegula/detail/opcode.hpp>
#include <tegula/shape.hpp>
#include <tegula/source_location.hpp>
#include <vector>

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

/// Notes where a host number lies. If that is a global or static variable, each launch sees whether it has changed.
void watch(const void* address, std::size_t size);

template <HostNumber Number>
Literal watched(const Number& number) {
  watch(&number, sizeof number);
  return Literal(number);
}

/// What a load gives past an edge. Unless the kernel states it, those elements do not exist.
struct Padding {
  Padding() = default;
  template <HostNumber Number>
  Padding(const Number& number) : value(watched(number)), is_stated(true) {}
  Literal value;
  bool is_stated = false;
};

/// A tensor seen as a grid of tiles. For an Out, the grid covers the program's own piece.
struct Tiling {
  Parameter parameter;
  Shape tile;
  Padding padding;
  Addressing addressing = Addressing::tile;
};

/// The elements that a gather, scatter or atomic reaches: by one index tile for each axis of a tensor, or with no
/// tensor, by one tile of addresses.
struct Indexed {
  const Parameter* tensor;
  DType dtype;
  std::span<const Operand> index;
  Operand mask;
  unsafe::Order order = unsafe::Order::weak;
  unsafe::Scope scope = unsafe::Scope::device;
};

/// The user's function for a reduce or scan. It takes two Scalars for each tile, and gives one.
struct Combiner {
  const void* function;
  void (*call)(const void* function, const Variable* arguments, Variable* results);
};

// Variables.
Variable declare(DType dtype, const Operand& value, SourceLocation where);
void assign(Variable& target, Variable source);
/// Where a variable was made: the nearest line known to an operator that cannot learn its own.
SourceLocation origin_of(Variable variable);
std::int64_t extent_of(const Shape& tile, int axis, SourceLocation where);
Shape shape_of(Variable variable, SourceLocation where);

// Parameters.
Parameter parameter(int index);
Variable scalar_argument(std::uint64_t number);
Variable extent(Parameter tensor, int axis, SourceLocation where);
Variable piece_index(Parameter output, int axis, SourceLocation where);
Variable piece_offset(Parameter output, int axis, SourceLocation where);
std::int64_t piece_extent(Parameter output, int axis, SourceLocation where);
Shape piece_shape(Parameter output, SourceLocation where);
Variable segment(Parameter output, SegmentField field, SourceLocation where);
Variable grid_query(OpCode program_id_or_grid_extent, int axis, SourceLocation where);
Variable address(Parameter tensor, SourceLocation where);
Variable stride(Parameter tensor, int axis, SourceLocation where);

// Memory.
Tiling tiled(Parameter tensor, const Shape& tile, Padding padding, SourceLocation where);
Variable tile_count(const Tiling& tiling, int axis, SourceLocation where);
Variable load_tile(const Tiling& tiling, std::span<const Operand> index, SourceLocation where);
void store_tile(const Tiling& tiling, const Operand& value, std::span<const Operand> index, SourceLocation where);
/// The part of `tensor` that matches this program's piece of `output`. They may be the same parameter.
Variable load_piece(Parameter tensor, Parameter output, Padding padding, SourceLocation where);
void store_piece(Parameter output, const Operand& value, SourceLocation where);
Variable valid_in_tile(const Tiling& tiling, std::span<const Operand> index, SourceLocation where);
Variable valid_in_piece(Parameter output, SourceLocation where);
Variable gather(const Indexed& indexed, Padding padding, SourceLocation where);
void scatter(const Indexed& indexed, const Operand& value, SourceLocation where);
/// `values` is the operand, followed for compare_exchange by what is expected.
Variable atomic(AtomicKind kind, const Indexed& indexed, std::initializer_list<Operand> values, SourceLocation where);
Variable atomic_tile(AtomicKind kind, const Tiling& tiling, const Operand& value, std::span<const Operand> index,
                     SourceLocation where);
void store_atomic_tile(const Tiling& tiling, const Operand& value, std::span<const Operand> index,
                       SourceLocation where);

// Values. `elementwise` converts its operands to `dtype`, a select's condition aside, and broadcasts them.
Variable elementwise(OpCode code, DType dtype, std::initializer_list<Operand> operands, SourceLocation where);
Variable approximate(OpCode code, DType dtype, std::initializer_list<Operand> operands, SourceLocation where);
/// Element-wise functions that are made of other operations.
enum class Derived : std::uint8_t {
  sigmoid,
  isnan,
  isinf,
  isfinite,
  signbit,
  sign,
  copysign,
  trunc,
  clip,
  pow,
  multiply_high,
  popcount,
  countl_zero
};
Variable elementwise(Derived function, DType dtype, std::initializer_list<Operand> operands, SourceLocation where);
Variable inline_ptx(std::string_view code, Variable equivalent, std::initializer_list<Variable> operands,
                    SourceLocation where);
Variable cast_rounded(DType dtype, Variable value, Rounding rounding, SourceLocation where);
Variable stochastic_round(DType dtype, Variable value, Variable random_bits, SourceLocation where);
Variable convert(OpCode cast_or_bitcast, DType dtype, Variable value, SourceLocation where);
Variable full(DType dtype, const Shape& shape, const Operand& value, SourceLocation where);
Variable with_edge_of(Variable model, Variable tile, SourceLocation where);
Variable iota(DType dtype, const Shape& shape, int axis, SourceLocation where);
Variable arange(DType dtype, Literal begin, Literal end, Literal step, SourceLocation where);
Variable reshape(Variable value, const Shape& shape, SourceLocation where);
Variable expand_dims(Variable value, int axis, SourceLocation where);
Variable squeeze(Variable value, int axis, SourceLocation where);
Variable permute(Variable value, const Shape& order, SourceLocation where);
Variable extract(Variable value, const Shape& shape, std::span<const Operand> index, SourceLocation where);
Variable concatenate(Variable first, Variable second, int axis, SourceLocation where);
Variable reduce(OpCode combiner, Variable value, std::span<const int> axes, bool keep_axes, SourceLocation where);
Variable reduce_all(OpCode combiner, Variable value, SourceLocation where);
/// Reductions that are made of others.
enum class Statistic : std::uint8_t { mean, var, nansum, nanprod, nanmax, nanmin, nanmean, nanvar };
Variable reduce(Statistic statistic, Variable value, std::span<const int> axes, bool keep_axes, SourceLocation where);
Variable reduce_all(Statistic statistic, Variable value, SourceLocation where);
/// The position of the first maximum or minimum: along `*axis`, or with no axis, among all elements.
Variable find_extreme(OpCode combiner, Variable value, const int* axis, bool keep_axis, SourceLocation where);
/// The same, for `nanmax` or `nanmin`.
Variable find_extreme(Statistic extreme, Variable value, const int* axis, bool keep_axis, SourceLocation where);
/// A scan that adds or multiplies.
Variable accumulate(OpCode combiner, Variable value, int axis, SourceLocation where);
enum class Combination : std::uint8_t { reduce, reduce_keeping_axis, scan, reverse_scan };
/// Replaces each of `tiles` by its reduction or scan. A reduction may have an identity for each.
void combine(Combination how, std::span<Variable> tiles, std::span<const Literal> identities, int axis,
             Combiner combiner, SourceLocation where);
Variable mma(Variable a, Variable b, const Operand& accumulator, DType result, bool is_approximate,
             SourceLocation where);
Variable mma_scaled(Variable a, Variable a_scales, Variable b, Variable b_scales, const Operand& accumulator,
                    SourceLocation where);
Variable pack(Variable value, SourceLocation where);
Variable unpack(DType dtype, Variable bytes, SourceLocation where);
/// The value and the derivative of an element-wise function.
std::array<Variable, 2> differentiate(Variable x, const std::function<Variable(Variable)>& function,
                                      SourceLocation where);
Variable stop_gradient(Variable value, SourceLocation where);
/// `function` of the arguments. `rule` takes its result's gradient and those arguments, and gives their gradients.
Variable with_rule(std::span<const Variable> arguments, const std::function<Variable(const Variable*)>& function,
                   const std::function<std::vector<Variable>(Variable, const Variable*)>& rule, SourceLocation where);

// Indexing inside a tile.
Variable take_along_axis(Variable value, Variable index, int axis, const Operand& mask, SourceLocation where);
Variable take(Variable value, const Operand& index, int axis, const Operand& mask, SourceLocation where);
Variable slice(Variable value, int axis, std::int64_t begin, std::int64_t end, std::int64_t step, SourceLocation where);
/// Part `which` of `count` equal ones.
Variable split(Variable value, int axis, int count, int which, SourceLocation where);
Variable unstack(Variable value, int axis, int count, int which, SourceLocation where);
Variable extract_at(Variable value, const Shape& shape, std::span<const Operand> offset, SourceLocation where);
Variable update_at(Variable value, Variable part, std::span<const Operand> offset, SourceLocation where);
Variable flip(Variable value, int axis, SourceLocation where);
Variable roll(Variable value, const Operand& shift, int axis, SourceLocation where);
Variable repeat(Variable value, std::int64_t count, int axis, SourceLocation where);
Variable swapaxes(Variable value, int first, int second, SourceLocation where);
/// Concatenates the tiles, along a new axis if it `stacks` them.
Variable join_tiles(std::span<const Variable> tiles, int axis, bool stacks, SourceLocation where);

// Sorting and counting.
Variable sort(Variable value, int axis, bool descends, SourceLocation where);
Variable argsort(Variable value, int axis, bool descends, SourceLocation where);
/// The first `count` values in that order, and their positions.
std::array<Variable, 2> topk(Variable value, std::int64_t count, int axis, bool descends, SourceLocation where);
Variable bincount(Variable value, std::int64_t bins, const Operand& mask, SourceLocation where);
Variable histogram(Variable value, std::int64_t bins, const Operand& low, const Operand& high, const Operand& mask,
                   SourceLocation where);

// Random numbers, and statements.
enum class Distribution : std::uint8_t { bits, uniform, normal };
Variable random(Distribution distribution, const Operand& seed, Variable counter, SourceLocation where);
/// All four numbers of each call of the generator. The first is `random`'s.
std::array<Variable, 4> random_four(Distribution distribution, const Operand& seed, Variable counter,
                                    SourceLocation where);
void assert_that(Variable condition, std::string_view message, SourceLocation where);
void require(Variable condition, std::string_view message, SourceLocation where);
void assume(Variable condition, SourceLocation where);
void print(std::string_view label, Variable value, SourceLocation where);

// Control flow. A scope is known by a number that is unique in the process.
std::uint64_t open_loop(const Operand& begin, const Operand& end, const Operand& step, SourceLocation where);
/// A loop that runs while `condition` holds. Its body must assign to that variable.
std::uint64_t open_while(Variable condition, SourceLocation where);
Variable loop_index(std::uint64_t scope);
/// Whether the host must run the body, for the first time or once more. If not, the loop is closed.
bool next_pass(std::uint64_t scope);
/// In a while loop, comes between the body and the next test of its condition.
void end_body(std::uint64_t scope);
enum class Jump : std::uint8_t { next_iteration, out_of_loop, out_of_program };
void jump_if(Jump jump, const Operand& condition, SourceLocation where);
std::uint64_t open_branch(Variable condition, SourceLocation where);
/// Starts the first arm, and then the second. Returns whether the host must run it.
bool next_arm(std::uint64_t scope);
void close_branch(std::uint64_t scope);
/// Notes that the host has left `scope`. If it is still open, the next operation throws.
void leave(std::uint64_t scope) noexcept;

}  // namespace tegula::detail::trace
