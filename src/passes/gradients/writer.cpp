#include "passes/gradients/writer.hpp"

#include "ir/derivatives.hpp"
#include "ir/type_rules.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::passes::gradients {

Value Writer::query(OpCode code, int parameter, int axis, i64 tile_extent) {
  Op source = op(code, {});
  source.parameter = parameter, source.axis = axis, source.tile_extent = tile_extent;
  return append(std::move(source), {DType::i64, {}});
}

Value Writer::evaluate(const Linear& form, const Shape& shape) {
  Value sum = index(static_cast<i64>(form.constant));
  const auto add = [&](Value term, i128 factor) {
    sum = apply(OpCode::add, {sum, apply(OpCode::multiply, term, static_cast<ir::Bits>(factor))});
  };
  for (const auto& [symbol, factor] : form.terms) {
    if (padding::is_coordinate(symbol)) continue;
    const Op source = symbol < 0 ? padding::source_of(symbol) : Op();
    add(symbol < 0 ? query(source.code, source.parameter, source.axis) : cast(symbol, DType::i64), factor);
  }
  sum = broadcast(sum, shape);
  for (const auto& [symbol, factor] : form.terms) {
    if (padding::is_coordinate(symbol)) add(iota(DType::i64, shape, padding::coordinate(symbol)), factor);
  }
  return sum;
}

std::vector<Value> Writer::evaluate(const std::vector<Linear>& forms) {
  std::vector<Value> values;
  for (const Linear& form : forms) values.push_back(evaluate(form));
  return values;
}

Value Writer::clamp(Value value, i64 low, i64 high) {
  return apply(OpCode::maximum, apply(OpCode::minimum, value, high), low);
}

Value Writer::is_below(Value value, Value end) {
  const ir::Type like = type(value);
  const Value is_natural = apply(OpCode::less_equal, {zeros(like), value});
  return both(is_natural, apply(OpCode::less, {value, broadcast(end, like.shape)}));
}

Value Writer::is_within(Value start, Value end, const Shape& tile, int axis) {
  start = apply(OpCode::maximum, apply(OpCode::minimum, {start, end}), -tile[axis]);  // so that nothing wraps
  const Value position = positions(DType::i32, tile, axis);
  const auto elements_before = [&](Value limit) {
    const Value count = clamp(apply(OpCode::subtract, {limit, start}), 0, tile[axis]);
    return broadcast(cast(count, DType::i32), type(position).shape);
  };
  const Value has_begun = apply(OpCode::less_equal, {elements_before(index(0)), position});
  return both(has_begun, apply(OpCode::less, {position, elements_before(end)}));
}

Value Writer::masked(Value mask, Value value) {
  return apply(OpCode::select, {broadcast(mask, type(value).shape), value, zeros(type(value))});
}

Value Writer::permute(Value value, const Shape& order) {
  if (std::ranges::is_sorted(order)) return value;
  Op moved = op(OpCode::permute, {value});
  moved.order = order;
  return append(std::move(moved), {type(value).dtype, permuted(type(value).shape, order)});
}

Value Writer::transpose(Value value) {
  return permute(value, type(value).shape.rank() == 2 ? Shape{1, 0} : Shape{0, 2, 1});
}

Value Writer::spread(Value value, const std::vector<int>& places, int rank) {
  const Shape from = type(value).shape;
  Shape squeezed, long_places, to = filled_shape(rank, 1);
  for (int axis = 0; axis < from.rank(); ++axis) {
    if (from[axis] == 1) continue;
    squeezed.push_back(from[axis]), long_places.push_back(places[axis]);
    to[places[axis]] = from[axis];
  }
  Shape order;
  for (int place = 0; place < rank; ++place) {
    if (to[place] > 1) order.push_back(std::ranges::find(long_places, place) - long_places.begin());
  }
  return reshape(std::ranges::is_sorted(order) ? value : permute(reshape(value, squeezed), order), to);
}

Value Writer::positions(DType dtype, const Shape& tile, int axis) {
  return iota(dtype, with_extent(filled_shape(tile.rank(), 1), axis, tile[axis]), axis);
}

Value Writer::take(Value value, Value position, int axis) {
  const Shape shape = with_extent(type(value).shape, axis, type(position).shape[axis]);
  if (type(value).shape[axis] == 1) return broadcast(value, shape);
  Op taken = op(OpCode::take, {value, broadcast(cast(position, DType::i32), shape)});
  taken.axis = axis;
  return append(std::move(taken), {type(value).dtype, shape});
}

Value Writer::flip(Value value, int axis) {
  const Shape shape = type(value).shape;
  const Value position = positions(DType::i32, shape, axis);
  const Value last = constant(DType::i32, shape[axis] - 1, type(position).shape);
  return take(value, apply(OpCode::subtract, {last, position}), axis);
}

Value Writer::checked_part(Value value, int axis, i64 extent, Value which) {
  const auto [dtype, shape] = type(value);
  if (shape[axis] == extent) return value;
  Op extract = op(OpCode::extract, {value});
  for (int own = 0; own < shape.rank(); ++own) {
    const Value count = index(own == axis ? shape[axis] / extent : 1);
    extract.operands.push_back(check_index(own == axis ? which : index(0), count));
  }
  return append(std::move(extract), {dtype, with_extent(shape, axis, extent)});
}

Value Writer::slice(Value value, int axis, i64 first, i64 count) {
  const Shape shape = type(value).shape;
  if (shape[axis] % count == 0 && first % count == 0) return checked_part(value, axis, count, index(first / count));
  return take(value, apply(OpCode::add, positions(DType::i32, with_extent(shape, axis, count), axis), first), axis);
}

Value Writer::sum_to(Value value, const Shape& shape) {
  const Shape from = type(value).shape;
  for (int axis = 0; axis < from.rank(); ++axis) {
    if (from[axis] > 1 && (shape.rank() == 0 || shape[axis] == 1)) value = reduce(OpCode::add, value, axis);
  }
  return reshape(value, shape);
}

Value Writer::product(Value a, Value b, const Shape& preferred_tile) {
  const ir::Type result{ir::accumulator_of(type(a).dtype), with_extent(type(a).shape, -1, type(b).shape[-1])};
  Op mma = op(OpCode::mma, {a, b, zeros(result)});
  mma.order = preferred_tile;
  return append(std::move(mma), result);
}

int Writer::add_check(ir::CheckKind kind) {
  function.checks.push_back({where, "a tile of the backward pass", kind, ir::CheckPlace::proved});
  return count_of(function.checks) - 1;
}

Value Writer::check_index(Value position, Value count) {
  Op check = op(OpCode::check_index, {position, count});
  check.check = add_check(ir::CheckKind::tile_index);
  return append(std::move(check), {DType::i64, {}});
}

Value Writer::load(int parameter, const ir::Type& tile, std::vector<Value> start) {
  Op access = op(OpCode::load, std::move(start));
  access.parameter = parameter;
  access.addressing = Addressing::element;
  return append(std::move(access), tile);
}

Op Writer::indexed(OpCode code, int parameter, Value mask, const std::vector<Value>& indices) {
  for (int axis = 0; axis < count_of(indices); ++axis) {
    Op check = op(OpCode::check_elements, {indices[axis], query(OpCode::tile_count, parameter, axis, 1), mask});
    check.check = add_check(ir::CheckKind::element_index);
    mask = append(std::move(check), type(mask));
  }
  Op access = op(code, {mask});
  access.operands.insert(access.operands.end(), indices.begin(), indices.end());
  access.parameter = parameter;
  if (function.parameters[parameter].kind == ParameterKind::out) access.piece_of = parameter;
  if (code == OpCode::atomic) access.memory_order = unsafe::Order::relaxed;
  return access;
}

void Writer::contribute(int target, Value value, const std::vector<Value>& start) {
  Op& store = ops.emplace_back(op(OpCode::store, {value}));
  store.operands.insert(store.operands.end(), start.begin(), start.end());
  store.parameter = target;
  store.addressing = Addressing::element;
}

void Writer::stop(Value result, std::vector<Value> operands) {
  ops.emplace_back(ir::marked(function, ir::GradientMark::Kind::stop, std::move(operands), where)).results = {result};
}

Value Writer::add_carried(Op& loop, Value first) {
  loop.operands.push_back(first);
  loop.results.push_back(function.new_value(type(first)));
  return loop.regions[0].arguments.emplace_back(function.new_value(type(first)));
}

Value Writer::repeat(Value count, Value first, const std::function<Value(Writer&, Value, Value)>& body) {
  Op counted = op(OpCode::loop, {index(0), count, index(1)});
  ir::Region& region = counted.regions.emplace_back();
  region.arguments = {function.new_value({DType::i64, {}})};
  if (first >= 0) region.arguments.push_back(function.new_value(type(first)));
  Writer inside(function, where);
  const Value next = body(inside, region.arguments[0], first >= 0 ? region.arguments[1] : -1);
  region.ops = std::move(inside.ops);
  if (first < 0) return ops.push_back(std::move(counted)), -1;
  counted.operands.push_back(first);
  region.yields = {next};
  return append(std::move(counted), type(first));
}

ir::Region edited(ir::Function& function, const ir::Region& region, const Edit& edit) {
  Writer write(function, {});
  for (const Op& op : region.ops) {
    write.where = op.where;
    if (edit(write, op)) continue;
    Op kept = op;
    for (int inner = 0; inner < count_of(op.regions); ++inner)
      kept.regions[inner] = edited(function, op.regions[inner], edit);
    write.ops.push_back(std::move(kept));
  }
  return {region.arguments, std::move(write.ops), region.yields};
}

Value Copier::operator()(Value value) const {
  const auto found = copies_.find(value);
  return found != copies_.end() ? found->second : value;
}

std::vector<Value> Copier::operator()(std::span<const Value> values) const {
  std::vector<Value> copies;
  for (const Value value : values) copies.push_back((*this)(value));
  return copies;
}

Linear Copier::operator()(const Linear& form) const {
  Linear copied = Linear::number(form.constant);
  for (const auto& [symbol, factor] : form.terms) copied = copied + Linear::of((*this)(symbol)) * factor;
  return copied;
}

void Copier::copy(Writer& write, const Op& op) {
  write.where = op.where;
  if (edit_ && edit_(write, op)) return;
  ir::Function& function = write.function;
  const auto renew = [&](std::vector<Value>& values) {
    for (Value& value : values) value = copies_[value] = function.new_value(write.type(value));
  };
  Op copied = op;
  copied.operands = (*this)(op.operands);
  for (int which = 0; which < count_of(op.regions); ++which) {
    ir::Region& region = copied.regions[which];
    renew(region.arguments);
    Writer inside(function, op.where);
    for (const Op& inner : op.regions[which].ops) copy(inside, inner);
    region.ops = std::move(inside.ops);
    region.yields = (*this)(region.yields);
  }
  renew(copied.results);
  if (op.check >= 0) {
    copied.check = count_of(function.checks);
    function.checks.push_back(ir::Check(function.checks[op.check]));
  }
  write.ops.push_back(std::move(copied));
}

bool has_matmul(const ir::Function& function) {
  bool found = false;
  ir::walk(function.body, [&](const Op& op) { found = found || op.code == OpCode::mma; });
  return found;
}

Value beneath_views(const ir::Uses& uses, Value value) {
  while (uses.definition(value) != nullptr && is_view(*uses.definition(value)))
    value = uses.definition(value)->operands[0];
  return value;
}

std::optional<int> axis_before(const ir::Function& function, const Op& view, int axis) {
  if (view.code == OpCode::permute) return static_cast<int>(view.order[axis]);
  const Shape &from = function.type(view.operands[0]).shape, &to = function.type(view.result()).shape;
  if (view.code == OpCode::broadcast) return from.rank() > 0 && from[axis] > 1 ? std::optional(axis) : std::nullopt;
  const Shape strides = row_major_strides(from);
  for (int own = 0; own < from.rank(); ++own) {
    if (from[own] == to[axis] && strides[own] == row_major_strides(to)[axis]) return own;
  }
  return std::nullopt;
}

}  // namespace tegula::detail::passes::gradients
