#include "backends/check/memory.hpp"

#include "ir/evaluate.hpp"
#include "ir/op_table.hpp"
#include "ir/printer.hpp"
#include "runtime/launch/overlap.hpp"
#include "runtime/tensors/tensor.hpp"
#include "support/shapes.hpp"
#include "support/text.hpp"

namespace tegula::detail::check {
namespace {

using namespace ir;

std::string_view verb(const Op& op) {
  return op.code == OpCode::atomic ? "updates" : writes_memory(op.code) ? "writes" : "reads";
}

Bits updated(const Op& op, DType dtype, Bits old, Bits operand, Bits expected) {
  if (const auto combiner = combiner_of(op.atomic)) return evaluate(*combiner, dtype, dtype, {old, operand});
  return op.atomic == AtomicKind::exchange || old == expected ? operand : old;
}

}  // namespace

Memory::Memory(const PreparedLaunch& launch, const Shape& program)
    : launch_(launch), function_(launch.kernel->function()), program_(program) {
  if (launch.kernel->first_unsafe()) races_.emplace();
}

void Memory::start_program() {
  if (races_) races_->start_program();
}

std::string Memory::describe_position(const Shape& program) const {
  return text("({})", join(std::span(program.begin(), launch_.specialization.grid_rank), ", "));
}

void Memory::refuse(const Op& op, const std::string& deed) const {
  fail_at(op.where, "kernel {} failed: program {} {}", quote(function_.name), describe_program(), deed);
}

void Memory::visit_tile(const Op& op, const std::vector<Elements>& values, const Visit& visit) const {
  const TensorData& data = launch_.arguments[op.parameter].tensor;
  const Shape& tile = function_.type(accessed_value(op)).shape;
  const auto indices = access_indices(op);
  // The part of the tile that is inside: where it starts in the tile and in the tensor, and its extents.
  Shape skipped = tile;
  Shape origin = tile;
  Shape inside = tile;
  for (int axis = 0; axis < tile.rank(); ++axis) {
    const i64 index = indices.empty() ? 0 : static_cast<i64>(values[indices[axis]][0]);
    Reach allowed = reach(op, axis);
    const i128 first = allowed.start + i128{index} * (op.addressing == Addressing::element ? 1 : tile[axis]);
    if (op.addressing == Addressing::unchecked) {
      allowed = {0, data.shape[axis]};
      if (first < 0 || first + tile[axis] > allowed.end) {
        refuse(op, text("{} out of bounds: unchecked tile {} of extent {} is not wholly inside axis {} of {}, whose "
                        "extent is {}",
                        verb(op), index, tile[axis], axis,
                        describe_parameter(function_.parameters[op.parameter], op.parameter), allowed.end));
      }
    }
    const i128 start = std::max<i128>(first, allowed.start);
    const i128 end = std::min<i128>(first + tile[axis], allowed.end);
    if (start >= end) return;
    skipped[axis] = static_cast<i64>(start - first);
    origin[axis] = static_cast<i64>(start);
    inside[axis] = static_cast<i64>(end - start);
  }
  const Shape element_strides = row_major_strides(tile);
  const i64 size = size_of(data.dtype);
  const i64 first_element = dot(skipped, element_strides);
  std::byte* first = address_of(data) + dot(origin, data.strides) * size;
  Shape position = filled_shape(tile.rank(), 0);
  do {
    visit(first_element + dot(position, element_strides), first + dot(position, data.strides) * size);
  } while (advance(position, inside));
}

void Memory::visit_elements(const Op& op, const std::vector<Elements>& values, const Visit& visit) const {
  const IndexedOperands indexed = indexed_operands(function_, op);
  for (i64 element = 0; element < std::ssize(values[indexed.mask]); ++element) {
    if (values[indexed.mask][element] == 0) continue;
    if (op.parameter < 0) {
      visit(element, reinterpret_cast<std::byte*>(values[indexed.indices[0]][element]));
      continue;
    }
    const TensorData& data = launch_.arguments[op.parameter].tensor;
    Shape position = data.shape;
    for (int axis = 0; axis < position.rank(); ++axis) {
      position[axis] = reach(op, axis).start + static_cast<i64>(values[indexed.indices[axis]][element]);
    }
    visit(element, address_of(data) + dot(position, data.strides) * size_of(data.dtype));
  }
}

int Memory::tensor_at(const Op& op, const std::byte* address, DType dtype) const {
  const auto number = reinterpret_cast<std::uintptr_t>(address);
  if (number % size_of(dtype) != 0) refuse(op, text("{} {} at an address that is not aligned for it", verb(op), dtype));
  int nearest = -1;
  i128 nearest_gap = 0;
  for (int index = 0; index < count_of(launch_.arguments); ++index) {
    if (!function_.parameters[index].is_tensor()) continue;
    const TensorData& data = launch_.arguments[index].tensor;
    const Footprint tensor = footprint_of(data);
    const i128 offset = i128{number} - i128{tensor.address};
    const i128 gap = std::max<i128>({-offset, offset - i128{span_of(data)} * tensor.element_size, 0});
    bool holds = gap == 0;
    for (int byte = 0; holds && byte < size_of(dtype); byte += tensor.element_size) {
      holds = overlap(tensor, {number + byte, 1, {}, {}}) != Overlap::no;
    }
    if (holds) return index;
    if (nearest < 0 || gap < nearest_gap) std::tie(nearest, nearest_gap) = std::pair(index, gap);
  }
  const TensorData& data = launch_.arguments[nearest].tensor;
  refuse(
      op,
      text("{} out of bounds, in none of the launch's tensors: at offset {} from {}, which has shape {} and strides {}",
           verb(op), static_cast<i64>(number - footprint_of(data).address) / size_of(data.dtype),
           describe_parameter(function_.parameters[nearest], nearest), data.shape, data.strides));
}

void Memory::watch(const Op& op, const std::byte* address, DType dtype) {
  const int index = op.parameter >= 0 ? op.parameter : tensor_at(op, address, dtype);
  const Parameter& tensor = function_.parameters[index];
  if (!tensor.is_written()) {
    if (writes_memory(op.code))
      refuse(op, text("{} {}, which is read-only", verb(op), describe_parameter(tensor, index)));
    return;
  }
  const i64 offset = address - address_of(launch_.arguments[index].tensor);
  const int size = size_of(tensor.dtype);
  for (i64 byte = offset / size * size; byte < offset + size_of(dtype); byte += size) {
    const auto earlier = races_.value().record(op, address + (byte - offset));
    if (!earlier) continue;
    Shape other = launch_.grid;
    const Shape steps = row_major_strides(launch_.grid);
    for (int axis = 0; axis < max_rank; ++axis) other[axis] = earlier->program / steps[axis] % other[axis];
    refuse(op, text("{} offset {} of {}, in a data race with program {}, which {} it at {}", verb(op), byte / size,
                    describe_parameter(tensor, index), describe_position(other), verb(*earlier->op),
                    detail::describe(earlier->op->where)));
  }
}

void Memory::access(const Op& op, std::vector<Elements>& values) {
  const bool by_tile = is_tile_access(op.code);
  const auto operands = by_tile ? std::span(op.operands) : indexed_operands(function_, op).values;
  const Type& type = function_.type(op.results.empty() ? operands[0] : op.result());
  Elements result(op.results.empty() ? 0 : element_count(type.shape), op.bits);
  const Visit touch = [&](i64 element, std::byte* address) {
    if (races_) watch(op, address, type.dtype);
    if (!result.empty()) result[element] = read_element(type.dtype, address);
    if (!writes_memory(op.code)) return;
    Bits bits = values[operands[0]][element];
    if (op.code == OpCode::atomic)
      bits = updated(op, type.dtype, result[element], bits, values[operands.back()][element]);
    write_element(type.dtype, address, bits);
  };
  by_tile ? visit_tile(op, values, touch) : visit_elements(op, values, touch);
  if (!op.results.empty()) values[op.result()] = std::move(result);
}

}  // namespace tegula::detail::check
