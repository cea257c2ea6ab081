// Loads and stores that the tensor copy engine makes.
#include "backends/cuda/codegen/emitter.hpp"

namespace tegula::detail::cuda {
namespace {

using namespace ir;

Shape contiguous_axis_first(int rank, int column_axis, int row_axis) {
  Shape axes{column_axis, row_axis};
  for (int axis = rank - 1; axis >= 0; --axis) {
    if (!contains(axes, axis)) axes.push_back(axis);
  }
  return axes;
}

/// Narrowing is safe: the tensor is small, and a checked index reaches at most one tile past it.
std::string coordinates(Emitter& emitter, const Op& access, const Shape& axes, const std::string& column,
                        const std::string& row) {
  std::vector<std::string> list;
  for (const i64 axis : axes) {
    const std::string within = list.empty() ? column : list.size() == 1 ? row : "0";
    list.push_back(text("int({})", sum_of({access_origin(emitter, access, static_cast<int>(axis)), within})));
  }
  return text("{{{}}}", join(list, ", "));
}

/// The other axis of a tile that has exactly two longer than 1, one of them `column_axis`; or -1.
int row_axis_of(const Shape& tile, int column_axis) {
  int row_axis = -1;
  for (int axis = 0; axis < tile.rank(); ++axis) {
    if (axis == column_axis || tile[axis] == 1) continue;
    if (row_axis >= 0) return -1;
    row_axis = axis;
  }
  return row_axis;
}

/// TMA clips at the tensor's edge but not at the piece's, and its stores are not ordered with any other access. Along a
/// row it clips only to whole 16-byte pieces: on an H100 it overwrites the rest of one that the edge cuts.
bool is_safe_for_tma(const Emitter& emitter, const Op& store) {
  if (emitter.facts.tensors[store.parameter].unit_alignment != widest_access_bytes) return false;
  const Shape& tile = emitter.type(store.operands[0]).shape;
  const Shape& piece = emitter.function.parameters[store.parameter].piece;
  for (int axis = 0; axis < tile.rank(); ++axis) {
    if (piece[axis] != whole && piece[axis] % tile[axis] != 0) return false;
  }
  return store.addressing != Addressing::element && emitter.loop_depth == 0 &&
         emitter.uses.accesses(store.parameter).size() == 1;
}

}  // namespace

void emit_tma_load(Emitter& emitter, const Stream& stream, const std::string& slot) {
  const Op& op = *stream.load;
  const SharedTile& tile = stream.tile;
  const int own_rows = stream.is_multicast ? tile.rows / 2 : tile.rows;
  const std::string first_row = stream.is_multicast ? text("blockIdx.x % 2 * {}", own_rows) : "0";
  const int box_rows = own_rows <= max_box_rows ? own_rows : power_of_two_factor(own_rows, max_box_rows);
  const Shape axes = contiguous_axis_first(emitter.type(op.result()).shape.rank(), stream.column_axis, stream.row_axis);
  const std::string map = emitter.tensor_map({op.parameter, axes, tile.slab_columns(), box_rows});
  for (int column = 0; column < tile.columns; column += tile.slab_columns()) {
    for (int row = 0; row < own_rows; row += box_rows) {
      const int offset = stream.offset + column / tile.slab_columns() * tile.slab_bytes() + row * tile.swizzle_bytes();
      emitter.out.line("tma_load{3}({0}.data() + {1}, {2}, {0}.full(), {4});", slot,
                       sum_of({text("{}", offset), product_of(first_row, text("{}", tile.swizzle_bytes()))}), map,
                       stream.is_multicast ? "<true>" : "",
                       coordinates(emitter, op, axes, text("{}", column), sum_of({first_row, text("{}", row)})));
    }
  }
}

bool emit_tma_store(Emitter& emitter, const Op& op) {
  constexpr int warp_rows = 16;
  const Value value = op.operands[0];
  const Type& type = emitter.type(value);
  const TensorFacts& tensor = emitter.facts.tensors[op.parameter];
  if (emitter.plan.ambition != Ambition::overlapped || !emitter.plan.is_hopper ||
      emitter.plan.on_tensor_cores.empty() || !is_addressable_by_tma(tensor, type) || !is_safe_for_tma(emitter, op)) {
    return false;
  }
  const int size = size_of(type.dtype);
  const int column_axis = tensor.unit_axis;
  const int row_axis = row_axis_of(type.shape, column_axis);
  if (row_axis < 0 || size == 1 || type.shape[row_axis] % warp_rows != 0 || type.shape[column_axis] % 16 != 0)
    return false;
  const Layout layout = Layout::accumulator(type.shape, row_axis, column_axis, emitter.plan.threads);
  if (emitter.layouts.of(value) != layout) return false;

  Fragment tile = emitter.get(value, layout);
  if (tile.index != "@") tile = emitter.define(value, layout, tile.at("i"));
  const int columns = static_cast<int>(type.shape[column_axis]);
  const Shape axes = contiguous_axis_first(type.shape.rank(), column_axis, row_axis);
  emitter.needs.epilogue = true;
  const int block_rows = emitter.plan.threads / warp_size * warp_rows;
  for (int block = 0; block * block_rows < type.shape[row_axis]; ++block) {
    const std::string row = sum_of({text("{}", block * block_rows), text("warp * {}", warp_rows)});
    std::vector<std::string> inside;
    for (int axis = 0; axis < type.shape.rank(); ++axis) {
      inside.push_back(text("{} < lanes_before({}, {}, {})", axis == row_axis ? text("int({})", row) : "0",
                            access_end(emitter, op, axis), access_origin(emitter, op, axis), type.shape[axis]));
    }
    emitter.out.open("if ({})", all_of(inside));
    // The widest boxes first, then narrower ones for what is left.
    for (int first = 0, width = 128 / size; first < columns; width /= 2) {
      const int end = first + (columns - first) / width * width;
      if (end == first) continue;
      emitter.out.line("UNROLL for (int i = {0}; i < {1}; i += {2}) epilogue.store<{2}>(&{3}, {4}, {5});", first, end,
                       width, tile.at(sum_of({text("{}", block * columns / 2), "i / 2"})),
                       emitter.tensor_map({op.parameter, axes, width, warp_rows}),
                       coordinates(emitter, op, axes, "i", row));
      first = end;
    }
    emitter.out.close();
  }
  return true;
}

}  // namespace tegula::detail::cuda
