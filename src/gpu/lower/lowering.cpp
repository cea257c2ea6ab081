// Walks a role's operations, and lowers scalars, loops and branches.
#include "gpu/lower/lowering.hpp"

#include "ir/evaluate.hpp"
#include "ir/op_table.hpp"
#include "support/shapes.hpp"
#include "support/text.hpp"

namespace tegula::detail::gpu {

Lowering::Lowering(Kernel& whole_kernel, const Role& own_role, thread::Builder& builder,
                   std::span<const PipelineSpace> pipeline_spaces, int first_thread, int barrier)
    : kernel(whole_kernel),
      role(own_role),
      function(role.function),
      target(kernel.target),
      build(builder),
      uses(function),
      shared(function, kernel.buffers, kernel.pipelines),
      axes(function, kernel.specialization),
      spaces_(pipeline_spaces),
      barrier_(barrier),
      tiles_(function.types.size()) {
  // Only this role's threads come here, but other roles ask the same questions, so the answers are wrapped.
  const auto within_role = [&](thread::Query query, int first, int count) {
    const Expr own = build.bounded_query(query, DType::u32, 0, 1024 * kernel.program_blocks - 1) - first;
    if (count == 1) return build.u32(0);
    return !kernel.has_producers() ? build.bound(own, 0, count - 1)
                                   : build.bound(own & (next_power_of_two(count) - 1), 0, count - 1);
  };
  thread = within_role(thread::Query::thread, first_thread, role.threads);
  lane = thread % target.warp_size;
  warp = within_role(thread::Query::warp, first_thread / target.warp_size, divide_up(role.threads, target.warp_size));
  ir::walk(function.body, [&](const ir::Op& op) {
    if (is_mma(op) && note_of(op)->matmul.instruction == nullptr)
      multiplications_by_threads_ += layout(op.result()).register_count() * type(op.operands[0]).shape[-1];
  });
}

Expr Lowering::along(const Digits& digits, int axis, Expr number) const {
  Expr sum = build.u32(0);
  int place = 1;
  for (const Digit& digit : digits) {
    if (digit.axis == axis) sum = sum + number / place % digit.count * digit.stride;
    place *= digit.count;
  }
  return sum.to(DType::i32);
}

Expr Lowering::is_within(const Layout& layout, const Shape& shape, int index) const {
  Expr holds = build.truth(true);
  if (!layout.overhangs(shape)) return holds;
  const Shape own = position_of(layout.registers(), index, shape.rank());
  for (int axis = 0; axis < shape.rank(); ++axis)
    holds = holds & (thread_position(layout, axis) < shape[axis] - own[axis]);
  return holds;
}

Expr Lowering::is_owner(const Layout& layout) const {
  Expr holds = build.truth(true);
  int place = 1;
  for (const Digit& digit : layout.threads()) {
    if (digit.axis == Digit::no_axis) holds = holds & equal(thread / place % digit.count, 0);
    place *= digit.count;
  }
  return holds;
}

Expr Lowering::extent(int parameter, int axis) const {
  const bool is_small = kernel.specialization.tensors[parameter].is_small;
  return build.bounded_query(thread::Query::extent, DType::i64, is_small ? 1 : 0,
                             is_small ? small_limit : passes::max_tensor_size, parameter, axis);
}

std::vector<std::vector<int>> Lowering::vectors_of(const Layout& layout, int rank, int axis, int vector) {
  std::vector<std::vector<int>> vectors;
  for (int index = 0; index < layout.register_count(); ++index) {
    Shape place = position_of(layout.registers(), index, rank);
    if (vector > 1 && place[axis] % vector != 0) continue;
    vectors.push_back({index});
    for (int step = 1; step < vector; ++step) ++place[axis], vectors.back().push_back(layout.find(place).index);
  }
  return vectors;
}

int Lowering::first_equal(ir::Value value, int index) const {
  const std::array<int, max_rank>& constancy = axes.of(value).constancy;
  if (std::ranges::max(constancy) == 1) return index;
  Shape place = position_of(layout(value).registers(), index, type(value).shape.rank());
  for (int axis = 0; axis < place.rank(); ++axis)
    place[axis] -= place[axis] % std::min(constancy[axis], layout(value).run_along(axis));
  return layout(value).find(place).index;
}

void Lowering::lower_program() {
  if (kernel.specialization.can_fail())
    failed_ = build.variable(build.truth(false)), all_know_ = build.variable(build.truth(false));
  lower(function.body);
  build.where = function.where;
}

void Lowering::lower(const ir::Region& region) {
  for (const ir::Op& op : region.ops) {
    build.where = op.where;
    lower(op);
  }
}

void Lowering::lower(const ir::Op& op) {
  using Kind = Note::Kind;
  if (op.code == OpCode::extended) {
    const Note& note = *note_of(op);
    if (note.kind == Kind::convert) return lower_move(op);
    if (note.kind == Kind::accumulate) return lower_accumulate(op);
    if (note.kind == Kind::await) return lower_await(op);
    if (note.kind >= Kind::take_turn && note.kind <= Kind::resume) return lower_stagger(op);
    if (note.kind == Kind::wait_for_earlier_kernels) {
      // A kernel's first use of a tensor misses in the cache of its arguments, which costs 0.2 us. This takes the miss
      // early. It brings no data nearer than L2, so none goes stale. Later blocks find the cache warm.
      for (int index = 0; kernel.specialization.late_inputs != 0 && index < count_of(function.parameters); ++index) {
        if (!kernel.specialization.is_late(index) && !function.parameters[index].is_written()) continue;
        const Expr is_early = build.bounded_query(thread::Query::block, DType::u32, 0, INT32_MAX) < 256;
        build.add(Code::prefetch, {build.query(thread::Query::data, DType::u64, index), equal(thread, 0) & is_early});
      }
      return build.add(Code::wait_for_earlier_kernels);
    }
    if (note.kind != Kind::read && note.kind != Kind::write) return lower_pipeline_step(op);
    const ir::Type& tile = type(op.result());
    const Shape origin = filled_shape(tile.shape.rank(), 0);
    if (note.kind == Kind::read)
      return bind(op.result(), read(shared_tile(op.operands[0]), tile, layout(op.result()), origin));
    const SharedTile scratch = new_scratch(kernel.buffers[note.buffer]);
    scratch_of_[note.buffer] = scratch.access.buffer;
    write(scratch, tile, layout(op.operands[0]), origin, get(op.operands[0]));
    if (scratch.buffer.is_read_by_warpgroups) build.add(Code::fence_for_async);
    return;
  }
  if (op.results.size() == 1 && shared.find(op.result()) != nullptr) return;
  if (is(op, Kind::copy)) return kernel.buffers[note_of(op)->buffer].is_bulk ? lower_bulk_load(op) : lower_copy(op);
  if (ir::is_elementwise(op.code)) return lower_elementwise(op);
  if (ir::is_indexed_access(op.code)) return lower_indexed_access(op);
  if (ir::is_packing(op.code)) return lower_packing(op);
  if (op.check >= 0) return lower_check(op);
  switch (op.code) {
    case OpCode::iota: {
      const auto& [dtype, shape] = type(op.result());
      const Layout& own = layout(op.result());
      Exprs elements;
      for (int index = 0; index < own.register_count(); ++index)
        elements.push_back(
            (thread_position(own, op.axis) + position_of(own.registers(), index, shape.rank())[op.axis]).to(dtype));
      return bind(op.result(), elements);
    }
    case OpCode::load: return lower_load(op);
    case OpCode::store: return is(op, Kind::bulk_store) ? lower_bulk_store(op) : lower_store(op);
    case OpCode::reduce: return lower_reduce(op);
    case OpCode::scan: return lower_scan(op);
    case OpCode::sort: return lower_sort(op);
    case OpCode::bincount: return lower_bincount(op);
    case OpCode::take:
      return shared.find(op.operands[0]) != nullptr ? lower_take(op, shared_tile(op.operands[0])) : lower_move(op);
    case OpCode::mma: return lower_matmul(op);
    case OpCode::assume: return build.add(Code::assume, {scalar(op.operands[0])});
    case OpCode::print: return lower_print(op);
    case OpCode::loop: return lower_loop(op);
    case OpCode::branch: return lower_branch(op);
    default:
      return ir::info(op.code).family == ir::Family::source ? bind(op.result(), {lower_source(op)}) : lower_move(op);
  }
}

Expr Lowering::lower_source(const ir::Op& op) {
  using thread::Query;
  const DType dtype = type(op.result()).dtype;
  switch (op.code) {
    case OpCode::constant: return build.constant(dtype, op.bits);
    case OpCode::argument: return build.query(Query::scalar, dtype, op.parameter);
    case OpCode::program_id: return position[op.axis];
    case OpCode::grid_extent:
      return build.bounded_query(Query::grid_extent, DType::i64, 1,
                                 kernel.specialization.is_small_grid ? small_limit : passes::max_tensor_size, -1,
                                 op.axis);
    case OpCode::address: return build.query(Query::data, DType::u64, op.parameter);
    case OpCode::stride: return build.query(Query::stride, DType::u64, op.parameter, op.axis).to(DType::i64);
    case OpCode::extent: return extent(op.parameter, op.axis);
    default: break;
  }
  const ir::Parameter& tensor = function.parameters[op.parameter];
  Expr length = extent(op.parameter, op.axis);
  if (tensor.is_split_along(op.axis))
    length = clamp(length - position[op.axis] * tensor.piece[op.axis], 0, tensor.piece[op.axis]);
  return (length + (op.tile_extent - 1)) / op.tile_extent;
}

/// Across a loop or branch, an array of narrow elements would take a register for each. Beside matmuls, which want them
/// packed, that would also cost instructions.
Exprs Lowering::packed(ir::Value value, const Exprs& elements) const {
  const DType dtype = type(value).dtype;
  const bool packs = size_of(dtype) < 4 && dtype != DType::boolean && count_of(elements) * size_of(dtype) % 4 == 0;
  return packs ? build.to_words(elements) : elements;
}

Exprs Lowering::declare(ir::Value value, const Exprs& first) {
  Exprs variables;
  const Exprs zeros(layout(value).register_count(), build.constant(type(value).dtype, 0));
  for (const Expr word : packed(value, first.empty() ? zeros : first))
    variables.push_back(first.empty() ? build.add(build.op(Code::variable), word.dtype()) : build.variable(word));
  return variables;
}

void Lowering::assign(const std::vector<Exprs>& variables, std::span<const ir::Value> values) {
  for (std::size_t which = 0; which < variables.size(); ++which) {
    const Exprs words = packed(values[which], get(values[which]));
    for (std::size_t index = 0; index < words.size(); ++index) build.set(variables[which][index], words[index]);
  }
}

void Lowering::read_back(const std::vector<Exprs>& variables, std::span<const ir::Value> values) {
  for (std::size_t which = 0; which < variables.size(); ++which) {
    Exprs words;
    for (const Expr variable : variables[which]) words.push_back(build.get(variable));
    const int count = layout(values[which]).register_count();
    bind(values[which], count_of(words) == count ? words : build.from_words(words, type(values[which]).dtype, count));
  }
}

void Lowering::lower_loop(const ir::Op& op) {
  const ir::Region& body = op.regions[0];
  std::vector<Exprs> variables;
  for (int index = 0; index < count_of(op.results); ++index) {
    // If an accumulator's first values were made only where the loop is skipped, the assembler would take them for
    // changes to one that is in flight, and serialise all matmuls.
    const ir::Op* source = uses.defined_by(body.yields[index], OpCode::mma);
    const Exprs& first = get(op.operands[ir::loop_bound_count + index]);
    variables.push_back(declare(op.results[index], source != nullptr && note_of(*source)->matmul.is_asynchronous()
                                                       ? build.pinned(first)
                                                       : first));
  }
  // A wild bound should end in its bounds error, and not in 2^63 iterations. But a pipeline's two ends must keep in
  // step.
  const bool is_pipelined =
      holds_within(op, [](const ir::Op& inner) { return inner.extension && note_of(inner)->pipeline >= 0; });
  const bool may_leave = !is_pipelined && holds_within(op, is_scalar_check);
  const auto iteration = [&](Expr index) {
    bind(body.arguments[0], {index});
    read_back(variables, std::span(body.arguments).subspan(1));
    if (op.is_while) build.add(Code::leave_if, {(!scalar(body.arguments[1])) | has_failed()});
    if (may_leave && !op.is_while) build.add(Code::leave_if, {build.get(all_know_)});
    lower(body);
    build.where = op.where;
    assign(variables, body.yields);
  };
  const Expr begin = scalar(op.operands[0]), end = scalar(op.operands[1]), step = scalar(op.operands[2]);
  // Left to itself, the compiler of the printed code unrolls any loop whose count it knows, however long.
  const bool is_counted = begin.constant() && end.constant() && step.constant();
  const u64 count = is_counted ? ir::trip_count(static_cast<i64>(*begin.constant()), static_cast<i64>(*end.constant()),
                                                static_cast<i64>(*step.constant()))
                               : 0;
  const int unroll = holds_within(op, is_mma) || is_pipelined ? 1 : count > 16 ? 4 : 0;
  if (op.is_while && count == INT64_MAX && uses.users(body.arguments[0]).empty()) {
    thread::Op endless = build.op(Code::loop);
    endless.is_uniform = true;
    build.nest(std::move(endless), [&] { iteration(build.index(0)); });
  } else if (is(op, Note::Kind::unrolled)) {
    const bool is_short = build.range(begin).low >= INT32_MIN &&
                          std::max(build.range(begin).high, build.range(end).high) <= INT32_MAX &&
                          build.range(end).low >= INT32_MIN;
    const Expr last = end.to(is_short ? DType::i32 : DType::i64), next = build.variable(begin.to(last.dtype()));
    thread::Op twice = build.op(Code::loop);
    twice.is_uniform = true;
    twice.count = 1;
    build.nest(std::move(twice), [&] {
      for (int copy = 0; copy < 2; ++copy) {
        build.add(Code::leave_if, {last <= build.get(next)});
        const Expr index = build.bound(build.get(next), build.range(begin).low, build.range(end).high - 1);
        build.set(next, index + 1);
        iteration(index.to(DType::i64));
      }
    });
  } else if (step.is(1)) {
    build.loop(begin, end, unroll, iteration);
  } else {
    // Counting iterations cannot overflow, where stepping the index past the end could.
    const Expr rises = build.index(0) < step, from = build.select(rises, begin, end),
               to = build.select(rises, end, begin);
    const Expr size = build.select(rises, step, build.compute(OpCode::negate, {step})).to(DType::u64);
    const passes::Interval first = build.range(begin), last = build.range(end), steps = build.range(step);
    const bool is_short = steps.low > 0 && first.low >= INT32_MIN && std::max(last.high, steps.high) <= INT32_MAX;
    const DType word = is_short ? DType::u32 : DType::u64;
    const Expr distance = build.select(from < to, (to - from).to(word), build.constant(word, 0));
    build.loop(distance.like(0), build.compute(OpCode::ceil_divide, {distance, size.to(word)}), unroll,
               [&](Expr number) {
                 // A copy takes the bounds, since the sum itself may be a value that others share.
                 const Expr index = build.get(
                     build.variable((begin.to(word) + number * step.to(word)).to(is_short ? DType::i32 : DType::i64)));
                 iteration((steps.low > 0 ? build.bound(index, first.low, last.high - 1) : index).to(DType::i64));
               });
  }
  read_back(variables, op.results);
}

void Lowering::lower_branch(const ir::Op& op) {
  if (is(op, Note::Kind::later_program)) return lower_as_later_program(op);
  std::vector<Exprs> variables;
  for (const ir::Value result : op.results) variables.push_back(declare(result, {}));
  const auto arm = [&](int index) {
    return [&, index] {
      lower(op.regions[index]);
      assign(variables, op.regions[index].yields);
    };
  };
  if (!is(op, Note::Kind::shortcut)) {
    build.branch(scalar(op.operands[0]), true, arm(0), arm(1));
    return read_back(variables, op.results);
  }
  Expr is_chosen = build.truth(false);
  for (const ir::Value condition : op.operands) {
    for (const Expr element : get(condition)) is_chosen = is_chosen | element;
  }
  const int exchanges = exchanges_;
  thread::Block full = build.record(arm(0));
  // Warps that must meet cannot go their own ways.
  const bool must_meet = exchanges_ > exchanges;
  thread::Op choice = build.op(
      Code::branch, {must_meet ? build.truth(true) : build.add(build.op(Code::vote, {is_chosen}), DType::boolean)});
  choice.is_uniform = must_meet;
  choice.blocks.push_back(std::move(full));
  choice.blocks.push_back(must_meet ? thread::Block() : build.record(arm(1)));
  build.add(std::move(choice));
  read_back(variables, op.results);
}

}  // namespace tegula::detail::gpu
