// Control flow, arguments and what a kernel reports.
#include "backends/vulkan/spirv/printer.hpp"

#include "ir/op_table.hpp"
#include "support/text.hpp"

namespace tegula::detail::vulkan {

using gpu::thread::Code;
using gpu::thread::Query;

SpirvKernel generate(const ir::Function& function, const Specialization& specialization, const Capabilities& device,
                     const gpu::Observer& observe) {
  const gpu::Target target = describe(device);
  gpu::Compiled compiled = gpu::compile(function, specialization, target, observe);
  SpirvKernel kernel = Printer(compiled.program, function, specialization, device).print();
  kernel.remarks = std::move(compiled.remarks);
  return kernel;
}

Printer::Printer(const gpu::thread::Program& program, const ir::Function& function,
                 const Specialization& specialization, const Capabilities& device)
    : program_(program),
      function_(function),
      specialization_(specialization),
      module_(device),
      values_(program.types.size()) {
  ir::walk(function.body, [&](const ir::Op& op) {
    is_raw_ |=
        op.code == OpCode::address || op.code == OpCode::stride || (ir::is_indexed_access(op.code) && op.parameter < 0);
    orders_programs_ |= op.memory_order > unsafe::Order::relaxed;
  });
}

SpirvKernel Printer::print() {
  plan_shared_memory();
  print(program_.body);
  if (module_.device.cuts_loops && module_.has_loops()) check_loops();
  kernel_.threads = program_.threads;
  kernel_.code = module_.finish(program_.threads, function_.name);
  return std::move(kernel_);
}

void Printer::refuse_unless(bool is_offered, const Op& op, std::string_view need) const {
  if (!is_offered)
    fail_at(op.where, "kernel {} needs {}, which {} lacks", quote(function_.name), need, module_.device.name);
}

Values Printer::operands(const Op& op, int first) const {
  Values all;
  for (int index = first; index < count_of(op.operands); ++index) all.push_back(operand(op, index));
  return all;
}

void Printer::print(const gpu::thread::Block& block) {
  for (const Op& op : block) {
    if (op.code != Code::constant) module_.locate(op.where);
    for (const gpu::thread::Value result : op.results)
      refuse_unless(dtype(result) != DType::f64 || module_.device.has_f64, op, "f64");
    print(op);
  }
}

void Printer::print(const Op& op) {
  switch (op.code) {
    case Code::role: return print(op.blocks[0]);
    case Code::branch:
      return module_.when(
          operand(op, 0), [&] { print(op.blocks[0]); },
          op.blocks[1].empty() ? std::function<void()>() : [&] { print(op.blocks[1]); });
    case Code::loop: return print_loop(op);
    case Code::leave_if: return module_.leave_if(operand(op, 0));
    case Code::set: return Local{operand(op, 0)}.set(operand(op, 1));
    case Code::load:
    case Code::store:
    case Code::atomic:
    case Code::load_shared:
    case Code::store_shared:
    case Code::add_shared: return print_memory(op);
    case Code::barrier: return barrier();
    case Code::load_matrices: return print_matrix_load(op);
    case Code::mma: return print_mma(op);
    case Code::report_failure: return report_failure(op.index + 1, operand(op, 0), operand(op, 1));
    case Code::print: return print_line(op);
    case Code::inline_ptx:
      fail_at(op.where, "kernel {}: Vulkan cannot express inline PTX; use the cuda device, or the equivalent by itself",
              quote(function_.name));
    // These are hints, or order kernels that never overlap here.
    case Code::assume:
    case Code::prefetch:
    case Code::await_load:
    case Code::let_later_kernels_start:
    case Code::wait_for_earlier_kernels: return;
    default: {
      const Value result = result_of(op);
      values_[op.result()] = result;
    }
  }
}

Value Printer::result_of(const Op& op) {
  switch (op.code) {
    case Code::constant: return module_.constant(held_as(dtype(op.result())), op.bits);
    case Code::query: return query(op);
    case Code::compute: return computation(op);
    case Code::pack:
    case Code::extract:
    case Code::permute_bytes:
    case Code::narrow_pair: return packing(op);
    case Code::shuffle: return shuffle(spv::OpGroupNonUniformShuffle, operand(op, 0), operand(op, 1));
    case Code::shuffle_xor: return shuffle(spv::OpGroupNonUniformShuffleXor, operand(op, 0), module_.u32(op.index));
    case Code::vote:
      module_.need(spv::CapabilityGroupNonUniformVote);
      // What follows a vote is a branch or a loop that subgroups take apart from each other.
      if (module_.device.reconverges) {
        module_.need(spv::CapabilityShader, "SPV_KHR_subgroup_uniform_control_flow");
        module_.set_mode({spv::ExecutionModeSubgroupUniformControlFlowKHR});
      }
      return module_.compute(spv::OpGroupNonUniformAny, DType::boolean,
                             {module_.u32(spv::ScopeSubgroup).id, operand(op, 0).id});
    case Code::variable: return module_.local(held_as(dtype(op.result()))).pointer;
    case Code::get: return Local{operand(op, 0)}.get();
    case Code::barrier_any: return in_any_thread(operand(op, 0));
    default: bug("SPIR-V cannot spell {}", gpu::thread::name_of(op.code));
  }
}

void Printer::print_loop(const Op& op) {
  if (op.results.empty()) return module_.loop([&] { print(op.blocks[0]); }, op.count);
  const Local next = module_.local(operand(op, 0));
  module_.loop(
      [&] {
        const Value index = values_[op.result()] = next.get();
        module_.leave_if(operand(op, 1) <= index);
        print(op.blocks[0]);
        next.set(index + 1);
      },
      op.count);
}

Value Printer::computation(const Op& op) {
  const DType from = dtype(op.operands.back()), to = dtype(op.result());
  const Value a = operand(op, 0), b = values_[op.operands.back()];
  switch (op.arithmetic) {
    case OpCode::select: return select(a, operand(op, 1), b);
    case OpCode::cast: return op.is_exact && ir::is_integer(to) ? a.to(held_as(to)) : converted(a, from, to);
    case OpCode::bitcast: return from_bits(bits_of(a), to);
    case OpCode::fma:
      refuse_unless(module_.device.f32.is_fused || module_.device.has_f64, op, "either a fused multiply-add or f64");
      break;
    case OpCode::shift_right:
      if (op.is_exact) return a >> b;
      break;
    case OpCode::shift_left:
      if (op.is_exact) return from_bits(a << b, to);
      break;
    case OpCode::divide:
      if (op.is_exact) return a / b;
      break;
    case OpCode::remainder:
      if (op.is_exact) return a - a / b * b;
      break;
    default: break;
  }
  return computed(op.arithmetic, from, operands(op), op.is_approximate);
}

Value Printer::packing(const Op& op) {
  const DType to = dtype(op.result());
  if (op.code == Code::narrow_pair) return narrowed_pair(operand(op, 0), operand(op, 1), op.dtype);
  if (op.code == Code::permute_bytes) {
    Value word = module_.u32(0);
    for (int byte = 0; byte < 4; ++byte) {
      const Value selector = operand(op, 2) >> (4 * byte);
      word = word | ((select((selector & 4) == 0, operand(op, 0), operand(op, 1)) >> ((selector & 3) << 3)) & 0xff)
                        << (8 * byte);
    }
    return word;
  }
  const auto mask = static_cast<double>(UINT32_MAX >> (32 - op.count));
  if (op.code == Code::extract) {
    Value word = bits_of(operand(op, 0));
    if (word.width() == 64) word = halves_of(word).at(op.index * op.count / 32);
    return from_bits((word >> (op.index * op.count % 32)) & mask, to);
  }
  std::array words{module_.u32(0), module_.u32(0)};
  for (int index = 0; index < count_of(op.operands); ++index) {
    Value& word = words.at(index * op.count / 32);
    const Value field = bits_of(operand(op, index)) & mask;
    word = index * op.count % 32 == 0 ? field : word | field << (index * op.count % 32);
  }
  return from_bits(size_of(to) == 8 ? joined(words[0], words[1]) : words[0], to);
}

Value Printer::shuffle(spv::Op kind, Value value, Value lane) {
  module_.need(spv::CapabilityGroupNonUniformShuffle);
  if (value.dtype == DType::boolean) return shuffle(kind, bits_of(value), lane) != 0;
  if (value.width() == 32)
    return module_.compute(kind, value.dtype, {module_.u32(spv::ScopeSubgroup).id, value.id, lane.id});
  const auto [low, high] = halves_of(value);
  const Value first = shuffle(kind, low, lane);
  return joined(first, shuffle(kind, high, lane)).as(value.dtype);
}

Value Printer::query(const Op& op) {
  const DType type = dtype(op.result());
  const auto tensor = [&] { return specialization_.tensors[op.parameter]; };
  const auto given = [&](bool is_short) { return argument({op.query, op.parameter, op.index, is_short ? 1 : 2}); };
  constexpr int first_block = offsetof(FixedArguments, first_block) / 4;
  switch (op.query) {
    // Vulkan does not promise that subgroups take consecutive invocations.
    case Query::thread:
      return module_.built_in(spv::BuiltInSubgroupId) * module_.device.subgroup_size +
             module_.built_in(spv::BuiltInSubgroupLocalInvocationId);
    case Query::warp: return module_.built_in(spv::BuiltInSubgroupId);
    case Query::block:
      return module_.built_in(spv::BuiltInWorkgroupId) +
             (specialization_.is_small_grid ? argument_word(first_block) : module_.u32(0));
    case Query::first_program: return joined(argument_word(first_block), argument_word(first_block + 1)).as(type);
    case Query::blocks:
    case Query::grid_multiplier:
    case Query::grid_shift: return given(true).to(type);
    case Query::grid_extent:
    case Query::programs: return given(specialization_.is_small_grid).to(type);
    case Query::data:
      return is_raw_ ? given(false) : (given(false).as(DType::i64) << address_tag_bits >> address_tag_bits).as(type);
    case Query::extent: return given(tensor().is_small).to(type);
    case Query::stride: return given(tensor().is_small && !is_raw_).to(type);
    case Query::scalar: return from_bits(given(size_of(type) < 8), type);
    case Query::buffer: return module_.u32(program_.buffers[op.index].offset);
    default: bug("SPIR-V cannot spell query {}", static_cast<int>(op.query));
  }
}

Value Printer::argument_word(int word) {
  const int later = word - module_.device.push_constant_bytes / 4;
  if (later < 0) return module_.push_constant(word);
  return load({in_workspace(offsetof(Workspace, arguments) + 4 * later), false, Coherence::constant}, 4)[0];
}

Value Printer::argument(const Input& input) {
  if (!contains(kernel_.inputs, input)) kernel_.inputs.push_back(input);
  int word = fixed_words;
  for (auto earlier = kernel_.inputs.begin(); *earlier != input; ++earlier) word += earlier->words;
  const Value low = argument_word(word);
  return input.words == 1 ? low : joined(low, argument_word(word + 1));
}

Value Printer::in_workspace(std::size_t offset) {
  const Value low = module_.push_constant(0);
  return joined(low, module_.push_constant(1)) + static_cast<double>(offset);
}

void Printer::report_failure(std::uint32_t check, Value index, Value count) {
  const auto field = [&](std::size_t offset) { return Place{in_workspace(offsetof(Workspace, report) + offset)}; };
  const Value earlier =
      compare_exchange(field(offsetof(Report, check)), module_.u32(0), module_.u32(0), module_.u32(check));
  module_.when(earlier == 0, [&] {
    store(field(offsetof(Report, node)), 4, {argument_word(offsetof(FixedArguments, node) / 4)});
    for (const int which : {0, 1}) {
      const auto [low, high] = halves_of((which == 0 ? index : count).to(DType::i64));
      store(field(offsetof(Report, index) + 8 * which), 8, {low, high});
    }
  });
}

/// Ends the kernel with a loop of two turns, which is cut short if any earlier one was.
void Printer::check_loops() {
  kernel_.checks_loops = true;
  const Value turns = module_.hidden_zero() + 2;
  const Local next = module_.local(module_.u32(0));
  module_.loop(
      [&] {
        module_.leave_if(turns <= next.get());
        next.set(next.get() + 1);
      },
      1);
  module_.when(next.get() < turns, [&] { report_failure(cut_loop_check, turns, turns); });
}

void Printer::print_line(const Op& op) {
  constexpr int capacity = std::tuple_size_v<decltype(Workspace::lines)>;
  if (!contains(kernel_.formats, op.text)) kernel_.formats.push_back(op.text);
  const auto format = std::ranges::find(kernel_.formats, op.text) - kernel_.formats.begin();
  const Place count{in_workspace(offsetof(Workspace, report) + offsetof(Report, lines))};
  const Value line = atomic(spv::OpAtomicIAdd, count, module_.u32(0), module_.u32(1));
  module_.when(line < capacity, [&] {
    const Value start = in_workspace(offsetof(Workspace, lines)) + line.to(DType::u64) * sizeof(PrintedLine);
    store({start}, 8, {argument_word(offsetof(FixedArguments, node) / 4), module_.u32(format)});
    for (int index = 0; index < count_of(op.operands); ++index) {
      const Value value = operand(op, index);
      const auto [low, high] = halves_of(value.width() == 64 ? value : value.to(DType::i64));
      store({start + 8 * (index + 1)}, 8, {low, high});
    }
  });
}

}  // namespace tegula::detail::vulkan
