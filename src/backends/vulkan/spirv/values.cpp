// The operators on a module's values.
#include "backends/vulkan/spirv/module.hpp"
#include "support/text.hpp"

namespace tegula::detail::vulkan {

Value Value::like(double number) const {
  return with_bits(ir::is_float(dtype) ? ir::float_bits(dtype, number) : static_cast<u64>(static_cast<i128>(number)));
}

Value Value::with_bits(u64 bits) const { return module->constant(dtype, bits); }

Value Value::as(DType type) const {
  return ir::is_float(type) == ir::is_float(dtype) ? Value{module, id, type}
                                                   : module->compute(spv::OpBitcast, type, {id});
}

Value Value::to(DType type) const {
  if (type == dtype) return *this;
  if (type == DType::boolean) return *this != 0;
  if (dtype == DType::boolean) return select(*this, Value{module, 0, type}.like(1), module->constant(type, 0));
  if (ir::is_integer(dtype) && ir::is_integer(type) && size_of(dtype) == size_of(type)) return as(type);
  const spv::Op op = ir::is_float(dtype)  ? (ir::is_float(type)    ? spv::OpFConvert
                                             : ir::is_signed(type) ? spv::OpConvertFToS
                                                                   : spv::OpConvertFToU)
                     : ir::is_float(type) ? (ir::is_signed(dtype) ? spv::OpConvertSToF : spv::OpConvertUToF)
                                          : (ir::is_signed(dtype) ? spv::OpSConvert : spv::OpUConvert);
  const Value result = module->compute(op, type, {id});
  if (op != spv::OpFConvert) return result;
  module->decorate(result.id, {spv::DecorationNoContraction});
  // Drivers drop a conversion to a narrower float and back, and NVIDIA's does so despite that decoration.
  return dtype == DType::f64 && type == DType::f32 ? (result.as(DType::u32) | module->hidden_zero()).as(type) : result;
}

Value binary(Value a, Value b, spv::Op on_unsigned, spv::Op on_signed, spv::Op on_floats, spv::Op on_bools,
             bool compares) {
  const spv::Op op = a.dtype == DType::boolean ? on_bools
                     : ir::is_float(a.dtype)   ? on_floats
                     : ir::is_signed(a.dtype)  ? on_signed
                                               : on_unsigned;
  if (op == spv::OpNop) bug("SPIR-V has no form of operation {} for {}", static_cast<int>(on_unsigned), a.dtype);
  const Value result = a.module->compute(op, compares ? DType::boolean : a.dtype, {a.id, b.id});
  if (ir::is_float(result.dtype)) a.module->decorate(result.id, {spv::DecorationNoContraction});
  return result;
}

Value operator-(Value a) {
  return a.module->compute(ir::is_float(a.dtype) ? spv::OpFNegate : spv::OpSNegate, a.dtype, {a.id});
}

Value operator!(Value a) {
  return a.module->compute(a.dtype == DType::boolean ? spv::OpLogicalNot : spv::OpNot, a.dtype, {a.id});
}

Value select(Value condition, Value chosen, Value otherwise) {
  Module& module = *condition.module;
  if (condition.id == module.truth(true).id) return chosen;
  return module.compute(spv::OpSelect, chosen.dtype, {condition.id, chosen.id, otherwise.id});
}

Value joined(Value low, Value high) {
  Module& module = *low.module;
  return module.compute(spv::OpBitcast, DType::u64,
                        {module.add(spv::OpCompositeConstruct, module.type_of_bytes(8), {low.id, high.id})});
}

std::array<Value, 2> halves_of(Value wide) {
  Module& module = *wide.module;
  const Word both = module.add(spv::OpBitcast, module.type_of_bytes(8), {wide.id});
  return {module.compute(spv::OpCompositeExtract, DType::u32, {both, 0}),
          module.compute(spv::OpCompositeExtract, DType::u32, {both, 1})};
}

}  // namespace tegula::detail::vulkan
