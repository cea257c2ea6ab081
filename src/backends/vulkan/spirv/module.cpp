#include "backends/vulkan/spirv/module.hpp"

#include <cstring>

#include "support/text.hpp"

namespace tegula::detail::vulkan {
namespace {

constexpr Word spirv_1_6 = 0x10600;

void append(Words& words, const Words& more) { words.insert(words.end(), more.begin(), more.end()); }

void append(Words& words, spv::Op op, const Words& operands) {
  words.push_back(static_cast<Word>(operands.size() + 1) << 16 | op);
  append(words, operands);
}

/// `first`, and then a literal string. Only printable ASCII is kept, so that a user's text stays one valid string.
Words with_string(Words first, std::string_view raw) {
  std::string plain(raw.substr(0, 1000));
  for (char& letter : plain) letter = letter >= ' ' && letter <= '~' ? letter : '?';
  const std::size_t start = first.size();
  first.resize(start + plain.size() / 4 + 1);
  std::memcpy(&first[start], plain.data(), plain.size());
  return first;
}

}  // namespace

Module::Module(const Capabilities& capabilities) : device(capabilities), glsl_(fresh()) {
  for (const auto always : {spv::CapabilityShader, spv::CapabilityInt64, spv::CapabilityVulkanMemoryModel,
                            spv::CapabilityPhysicalStorageBufferAddresses, spv::CapabilityGroupNonUniform})
    need(always);
  for (const DType dtype : {DType::f16, DType::f32, DType::f64}) {
    const auto ask = [&](bool is_offered, spv::Capability capability, spv::ExecutionMode mode) {
      if (is_offered) need(capability), set_mode({mode, static_cast<Word>(8 * size_of(dtype))});
    };
    const FloatControls& controls = device.controls(dtype);
    ask(controls.can_round_to_even, spv::CapabilityRoundingModeRTE, spv::ExecutionModeRoundingModeRTE);
    ask(controls.can_keep_subnormals, spv::CapabilityDenormPreserve, spv::ExecutionModeDenormPreserve);
    ask(controls.can_keep_special_values, spv::CapabilitySignedZeroInfNanPreserve,
        spv::ExecutionModeSignedZeroInfNanPreserve);
  }
}

Words Module::finish(int threads, std::string_view name) {
  const Word main = fresh();
  add(spv::OpReturn, {});
  write_function(main, declare_type(spv::OpTypeVoid, {}), {}, current_);
  set_mode({spv::ExecutionModeLocalSize, static_cast<Word>(threads), 1, 1});
  Words words{spv::MagicNumber, spirv_1_6, 0, next_id_, 0};
  for (const Word capability : capabilities_) append(words, spv::OpCapability, {capability});
  for (const std::string& extension : extensions_) append(words, spv::OpExtension, with_string({}, extension));
  append(words, spv::OpExtInstImport, with_string({glsl_}, "GLSL.std.450"));
  append(words, spv::OpMemoryModel, {spv::AddressingModelPhysicalStorageBuffer64, spv::MemoryModelVulkan});
  Words entry = with_string({spv::ExecutionModelGLCompute, main}, "main");
  append(entry, interface_);
  append(words, spv::OpEntryPoint, entry);
  for (Words mode : modes_) mode.insert(mode.begin(), main), append(words, spv::OpExecutionMode, mode);
  append(names_, spv::OpName, with_string({main}, name));
  for (const Words* section : {&strings_, &names_, &decorations_, &declarations_, &functions_}) append(words, *section);
  return words;
}

void Module::need(spv::Capability capability, std::string_view extension) {
  capabilities_.insert(capability);
  if (!extension.empty()) extensions_.emplace(extension);
}

void Module::decorate(Word id, const Words& decoration) {
  Words operands{id};
  append(operands, decoration);
  append(decorations_, spv::OpDecorate, operands);
}

Word Module::declare_type(spv::Op op, const Words& operands, Word stride) {
  Words key = operands;
  append(key, {stride, op});
  Word& id = declared_[key];
  if (id != 0) return id;
  Words all{id = fresh()};
  append(all, operands);
  append(declarations_, op, all);
  if (stride != 0) decorate(id, {spv::DecorationArrayStride, stride});
  return id;
}

Word Module::block_of(Word member, bool is_read_only) {
  Word& id = declared_[{member, is_read_only ? 1U : 0U, spv::OpTypeStruct}];
  if (id != 0) return id;
  append(declarations_, spv::OpTypeStruct, {id = fresh(), member});
  decorate(id, {spv::DecorationBlock});
  append(decorations_, spv::OpMemberDecorate, {id, 0, spv::DecorationOffset, 0});
  if (is_read_only) append(decorations_, spv::OpMemberDecorate, {id, 0, spv::DecorationNonWritable});
  return id;
}

Word Module::type(DType dtype) {
  const auto bits = static_cast<Word>(8 * size_of(dtype));
  if (dtype == DType::boolean) return declare_type(spv::OpTypeBool, {});
  if (dtype == DType::bf16) {
    need(spv::recent::CapabilityBFloat16Type, "SPV_KHR_bfloat16");
    return declare_type(spv::OpTypeFloat, {bits, spv::recent::FPEncodingBFloat16});
  }
  if (ir::is_float(dtype)) {
    if (bits != 32) need(bits == 16 ? spv::CapabilityFloat16 : spv::CapabilityFloat64);
    return declare_type(spv::OpTypeFloat, {bits});
  }
  if (bits < 32) need(bits == 8 ? spv::CapabilityInt8 : spv::CapabilityInt16);
  return declare_type(spv::OpTypeInt, {bits, 0});
}

Word Module::type_of_bytes(int bytes) {
  return bytes <= 4 ? type(ir::unsigned_of_size(bytes))
                    : declare_type(spv::OpTypeVector, {type(DType::u32), static_cast<Word>(bytes / 4)});
}

Word Module::declare_constant(spv::Op op, Word type, const Words& operands) {
  Words key = operands;
  append(key, {type, op});
  Word& id = declared_[key];
  if (id != 0) return id;
  Words all{type, id = fresh()};
  append(all, operands);
  append(declarations_, op, all);
  return id;
}

Value Module::constant(DType dtype, u64 bits) {
  if (dtype == DType::boolean)
    return {this, declare_constant(bits != 0 ? spv::OpConstantTrue : spv::OpConstantFalse, type(dtype), {}), dtype};
  Words words{static_cast<Word>(bits)};
  if (size_of(dtype) == 8) words.push_back(static_cast<Word>(bits >> 32));
  return {this, declare_constant(spv::OpConstant, type(dtype), words), dtype};
}

Word Module::global(const std::string& name, spv::StorageClass storage, Word type, const Words& decoration,
                    Word initial) {
  Word& id = globals_[name];
  if (id != 0) return id;
  Words operands{pointer_type(storage, type), id = fresh(), storage};
  if (initial != 0) operands.push_back(initial);
  append(declarations_, spv::OpVariable, operands);
  append(names_, spv::OpName, with_string({id}, name));
  if (!decoration.empty()) decorate(id, decoration);
  return interface_.emplace_back(id);
}

void Module::locate(SourceLocation where) {
  if (where.file == nullptr || where.line <= 0 ||
      (where.line == current_.where.line && where.file == current_.where.file))
    return;
  Word& file = files_[where.file];
  if (file == 0) append(strings_, spv::OpString, with_string({file = fresh()}, where.file));
  add(spv::OpLine, {file, static_cast<Word>(where.line), 0});
  current_.where = where;
}

void Module::add(spv::Op op, const Words& operands) { append(current_.code, op, operands); }

Word Module::add(spv::Op op, Word type, const Words& operands) {
  Words all{type, fresh()};
  append(all, operands);
  add(op, all);
  return all[1];
}

Value Module::compute(spv::Op op, DType dtype, const Words& operands) {
  return {this, add(op, type(dtype), operands), dtype};
}

Value Module::glsl(GLSLstd450 function, DType dtype, const Values& operands) {
  Words words{glsl_, function};
  for (const Value operand : operands) words.push_back(operand.id);
  const Value result = compute(spv::OpExtInst, dtype, words);
  if (function == GLSLstd450Fma) decorate(result.id, {spv::DecorationNoContraction});
  return result;
}

Word Module::local_of(Word type) {
  const Word pointer = pointer_type(spv::StorageClassFunction, type), id = fresh();
  append(current_.locals, spv::OpVariable, {pointer, id, spv::StorageClassFunction});
  return id;
}

Local Module::local(Value first) {
  const Local made = local(first.dtype);
  made.set(first);
  return made;
}

Value Local::get() const { return pointer.module->compute(spv::OpLoad, pointer.dtype, {pointer.id}); }
void Local::set(Value value) const { pointer.module->add(spv::OpStore, {pointer.id, value.id}); }

Value Module::built_in(spv::BuiltIn which) {
  const bool is_vector = which == spv::BuiltInWorkgroupId;
  const Word own = type_of_bytes(is_vector ? 12 : 4);
  const Word variable = global(text("built_in_{}", static_cast<int>(which)), spv::StorageClassInput, own,
                               {spv::DecorationBuiltIn, which});
  const Word loaded = add(spv::OpLoad, own, {variable});
  return is_vector ? compute(spv::OpCompositeExtract, DType::u32, {loaded, 0}) : Value{this, loaded, DType::u32};
}

Value Module::push_constant(int word) {
  const Word element = type(DType::u32),
             words = declare_type(spv::OpTypeArray, {element, u32(device.push_constant_bytes / 4).id}, 4);
  const Word all = global("arguments", spv::StorageClassPushConstant, block_of(words));
  return compute(
      spv::OpLoad, DType::u32,
      {add(spv::OpAccessChain, pointer_type(spv::StorageClassPushConstant, element), {all, u32(0).id, u32(word).id})});
}

Value Module::hidden_zero() { return push_constant(0) & 15; }

Word Module::pointer_to(Value address, Word pointee, bool is_read_only) {
  constexpr auto storage = spv::StorageClassPhysicalStorageBuffer;
  const Word block = add(spv::OpConvertUToPtr, pointer_type(storage, block_of(pointee, is_read_only)), {address.id});
  return add(spv::OpAccessChain, pointer_type(storage, pointee), {block, u32(0).id});
}

void Module::start_block(Word label) {
  add(spv::OpLabel, {label});
  current_.where = {};
}

void Module::when(Value condition, const std::function<void()>& then, const std::function<void()>& otherwise) {
  if (condition.id == truth(true).id) return then();
  const Word first = fresh(), merge = fresh(), second = otherwise ? fresh() : merge;
  add(spv::OpSelectionMerge, {merge, spv::SelectionControlMaskNone});
  add(spv::OpBranchConditional, {condition.id, first, second});
  start_block(first), then(), add(spv::OpBranch, {merge});
  if (otherwise) start_block(second), otherwise(), add(spv::OpBranch, {merge});
  start_block(merge);
}

void Module::loop(const std::function<void()>& body, int unroll) {
  has_loops_ = true;
  const Word header = fresh(), first = fresh(), latch = fresh(), exit = fresh();
  add(spv::OpBranch, {header});
  start_block(header);
  Words merge{exit, latch, unroll == 1 ? spv::LoopControlDontUnrollMask : spv::LoopControlMaskNone};
  if (unroll > 1) merge = {exit, latch, spv::LoopControlPartialCountMask, static_cast<Word>(unroll)};
  add(spv::OpLoopMerge, merge);
  add(spv::OpBranch, {first});
  current_.loop_exits.push_back(exit);
  start_block(first), body(), add(spv::OpBranch, {latch});
  current_.loop_exits.pop_back();
  start_block(latch), add(spv::OpBranch, {header});
  start_block(exit);
}

void Module::leave_if(Value condition) {
  const Word leave = fresh(), stay = fresh();
  add(spv::OpSelectionMerge, {stay, spv::SelectionControlMaskNone});
  add(spv::OpBranchConditional, {condition.id, leave, stay});
  start_block(leave), add(spv::OpBranch, {current_.loop_exits.back()});
  start_block(stay);
}

Value Module::call(std::string name, const Values& arguments, const std::function<Value(const Values&)>& body) {
  for (const Value argument : arguments) name += text("_{}", argument.dtype);
  if (!called_.contains(name)) {
    Function caller = std::exchange(current_, {});
    Values parameters;
    for (const Value argument : arguments) parameters.push_back({this, fresh(), argument.dtype});
    const Value result = body(parameters);
    add(spv::OpReturnValue, {result.id});
    const Word id = fresh();
    write_function(id, type(result.dtype), parameters, current_);
    append(names_, spv::OpName, with_string({id}, name));
    called_[name] = {id, result.dtype};
    current_ = std::move(caller);
  }
  Words operands{called_[name].first};
  for (const Value argument : arguments) operands.push_back(argument.id);
  return compute(spv::OpFunctionCall, called_[name].second, operands);
}

void Module::write_function(Word id, Word result_type, const Values& parameters, const Function& function) {
  Words signature{result_type};
  for (const Value parameter : parameters) signature.push_back(type(parameter.dtype));
  append(functions_, spv::OpFunction,
         {result_type, id, spv::FunctionControlMaskNone, declare_type(spv::OpTypeFunction, signature)});
  for (const Value parameter : parameters)
    append(functions_, spv::OpFunctionParameter, {type(parameter.dtype), parameter.id});
  append(functions_, spv::OpLabel, {fresh()});
  append(functions_, function.locals);
  append(functions_, function.code);
  append(functions_, spv::OpFunctionEnd, {});
}

}  // namespace tegula::detail::vulkan
