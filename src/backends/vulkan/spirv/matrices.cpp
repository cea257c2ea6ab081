// Cooperative matrices. The compiler holds tiles as scalars, in the layouts that a probe has found, so a matrix is put
// together from its components and taken apart again. A driver only renames registers for that.
#include "backends/vulkan/spirv/printer.hpp"

namespace tegula::detail::vulkan {
namespace {

DType component_of(const MatrixShape& shape, int use) { return use == 2 ? shape.accumulator() : shape.dtype; }

Word component_type(Module& module, DType dtype) {
  const Word plain = module.type(dtype);
  return ir::is_signed(dtype) ? module.declare_type(spv::OpTypeInt, {static_cast<Word>(8 * size_of(dtype)), 1}) : plain;
}

MatrixShape shape_of(const gpu::thread::Op& op) {
  return {op.dtype, op.matrix->rows, op.matrix->columns, op.matrix->depth};
}

bool is_unsigned(DType dtype) { return ir::is_integer(dtype) && !ir::is_signed(dtype); }

}  // namespace

Word matrix_type(Module& module, const MatrixShape& shape, int use) {
  module.need(spv::recent::CapabilityCooperativeMatrix, "SPV_KHR_cooperative_matrix");
  if (shape.dtype == DType::bf16) module.need(spv::recent::CapabilityBFloat16CooperativeMatrix);
  const auto [rows, columns] = shape.extents(use);
  return module.declare_type(spv::recent::OpTypeCooperativeMatrix,
                             {component_type(module, component_of(shape, use)), module.u32(spv::ScopeSubgroup).id,
                              module.u32(rows).id, module.u32(columns).id, module.u32(use).id});
}

Word component_pointer(Module& module, Word local, DType dtype, Value index) {
  return module.add(spv::OpAccessChain, module.pointer_type(spv::StorageClassFunction, component_type(module, dtype)),
                    {local, index.id});
}

Value load_component(Module& module, Word pointer, DType dtype) {
  const DType bits = ir::unsigned_of_size(size_of(dtype));
  const Word component = module.add(spv::OpLoad, component_type(module, dtype), {pointer});
  return (is_unsigned(dtype) ? Value{&module, component, bits} : module.compute(spv::OpBitcast, bits, {component}))
      .to(DType::u32);
}

Word array_at(Module& module, Value address, int bytes) {
  const Word element = module.type_of_bytes(bytes),
             array = module.pointer_to(address, module.declare_type(spv::OpTypeRuntimeArray, {element}, bytes));
  return module.add(spv::OpAccessChain, module.pointer_type(spv::StorageClassPhysicalStorageBuffer, element),
                    {array, module.u32(0).id});
}

void Printer::print_matrix_load(const Op& op) {
  const MatrixShape shape = shape_of(op);
  const bool is_column_major = op.is_transposed == (op.index == 0);
  const Place place = shared_place(op);
  const int line_bytes = shape.extents(op.index)[is_column_major ? 0 : 1] * size_of(op.dtype);
  const int unit = line_bytes >= 16 && module_.device.aliases_shared_memory ? 16 : 4;
  Words operands = access_operands(place, std::min(line_bytes, 16), false);
  operands.insert(operands.begin(), {place.is_shared ? pointer_to(place, unit) : array_at(module_, place.address, unit),
                                     module_.u32(is_column_major ? 1 : 0).id, module_.u32(op.count / unit).id});
  // Only an mma uses its words, and that takes them all.
  matrices_[op.results] =
      module_.add(spv::recent::OpCooperativeMatrixLoad, matrix_type(module_, shape, op.index), operands);
}

Word Printer::matrix_of(std::span<const gpu::thread::Value> values, const MatrixShape& shape, int use) {
  if (const auto found = matrices_.find({values.begin(), values.end()}); found != matrices_.end()) return found->second;
  const DType component = component_of(shape, use);
  const int size = size_of(component);
  const Word type = matrix_type(module_, shape, use), local = module_.local_of(type);
  for (int index = 0; index < count_of(values) * 4 / size; ++index) {
    Value bits = values_[values[index * size / 4]];
    if (size < 4) bits = (bits >> (8 * (index * size % 4))).to(ir::unsigned_of_size(size));
    const bool is_ready = is_unsigned(component) || component == DType::f32;
    const Word element =
        is_ready ? bits.id : module_.add(spv::OpBitcast, component_type(module_, component), {bits.id});
    module_.add(spv::OpStore, {component_pointer(module_, local, component, module_.u32(index)), element});
  }
  return module_.add(spv::OpLoad, type, {local});
}

void Printer::print_mma(const Op& op) {
  const MatrixShape shape = shape_of(op);
  const std::span all(op.operands), factors = all.first(all.size() - op.results.size());
  Words operands{matrix_of(factors.first(op.count), shape, 0), matrix_of(factors.subspan(op.count), shape, 1),
                 matrix_of(all.last(op.results.size()), shape, 2)};
  if (ir::is_signed(op.dtype)) operands.push_back(spv::recent::CooperativeMatrixAllSigned);
  const Word type = matrix_type(module_, shape, 2), local = module_.local_of(type);
  const Word sums = matrices_[op.results] = module_.add(spv::recent::OpCooperativeMatrixMulAdd, type, operands);
  module_.add(spv::OpStore, {local, sums});
  for (int index = 0; index < count_of(op.results); ++index) {
    const Word pointer = component_pointer(module_, local, shape.accumulator(), module_.u32(index));
    values_[op.results[index]] = shape.accumulator() == DType::f32
                                     ? module_.compute(spv::OpLoad, DType::f32, {pointer})
                                     : load_component(module_, pointer, shape.accumulator()).as(dtype(op.result()));
  }
}

}  // namespace tegula::detail::vulkan
