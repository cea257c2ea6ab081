// Tiles that have no memory of their own: their elements are computed inside the loops that use them.
#include <set>

#include "backends/cpu/codegen/emitter.hpp"

namespace tegula::detail::cpu {
namespace {

/// In plain operations.
constexpr int maths_function_work = 10;

/// For each axis of a rearranged tile, the axis of its source that it runs along, or -1.
std::vector<int> source_axes(const Op& op, const Shape& from, const Shape& to) {
  std::vector<int> axes(to.rank(), -1);
  int next = 0;
  for (int axis = 0; axis < to.rank(); ++axis) {
    if (op.code == OpCode::permute) {
      axes[axis] = static_cast<int>(op.order[axis]);
    } else if (op.code != OpCode::reshape) {
      if (from.rank() > 0 && from[axis] > 1) axes[axis] = axis;
    } else if (to[axis] > 1) {
      while (from[next] == 1) ++next;
      axes[axis] = next++;
    }
  }
  return axes;
}

std::string spread(const std::string& number, int width) {
  return width > 1 ? text("splat<{}>({})", width, number) : number;
}

Place after(Place place) {
  std::string& index = place.index[place.lane_axis];
  index = sum_of({index, std::to_string(place.width)});
  return place;
}

}  // namespace

std::string Emitter::at(Value value, const Place& place) {
  if (type(value).is_scalar() || (views_.contains(value) && element_count(type(value).shape) == 1)) return name(value);
  const std::string key =
      text("{} {} {} {} {}", value, place.lane_axis, place.width, place.quarters, join(place.index, ","));
  if (const auto found = computed_.find(key); found != computed_.end()) return found->second;
  const auto view = views_.find(value);
  if (place.quarters >= 0 && (view != views_.end() || uses_.defined_by(value, OpCode::iota) != nullptr)) {
    const Place low{place.index, place.lane_axis, place.width};
    return computed_[key] =
               define(text("quarters_of<{}>({}, {})", place.quarters, at(value, low), at(value, after(low))));
  }
  if (view != views_.end()) prefetch_next_iteration(view->second, type(value).dtype, place);
  const std::string lanes =
      view != views_.end() ? read(view->second, type(value).dtype, place) : compute(*uses_.definition(value), place);
  const bool is_a_name = lanes.find_first_of("( -~") == std::string::npos;
  return computed_[key] = is_a_name ? lanes : define(lanes);
}

std::optional<Value> Emitter::rounded_to_bf16(Value value) const {
  const Op* cast = views_.contains(value) ? nullptr : uses_.defined_by(value, OpCode::cast);
  if (cast == nullptr || type(value).dtype != DType::bf16 || type(cast->operands[0]).dtype != DType::f32)
    return std::nullopt;
  return cast->operands[0];
}

std::string Emitter::stored_at(Value value, const Place& place) {
  const std::optional<Value> wide = rounded_to_bf16(value);
  return wide && place.width > 1 ? define(text("pack_bf16({})", at(*wide, place))) : at(value, place);
}

std::string Emitter::pair_at(Value wide, const Place& place) {
  const auto is_bf16_or_broadcast = [&](const Source& source) {
    return type(source.tile).dtype == DType::bf16 || !source.is_in_step;
  };
  // AVX2's quick shuffles stay within 16 bytes. With the lanes in that order, bf16 is loaded and stored by those alone.
  const bool by_quarters =
      target_.set == InstructionSet::avx2 && std::ranges::all_of(sources_of(wide), is_bf16_or_broadcast);
  const Place first{place.index, place.lane_axis, place.width / 2, by_quarters ? 0 : -1};
  const Place second = by_quarters ? Place{first.index, first.lane_axis, first.width, 1} : after(first);
  const std::string low = at(wide, first);
  return define(text("pack_bf16{}({}, {})", by_quarters ? "_quarters" : "", low, at(wide, second)));
}

Place Emitter::place_in_operand(const Op& op, const Place& place) const {
  const Shape& from = type(op.operands[0]).shape;
  const Shape& to = type(op.result()).shape;
  const std::vector<int> axes = source_axes(op, from, to);
  Place inner{std::vector<std::string>(from.rank(), "0")};
  for (int axis = 0; axis < to.rank(); ++axis) {
    if (axes[axis] < 0) continue;
    std::string& index = inner.index[axes[axis]] = place.index[axis];
    if (op.code == OpCode::extract && from[axis] > to[axis]) {
      const std::string part =
          text("i64(minimum<u64>({}, {}))", name(op.operands[1 + axis]), from[axis] / to[axis] - 1);
      index = sum_of({product_of(part, std::to_string(to[axis])), index});
    }
    if (axis != place.lane_axis) continue;
    inner.lane_axis = axes[axis];
    inner.width = place.width;
    inner.quarters = place.quarters;
  }
  return inner;
}

std::string Emitter::compute(const Op& op, const Place& place) {
  const DType dtype = type(op.result()).dtype;
  if (op.code == OpCode::iota) {
    const DType counted = size_of(dtype) == 8 && !ir::is_float(dtype) ? dtype : DType::i32;
    const std::string first = text("{}({})", counted, place.index[op.axis]);
    const std::string lanes = op.axis == place.lane_axis ? text("count_from<{}, {}>({})", counted, place.width, first)
                                                         : spread(first, place.width);
    return expression_for(OpCode::cast, counted, dtype, {lanes});
  }
  if (const auto view = view_before_widening(op.result(), place.lane_axis);
      view && type(op.operands[0]).dtype == DType::bf16) {
    prefetch_next_iteration(*view, DType::bf16, place);
    if (place.quarters >= 0) return text("load_bf16_quarters<{}>({})", place.quarters, address(*view, place));
    return text("load_bf16<{}>({})", place.width, address(*view, place));
  }
  if (ir::is_elementwise(op.code)) {
    if (ir::is_maths_function(op.code)) work_ += maths_function_work;
    std::vector<std::string> operands;
    for (const Value operand : op.operands) operands.push_back(at(operand, place));
    if ((op.code == OpCode::exp || op.code == OpCode::exp2) && op.is_approximate && dtype == DType::f32)
      return text("approximate_{}_f32({})", ir::info(op.code).name, operands[0]);
    return expression_for(op.code, type(op.operands.back()).dtype, dtype, operands);
  }
  const Place inner = place_in_operand(op, place);
  return spread(at(op.operands[0], inner), place.width / inner.width);
}

int Emitter::grain_of(Value value) {
  const Shape& shape = type(value).shape;
  if (shape.rank() == 0) return -1;
  if (const auto found = grains_.find(value); found != grains_.end()) return found->second;
  int grain = -1;
  const Op* op = uses_.definition(value);
  if (const auto view = views_.find(value); view != views_.end()) {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] > 1 && view->second.strides[axis] == "1") grain = axis;
    }
  } else if (ir::is_elementwise(op->code)) {
    for (const Value operand : op->operands) grain = std::max(grain, grain_of(operand));
  } else if (op->code != OpCode::iota && op->code != OpCode::broadcast) {
    const int inner = grain_of(op->operands[0]);
    const std::vector<int> axes = source_axes(*op, type(op->operands[0]).shape, shape);
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (inner >= 0 && axes[axis] == inner && shape[axis] > 1) grain = axis;
    }
  }
  return grains_[value] = grain;
}

int Emitter::lane_axis_of(Value value) {
  const int grain = grain_of(value);
  return grain >= 0 ? grain : last_long_axis(type(value).shape);
}

std::vector<Emitter::Source> Emitter::sources_of(Value value) const {
  std::vector<Source> sources;
  std::set<std::pair<Value, bool>> seen;
  const std::function<void(Value, bool)> visit = [&](Value tile, bool is_in_step) {
    if (type(tile).is_scalar() || !seen.emplace(tile, is_in_step).second) return;
    if (const auto view = views_.find(tile); view != views_.end())
      return sources.push_back({tile, &view->second, is_in_step});
    const Op& op = *uses_.definition(tile);
    for (const Value operand : op.operands)
      visit(operand, is_in_step && (ir::is_elementwise(op.code) || op.code == OpCode::reshape));
  };
  visit(value, true);
  return sources;
}

std::optional<View> Emitter::view_of(Value value) const {
  if (type(value).is_scalar()) return std::nullopt;
  if (const auto view = views_.find(value); view != views_.end())
    return View{view->second.pointer,       view->second.strides, view->second.block, false, nullptr,
                view->second.next_iteration};
  const Op& op = *uses_.definition(value);
  if (op.code != OpCode::reshape && op.code != OpCode::permute) return std::nullopt;
  std::optional<View> view = view_of(op.operands[0]);
  if (!view) return view;
  std::vector<std::string> strides;
  for (const int axis : source_axes(op, type(op.operands[0]).shape, type(value).shape))
    strides.push_back(axis >= 0 ? view->strides[axis] : "0");
  view->strides = std::move(strides);
  return view;
}

std::optional<View> Emitter::view_before_widening(Value value, int axis) const {
  const Op* cast = uses_.defined_by(value, OpCode::cast);
  if (axis < 0 || cast == nullptr || views_.contains(value) || type(value).dtype != DType::f32) return std::nullopt;
  const DType from = type(cast->operands[0]).dtype;
  std::optional<View> view = ir::is_float(from) && size_of(from) == 2 ? view_of(cast->operands[0]) : std::nullopt;
  return view && view->strides[axis] == "1" ? view : std::nullopt;
}

}  // namespace tegula::detail::cpu
