#include "backends/cpu/codegen/emitter.hpp"

namespace tegula::detail::cpu {

int last_long_axis(const Shape& shape) {
  int axis = shape.rank() - 1;
  while (axis >= 0 && shape[axis] == 1) --axis;
  return axis;
}

Shape dense_strides(const Shape& shape, int inner_axis) {
  if (inner_axis < 0 || inner_axis >= last_long_axis(shape)) return row_major_strides(shape);
  Shape strides = filled_shape(shape.rank(), 1);
  i64 stride = shape[inner_axis];
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    if (axis == inner_axis) continue;
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

Emitter::Emitter(const ir::Function& function, const Specialization& specialization, Target target)
    : function_(function),
      specialization_(specialization),
      target_(target),
      uses_(function),
      plans_(plan_storage(function, uses_)) {}

GeneratedKernel Emitter::emit() {
  out_.open("extern \"C\" void tegula_entry(Call* call)");
  if (const int axis = function_.ragged_axis(); axis >= 0) {
    out_.line("const i64* const segment = (const i64*)call->operands[{}].data + {} * call->position[{}];",
              function_.segment_table(), ir::segment_fields, axis);
    out_.line("if (segment[{}] < 0) return;", static_cast<int>(SegmentField::index));
  }
  out_.line("char* const scratch = call->scratch;");
  out_.line("BacklogWriter writer{{call->backlog}};");
  if (specialization_.can_fail()) out_.line("bool has_failed = false;");
  for (int index = 0; index < count_of(function_.parameters); ++index) {
    const ir::Parameter& parameter = function_.parameters[index];
    if (!parameter.is_tensor()) continue;
    out_.line("auto* const t{0} = ({1}*)call->operands[{0}].data;", index, stored_type(parameter.dtype));
    for (int axis = 0; axis < parameter.rank; ++axis) {
      out_.line("const i64 t{0}_extent{1} = call->operands[{0}].extents[{1}];", index, axis);
      out_.line("const i64 t{0}_stride{1} = call->operands[{0}].strides[{1}];", index, axis);
    }
  }
  close_parts(emit_ops(function_.body));
  out_.close();
  kernel_.source = finished_source();
  return std::move(kernel_);
}

std::string Emitter::finished_source() const {
  std::string source;
  std::string_view rest = out_.source();
  for (std::size_t begin = 0; (begin = rest.find('@')) != std::string_view::npos;) {
    const std::size_t end = rest.find('@', begin + 1) + 1;
    source.append(rest.substr(0, begin)).append(late_lines_.at(std::string(rest.substr(begin, end - begin))));
    rest.remove_prefix(end);
  }
  return source.append(rest);
}

std::string Emitter::define(const std::string& expression) {
  ++work_;
  std::string variable = fresh("x");
  out_.line("const auto {} = {};", variable, expression);
  return variable;
}

void Emitter::define_scalar(Value value, const std::string& expression) {
  out_.line("const {} {} = {};", lane_type(type(value).dtype), name(value), expression);
}

int Emitter::take_block(i64 bytes) {
  bytes = round_up(bytes, scratch_alignment);
  int best = -1;
  for (int index = 0; index < count_of(blocks_); ++index) {
    const Block& block = blocks_[index];
    if (block.is_free && block.bytes >= bytes && (best < 0 || block.bytes < blocks_[best].bytes)) best = index;
  }
  if (best < 0) {
    best = count_of(blocks_);
    blocks_.push_back({kernel_.scratch_bytes, bytes, true});
    kernel_.scratch_bytes += bytes;
  }
  blocks_[best].is_free = false;
  return best;
}

View Emitter::allocate(const ir::Type& type, int inner_axis) {
  View view{fresh("tile"), {}, take_block(element_count(type.shape) * size_of(type.dtype)), true};
  for (const i64 stride : dense_strides(type.shape, inner_axis)) view.strides.push_back(std::to_string(stride));
  out_.line("auto* {} = ({}*)(scratch + {});", view.pointer, stored_type(type.dtype), blocks_[view.block].offset);
  return view;
}

void Emitter::release(View& view) {
  if (view.owns_block) blocks_[view.block].is_free = true;
  view.owns_block = false;
}

bool Emitter::can_take_over(Value value, const Region& region, int index) const {
  const auto held = views_.find(value);
  const auto spells = [](const std::string& digits, i64 number) { return digits == std::to_string(number); };
  return held != views_.end() && held->second.load == nullptr && &uses_.region(value) == &region &&
         plans_[value].last_reader == index &&
         std::ranges::equal(held->second.strides, row_major_strides(type(value).shape), spells);
}

View Emitter::take_over(Value value) {
  View view = views_[value];
  views_[value].owns_block = false;
  return view;
}

void Emitter::settle(Value value, const View& view) {
  views_[value] = view;
  if (element_count(type(value).shape) == 1) define_scalar(value, read(view, type(value).dtype, {}));
}

int Emitter::width_for(i64 extent, int lane_bytes) const {
  constexpr int shortest_vector = 4;
  if (extent < shortest_vector) return 1;
  return static_cast<int>(std::min<u64>(std::bit_floor(static_cast<u64>(extent)), target_.vector_bytes() / lane_bytes));
}

std::string Emitter::open_loop(i64 begin, i64 end, i64 step) {
  step_ = step;
  if (begin + step >= end) {
    out_.open("");
    return std::to_string(begin);
  }
  std::string index = fresh("i");
  out_.open("for (i64 {0} = {1}; {0} < {2}; {0} += {3})", index, begin, end, step);
  return index;
}

void Emitter::for_each(const Shape& shape, int lane_axis, int lane_bytes, const Body& body, int vectors) {
  Place place{std::vector<std::string>(shape.rank(), "0")};
  int depth = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (axis == lane_axis || shape[axis] == 1) continue;
    place.index[axis] = open_loop(0, shape[axis], 1);
    ++depth;
  }
  const auto run = [&](i64 begin, i64 end, int width) {
    if (begin == end) return;
    const std::string index = open_loop(begin, end, i64{width} * vectors);
    if (lane_axis >= 0) place.index[lane_axis] = index;
    place.lane_axis = width > 1 ? lane_axis : -1;
    place.width = width;
    const i64 work_before = work_++;
    body(place);
    if (width > 1) continue_prefetches(shape, width * vectors, work_ - work_before);
    computed_.clear();
    out_.close();
  };
  const i64 extent = lane_axis >= 0 ? shape[lane_axis] : 1;
  const int width = width_for(extent, lane_bytes);
  run(0, extent / width * width, width);
  run(extent / width * width, extent, 1);
  while (depth-- > 0) out_.close();
}

std::string Emitter::is_dense(const View& view, const Shape& shape, int inner_axis) {
  const Shape strides = dense_strides(shape, inner_axis);
  std::vector<std::string> conditions;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] > 1) conditions.push_back(text("{} == {}", view.strides[axis], strides[axis]));
  }
  return all_of(conditions);
}

std::string Emitter::address(const View& view, const Place& place) {
  std::vector<std::string> terms{view.pointer};
  for (int axis = 0; axis < count_of(place.index); ++axis)
    terms.push_back(product_of(place.index[axis], view.strides[axis]));
  return sum_of(terms);
}

std::string Emitter::read(const View& view, DType dtype, const Place& place) {
  const bool is_strided = place.width > 1 && view.strides[place.lane_axis] != "1";
  return text("load<{}, {}>({}{})", lane_type(dtype), place.width, address(view, place),
              is_strided ? ", " + view.strides[place.lane_axis] : "");
}

void Emitter::write(const View& view, const Place& place, const std::string& lanes) {
  const bool is_strided = place.width > 1 && view.strides[place.lane_axis] != "1";
  out_.line("store({}, {}{});", address(view, place), is_strided ? view.strides[place.lane_axis] + ", " : "", lanes);
}

void Emitter::fill(const View& view, Value value) {
  const Shape& shape = type(value).shape;
  int lane_axis = last_long_axis(shape);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] > 1 && view.strides[axis] == "1") lane_axis = axis;
  }
  if (lane_axis >= 0 && view.strides[lane_axis] == "1" && side_for_turning(value, lane_axis) > 0)
    return fill_by_turning(view, value, lane_axis);
  for_each(shape, lane_axis, plans_[value].lane_bytes,
           [&](const Place& place) { write(view, place, stored_at(value, place)); });
}

View Emitter::copy_of(Value value, int inner_axis) {
  View view = allocate(type(value), inner_axis);
  fill(view, value);
  return view;
}

}  // namespace tegula::detail::cpu
