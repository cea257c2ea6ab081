// Loads, stores, atomics and barriers, under the Vulkan memory model.
#include "backends/vulkan/spirv/printer.hpp"
#include "support/text.hpp"

namespace tegula::detail::vulkan {

using gpu::thread::Code;

namespace {

/// Of the word by which a block's threads agree on a condition. It follows the buffers.
constexpr int flag_bytes = 16;

}  // namespace

void Printer::plan_shared_memory() {
  bool needs_flag = false;
  gpu::thread::walk(program_.body, [&](const Op& op) {
    needs_flag |= op.code == Code::barrier_any;
    shares_global_memory_ |= op.access.tensor >= 0;
  });
  shared_limit_ = module_.device.shared_bytes - (needs_flag ? flag_bytes : 0);
  first_spilled_ = program_.shared_bytes;
  for (const gpu::thread::SharedBuffer& buffer : program_.buffers) {
    const int end = round_up(buffer.offset + buffer.bytes, 16);
    if (end > shared_limit_) first_spilled_ = std::min(first_spilled_, buffer.offset);
    if (end <= shared_limit_) kernel_.shared_bytes = std::max(kernel_.shared_bytes, end);
  }
  if (needs_flag) kernel_.shared_bytes += flag_bytes;
  kernel_.spilled_bytes = round_up(program_.shared_bytes - first_spilled_, 256);
  shares_global_memory_ |= kernel_.spilled_bytes > 0;
}

Printer::Place Printer::global_place(const Op& op) {
  Value address = operand(op, 0);
  if (is_raw_) address = (address.as(DType::i64) << address_tag_bits >> address_tag_bits).as(DType::u64);
  return {address, false,
          op.is_constant          ? Coherence::constant
          : orders_programs_      ? Coherence::device
          : op.access.tensor >= 0 ? Coherence::block
                                  : Coherence::none};
}

Printer::Place Printer::shared_place(const Op& op) {
  const gpu::thread::SharedBuffer& buffer = program_.buffers.at(op.access.buffer);
  if (round_up(buffer.offset + buffer.bytes, 16) <= shared_limit_) return {operand(op, 0), true, Coherence::block};
  const Value own =
      module_.built_in(spv::BuiltInWorkgroupId) * kernel_.spilled_bytes + (operand(op, 0) - first_spilled_);
  return {argument({gpu::thread::Query::buffer, -1, 0, 2}) + own.to(DType::u64), false, Coherence::block};
}

Word Printer::pointer_to(const Place& place, int bytes) {
  constexpr auto storage = spv::StorageClassWorkgroup;
  const Word element = module_.type_of_bytes(bytes);
  if (!place.is_shared) {
    if (bytes < 4)
      module_.need(bytes == 1 ? spv::CapabilityStorageBuffer8BitAccess : spv::CapabilityStorageBuffer16BitAccess);
    return module_.pointer_to(place.address, element, place.coherence == Coherence::constant);
  }
  const Word length = module_.u32(kernel_.shared_bytes / bytes).id,
             index = (place.address >> std::countr_zero(static_cast<unsigned>(bytes))).id;
  const Word pointer = module_.pointer_type(storage, element);
  if (!module_.device.aliases_shared_memory)
    return module_.add(
        spv::OpAccessChain, pointer,
        {module_.global("shared", storage, module_.declare_type(spv::OpTypeArray, {element, length})), index});
  module_.need(spv::CapabilityWorkgroupMemoryExplicitLayoutKHR, "SPV_KHR_workgroup_memory_explicit_layout");
  if (bytes < 4)
    module_.need(bytes == 1 ? spv::CapabilityWorkgroupMemoryExplicitLayout8BitAccessKHR
                            : spv::CapabilityWorkgroupMemoryExplicitLayout16BitAccessKHR);
  const Word block = module_.block_of(module_.declare_type(spv::OpTypeArray, {element, length}, bytes));
  return module_.add(spv::OpAccessChain, pointer,
                     {module_.global(text("shared_by_{}", bytes), storage, block, {spv::DecorationAliased}),
                      module_.u32(0).id, index});
}

Words Printer::access_operands(const Place& place, int bytes, bool writes) {
  Words operands{spv::MemoryAccessMaskNone};
  if (!place.is_shared) operands = {spv::MemoryAccessAlignedMask, static_cast<Word>(bytes)};
  if (place.coherence < Coherence::block) return operands;
  operands[0] |= spv::MemoryAccessNonPrivatePointerMask |
                 (writes ? spv::MemoryAccessMakePointerAvailableMask : spv::MemoryAccessMakePointerVisibleMask);
  operands.push_back(module_.u32(place.coherence == Coherence::block ? spv::ScopeWorkgroup : spv::ScopeQueueFamily).id);
  return operands;
}

Values Printer::load(const Place& place, int bytes) {
  Values words;
  if (place.is_shared && !module_.device.aliases_shared_memory && bytes != 4) {
    for (int first = 0; first < bytes; first += 4)
      words.push_back(load({place.address + first, true, place.coherence}, 4)[0]);
    return bytes > 4 ? words : Values{(words[0] >> ((place.address & 3) << 3)) & ((1 << 8 * bytes) - 1)};
  }
  Words operands = access_operands(place, bytes, false);
  operands.insert(operands.begin(), pointer_to(place, bytes));
  const Word loaded = module_.add(spv::OpLoad, module_.type_of_bytes(bytes), operands);
  if (bytes <= 4) return {Value{&module_, loaded, ir::unsigned_of_size(bytes)}.to(DType::u32)};
  for (Word index = 0; index < static_cast<Word>(bytes / 4); ++index)
    words.push_back(module_.compute(spv::OpCompositeExtract, DType::u32, {loaded, index}));
  return words;
}

void Printer::store(const Place& place, int bytes, const Values& words) {
  if (place.is_shared && !module_.device.aliases_shared_memory && bytes != 4) {
    for (int index = 0; index < bytes / 4; ++index)
      store({place.address + 4 * index, true, place.coherence}, 4, {words[index]});
    if (bytes > 4) return;
    // Other threads may be writing the rest of the word.
    const Value shift = (place.address & 3) << 3;
    atomic(spv::OpAtomicAnd, place, module_.u32(0), !(module_.u32((1 << 8 * bytes) - 1) << shift));
    atomic(spv::OpAtomicOr, place, module_.u32(0), words[0] << shift);
    return;
  }
  Words parts;
  for (const Value word : words) parts.push_back(word.id);
  const Word whole = bytes > 4 ? module_.add(spv::OpCompositeConstruct, module_.type_of_bytes(bytes), parts)
                               : words[0].to(ir::unsigned_of_size(bytes)).id;
  Words operands = access_operands(place, bytes, true);
  operands.insert(operands.begin(), {pointer_to(place, bytes), whole});
  module_.add(spv::OpStore, operands);
}

/// Neither the host nor another device sees a tensor while a kernel runs, so no scope is wider than the queue's.
Value Printer::scope_of(const Place& place) {
  return module_.u32(place.is_shared ? spv::ScopeWorkgroup : spv::ScopeQueueFamily);
}

Value Printer::semantics_of(const Op& op, bool reads, bool writes) {
  using enum unsafe::Order;
  const bool acquires = reads && (op.memory_order == acquire || op.memory_order == acq_rel);
  const bool releases = writes && (op.memory_order == release || op.memory_order == acq_rel);
  if (!acquires && !releases) return module_.u32(0);
  return module_.u32(spv::MemorySemanticsUniformMemoryMask | (!releases   ? spv::MemorySemanticsAcquireMask
                                                              : !acquires ? spv::MemorySemanticsReleaseMask
                                                                          : spv::MemorySemanticsAcquireReleaseMask));
}

Value Printer::atomic(spv::Op kind, const Place& place, Value semantics, Value value) {
  if (value.width() == 64) module_.need(spv::CapabilityInt64Atomics);
  const Word pointer =
      place.is_shared ? pointer_to(place, 4) : module_.pointer_to(place.address, module_.type(value.dtype));
  Words operands{pointer, scope_of(place).id, semantics.id, value.id};
  if (kind == spv::OpAtomicStore) return module_.add(kind, operands), value;
  if (kind == spv::OpAtomicLoad) operands.pop_back();
  return module_.compute(kind, value.dtype, operands);
}

Value Printer::compare_exchange(const Place& place, Value semantics, Value expected, Value value) {
  if (value.width() == 64) module_.need(spv::CapabilityInt64Atomics);
  // An exchange that fails only reads, so it acquires if it was to, but cannot release.
  Value otherwise = module_.u32(0);
  for (const Word order : {spv::MemorySemanticsAcquireMask, spv::MemorySemanticsAcquireReleaseMask}) {
    if (semantics.id == module_.u32(spv::MemorySemanticsUniformMemoryMask | order).id)
      otherwise = module_.u32(spv::MemorySemanticsUniformMemoryMask | spv::MemorySemanticsAcquireMask);
  }
  return module_.compute(spv::OpAtomicCompareExchange, value.dtype,
                         {module_.pointer_to(place.address, module_.type(value.dtype)), scope_of(place).id,
                          semantics.id, otherwise.id, value.id, expected.id});
}

Value Printer::exchange_part(const Place& place, int bytes, Value semantics, std::optional<Value> expected,
                             Value value) {
  const Place word{place.address >> 2 << 2};
  const Value shift = (place.address.to(DType::u32) & 3) << 3, mask = module_.u32((1 << 8 * bytes) - 1) << shift;
  const Local seen = module_.local(atomic(spv::OpAtomicLoad, word, module_.u32(0), mask));
  module_.loop(
      [&] {
        const Value guess = expected ? (seen.get() & !mask) | (*expected << shift) : seen.get();
        const Value found = compare_exchange(word, semantics, guess, (guess & !mask) | (value << shift));
        seen.set(found);
        module_.leave_if(expected ? (found == guess) | (((found ^ guess) & mask) != 0) : found == guess);
      },
      1);
  return (seen.get() & mask) >> shift;
}

Values Printer::load_atomically(const Op& op, int bytes) {
  const Value address = global_place(op).address, semantics = semantics_of(op, true, false);
  if (bytes == 8) {
    const auto [low, high] = halves_of(atomic(spv::OpAtomicLoad, {address}, semantics, address));
    return {low, high};
  }
  const Value word = atomic(spv::OpAtomicLoad, {address >> 2 << 2}, semantics, module_.u32(0));
  return {(word >> ((address.to(DType::u32) & 3) << 3)) & (UINT32_MAX >> (32 - 8 * bytes))};
}

/// A vector goes in the widest parts that there are, so that each element is stored whole.
void Printer::store_atomically(const Op& op, int bytes) {
  const Value address = global_place(op).address, semantics = semantics_of(op, false, true);
  const Values words = operands(op, 2);
  if (bytes < 4) return void(exchange_part({address}, bytes, semantics, std::nullopt, words[0]));
  const int step = bytes > 4 && module_.device.has_64_bit_atomics ? 2 : 1;
  for (int index = 0; index < count_of(words); index += step)
    atomic(spv::OpAtomicStore, {address + 4 * index}, semantics,
           step == 2 ? joined(words[index], words[index + 1]) : words[index]);
}

Values Printer::update(const Op& op) {
  const Place place = global_place(op);
  const Value semantics = semantics_of(op, true, true);
  const int words = size_of(op.dtype) == 8 ? 2 : 1;
  const auto given = [&](int first) {
    return words == 2 ? joined(operand(op, first), operand(op, first + 1)) : operand(op, first);
  };
  Value old;
  if (op.atomic == AtomicKind::compare_exchange) {
    const Value value = given(2), expected = given(2 + words);
    old = size_of(op.dtype) < 4 ? exchange_part(place, size_of(op.dtype), semantics, expected, value)
                                : compare_exchange(place, semantics, expected, value);
  } else if (op.atomic == AtomicKind::add && op.dtype == DType::f32) {
    module_.need(spv::CapabilityAtomicFloat32AddEXT, "SPV_EXT_shader_atomic_float_add");
    old = bits_of(atomic(spv::OpAtomicFAddEXT, place, semantics, given(2).as(DType::f32)));
  } else {
    const bool is_signed = ir::is_signed(op.dtype);
    const std::array kinds{spv::OpAtomicIAdd,
                           is_signed ? spv::OpAtomicSMin : spv::OpAtomicUMin,
                           is_signed ? spv::OpAtomicSMax : spv::OpAtomicUMax,
                           spv::OpAtomicAnd,
                           spv::OpAtomicOr,
                           spv::OpAtomicXor,
                           spv::OpAtomicExchange};
    old = atomic(kinds.at(static_cast<std::size_t>(op.atomic)), place, semantics, given(2));
  }
  return words == 1 ? Values{old} : Values{halves_of(old)[0], halves_of(old)[1]};
}

void Printer::print_memory(const Op& op) {
  const auto bind = [&](const Values& words) {
    for (std::size_t index = 0; index < op.results.size(); ++index) values_[op.results[index]] = words[index];
  };
  if (op.code == Code::load_shared)
    return bind(load(shared_place(op), count_of(op.results) * size_of(dtype(op.result()))));
  const Value condition = operand(op, 1);
  const Values words = operands(op, 2);
  const int bytes = count_of(words) * size_of(dtype(op.operands[2]));
  if (op.code == Code::store_shared) return module_.when(condition, [&] { store(shared_place(op), bytes, words); });
  if (op.code == Code::add_shared)
    return module_.when(condition, [&] { atomic(spv::OpAtomicIAdd, shared_place(op), module_.u32(0), words[0]); });

  if (op.memory_order == unsafe::Order::weak && op.code == Code::store)
    return module_.when(condition, [&] { store(global_place(op), bytes, words); });
  if (op.memory_order == unsafe::Order::weak && op.code == Code::load) {
    // A masked load reads zeros from elsewhere. Around a branch, a driver may wait for each load before the next.
    Place place = global_place(op);
    place.address = select(condition, place.address, in_workspace(offsetof(Workspace, zeros)));
    Values loaded = load(place, bytes);
    for (std::size_t index = 0; index < words.size(); ++index) {
      if (words[index].id != module_.u32(0).id) loaded[index] = select(condition, loaded[index], words[index]);
    }
    return bind(loaded);
  }

  const auto is_wide = [](const ir::Parameter& tensor) {
    return tensor.kind == ParameterKind::atomic && size_of(tensor.dtype) == 8;
  };
  const bool has_wide_elements =
      op.code == Code::atomic
          ? size_of(op.dtype) == 8
          : bytes >= 8 && (op.code == Code::load || is_raw_ || std::ranges::any_of(function_.parameters, is_wide));
  refuse_unless(!has_wide_elements || module_.device.has_64_bit_atomics, op, "64-bit atomics");
  if (op.code == Code::store) return module_.when(condition, [&] { store_atomically(op, bytes); });
  std::vector<Local> results;
  for (std::size_t index = 0; index < op.results.size(); ++index)
    results.push_back(module_.local(op.code == Code::load ? words[index] : module_.u32(0)));
  module_.when(condition, [&] {
    const Values found = op.code == Code::load ? load_atomically(op, bytes) : update(op);
    for (std::size_t index = 0; index < results.size(); ++index) results[index].set(found[index]);
  });
  for (std::size_t index = 0; index < results.size(); ++index) values_[op.results[index]] = results[index].get();
}

void Printer::barrier() {
  const Word block = module_.u32(spv::ScopeWorkgroup).id;
  const Word memory = spv::MemorySemanticsWorkgroupMemoryMask |
                      (shares_global_memory_ ? spv::MemorySemanticsUniformMemoryMask : spv::MemorySemanticsMaskNone);
  module_.add(spv::OpControlBarrier, {block, block, module_.u32(spv::MemorySemanticsAcquireReleaseMask | memory).id});
}

Value Printer::in_any_thread(Value holds) {
  const Place flag{module_.u32(kernel_.shared_bytes - flag_bytes), true, Coherence::block};
  const Value relaxed = module_.u32(0);
  barrier();
  atomic(spv::OpAtomicStore, flag, relaxed, module_.u32(0));
  barrier();
  module_.when(holds, [&] { atomic(spv::OpAtomicStore, flag, relaxed, module_.u32(1)); });
  barrier();
  return load(flag, 4)[0] != 0;
}

}  // namespace tegula::detail::vulkan
