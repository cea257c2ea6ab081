// Tensor cores. Each warp of a warpgroup computes its own rows, and reads shared memory until it has waited.
#include <cmath>
#include <cstring>

#include "threads/machine.hpp"

namespace tests::threads {
namespace {

double number_in(DType dtype, Bits bits) {
  if (dtype == DType::tf32) return ir::float_value(DType::f32, bits & 0xffffe000);
  return ir::is_float(dtype) ? ir::float_value(dtype, bits)
                             : static_cast<double>(ir::integer_value(dtype, ir::wrap(dtype, bits)));
}

}  // namespace

/// Both give an operand as [outer, depth].
std::vector<double> Machine::from_registers(Warp& warp, std::span<const Value> words, const gpu::Layout& layout,
                                            DType dtype, int outer_axis, int depth) const {
  std::vector<double> numbers(static_cast<std::size_t>(layout.reach(outer_axis) * depth));
  const int bits = 8 * size_of(dtype), each = std::max(32 / bits, 1);
  for (int index = 0; index < layout.register_count(); ++index) {
    const Shape own = position_of(layout.registers(), index, 3);
    for (int lane = 0; lane < lanes_; ++lane) {
      const Shape base = position_of(layout.threads(), lane, 3);
      numbers[(base[outer_axis] + own[outer_axis]) * depth + base[gpu::depth_axis] + own[gpu::depth_axis]] =
          number_in(dtype, at(warp, words[index / each])[lane] >> (index % each * bits) & (~Bits{0} >> (64 - bits)));
    }
  }
  return numbers;
}

std::vector<double> Machine::from_shared(Warp& warp, const Op& op, int side, u64 base, int first, int count) {
  const auto& [width, slab_stride, is_transposed, offset] = op.descriptors[side];
  const DType type = side == 0 ? op.dtype : op.other_dtype;
  const int size = size_of(type), depth = op.matrix->depth, run = 16 / size;
  const u64 start = base + offset;
  if (width < 32 || start % 16 != 0 || start % (8 * width) >= static_cast<u64>(width) ||
      (is_transposed && !op.matrix->transposes))
    report(op, "has a descriptor that the hardware cannot follow");
  std::vector<double> numbers(static_cast<std::size_t>(count * depth));
  GroupRead& read = warp.group_reads.emplace_back(GroupRead{&op, warp.commits + 1, {}, {}});
  for (int outer = 0; outer < count; outer += is_transposed ? run : 1) {
    for (int k = 0; k < depth; k += is_transposed ? 1 : run) {
      const int row = first + outer;
      u64 address = start + (is_transposed ? row * size / width * slab_stride + row * size % width + k * width
                                           : row * width + k * size);
      address ^= (address >> 7 & (width / 16 - 1)) << 4;
      const std::byte* memory = shared(warp.block, op, address, 16);
      shadow_.read(shadow_address(warp.block, address), 16,
                   {access(warp, op, Stamp::every_lane).stamp, warp.clock, true, op.may_read_garbage});
      read.addresses.push_back(static_cast<std::uint32_t>(address));
      read.bytes.insert(read.bytes.end(), memory, memory + 16);
      for (int step = 0; step < run; ++step, memory += size)
        numbers[outer * depth + k + step * (is_transposed ? depth : 1)] =
            number_in(type, ir::read_element(type, memory));
    }
  }
  return numbers;
}

void Machine::load_operand(Warp& warp, const Op& op) {
  const gpu::Layout& layout = op.index == 0 ? op.matrix->a : op.matrix->b;
  const int size = size_of(op.dtype), outer_axis = op.index == 0 ? gpu::row_axis : gpu::column_axis;
  const int across = op.is_transposed ? int{gpu::depth_axis} : outer_axis,
            along = op.is_transposed ? outer_axis : int{gpu::depth_axis};
  const Bits* starts = operand(warp, op, 0);
  if (std::count(starts, starts + lanes_, starts[0]) != lanes_) report(op, "is not uniform");
  if ((starts[0] | op.count) % std::min(layout.reach(along) * size, 16) != 0) report(op, "is misaligned");
  Shadow::Access own = access(warp, op, Stamp::every_lane);
  own.may_be_unwritten = op.may_read_garbage;
  for (int row = 0; row < layout.reach(across); ++row)
    shadow_.read(shadow_address(warp.block, starts[0] + row * op.count), layout.reach(along) * size, own);
  std::vector<u64> lane_starts(lanes_);
  const auto offset_of = [&](const Shape& place) { return place[across] * op.count + place[along] * size; };
  for (int lane = 0; lane < lanes_; ++lane)
    lane_starts[lane] = starts[0] + offset_of(position_of(layout.threads(), lane, 3));
  for (const Value word : op.results) std::fill_n(at(warp, word), lanes_, 0);
  for (int index = 0; index < layout.register_count(); ++index) {
    const i64 offset = offset_of(position_of(layout.registers(), index, 3));
    for (int lane = 0; lane < lanes_; ++lane)
      std::memcpy(reinterpret_cast<std::byte*>(&at(warp, op.results[index * size / 4])[lane]) + index * size % 4,
                  shared(warp.block, op, lane_starts[lane] + offset, size), size);
  }
}

void Machine::multiply(Warp& warp, const Op& op) {
  const gpu::MatrixInstruction& instruction = *op.matrix;
  const bool by_group = op.code == Code::group_mma;
  const int depth = instruction.depth, each = instruction.accumulator.register_count();
  const std::span operands(op.operands), sums = operands.last(op.results.size());
  std::vector<double> a, b;
  if (by_group) {
    a = op.descriptors[0].swizzle_bytes == 0
            ? from_registers(warp, operands.subspan(1), instruction.a, op.dtype, gpu::row_axis, depth)
            : from_shared(warp, op, 0, operand(warp, op, 1)[0], warp.number % instruction.warps * instruction.rows,
                          instruction.rows);
    b = from_shared(warp, op, 1, operand(warp, op, operands.size() - sums.size() - 1)[0], 0, op.count);
  } else {
    a = from_registers(warp, operands, instruction.a, op.dtype, gpu::row_axis, depth);
    b = from_registers(warp, operands.subspan(op.count), instruction.b, op.other_dtype, gpu::column_axis, depth);
  }
  const DType type = dtype(op.result());
  const bool adds = !by_group || operand(warp, op, 0)[0] != 0;
  std::vector<Shape> bases(lanes_);
  for (int lane = 0; lane < lanes_; ++lane) bases[lane] = position_of(instruction.accumulator.threads(), lane, 2);
  for (int index = 0; index < count_of(sums); ++index) {
    const Shape own = position_of(instruction.accumulator.registers(), index % each, 2);
    for (int lane = 0; lane < lanes_; ++lane) {
      const double* row = &a[(bases[lane][0] + own[0]) * depth];
      const double* column = &b[(bases[lane][1] + own[1] + i64{index / each} * instruction.columns) * depth];
      double sum = adds ? number_in(type, at(warp, sums[index])[lane]) : 0;
      for (int k = 0; k < depth; ++k) sum += row[k] * column[k];
      at(warp, op.results[index])[lane] =
          ir::is_float(type) ? ir::float_bits(type, sum) : ir::wrap(type, static_cast<i64>(sum));
    }
    if (by_group) warp.commit_of[slots_[op.results[index]]] = warp.commits + 1;
  }
}

void Machine::await_matmuls(Warp& warp, const Op& op) {
  warp.completed = std::max(warp.completed, warp.commits - std::min<u64>(warp.commits, op.count));
  for (; !warp.group_reads.empty() && warp.group_reads.front().commit <= warp.completed; warp.group_reads.pop_front()) {
    const GroupRead& read = warp.group_reads.front();
    for (std::size_t index = 0; index < read.addresses.size(); ++index) {
      shadow_.read(shadow_address(warp.block, read.addresses[index]), 16,
                   {access(warp, *read.op, Stamp::every_lane).stamp, warp.clock, true, true});
      if (std::memcmp(&blocks_[warp.block].shared[read.addresses[index]], &read.bytes[16 * index], 16) != 0)
        report(*read.op, "has its operand overwritten while it is in flight");
    }
  }
  converge(warp);
}

}  // namespace tests::threads
