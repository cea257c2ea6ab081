// Threads' own accesses to global and shared memory.
#include <cstring>

#include "ir/evaluate.hpp"
#include "ir/op_table.hpp"
#include "runtime/tensors/tensor.hpp"
#include "support/text.hpp"
#include "threads/machine.hpp"

namespace tests::threads {

std::byte* Machine::shared(int block, const Op& op, u64 address, int bytes) {
  if (address % bytes != 0) report(op, "is misaligned");
  const auto holds = [&](const gpu::thread::SharedBuffer& buffer) {
    return address >= static_cast<u64>(buffer.offset) &&
           address + bytes <= static_cast<u64>(buffer.offset) + buffer.bytes;
  };
  if (op.access.buffer >= 0 ? !holds(program_.buffers[op.access.buffer])
                            : std::ranges::none_of(program_.buffers, holds))
    report(op, "leaves its buffer of shared memory");
  return &blocks_[block].shared[address];
}

std::byte* Machine::global(const Warp& warp, const Op& op, int lane, u64 address, int bytes) {
  const bool writes = gpu::thread::writes_memory(op.code) || op.code == Code::bulk_store;
  const std::vector<ir::Parameter>& parameters = launch_.kernel->function().parameters;
  // Tensors that interleave may both enclose the address, so the most permissive counts.
  bool is_inside = false, is_early = false, is_read_only = false;
  for (int index = 0; index < count_of(parameters); ++index) {
    const TensorData& tensor = launch_.arguments[index].tensor;
    if (!parameters[index].is_tensor() || tensor.size() == 0 || (writes && !parameters[index].is_written())) continue;
    const auto first = reinterpret_cast<u64>(address_of(tensor));
    if (address < first || address + bytes > first + span_of(tensor) * size_of(tensor.dtype)) continue;
    is_inside = true;
    is_read_only = is_read_only || !parameters[index].is_written();
    is_early = is_early || (!parameters[index].is_written() && !specialization_.is_late(index));
  }
  if (!is_inside) report(op, "touches memory outside the tensors that it may");
  if (!is_early && (!warp.has_waited_for_earlier_kernels || op.is_constant))
    report(op, "could overtake an earlier kernel");
  if (writes) shadow_.write(address, bytes, access(warp, op, lane));
  if (!writes && !is_read_only) shadow_.read(address, bytes, {access(warp, op, lane).stamp, warp.clock, false, true});
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr): the kernel computed it
}

void Machine::access_global(Warp& warp, const Op& op, Mask mask) {
  const bool compares = op.code == Code::atomic && op.atomic == AtomicKind::compare_exchange;
  const int words = (count_of(op.operands) - 2) / (compares ? 2 : 1), size = size_of(dtype(op.operands[2])),
            bytes = words * size;
  for_lanes(mask, [&](int lane) {
    std::array<std::byte, 2 * widest_access_bytes> given{}, got{};
    for (int word = 0; word + 2 < count_of(op.operands); ++word)
      std::memcpy(&given.at(word * size), &operand(warp, op, 2 + word)[lane], size);
    if (op.code == Code::load) got = given;
    if (operand(warp, op, 1)[lane] != 0) {
      if (operand(warp, op, 0)[lane] % bytes != 0) report(op, "is misaligned");
      std::byte* memory = global(warp, op, lane, operand(warp, op, 0)[lane], bytes);
      std::memcpy(got.data(), memory, bytes);
      const auto combiner = ir::combiner_of(op.atomic);
      for (int first = 0; op.code == Code::atomic && combiner && first < bytes; first += size_of(op.dtype)) {
        const std::array<Bits, 3> both{ir::read_element(op.dtype, &got[first]),
                                       ir::read_element(op.dtype, &given[first])};
        ir::write_element(op.dtype, &given[first], ir::evaluate(*combiner, op.dtype, op.dtype, both));
      }
      if (op.code != Code::load && (!compares || std::memcmp(memory, &given[bytes], bytes) == 0))
        std::memcpy(memory, given.data(), bytes);
    }
    for (int word = 0; word < count_of(op.results); ++word)
      at(warp, op.results[word])[lane] = ir::read_element(dtype(op.results[word]), &got[word * size]);
  });
}

void Machine::access_shared(Warp& warp, const Op& op, Mask mask) {
  const bool reads = op.code == Code::load_shared;
  const std::span words = reads ? std::span(op.results) : std::span(op.operands).subspan(2);
  const int size = size_of(dtype(words[0])), bytes = count_of(words) * size;
  for_lanes(mask, [&](int lane) {
    for (const Value result : op.results) at(warp, result)[lane] = 0;
    if (!reads && operand(warp, op, 1)[lane] == 0) return;
    const u64 address = operand(warp, op, 0)[lane];
    std::byte* memory = shared(warp.block, op, address, bytes);
    Shadow::Access own = access(warp, op, lane);
    own.may_be_unwritten = op.may_read_garbage;
    if (op.code != Code::store_shared) shadow_.read(shadow_address(warp.block, address), bytes, own);
    if (!reads) shadow_.write(shadow_address(warp.block, address), bytes, own);
    if (op.code == Code::add_shared)
      return ir::write_element(DType::u32, memory, ir::read_element(DType::u32, memory) + at(warp, words[0])[lane]);
    for (const Value word : words) {
      reads ? std::memcpy(&at(warp, word)[lane], memory, size) : std::memcpy(memory, &at(warp, word)[lane], size);
      memory += size;
    }
  });
}

/// Lane 4r + c holds columns 2c and 2c + 1 of row r; or if transposed, those rows of column r.
void Machine::move_matrices(Warp& warp, const Op& op) {
  const bool reads = op.code == Code::load_matrices;
  const std::span words = reads ? std::span(op.results) : std::span(op.operands).subspan(1);
  for (int matrix = 0; matrix < count_of(words); ++matrix) {
    Bits* registers = at(warp, words[matrix]);
    if (reads) std::fill_n(registers, lanes_, 0);
    for (int row = 0; row < 8; ++row) {
      const u64 address = operand(warp, op, 0)[8 * matrix + row];
      std::byte* memory = shared(warp.block, op, address, 16);
      Shadow::Access own = access(warp, op, Stamp::every_lane);
      own.may_be_unwritten = op.may_read_garbage;
      reads ? shadow_.read(shadow_address(warp.block, address), 16, own)
            : shadow_.write(shadow_address(warp.block, address), 16, own);
      for (int column = 0; column < 8; ++column, memory += 2) {
        const int major = op.is_transposed ? column : row, minor = op.is_transposed ? row : column;
        std::byte* half = reinterpret_cast<std::byte*>(&registers[4 * major + minor / 2]) + minor % 2 * 2;
        reads ? std::memcpy(half, memory, 2) : std::memcpy(memory, half, 2);
      }
    }
  }
}

}  // namespace tests::threads
