#include "ir/op_table.hpp"

#include <array>

#include "ir/number.hpp"
#include "support/text.hpp"

namespace tegula::detail::ir {
namespace {

using enum Family;
using enum Domain;

constexpr auto table = std::to_array<OpInfo>({
    {OpCode::constant, "constant", source, 0},        // the scalar `bits`
    {OpCode::argument, "argument", source, 0},        // the value of Scalar `parameter`
    {OpCode::program_id, "program_id", source, 0},    // this program's position along `axis` of the grid
    {OpCode::grid_extent, "grid_extent", source, 0},  // along `axis`
    {OpCode::extent, "extent", source, 0},            // of `parameter` along `axis`
    {OpCode::tile_count, "tile_count", source, 0},    // tiles of `tile_extent` along `axis` of an In, or an Out's piece
    {OpCode::address, "address", source, 0},          // of the first element of `parameter`
    {OpCode::stride, "stride", source, 0},            // of `parameter` along `axis`
    {OpCode::segment, "segment", source, 0},  // the SegmentField `axis` of this program's piece of ragged `parameter`
    {OpCode::iota, "iota", source, 0, numbers},  // each element's position along `axis`

    // Operands and result have one shape. evaluate.cpp defines the arithmetic; `is_approximate` loosens it.
    {OpCode::add, "add", elementwise, 2, numbers},
    {OpCode::subtract, "subtract", elementwise, 2, numbers},
    {OpCode::multiply, "multiply", elementwise, 2, numbers},
    {OpCode::divide, "divide", elementwise, 2, numbers},
    {OpCode::remainder, "remainder", elementwise, 2, numbers},
    {OpCode::floor_divide, "floor_divide", elementwise, 2, integers},
    {OpCode::ceil_divide, "ceil_divide", elementwise, 2, integers},
    {OpCode::minimum, "minimum", elementwise, 2},
    {OpCode::maximum, "maximum", elementwise, 2},
    {OpCode::negate, "negate", elementwise, 1, numbers},
    {OpCode::abs, "abs", elementwise, 1, numbers},
    {OpCode::bit_and, "bit_and", elementwise, 2, bits},
    {OpCode::bit_or, "bit_or", elementwise, 2, bits},
    {OpCode::bit_xor, "bit_xor", elementwise, 2, bits},
    {OpCode::bit_not, "bit_not", elementwise, 1, bits},
    {OpCode::shift_left, "shift_left", elementwise, 2, integers},
    {OpCode::shift_right, "shift_right", elementwise, 2, integers},
    {OpCode::popcount, "popcount", elementwise, 1, words},
    {OpCode::countl_zero, "countl_zero", elementwise, 1, words},
    {OpCode::equal, "equal", elementwise, 2},
    {OpCode::not_equal, "not_equal", elementwise, 2},
    {OpCode::less, "less", elementwise, 2},
    {OpCode::less_equal, "less_equal", elementwise, 2},
    {OpCode::select, "where", elementwise, 3},
    {OpCode::cast, "cast", elementwise, 1},
    {OpCode::bitcast, "bitcast", elementwise, 1},
    {OpCode::fma, "fma", elementwise, 3, floats},
    {OpCode::pow, "pow", elementwise, 2, floats},
    {OpCode::atan2, "atan2", elementwise, 2, floats},
    {OpCode::exp, "exp", elementwise, 1, floats},
    {OpCode::exp2, "exp2", elementwise, 1, floats},
    {OpCode::log, "log", elementwise, 1, floats},
    {OpCode::log2, "log2", elementwise, 1, floats},
    {OpCode::sqrt, "sqrt", elementwise, 1, floats},
    {OpCode::rsqrt, "rsqrt", elementwise, 1, floats},
    {OpCode::sin, "sin", elementwise, 1, floats},
    {OpCode::cos, "cos", elementwise, 1, floats},
    {OpCode::tan, "tan", elementwise, 1, floats},
    {OpCode::asin, "asin", elementwise, 1, floats},
    {OpCode::acos, "acos", elementwise, 1, floats},
    {OpCode::atan, "atan", elementwise, 1, floats},
    {OpCode::sinh, "sinh", elementwise, 1, floats},
    {OpCode::cosh, "cosh", elementwise, 1, floats},
    {OpCode::tanh, "tanh", elementwise, 1, floats},
    {OpCode::asinh, "asinh", elementwise, 1, floats},
    {OpCode::acosh, "acosh", elementwise, 1, floats},
    {OpCode::atanh, "atanh", elementwise, 1, floats},
    {OpCode::erf, "erf", elementwise, 1, floats},
    {OpCode::erfc, "erfc", elementwise, 1, floats},
    {OpCode::log1p, "log1p", elementwise, 1, floats},
    {OpCode::expm1, "expm1", elementwise, 1, floats},
    {OpCode::floor, "floor", elementwise, 1, floats},
    {OpCode::ceil, "ceil", elementwise, 1, floats},
    {OpCode::rint, "rint", elementwise, 1, floats},
    {OpCode::inline_ptx, "inline_ptx", elementwise,
     -1},  // `text` on all operands but the last, which is its equivalent

    {OpCode::broadcast, "broadcast", tile, 1},  // from a scalar, or along axes of extent 1 at the same rank
    {OpCode::reshape, "reshape", tile, 1},
    {OpCode::permute, "permute", tile, 1},  // by `order`
    {OpCode::extract, "extract", tile,
     -1},  // a tile, then a checked index for each axis; a failed one takes the last part
    {OpCode::concatenate, "concatenate", tile, 2},  // along `axis`
    // Along `axis`, with `combiner` or else with a region that takes two scalars for each tile and yields one.
    {OpCode::reduce, "reduce", tile, -1},  // the axis keeps extent 1
    {OpCode::scan, "scan", tile, -1},
    {OpCode::mma, "mma", tile, 3},  // a, b, accumulator; with `is_approximate`, tensor cores may keep fewer bits of it
    // The same, then a's scales and b's. Each serves a block of neighbours along K; an e4m3 scale's sign is ignored.
    {OpCode::mma_scaled, "mma_scaled", tile, 5},
    // To and from u8, along the last axis, low bits first. Neither takes a type of 8 bits, for which there is bitcast.
    {OpCode::pack, "pack", tile, 1, numbers},
    {OpCode::unpack, "unpack", tile, 1, numbers},
    // A tile, and i32 positions along its `axis`, in the result's shape. On other axes the tile broadcasts. A position
    // out of range takes the last element, so the operation is safe without a check.
    {OpCode::take, "take", tile, 2},
    // The least elements along `axis`, in order, as many as the result has. Those that do not exist become `bits`.
    {OpCode::sort, "sort", tile, 1, words},
    {OpCode::bincount, "bincount", tile, 1},  // how many of the i32 equal each position in the result

    // The tile of `parameter` at indices that count by `addressing`, from the start of piece `piece_of` if there is
    // one. Elements outside the tensor or that piece touch no memory; a load gives `bits` for them.
    {OpCode::load, "load", memory, -1},
    {OpCode::store, "store", memory, -1},  // the value, then the indices
    // A mask, indices and values, all of one shape. Elements that are off touch no memory and
    // give `bits`. Without a parameter they go by address, with `memory_order` and `scope`.
    {OpCode::gather, "gather", memory, -1},
    {OpCode::scatter, "scatter", memory, -1},
    {OpCode::atomic, "atomic", memory,
     -1},  // of kind `atomic`; the operand, then for compare_exchange what is expected

    // Given an index and a count: the index if it is in range. Otherwise `check` fails, and the result is the count,
    // which names a tile that lies wholly outside.
    {OpCode::check_index, "check_index", check, 2},
    // Given indices, a count and a mask: `check` fails if an element that is on is out of range, and the result turns
    // it off. Bundles store digests of these names, so none can change.
    {OpCode::check_elements, "check_lanes", check, 3},
    {OpCode::check, "check", check, 1},  // `check` fails unless the operand is true

    {OpCode::assume, "assume", statement, 1},
    {OpCode::print, "print", statement, 1},  // labelled `text`

    // A step of 0 makes no iterations, and a failed check may end it. With `is_while`, it also stops when its first
    // carried value is false or a check has failed.
    {OpCode::loop, "loop", control, -1},
    {OpCode::branch, "branch", control, 1},

    {OpCode::extended, "extended", extension, -1},  // whatever its `extension` says
});

static_assert([] {
  for (std::size_t index = 0; index < table.size(); ++index) {
    if (static_cast<std::size_t>(table[index].code) != index) return false;
  }
  return table.back().code == OpCode::extended;
}());

}  // namespace

const OpInfo& info(OpCode code) {
  const auto index = static_cast<std::size_t>(code);
  if (index >= table.size()) fail("{} is not an operation", index);
  return table[index];
}

std::string_view describe(AtomicKind kind) {
  const auto combiner = combiner_of(kind);
  return combiner ? info(*combiner).name : kind == AtomicKind::exchange ? "exchange" : "compare_exchange";
}

std::optional<OpCode> combiner_of(AtomicKind kind) {
  constexpr std::array combiners{OpCode::add,     OpCode::minimum, OpCode::maximum,
                                 OpCode::bit_and, OpCode::bit_or,  OpCode::bit_xor};
  const auto index = static_cast<std::size_t>(kind);
  return index < combiners.size() ? std::optional(combiners[index]) : std::nullopt;
}

std::string_view name_for_users(OpCode code) {
  switch (code) {
    case OpCode::check_index:
    case OpCode::check_elements: return "indexing";
    case OpCode::check: return "assert_that, require or range";
    case OpCode::loop: return "range or while_loop";
    case OpCode::branch: return "when";
    case OpCode::broadcast: return "broadcast_to";
    case OpCode::tile_count: return "tiles";
    case OpCode::argument: return "a Scalar parameter";
    default: return info(code).name;
  }
}

bool accepts(Domain domain, DType dtype) {
  switch (domain) {
    case Domain::words: return dtype == DType::u32 || dtype == DType::u64;
    case Domain::numbers: return dtype != DType::boolean;
    case Domain::integers: return is_integer(dtype);
    case Domain::bits: return !is_float(dtype);
    case Domain::floats: return is_float(dtype);
    default: return true;
  }
}

}  // namespace tegula::detail::ir
