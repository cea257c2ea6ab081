// Asynchronous copies. Each moves its bytes only when it completes.
#include <cstring>

#include "ir/evaluate.hpp"
#include "runtime/tensors/tensor.hpp"
#include "support/shapes.hpp"
#include "threads/machine.hpp"

namespace tests::threads {

std::vector<Machine::Piece> Machine::pieces_of_box(Warp& warp, const Op& op, int lane, int block) {
  const gpu::thread::TensorMap& map = program_.tensor_maps[op.index];
  const TensorData& tensor = launch_.arguments[map.parameter].tensor;
  const int size = size_of(tensor.dtype), row_bytes = static_cast<int>(map.box[0]) * size, rank = map.axes.rank();
  const u64 start = operand(warp, op, 0)[lane];
  const auto coordinate = [&](int axis) {
    return static_cast<i64>(operand(warp, op, op.operands.size() - rank + axis)[lane]);
  };
  if (rank > 5 || std::ranges::max(map.box) > 256 || row_bytes % 16 != 0 ||
      (map.is_swizzled && row_bytes != 32 && row_bytes != 64 && row_bytes != 128))
    report(op, "has a box that no tensor map can describe");
  if (start % (map.is_swizzled ? 8 * row_bytes : 128) != 0 || coordinate(0) * size % 16 != 0)
    report(op, "is misaligned");
  std::vector<Piece> pieces;
  for (i64 first = 0; first < element_count(map.box); first += 16 / size) {
    i64 rest = first, offset = 0, inside = 16;
    for (int axis = 0; axis < rank; rest /= map.box[axis++]) {
      const i64 position = coordinate(axis) + rest % map.box[axis],
                extent = tensor.shape[static_cast<int>(map.axes[axis])];
      inside = position < 0 || position >= extent ? 0
               : axis == 0                        ? std::min(inside, (extent - position) * size)
                                                  : inside;
      if (inside > 0) offset += position * (axis == 0 ? 1 : tensor.strides[static_cast<int>(map.axes[axis])]) * size;
    }
    if (op.code == Code::bulk_store && inside % 16 != 0) report(op, "would write past the end of a row");
    u64 address = start + first * size;
    if (map.is_swizzled) address ^= (address >> 7 & (row_bytes / 16 - 1)) << 4;
    shared(block, op, address, 16);
    const u64 from = reinterpret_cast<u64>(address_of(tensor)) + offset;
    pieces.push_back({block, address, inside > 0 ? global(warp, op, lane, from, static_cast<int>(inside)) : nullptr, 16,
                      static_cast<int>(inside), &op});
  }
  return pieces;
}

void Machine::land(const std::vector<Piece>& pieces, const MemoryBarrier& barrier) {
  for (const Piece& piece : pieces) {
    std::byte* to = &blocks_[piece.block].shared[piece.shared];
    std::fill_n(std::copy_n(piece.global, piece.bytes_inside, to), piece.bytes - piece.bytes_inside, std::byte{0});
    const bool rounds = piece.op->code == Code::bulk_load && program_.tensor_maps[piece.op->index].rounds_to_tf32;
    for (int first = 0; rounds && first < piece.bytes; first += 4)
      ir::write_element(DType::tf32, to + first,
                        ir::convert(DType::f32, DType::tf32, ir::read_element(DType::f32, to + first)));
    shadow_.land_copy(shadow_address(piece.block, piece.shared), piece.bytes,
                      {piece.op, barrier.phases + 1, barrier.agent});
  }
}

void Machine::finish_bulk_store(Warp& warp, int lane) {
  for (const Piece& piece : warp.bulk_stores.front()) {
    shadow_.read(shadow_address(piece.block, piece.shared), piece.bytes,
                 {access(warp, *piece.op, lane).stamp, warp.clock, true});
    const std::byte* from = &blocks_[piece.block].shared[piece.shared];
    if (piece.op->count == 0) std::copy_n(from, piece.bytes_inside, piece.global);
    for (int first = 0; piece.op->count > 0 && first < piece.bytes_inside; first += 4) {
      const std::array<Bits, 3> both{ir::read_element(DType::f32, from + first),
                                     ir::read_element(DType::f32, piece.global + first)};
      ir::write_element(DType::f32, piece.global + first, ir::evaluate(OpCode::add, DType::f32, DType::f32, both));
    }
  }
  warp.bulk_stores.pop_front();
}

bool Machine::copy(Warp& warp, const Op& op, Mask mask) {
  const int first = std::countr_zero(mask);
  if (op.code >= Code::bulk_load && !std::has_single_bit(mask)) report(op, "runs in several lanes");
  switch (op.code) {
    case Code::copy:
      for_lanes(where(warp, op.operands[3], mask), [&](int lane) {
        const u64 to = operand(warp, op, 0)[lane], from = operand(warp, op, 1)[lane];
        const auto inside = static_cast<int>(operand(warp, op, 2)[lane]);
        if (inside < 0 || inside > op.count || (inside > 0 && from % op.count != 0))
          report(op, "is misaligned, or reads too much");
        shared(warp.block, op, to, op.count);
        shadow_.start_copy(shadow_address(warp.block, to), op.count, access(warp, op, lane));
        warp.copies.push_back(
            {warp.block, to, inside > 0 ? global(warp, op, lane, from, inside) : nullptr, op.count, inside, &op});
      });
      return true;
    case Code::copy_arrive: {
      MemoryBarrier& barrier = memory_barrier(warp, op, warp.block, operand(warp, op, 0)[first]);
      ++warp.copies_in_flight;
      in_flight_.emplace_back([this, &warp, &op, &barrier, mask, pieces = std::exchange(warp.copies, {})] {
        land(pieces, barrier);
        arrive(barrier, op, std::popcount(mask), 0);
        --warp.copies_in_flight;
      });
      return true;
    }
    case Code::copy_wait: return warp.copies_in_flight == 0;
    case Code::bulk_load:
      for (int block = op.count > 1 ? 0 : warp.block, end = block + op.count; block < end; ++block) {
        MemoryBarrier& barrier = memory_barrier(warp, op, block, operand(warp, op, 1)[first]);
        std::vector<Piece> pieces = pieces_of_box(warp, op, first, block);
        for (const Piece& piece : pieces)
          shadow_.start_copy(shadow_address(block, piece.shared), piece.bytes,
                             {access(warp, op, first).stamp, warp.clock, true});
        in_flight_.emplace_back([this, &op, &barrier, own = std::move(pieces)] {
          land(own, barrier);
          arrive(barrier, op, 0, -16 * std::ssize(own));
        });
      }
      return true;
    case Code::bulk_store:
      for (const Piece& piece : warp.bulk_stores.emplace_back(pieces_of_box(warp, op, first, warp.block)))
        shadow_.read(shadow_address(piece.block, piece.shared), piece.bytes,
                     {access(warp, op, first).stamp, warp.clock, true});
      return true;
    default:
      while (count_of(warp.bulk_stores) > op.count) finish_bulk_store(warp, first);
      return true;
  }
}

}  // namespace tests::threads
