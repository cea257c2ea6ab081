// Operations that only move elements: by renaming registers, by shuffles, or through shared memory.
#include "gpu/block/constant_positions.hpp"
#include "gpu/lower/lowering.hpp"
#include "gpu/passes/layout_inference.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::gpu {
namespace {

/// Of a result that comes from more registers than this in different lanes, shared memory is cheaper.
constexpr std::size_t max_sources_by_shuffle = 2, max_sources_in_thread = 4;

/// Which element of which operand lies at each position of a rearrangement's result.
class Sources {
 public:
  Sources(const Lowering& lowering, const ir::Op& op)
      : op_(op),
        from_(lowering.type(op.operands[0]).shape),
        to_(lowering.type(op.result()).shape),
        strides_(row_major_strides(to_)) {
    if (op.code == OpCode::take) {
      positions_ = constant_positions(lowering.function, lowering.uses, op).value_or(positions_);
      is_known_ = !positions_.empty();
    }
    for (int axis = 0; op.code == OpCode::extract && axis < to_.rank(); ++axis) {
      const auto index = lowering.scalar(op.operands[1 + axis]).constant();
      is_known_ = is_known_ && index;
      start_.push_back(static_cast<i64>(std::min<u64>(index.value_or(0), from_[axis] / to_[axis] - 1)) * to_[axis]);
    }
  }

  bool is_known() const { return is_known_; }

  std::pair<int, Shape> operator()(Shape place) const {
    for (int axis = 0; axis < to_.rank(); ++axis) place[axis] = std::min(place[axis], to_[axis] - 1);
    Shape source = filled_shape(from_.rank(), 0);
    if (op_.code == OpCode::reshape) {
      i64 rest = dot(place, strides_);
      for (int axis = from_.rank() - 1; axis >= 0; rest /= from_[axis--]) source[axis] = rest % from_[axis];
      return {0, source};
    }
    for (int axis = 0; axis < from_.rank(); ++axis) {
      const int own = op_.code == OpCode::permute ? static_cast<int>(op_.order[axis]) : axis;
      source[own] = op_.code != OpCode::permute && op_.code != OpCode::concatenate && from_[axis] == 1
                        ? 0
                        : place[axis] + (start_.rank() > 0 ? start_[axis] : 0);
    }
    if (op_.code == OpCode::take) source[op_.axis] = positions_[place[op_.axis]];
    if (op_.code != OpCode::concatenate || source[op_.axis] < from_[op_.axis]) return {0, source};
    source[op_.axis] -= from_[op_.axis];
    return {1, source};
  }

 private:
  const ir::Op& op_;
  Shape from_, to_, strides_, start_;
  std::vector<i64> positions_;  // of a take
  bool is_known_ = true;
};

/// How one register of the result is filled, alike in every warp.
struct Route {
  struct Source {
    int operand, index;
    u64 lanes;  // that take it
  };
  std::vector<Source> sources;
  std::vector<int> from_lane;
};

std::optional<Route> find_route(const Lowering& lowering, const ir::Op& op, const Sources& sources, int index) {
  const Layout& to = lowering.layout(op.result());
  const Shape& shape = lowering.type(op.result()).shape;
  const int lanes = std::min(lowering.target.warp_size, lowering.role.threads);
  const Shape own = position_of(to.registers(), index, shape.rank());
  Route route;
  std::vector<int> source_of_lane;
  for (int thread = 0; thread < lowering.role.threads; ++thread) {
    Shape place = position_of(to.threads(), thread, shape.rank());
    bool overhangs = false;
    for (int axis = 0; axis < shape.rank(); ++axis) overhangs = (place[axis] += own[axis]) >= shape[axis] || overhangs;
    const int lane = thread % lanes;
    if (overhangs) {
      if (thread < lanes) route.from_lane.push_back(lane), source_of_lane.push_back(0);
      continue;
    }
    const auto [operand, position] = sources(place);
    const Layout::Holder holder = lowering.layout(op.operands[operand]).find(position, thread);
    const auto is_it = [&, which = operand](const Route::Source& source) {
      return source.operand == which && source.index == holder.index;
    };
    const auto number = static_cast<int>(std::ranges::find_if(route.sources, is_it) - route.sources.begin());
    if (holder.thread / lanes != thread / lanes) return std::nullopt;
    if (thread >= lanes) {
      if (route.from_lane[lane] != holder.thread % lanes || source_of_lane[lane] != number) return std::nullopt;
      continue;
    }
    if (number == count_of(route.sources)) route.sources.push_back({operand, holder.index, 0});
    route.sources[number].lanes |= u64{1} << lane;
    route.from_lane.push_back(holder.thread);
    source_of_lane.push_back(number);
  }
  if (route.sources.empty()) route.sources.push_back({0, 0, 0});
  return route;
}

/// The lane to read, if each bit of the reader's own flips some of its bits. It does not exist if that is its own.
std::optional<Expr> source_lane(const Lowering& lowering, const std::vector<int>& from_lane) {
  const int bits = std::countr_zero(from_lane.size());
  for (int lane = 0; lane < count_of(from_lane); ++lane) {
    int expected = from_lane[0];
    for (int bit = 0; bit < bits; ++bit) expected ^= (lane >> bit & 1) * (from_lane[1 << bit] ^ from_lane[0]);
    if (expected != from_lane[lane]) return std::nullopt;
  }
  int kept = 0;
  Expr moved = lowering.build.u32(0);
  for (int bit = 0; bit < bits; ++bit) {
    const int flips = from_lane[1 << bit] ^ from_lane[0];
    if (flips == 1 << bit) kept |= flips;
    if (flips != 1 << bit) moved = moved ^ (((lowering.lane >> bit) & 1) * flips);
  }
  return kept == count_of(from_lane) - 1 && from_lane[0] == 0 ? Expr() : (lowering.lane & kept) ^ moved ^ from_lane[0];
}

std::optional<Exprs> move_within_warps(Lowering& lowering, const ir::Op& op, const Sources& sources) {
  thread::Builder& build = lowering.build;
  std::vector<std::pair<Route, Expr>> routes;
  for (int index = 0; index < lowering.layout(op.result()).register_count(); ++index) {
    std::optional<Route> route = find_route(lowering, op, sources, index);
    const std::optional<Expr> lane = route ? source_lane(lowering, route->from_lane) : std::nullopt;
    if (!route || !lane || route->sources.size() > (lane->exists() ? max_sources_by_shuffle : max_sources_in_thread))
      return std::nullopt;
    routes.emplace_back(std::move(*route), *lane);
  }
  Exprs elements;
  for (const auto& [route, lane] : routes) {
    Expr element;
    for (const auto& [operand, index, lanes] : route.sources) {
      Expr value = lowering.get(op.operands[operand])[index];
      if (lane.exists() && !value.constant()) value = build.add(build.op(Code::shuffle, {value, lane}), value.dtype());
      const Expr table = build.constant(lowering.target.warp_size > 32 ? DType::u64 : DType::u32, lanes);
      element = element.exists()
                    ? build.select(equal((table >> lowering.lane.to(table.dtype())) & 1, 1), value, element)
                    : value;
    }
    elements.push_back(element);
  }
  return elements;
}

/// The axis to make contiguous, so that both sides move the most with each instruction.
int contiguous_axis_for(const ir::Type& type, const Layout& from, const Layout& to) {
  const auto instructions = [&](const Layout& layout, int axis) {
    const bool has_matrices = size_of(type.dtype) == 2 && layout.threads().size() > 2 &&
                              layout.threads()[0].count == 4 &&
                              (layout.threads()[0].axis == axis || layout.threads()[1] == Digit{axis, 8, 1});
    const int vector = has_matrices ? 8 : std::min(layout.run_along(axis), widest_access_bytes / size_of(type.dtype));
    return 2 * layout.register_count() / vector + (layout.fastest_axis() == axis ? 0 : 1);
  };
  int best = -1, least = 0;
  for (const i64 long_axis : long_axes(type.shape)) {
    const auto axis = static_cast<int>(long_axis);
    const int cost = instructions(from, axis) + instructions(to, axis);
    if (best < 0 || cost <= least) best = axis, least = cost;
  }
  return best;
}

}  // namespace

Exprs Lowering::exchange(const ir::Type& type, const Layout& from, const Layout& to, const Exprs& elements) {
  const auto cost = [&](const Buffer& buffer) { return bank_conflicts(buffer, from) + bank_conflicts(buffer, to); };
  Buffer best = Buffer::compact(type, contiguous_axis_for(type, from, to));
  for (Buffer other = best; best.swizzle_bytes > 16 && ++other.swizzle_shift <= 4;) {
    if (cost(other) < cost(best)) best = other;
  }
  const SharedTile scratch = new_scratch(best);
  const Shape origin = filled_shape(type.shape.rank(), 0);
  write(scratch, type, from, origin, elements);
  return read(scratch, type, to, origin);
}

void Lowering::lower_move(const ir::Op& op) {
  const ir::Value source = op.operands[0];
  const ir::Type &from = type(source), &to = type(op.result());
  const Layout& wanted = layout(op.result());
  const Sources sources(*this, op);
  const bool is_uniform = element_count(from.shape) == 1 && op.code != OpCode::concatenate;
  const bool only_renames = !contains(std::array{OpCode::extract, OpCode::concatenate, OpCode::take}, op.code);
  const std::optional<Layout> matching = op.code == OpCode::extended ? wanted
                                         : only_renames              ? operand_layout(function, op, 0, wanted)
                                                                     : std::nullopt;
  if (is_uniform || (matching && matching->threads() == layout(source).threads())) {
    Exprs elements;
    for (int index = 0; index < wanted.register_count(); ++index) {
      const Shape place = sources(position_of(wanted.registers(), index, to.shape.rank())).second;
      elements.push_back(get(source)[is_uniform ? 0 : layout(source).find(place).index]);
    }
    return bind(op.result(), std::move(elements));
  }
  if (auto elements = sources.is_known() ? move_within_warps(*this, op, sources) : std::nullopt)
    return bind(op.result(), std::move(*elements));

  if (element_count(to.shape) * size_of(to.dtype) >= 4096 && uses.owner(op.result()) != nullptr)
    kernel.remark(function, op, "through shared memory", "its elements must pass between warps", "");
  if (op.code == OpCode::extended) return bind(op.result(), exchange(to, layout(source), wanted, get(source)));
  const Shape origin = filled_shape(to.shape.rank(), 0);
  if (op.code == OpCode::take) {
    const SharedTile scratch = new_scratch(Buffer::flat(from));
    write(scratch, from, layout(source), origin, get(source));
    return lower_take(op, scratch);
  }
  if (op.code == OpCode::concatenate) {
    const SharedTile scratch = new_scratch(Buffer::compact(to, contiguous_axis_for(to, layout(source), wanted)));
    Shape second = origin;
    second[op.axis] = from.shape[op.axis];
    write(scratch, from, layout(source), origin, get(source));
    write(scratch, type(op.operands[1]), layout(op.operands[1]), second, get(op.operands[1]));
    return bind(op.result(), read(scratch, to, wanted, origin));
  }
  // In a buffer of one row, a reshape can cut anywhere.
  Buffer buffer = Buffer::compact(
      op.code == OpCode::reshape ? ir::Type{from.dtype, {element_count(from.shape)}} : from,
      op.code == OpCode::reshape ? 0 : contiguous_axis_for(from, layout(source), matching.value_or(wanted)));
  const Digits flat = buffer.view.axes[0];
  if (op.code == OpCode::reshape) buffer.view.axes = cut_into_axes(flat, from.shape).value();
  SharedTile scratch = new_scratch(buffer);
  write(scratch, from, layout(source), filled_shape(from.shape.rank(), 0), get(source));
  if (op.code == OpCode::extract) {
    for (int axis = 0; axis < to.shape.rank(); ++axis) {
      const Expr part = scalar(op.operands[1 + axis]).to(DType::u64);
      const Expr first = min(part, part.like(from.shape[axis] / to.shape[axis] - 1)).to(DType::u32) * to.shape[axis];
      scratch.shift.push_back(first.is(0) ? Expr() : first);
    }
  } else {
    scratch.view = scratch.view.after(function, op, uses).value();
  }
  bind(op.result(), read(scratch, to, wanted, origin));
}

/// In matching layouts, it only reads a thread's registers as another type.
void Lowering::lower_packing(const ir::Op& op) {
  const ir::Type &from = type(op.operands[0]), &to = type(op.result());
  const int last = from.shape.rank() - 1, from_bits = ir::packed_bits(from.dtype), to_bits = ir::packed_bits(to.dtype);
  const Layout &source = layout(op.operands[0]), &result = layout(op.result());
  // The narrow side's run, in whole words if it has them, so that a word's fields are known to be neighbours.
  const bool splits = from_bits > to_bits;
  const int parts = splits ? from_bits / to_bits : to_bits / from_bits;
  const Layout& wide = splits ? source : result;
  const int run = std::clamp(32 / std::max(from_bits, to_bits), 1, wide.run_along(last));
  Exprs elements(result.register_count());
  for (const std::vector<int>& vector : vectors_of(wide, last + 1, last, run)) {
    std::vector<int> narrow;
    Shape place = position_of(wide.registers(), vector[0], last + 1);
    place[last] *= parts;
    for (int part = 0; part < run * parts; ++part, ++place[last])
      narrow.push_back((splits ? result : source).find(place).index);
    Exprs given;
    for (const int index : splits ? vector : narrow) given.push_back(get(op.operands[0])[index]);
    const std::vector<int>& targets = splits ? narrow : vector;
    const Exprs made = build.from_words(build.to_words(given, from_bits), to.dtype, count_of(targets), to_bits);
    for (std::size_t index = 0; index < targets.size(); ++index) elements[targets[index]] = made[index];
  }
  bind(op.result(), std::move(elements));
}

}  // namespace tegula::detail::gpu
