// Loads and stores that the copy engine makes. Outside the tensor, a load gives zeros and a store is dropped.
#include "gpu/lower/lowering.hpp"
#include "gpu/passes/copies.hpp"
#include "support/shapes.hpp"
#include "support/text.hpp"

namespace tegula::detail::gpu {
namespace {

constexpr int max_box_rows = 256;

Shape contiguous_axis_first(int rank, int contiguous_axis) {
  Shape axes{contiguous_axis};
  for (int axis = rank - 1; axis >= 0; --axis) {
    if (axis != contiguous_axis) axes.push_back(axis);
  }
  return axes;
}

}  // namespace

int Lowering::tensor_map(const thread::TensorMap& map) {
  std::vector<thread::TensorMap>& maps = build.program().tensor_maps;
  if (!contains(maps, map)) maps.push_back(map);
  return static_cast<int>(std::ranges::find(maps, map) - maps.begin());
}

void Lowering::lower_bulk_load(const ir::Op& op) {
  const Buffer& buffer = kernel.buffers[note_of(op)->buffer];
  const Shape& shape = type(op.result()).shape;
  const int column_axis = buffer.contiguous_axis;
  const Shape order = contiguous_axis_first(shape.rank(), column_axis);
  // Only a tile with one axis of rows is cut along it.
  Shape box = shape;
  box[column_axis] = 1;
  const Shape row_axes = long_axes(box);
  const int row_axis = row_axes.rank() == 1 ? static_cast<int>(row_axes[0]) : -1;
  const int own_rows = row_axis < 0 ? 1 : static_cast<int>(shape[row_axis]) / (buffer.is_multicast ? 2 : 1);
  const int box_rows = own_rows <= max_box_rows ? own_rows : power_of_two_factor(own_rows, max_box_rows);
  if (row_axis >= 0) box[row_axis] = box_rows;
  box[column_axis] = buffer.slab_columns();
  const int map =
      tensor_map({op.parameter, order, permuted(box, order), buffer.swizzle_bytes > 16, buffer.rounds_to_tf32});
  kernel.remark(function, op,
                text("bulk copies to a pipeline of {} stages{}", kernel.pipelines[buffer.pipeline].stages,
                     buffer.is_multicast ? ", shared by a cluster" : ""));

  in_one_thread([&] {
    const Expr first_row = buffer.is_multicast
                               ? build.bounded_query(thread::Query::block, DType::u32, 0, INT32_MAX) % 2 * own_rows
                               : build.u32(0);
    const Expr start = stage_address(buffer.pipeline) + first_row * buffer.slab_bytes + buffer.offset,
               barrier = full_barrier(buffer.pipeline);
    for (int column = 0; column < shape[column_axis]; column += buffer.slab_columns()) {
      for (int row = 0; row < own_rows; row += box_rows) {
        Exprs operands{start + (column / buffer.slab_columns() * buffer.slab_stride() + row * buffer.slab_bytes),
                       barrier};
        for (const i64 axis : order) {
          // Narrowing is safe: the tensor is small, and a tile reaches at most its own extent past it.
          const Expr origin = origin_of(op, static_cast<int>(axis)).to(DType::i32);
          operands.push_back(axis == column_axis ? origin + column
                             : axis == row_axis  ? origin + first_row.to(DType::i32) + row
                                                 : origin);
        }
        thread::Op load = build.op(Code::bulk_load, operands);
        load.index = map;
        load.count = buffer.is_multicast ? 2 : 1;
        build.add(std::move(load));
      }
    }
  });
}

void Lowering::lower_bulk_store(const ir::Op& op) {
  const Layout& own = layout(op.operands[0]);
  const Shape& shape = type(op.operands[0]).shape;
  Shape same;
  while (same.rank() < shape.rank()) same.push_back(same.rank());
  send_blocks(op, op.operands[0], same,
              [&](int block, int axis) { return origin_of(op, axis) + start_in_warp(own, shape.rank(), block, axis); });
}

bool Lowering::try_bulk_addition(const ir::Op& op) {
  if (!is(op, Note::Kind::box) || !target.has_bulk_copies || kernel.ambition != Ambition::overlapped) return false;
  const ir::IndexedOperands indexed = ir::indexed_operands(function, op);
  const ir::Type& tile = type(indexed.values[0]);
  const Layout& own = layout(indexed.values[0]);
  const Shape& order = note_of(op)->order;
  const TensorSpecialization& tensor = kernel.specialization.tensors[op.parameter];
  const auto column_axis = static_cast<int>(std::ranges::find(order, tensor.unit_axis) - order.begin());
  // It gives no old values, and is not ordered with any other access.
  if (tile.dtype != DType::f32 || column_axis == order.rank() || access_of(op).tensor >= 0 ||
      !suits_bulk_copies(tensor, {tile.dtype, filled_shape(count_of(indexed.indices), 4)}) ||
      tensor.unit_alignment < widest_access_bytes ||
      axes.of_access(op).vector * size_of(tile.dtype) < widest_access_bytes ||
      bulk_store_row_axis(own, tile, column_axis) < 0)
    return false;
  // The first lane's. The assembler must know that the warp agrees on it, or a whole loop loses its uniform registers.
  const auto corner = [&](int block, int axis) {
    const Expr index = min(get(indexed.indices[axis])[block], extent(op.parameter, axis)).to(DType::i32);
    return build.add(build.op(Code::shuffle, {index, build.u32(0)}), DType::i32).to(DType::i64);
  };
  // A box may not start before its tensor.
  if (std::ranges::any_of(indexed.indices, [&](ir::Value index) { return build.range(get(index)[0]).low < 0; }))
    return false;
  send_blocks(op, indexed.values[0], order, corner);
  return true;
}

Expr Lowering::start_in_warp(const Layout& layout, int rank, int block, int axis) const {
  const Digits warps = part_of(layout.threads(), target.warp_size, role.threads / target.warp_size);
  return (along(warps, axis, warp) + position_of(layout.registers(), block, rank)[axis]).to(DType::i64);
}

/// Each warp sends its own blocks of 16 rows through two buffers of its own, so warps never wait for each other.
void Lowering::send_blocks(const ir::Op& op, ir::Value value, const Shape& tensor_axes,
                           const std::function<Expr(int, int)>& corner_of) {
  constexpr int rows = 16, half_bytes = rows * 128;
  const ir::Type& tile = type(value);
  const Layout& own = layout(value);
  const bool adds = op.code == OpCode::atomic;
  const int rank = function.parameters[op.parameter].rank, size = size_of(tile.dtype),
            column_axis = kernel.specialization.tensors[op.parameter].unit_axis;
  const int row_axis = static_cast<int>(tensor_axes[own.threads()[1].axis]), share = 8 * own.registers()[2].count;
  const int warps = role.threads / target.warp_size;
  const Shape order = contiguous_axis_first(rank, column_axis);
  if (store_buffer_ < 0) {
    store_buffer_ = count_of(build.program().buffers);
    build.program().buffers.push_back({warps * 2 * half_bytes, 1024, false});
  }
  kernel.remark(function, op, text("bulk {} from shared memory, by each warp", adds ? "additions" : "copies"));
  const auto by_one_lane = [&](const std::function<void()>& body) {
    build.branch(build.add(build.op(Code::elect), DType::boolean), false, body);
  };

  for (int block = 0; block < own.register_count(); block += share / 2) {
    Exprs corner;
    Expr is_inside = build.truth(true);
    for (int axis = 0; axis < tile.shape.rank(); ++axis)
      is_inside = is_inside & (start_in_warp(own, tile.shape.rank(), block, axis) < tile.shape[axis]);
    for (int axis = 0; axis < rank; ++axis) {
      corner.push_back(corner_of(block, axis));
      is_inside = is_inside & (corner.back() < end_of(op, axis));
    }
    build.branch(is_inside, false, [&] {
      // A fence takes hundreds of cycles. Additions stand in loops, where nothing hides that, so two boxes share one.
      const std::size_t at_once = adds ? 2 : 1;
      std::vector<thread::Op> stores;
      // The widest boxes first, then narrower ones for what is left.
      for (int first = 0, width = 128 / size; first < share;) {
        if (first + width > share) {
          width /= 2;
          continue;
        }
        const Expr half = build.get(store_half_) ^ half_bytes;
        build.set(store_half_, half);
        const ir::Type part{tile.dtype, {rows, width}};
        const Buffer buffer = Buffer::swizzled(part, 1);
        const SharedTile space{
            buffer, buffer.view,
            build.query(thread::Query::buffer, DType::u32, -1, store_buffer_) + warp * (2 * half_bytes) + half};
        if (stores.empty()) {
          by_one_lane([&] { build.add(Code::bulk_store_wait, {}, at_once == 1 ? 1 : 0); });
          build.add(Code::warp_barrier);
        }
        const auto elements = get(value).begin() + block + first / 2;
        const Layout by_warp({{1, 4, 2}, {0, 8, 1}}, {{1, 2, 1}, {0, 2, 8}, {1, width / 8, 8}});
        write(space, part, by_warp, {0, 0}, {elements, elements + width / 2});
        Shape box = filled_shape(rank, 1);
        box[row_axis] = rows, box[column_axis] = width;
        Exprs operands{space.address};
        for (const i64 axis : order)
          operands.push_back(corner[axis].to(DType::i32) + (axis == column_axis ? first : 0));
        thread::Op& store = stores.emplace_back(build.op(Code::bulk_store, operands));
        store.count = adds ? 1 : 0, store.memory_order = op.memory_order;
        store.index = tensor_map({op.parameter, order, permuted(box, order), buffer.swizzle_bytes > 16});
        first += width;
        if (stores.size() < at_once && first < share) continue;
        build.add(Code::fence_for_async);
        build.add(Code::warp_barrier);
        by_one_lane([&] {
          for (thread::Op& each : std::exchange(stores, {})) build.add(std::move(each));
        });
      }
    });
  }
}

}  // namespace tegula::detail::gpu
