#include "gpu/block/shared_memory.hpp"

#include "gpu/block/kernel.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::gpu {

View View::of(const Shape& shape, int contiguous_axis) {
  View view;
  view.axes.resize(shape.rank());
  int stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    const auto extent = static_cast<int>(shape[axis]);
    if (extent == 1) continue;
    view.axes[axis] = {axis == contiguous_axis ? Digit{columns, extent, 1} : Digit{rows, extent, stride}};
    if (axis != contiguous_axis) stride *= extent;
  }
  return view;
}

Shape View::locate(const Shape& position) const {
  Shape place = origin;
  for (int axis = 0; axis < position.rank(); ++axis) {
    i64 rest = position[axis];
    for (const Digit& digit : axes[axis]) {
      place[digit.axis] += (&digit == &axes[axis].back() ? rest : rest % digit.count) * digit.stride;
      rest /= digit.count;
    }
  }
  return place;
}

bool View::runs_along(int axis, int buffer_axis) const {
  return axes[axis].size() == 1 && axes[axis][0].axis == buffer_axis && axes[axis][0].stride == 1;
}

std::optional<View> View::after(const ir::Function& function, const ir::Op& op, const ir::Uses& uses) const {
  if (op.results.size() != 1 || op.extension) return std::nullopt;
  const Shape& shape = function.type(op.result()).shape;
  View view = *this;
  switch (op.code) {
    case OpCode::bitcast: return view;
    case OpCode::permute:
      for (int axis = 0; axis < shape.rank(); ++axis) view.axes[axis] = axes[op.order[axis]];
      return view;
    case OpCode::reshape: {
      Digits flat;
      for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) flat.insert(flat.end(), axis->begin(), axis->end());
      auto cut = cut_into_axes(flat, shape);
      if (!cut) return std::nullopt;
      view.axes = std::move(*cut);
      return view;
    }
    case OpCode::extract: {
      Shape first;
      for (int axis = 0; axis < shape.rank(); ++axis) {
        const auto index = uses.constant(op.operands[1 + axis]);
        const Shape parts{span_of(axes[axis]) / shape[axis], shape[axis]};
        const auto cut = cut_into_axes(axes[axis], parts);
        if (!index || *index >= static_cast<u64>(parts[0]) || !cut) return std::nullopt;
        first.push_back(static_cast<i64>(*index) * shape[axis]);
        view.axes[axis] = (*cut)[1];
      }
      view.origin = locate(first);
      return view;
    }
    default: return std::nullopt;
  }
}

Buffer Buffer::swizzled(const ir::Type& tile, int contiguous_axis) {
  Buffer buffer;
  buffer.element_size = size_of(tile.dtype);
  buffer.columns = static_cast<int>(tile.shape[contiguous_axis]);
  buffer.view = View::of(tile.shape, contiguous_axis);
  buffer.contiguous_axis = contiguous_axis;
  const int rows = static_cast<int>(element_count(tile.shape)) / buffer.columns;
  const int row_bytes = round_up(buffer.columns * buffer.element_size, 16);
  // A lone row has no bank conflicts to avoid, and a box may be 256 elements wide.
  buffer.slab_bytes = power_of_two_factor(row_bytes, rows == 1 ? 256 * buffer.element_size : 128);
  buffer.swizzle_bytes = rows == 1 ? 16 : buffer.slab_bytes;
  buffer.rows = round_up(rows, std::max(buffer.alignment() / buffer.slab_bytes, 1));
  return buffer;
}

Buffer Buffer::pitched(const ir::Type& tile, int contiguous_axis) {
  Buffer buffer = swizzled(tile, contiguous_axis);
  buffer.slab_bytes = round_up(buffer.columns * buffer.element_size, 16) | 16;
  buffer.swizzle_bytes = 16;
  return buffer;
}

Buffer Buffer::compact(const ir::Type& tile, int contiguous_axis) {
  Buffer buffer;
  buffer.element_size = size_of(tile.dtype);
  buffer.view = View::of(tile.shape, contiguous_axis);
  buffer.contiguous_axis = contiguous_axis;
  const auto count = static_cast<int>(element_count(tile.shape));
  const int columns = contiguous_axis < 0 ? 1 : static_cast<int>(tile.shape[contiguous_axis]);
  buffer.swizzle_bytes = count * buffer.element_size >= 1024 ? 128 : 16;
  if (columns * buffer.element_size % 128 == 0) {
    buffer.rows = count / columns, buffer.columns = columns, buffer.slab_bytes = 128;
    return buffer;
  }
  for (Digits& digits : buffer.view.axes) {
    for (Digit& digit : digits)
      digit = {View::columns, digit.count, digit.stride * (digit.axis == View::rows ? columns : 1)};
  }
  buffer.columns = count;
  buffer.slab_bytes = round_up(count * buffer.element_size, buffer.swizzle_bytes);
  return buffer;
}

Buffer Buffer::flat(const ir::Type& tile) {
  Buffer buffer = compact({tile.dtype, {element_count(tile.shape)}}, 0);
  buffer.view.axes = cut_into_axes(buffer.view.axes[0], tile.shape).value();
  buffer.swizzle_bytes = 16;
  return buffer;
}

void Buffer::widen_slabs(bool is_transposed) {
  const int bytes = columns * element_size;
  columns = round_up(bytes, is_transposed && bytes > 128 ? 128 : 32) / element_size;
  slab_bytes = swizzle_bytes = power_of_two_factor(i64{columns} * element_size, 128);
  rows = round_up(rows, 8);
}

void Buffer::pad_for(const View& part, const Layout& layout) {
  Shape last;
  for (int axis = 0; axis < count_of(part.axes); ++axis) last.push_back(layout.reach(axis) - 1);
  const Shape end = part.locate(last);
  if (end[View::rows] >= rows) rows = round_up(static_cast<int>(end[View::rows]) + 1, 8);
  columns = std::max(columns, static_cast<int>(end[View::columns]) + 1);
}

SharedTiles::SharedTiles(const ir::Function& function, std::span<const Buffer> buffers,
                         std::span<const Pipeline> pipelines) {
  if (buffers.empty()) return;
  const ir::Uses uses(function);
  const auto start = [&](ir::Value value, int buffer) { (views_[value] = buffers[buffer].view).buffer = buffer; };
  ir::walk(function.body, [&](const ir::Op& op) {
    if (is(op, Note::Kind::write)) start(op.result(), note_of(op)->buffer);
    for (int index = 0; is(op, Note::Kind::wait) && index < count_of(op.results); ++index)
      start(op.results[index], pipelines[note_of(op)->pipeline].buffers[index]);
    const View* source = op.operands.empty() ? nullptr : find(op.operands[0]);
    if (source == nullptr) return;
    if (auto view = source->after(function, op, uses)) views_[op.result()] = std::move(*view);
  });
}

}  // namespace tegula::detail::gpu
