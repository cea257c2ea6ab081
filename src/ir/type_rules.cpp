#include "ir/type_rules.hpp"

#include "ir/op_table.hpp"
#include "ir/printer.hpp"
#include "support/shapes.hpp"
#include "support/text.hpp"

namespace tegula::detail::ir {
namespace {

const Type index_type{DType::i64, {}};
const Type condition_type{DType::boolean, {}};

class Rules {
 public:
  Rules(const Function& function, const Op& op) : function_(function), op_(op), info_(info(op.code)) {}

  void check() const {
    expect(info_.arity < 0 || info_.arity == count_of(op_.operands), "wrong number of operands");
    expect(info_.family == Family::control || combines() || op_.regions.empty(), "it takes no region");
    expect(op_.text.size() <= max_text_bytes, "its text has {} bytes, but the limit is {}", op_.text.size(),
           max_text_bytes);
    for (const Value value : op_.results)
      check_tile_shape(function_.type(value).shape, name_for_users(op_.code), op_.where);
    switch (info_.family) {
      case Family::source: return check_source();
      case Family::elementwise: return check_elementwise();
      case Family::tile: return check_tile_operation();
      case Family::memory: return is_tile_access(op_.code) ? check_access() : check_indexed_access();
      case Family::check: return check_check();
      case Family::statement:
        expect(op_.results.empty(), "it has no result");
        return op_.code == OpCode::assume ? expect_type(operand(0), condition_type) : void();
      case Family::extension: return expect(false, "it belongs to a later layer");
      case Family::control: return check_control();
    }
  }

 private:
  template <class... Arguments>
  void expect(bool holds, fmt::format_string<const Arguments&...> pattern, const Arguments&... arguments) const {
    if (!holds) fail_at(op_.where, "{}: {}", name_for_users(op_.code), text(pattern, arguments...));
  }
  void expect_type(const Type& actual, const Type& wanted) const {
    if (actual != wanted) expect(false, "expected {}, but got {}", describe(wanted), describe(actual));
  }
  void expect_types(std::span<const Value> actual, std::span<const Value> wanted) const {
    expect(actual.size() == wanted.size(), "expected {} values, but got {}", wanted.size(), actual.size());
    for (std::size_t i = 0; i < actual.size(); ++i) expect_type(function_.type(actual[i]), function_.type(wanted[i]));
  }
  void expect_axis(int rank) const {
    expect(op_.axis >= 0 && op_.axis < rank, "axis {} does not exist at rank {}", op_.axis, rank);
  }
  void expect_domain(Domain domain, DType dtype) const { expect(accepts(domain, dtype), "it does not take {}", dtype); }

  bool combines() const { return op_.code == OpCode::reduce || op_.code == OpCode::scan; }

  const Type& operand(int index) const {
    expect(index >= 0 && index < count_of(op_.operands), "wrong number of operands");
    return function_.type(op_.operands[index]);
  }
  const Type& result() const {
    expect(op_.results.size() == 1, "it has one result");
    return function_.type(op_.result());
  }
  const Parameter& parameter(int index) const {
    expect(index >= 0 && index < count_of(function_.parameters), "the kernel has no argument {}", index + 1);
    return function_.parameters[index];
  }
  const Parameter& tensor() const {
    expect(parameter(op_.parameter).is_tensor(), "argument {} is not a tensor", op_.parameter + 1);
    return parameter(op_.parameter);
  }

  void check_source() const {
    switch (op_.code) {
      case OpCode::constant:
        return expect(result().is_scalar() && wrap(result().dtype, op_.bits) == op_.bits, "it is not one number");
      case OpCode::argument:
        expect(parameter(op_.parameter).kind == ParameterKind::scalar, "argument {} is no Scalar", op_.parameter + 1);
        return expect_type(result(), {parameter(op_.parameter).dtype, {}});
      case OpCode::iota: expect_domain(info_.domain, result().dtype); return expect_axis(result().shape.rank());
      case OpCode::address: tensor(); return expect_type(result(), {DType::u64, {}});
      case OpCode::segment:
        expect(tensor().ragged_axis >= 0,
               "argument {} has no segments; partition it with partition(tile, axis, offsets)", op_.parameter + 1);
        expect_axis(segment_fields);
        break;
      case OpCode::grid_extent:
      case OpCode::program_id: expect_axis(max_rank); break;
      case OpCode::tile_count: expect(op_.tile_extent > 0, "a tile's extent must be positive"); [[fallthrough]];
      default: expect_axis(tensor().rank);
    }
    expect_type(result(), index_type);
  }

  void check_elementwise() const {
    const Type& common = operand(count_of(op_.operands) - 1);
    for (int index = 0; op_.code == OpCode::inline_ptx && index < count_of(op_.operands); ++index) {
      expect(size_of(operand(index).dtype) > 1, "PTX has no register for {}; cast it", operand(index).dtype);
      expect_type(operand(index), {operand(index).dtype, common.shape});
    }
    expect_domain(info_.domain, common.dtype);
    for (int index = 0; index < info_.arity; ++index) {
      const bool is_condition = op_.code == OpCode::select && index == 0;
      expect_type(operand(index), is_condition ? Type{DType::boolean, common.shape} : common);
    }
    DType dtype = is_comparison(op_.code) ? DType::boolean : common.dtype;
    if (op_.code == OpCode::cast || op_.code == OpCode::bitcast) dtype = result().dtype;
    if (op_.code == OpCode::bitcast) {
      expect(size_of(dtype) == size_of(common.dtype) && dtype != DType::boolean, "cannot reinterpret {} as {}",
             common.dtype, dtype);
    }
    expect_type(result(), {dtype, common.shape});
  }

  void check_tile_operation() const {
    if (op_.code == OpCode::mma) return check_mma();
    if (op_.code == OpCode::mma_scaled) return check_scaled_mma();
    if (is_packing(op_.code)) return check_packing();
    if (combines()) return check_combination();
    if (op_.code == OpCode::take) return check_take();
    if (op_.code == OpCode::sort) return check_sort();
    if (op_.code == OpCode::bincount) {
      expect_type(operand(0), {DType::i32, operand(0).shape});
      return expect_type(result(), {DType::i32, {element_count(result().shape)}});
    }
    const Shape& from = operand(0).shape;
    Shape to = result().shape;
    if (op_.code == OpCode::broadcast) {
      bool fits = from.rank() == 0 || from.rank() == to.rank();
      for (int axis = 0; fits && axis < from.rank(); ++axis) fits = from[axis] == 1 || from[axis] == to[axis];
      expect(fits, "cannot stretch {} to {}: only axes of extent 1 stretch", from, to);
    } else if (op_.code == OpCode::reshape) {
      expect(element_count(from) == element_count(to), "cannot turn {} into {}: they have {} and {} elements", from, to,
             element_count(from), element_count(to));
    } else if (op_.code == OpCode::permute) {
      expect(is_permutation(op_.order, from.rank()), "{} is not an order of {} axes", op_.order, from.rank());
      to = permuted(from, op_.order);
    } else if (op_.code == OpCode::extract) {
      check_parts(from, to, op_.where);
      expect(count_of(op_.operands) == 1 + from.rank(), "it takes one index an axis");
      for (int axis = 0; axis < from.rank(); ++axis) expect_type(operand(1 + axis), index_type);
    } else {
      const Shape& other = operand(1).shape;
      expect_axis(from.rank());
      expect(operand(1).dtype == operand(0).dtype && other.rank() == from.rank() &&
                 without_axis(from, op_.axis) == without_axis(other, op_.axis),
             "cannot join {} and {} along axis {}: their other extents differ", from, other, op_.axis);
      to = from;
      to[op_.axis] += other[op_.axis];
    }
    expect_type(result(), {operand(0).dtype, to});
  }

  void check_take() const {
    const Shape &from = operand(0).shape, &to = operand(1).shape;
    expect_axis(from.rank());
    bool fits = from.rank() == to.rank();
    for (int axis = 0; fits && axis < from.rank(); ++axis)
      fits = axis == op_.axis || from[axis] == 1 || from[axis] == to[axis];
    expect(fits, "positions of {} do not suit a tile of {}", to, from);
    expect_type(operand(1), {DType::i32, to});
    expect_type(result(), {operand(0).dtype, to});
  }

  void check_sort() const {
    Type least = operand(0);
    expect_domain(info_.domain, least.dtype);
    expect_axis(std::min(least.shape.rank(), result().shape.rank()));
    least.shape[op_.axis] = std::min(least.shape[op_.axis], result().shape[op_.axis]);
    expect_type(result(), least);
  }

  void check_combination() const {
    const int count = count_of(op_.results);
    const bool has_identities = op_.code == OpCode::reduce && !op_.regions.empty();
    expect(count > 0 && count_of(op_.operands) == (has_identities ? 2 : 1) * count, "wrong number of operands");
    const Shape& from = operand(0).shape;
    expect_axis(from.rank());
    Shape to = from;
    if (op_.code == OpCode::reduce) to[op_.axis] = 1;
    for (int index = 0; index < count; ++index) {
      const DType dtype = operand(index).dtype;
      expect(operand(index).shape == from, "tiles of {} and {} cannot be combined together", from,
             operand(index).shape);
      expect_type(function_.type(op_.results[index]), {dtype, to});
      if (has_identities) expect_type(operand(count + index), {dtype, {}});
    }
    if (!op_.regions.empty()) return check_combining_region();
    const std::array combiners{OpCode::add, OpCode::multiply, OpCode::minimum, OpCode::maximum};
    expect(contains(combiners, op_.combiner), "cannot combine with {}", info(op_.combiner).name);
    expect_domain(info(op_.combiner).domain, result().dtype);
    expect(!is_narrow(result().dtype), "{} must be cast to f32 first", result().dtype);
  }

  /// Each thread runs it on its own, so it may do nothing that threads do together.
  void check_combining_region() const {
    const Region& region = op_.regions[0];
    const std::size_t count = op_.results.size();
    expect(op_.regions.size() == 1 && region.arguments.size() == 2 * count && region.yields.size() == count,
           "its function takes two values for each tile, and gives one");
    for (std::size_t i = 0; i < count; ++i) {
      for (const Value value : {region.arguments[i], region.arguments[count + i], region.yields[i]}) {
        expect_type(function_.type(value), {function_.type(op_.results[i]).dtype, {}});
      }
    }
    for (const Op& inner : region.ops) {
      const Family family = info(inner.code).family;
      if ((family == Family::source || family == Family::elementwise) && function_.type(inner.result()).is_scalar())
        continue;
      fail_at(inner.where,
              "{}: the function of a {} may use only element-wise operations on Scalars; choose with tg::where",
              name_for_users(inner.code), info_.name);
    }
  }

  void check_packing() const {
    const auto [elements, bytes] =
        op_.code == OpCode::pack ? std::pair(operand(0), result()) : std::pair(result(), operand(0));
    const int bits = packed_bits(elements.dtype);
    expect(bits != 8 && accepts(info_.domain, elements.dtype), "it does not take {}", elements.dtype);
    expect(elements.shape.rank() > 0, "it needs an axis");
    Shape shape = elements.shape;
    expect(shape[-1] * bits % 8 == 0, "{} does not fill whole bytes: its last extent must be even", describe(elements));
    shape[-1] = shape[-1] * bits / 8;
    expect_type(bytes, {DType::u8, shape});
  }

  void check_scaled_mma() const {
    const DType dtype = operand(0).dtype, other = operand(1).dtype, scale = operand(3).dtype;
    const bool is_fp4 = dtype == DType::e2m1 && other == DType::e2m1;
    expect(operand(4).dtype == scale, "the two sides' scales are of different types");
    for (const DType own : {dtype, other}) {
      expect(
          scale == DType::e8m0 ? own == DType::e2m1 || is_8_bit_float(own) : own == DType::e2m1 && scale == DType::e4m3,
          "cannot scale {} by {}", own, scale);
    }
    check_product_shapes();
    const Shape& a = operand(0).shape;
    const Shape& given = operand(3).shape;
    const bool may_be_32 = scale == DType::e8m0, may_be_16 = is_fp4;
    const i64 block = may_be_32 && !(may_be_16 && given.rank() > 0 && given[-1] * 16 == a[-1]) ? 32 : 16;
    const std::string_view blocks = !may_be_32 ? "16" : may_be_16 ? "16 or 32" : "32";
    expect(a[-1] % block == 0, "the inner extent is {}, but {} with {} scales comes in blocks of {}", a[-1], dtype,
           scale, blocks);
    for (const int side : {0, 1}) {
      Shape wanted = operand(side).shape;
      wanted[-1 - side] /= block;
      expect(operand(3 + side).shape == wanted,
             "the {} factor is {}, so in blocks of {} its scales must be {}, but they are {}",
             side == 0 ? "first" : "second", operand(side).shape, block, wanted, operand(3 + side).shape);
    }
  }

  void check_mma() const {
    expect_domain(Domain::numbers, operand(0).dtype);
    const auto [first, second] = std::pair(operand(0).dtype, operand(1).dtype);
    expect_domain(Domain::numbers, second);
    expect(first == second || (size_of(first) == 1 && size_of(second) == 1 && is_float(first) == is_float(second)),
           "cannot multiply {} by {}", first, second);
    for (const DType dtype : {first, second})
      expect(dtype != DType::e2m1 && dtype != DType::e8m0, "it does not take {}; use tg::mma_scaled", dtype);
    check_product_shapes();
  }

  void check_product_shapes() const {
    const Shape& a = operand(0).shape;
    const Shape& b = operand(1).shape;
    expect(a.rank() == b.rank() && (a.rank() == 2 || (a.rank() == 3 && a[0] == b[0])),
           "cannot multiply {} by {}: it takes two matrices, or two batches of them that broadcast", a, b);
    expect(a[-1] == b[-2], "cannot multiply {} by {}: the inner extents differ{}", a, b,
           a[-1] == b[-1] ? "; transpose the second tile" : "");
    Type product{accumulator_of(operand(0).dtype), a};
    product.shape[-1] = b[-1];
    if (operand(2) != product) {
      expect(false, "the product of {} and {} is {}, but the accumulator is {}", a, b, describe(product),
             describe(operand(2)));
    }
    expect_type(result(), product);
  }

  void check_access() const {
    const Parameter& target = tensor();
    const bool stores = op_.code == OpCode::store;
    expect(!stores || (target.kind == ParameterKind::out && op_.results.empty()), "argument {} is read-only",
           op_.parameter + 1);
    expect(target.kind != ParameterKind::atomic, "argument {} takes only atomics", op_.parameter + 1);
    const Type& tile = stores ? operand(0) : result();
    expect(tile.dtype == target.dtype && tile.shape.rank() == target.rank, "{} does not match {}", describe(tile),
           describe_parameter(target, op_.parameter));
    expect(target.kind != ParameterKind::out || op_.piece_of == op_.parameter,
           "an output can be reached only through the program's own piece");
    if (op_.piece_of >= 0) {
      const Parameter& output = parameter(op_.piece_of);
      expect(output.kind == ParameterKind::out && output.rank == target.rank, "argument {} has no piece of rank {}",
             op_.piece_of + 1, target.rank);
    }
    const auto indices = access_indices(op_);
    if (indices.empty() && target.rank > 0) {
      expect(op_.piece_of >= 0 && tile.shape == parameter(op_.piece_of).piece, "{} is not the piece's shape",
             tile.shape);
    } else {
      expect(count_of(indices) == target.rank, "it takes one index an axis");
      expect(target.rank == 0 || op_.piece_of < 0 || op_.piece_of == op_.parameter, "an input has no pieces to index");
      for (const Value index : indices) expect_type(function_.type(index), index_type);
    }
  }

  void check_indexed_access() const {
    const bool by_address = op_.parameter < 0;
    const int value_count = op_.code == OpCode::gather                                                 ? 0
                            : op_.code == OpCode::atomic && op_.atomic == AtomicKind::compare_exchange ? 2
                                                                                                       : 1;
    expect(count_of(op_.operands) == 1 + (by_address ? 1 : tensor().rank) + value_count, "wrong number of operands");
    const IndexedOperands indexed = indexed_operands(function_, op_);
    const Shape& shape = operand(0).shape;
    const Type element{op_.code == OpCode::scatter ? function_.type(indexed.values[0]).dtype : result().dtype, shape};
    expect_type(operand(0), {DType::boolean, shape});
    for (const Value index : indexed.indices)
      expect_type(function_.type(index), {by_address ? DType::u64 : DType::i64, shape});
    for (const Value value : indexed.values) expect_type(function_.type(value), element);
    for (const Value value : op_.results) expect_type(function_.type(value), element);
    if (op_.code == OpCode::atomic) {
      expect(size_of(element.dtype) > 1, "it does not take {}", element.dtype);
      if (const auto combiner = combiner_of(op_.atomic)) expect_domain(info(*combiner).domain, element.dtype);
    }
    using enum unsafe::Order;
    const unsafe::Order order = op_.memory_order;
    expect(order <= acq_rel && op_.scope <= unsafe::Scope::system, "there is no such order or scope");
    expect(op_.code == OpCode::atomic ? order != weak
                                      : order <= relaxed || order == (op_.code == OpCode::gather ? acquire : release),
           "it cannot have order {}", describe(order));
    if (by_address) return;
    const ParameterKind kind = tensor().kind;
    // Programs share an Atomic, so it takes only writes that cannot race.
    expect(kind == ParameterKind::atomic
               ? op_.code != OpCode::gather && order != weak
               : op_.code == OpCode::gather || (op_.code == OpCode::scatter && kind == ParameterKind::out),
           "{} does not allow it", describe_parameter(tensor(), op_.parameter));
    expect(element.dtype == tensor().dtype, "{} does not match {}", element.dtype,
           describe_parameter(tensor(), op_.parameter));
    expect(op_.piece_of == (kind == ParameterKind::out ? op_.parameter : -1),
           "an output can be reached only through the program's own piece");
    expect(op_.scope == unsafe::Scope::device, "a tensor's atomics have the device's scope");
  }

  void check_check() const {
    expect(op_.check >= 0 && op_.check < count_of(function_.checks), "it has no record");
    if (op_.code == OpCode::check) return expect_type(operand(0), condition_type);
    if (op_.code == OpCode::check_elements) {
      expect_type(operand(0), {DType::i64, result().shape});
      expect_type(operand(1), index_type);
      expect_type(operand(2), {DType::boolean, result().shape});
      return expect_type(result(), operand(2));
    }
    for (const Type* type : {&operand(0), &operand(1), &result()}) expect_type(*type, index_type);
  }

  void check_control() const {
    expect(op_.regions.size() == (op_.code == OpCode::loop ? 1 : 2), "wrong number of regions");
    for (const Region& region : op_.regions) expect_types(region.yields, op_.results);
    if (op_.code == OpCode::branch) {
      expect(op_.regions[0].arguments.empty() && op_.regions[1].arguments.empty(), "its arms take no arguments");
      return expect_type(operand(0), condition_type);
    }
    for (int index = 0; index < loop_bound_count; ++index) expect_type(operand(index), index_type);
    if (op_.is_while) expect_type(operand(loop_bound_count), condition_type);
    const std::span arguments(op_.regions[0].arguments);
    expect(!arguments.empty(), "its body takes the index");
    expect_type(function_.type(arguments[0]), index_type);
    expect_types(arguments.subspan(1), op_.results);
    expect_types(std::span(op_.operands).subspan(loop_bound_count), op_.results);
  }

  const Function& function_;
  const Op& op_;
  const OpInfo& info_;
};

}  // namespace

void check_tile_shape(const Shape& shape, std::string_view operation, SourceLocation where) {
  if (std::any_of(shape.begin(), shape.end(), [](i64 extent) { return extent < 1; })) {
    fail_at(where, "{}: a tile cannot have shape {}: each extent must be at least 1", operation, shape);
  }
  if (!element_count_within(shape, max_tile_elements)) {
    fail_at(where, "{}: a tile of {} is too large: the limit is {} elements; use smaller tiles in a loop", operation,
            shape, max_tile_elements);
  }
}

void check_parts(const Shape& tile, const Shape& part, SourceLocation where) {
  check_tile_shape(part, "extract", where);
  bool divides = part.rank() == tile.rank();
  for (int axis = 0; divides && axis < tile.rank(); ++axis) divides = tile[axis] % part[axis] == 0;
  if (!divides)
    fail_at(where, "extract: cannot cut {} into equal parts of {}: each extent must divide the tile's", tile, part);
}

void check_types(const Function& function, const Op& op) { Rules(function, op).check(); }

DType accumulator_of(DType dtype) {
  if (is_float(dtype)) return size_of(dtype) == 8 ? DType::f64 : DType::f32;
  return size_of(dtype) == 8 ? DType::i64 : DType::i32;
}

}  // namespace tegula::detail::ir
