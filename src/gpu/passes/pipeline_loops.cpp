// Two ways for a loop to fetch ahead: copies for a later iteration, and loads into registers for the next.
#include "gpu/block/editor.hpp"
#include "gpu/passes/copies.hpp"
#include "gpu/passes/passes.hpp"
#include "ir/op_table.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::gpu {
namespace {

/// What a thread may hold of the next iteration's tiles.
constexpr i64 max_prefetched_bytes = 128;

bool is_producers_step(const ir::Op& op) {
  return is(op, Note::Kind::acquire) || is(op, Note::Kind::copy) || is(op, Note::Kind::commit);
}

bool is_plain_load(const ir::Op& op) { return (op.code == OpCode::load || op.code == OpCode::gather) && !op.extension; }

/// Calls `visit` on the operations of a loop's body, but not on those in inner loops.
template <class Visit>
void walk_own(const ir::Region& region, const Visit& visit) {
  for (const ir::Op& op : region.ops) {
    visit(op);
    for (const ir::Region& arm : op.regions) {
      if (op.code == OpCode::branch) walk_own(arm, visit);
    }
  }
}

/// Offers the loops that count up by a constant to `change`. Each costs a pass over the kernel.
void change_loops(ir::Function& function, const std::function<bool(const ir::Op&)>& is_candidate,
                  const std::function<void(ir::Op& loop, i64 step, Editor&)>& change) {
  constexpr std::size_t max_loops = 16;
  std::vector<ir::Value> indices;
  ir::walk(function.body, [&](const ir::Op& op) {
    if (op.code == OpCode::loop && !op.is_while && indices.size() < max_loops && is_candidate(op))
      indices.push_back(op.regions[0].arguments[0]);
  });
  for (const ir::Value index : indices) {
    ir::Op* loop = nullptr;
    ir::walk(function.body, [&](ir::Op& op) {
      if (op.code == OpCode::loop && op.regions[0].arguments[0] == index) loop = &op;
    });
    const auto step = static_cast<i64>(ir::Uses(function).constant(loop->operands[2]).value_or(0));
    if (step <= 0 || step > INT32_MAX) continue;
    Editor editor(function);
    change(*loop, step, editor);
    editor.commit();
  }
  if (!indices.empty()) passes::remove_dead_code(function);
}

/// Gives the loop one more carried value, and returns its argument. The caller adds the yield.
ir::Value carry(ir::Function& function, ir::Op& loop, ir::Value first) {
  const ir::Type type = function.type(first);
  loop.operands.push_back(first);
  loop.results.push_back(function.new_value(type));
  return loop.regions[0].arguments.emplace_back(function.new_value(type));
}

/// Whether the iteration that is `distance` further on is one of the loop's.
ir::Value is_within(ir::OpWriter& write, const ir::Op& loop, ir::Value index, i64 distance) {
  const ir::Value left = write.apply(OpCode::subtract, {loop.operands[1], index});
  return write.apply(OpCode::less, {write.constant(DType::i64, distance), left});
}

std::vector<ir::Value> add_branch(ir::Function& function, ir::OpWriter& write, ir::Value condition, ir::Region then,
                                  std::vector<ir::Value> otherwise) {
  ir::Op branch = write.op(OpCode::branch, {condition});
  for (const ir::Value value : otherwise) branch.results.push_back(function.new_value(write.type(value)));
  branch.regions = {std::move(then), {{}, {}, std::move(otherwise)}};
  return write.ops.emplace_back(std::move(branch)).results;
}

/// The copies of the first iterations go before the loop. Whatever they need that the loop carries, it now carries
/// twice.
void issue_copies_ahead(const Kernel& kernel, ir::Function& function, ir::Op& loop, i64 step, Editor& editor) {
  ir::Region& body = loop.regions[0];
  std::vector<const ir::Op*> steps;
  i64 distance = INT32_MAX;
  walk_own(body, [&](const ir::Op& op) {
    if (!is_producers_step(op)) return;
    const Pipeline& pipeline = kernel.pipelines[note_of(op)->pipeline];
    steps.push_back(&op);
    distance = std::min<i64>(distance, (pipeline.stages - (pipeline.feeds_warpgroups ? 2 : 1)) * step);
  });
  if (steps.empty() || distance <= 0) return;
  const passes::Slice slice = passes::backward_slice(function, [&](const ir::Op& op) { return contains(steps, &op); });
  const std::vector<ir::Value> prologue = first_iterations(function, editor.before(loop), loop, slice, distance);

  ir::OpWriter& write = editor.at_start(body, loop.where);
  Cloner cloner(function, slice);
  cloner.map(body.arguments[0], write.apply(OpCode::add, body.arguments[0], distance));
  std::vector<ir::Value> state, yields;
  for (int position = 0, carried = count_of(loop.results); position < carried; ++position) {
    if (!slice.has(loop.results[position])) continue;
    state.push_back(carry(function, loop, prologue[state.size()]));
    cloner.map(body.arguments[1 + position], state.back());
    yields.push_back(body.yields[position]);
  }
  ir::Region ahead{{}, cloner.clone_all(body), {}};
  for (const ir::Value value : yields) ahead.yields.push_back(cloner(value));
  const ir::Value exists = is_within(write, loop, body.arguments[0], distance);
  for (const ir::Value next : add_branch(function, write, exists, std::move(ahead), state)) body.yields.push_back(next);
  for (const ir::Op* op : steps) editor.erase(*op);
}

void load_ahead(Role& role, ir::Op& loop, i64 step, Editor& editor) {
  ir::Function& function = role.function;
  ir::Region& body = loop.regions[0];
  // For each value of the body, whether it can be had an iteration early, and whether it then differs.
  std::unordered_map<ir::Value, std::pair<bool, bool>> early{{body.arguments[0], {true, true}}};
  for (const ir::Value argument : std::span(body.arguments).subspan(1)) early[argument] = {false, true};
  std::vector<const ir::Op*> loads;
  i64 bytes = 0;
  for (const ir::Op& op : body.ops) {
    bool is_available = op.regions.empty() && !op.extension && can_run_ahead(function, op), varies = false;
    for (const ir::Value operand : op.operands) {
      if (const auto found = early.find(operand); found != early.end())
        is_available = is_available && found->second.first, varies = varies || found->second.second;
    }
    for (const ir::Value result : op.results) early[result] = {is_available, varies};
    if (!is_available || !varies || (op.code != OpCode::load && op.code != OpCode::gather) ||
        contains(body.yields, op.result()))
      continue;
    const ir::Type& type = function.type(op.result());
    // A vector is likely to be broadcast, and so held by many threads.
    const i64 share = long_axes(type.shape).rank() > 1 ? role.threads : 4;
    const i64 own = divide_up(element_count(type.shape), share) * size_of(type.dtype);
    if (bytes + own <= max_prefetched_bytes) bytes += own, loads.push_back(&op);
  }
  if (loads.empty()) return;
  const passes::Slice slice = passes::backward_slice(function, [&](const ir::Op& op) { return contains(loads, &op); });
  const auto loads_at = [&](ir::Value index) {
    Cloner cloner(function, slice);
    cloner.map(body.arguments[0], index);
    ir::Region region{{}, cloner.clone_all(body), {}};
    for (const ir::Op* load : loads) region.yields.push_back(cloner(load->result()));
    return region;
  };
  ir::OpWriter& before = editor.before(loop);
  std::vector<ir::Value> zeros;
  for (const ir::Op* load : loads) {
    const ir::Type type = function.type(load->result());
    zeros.push_back(before.constant(type.dtype, 0, type.shape));
  }
  const ir::Value runs = before.apply(OpCode::less, {loop.operands[0], loop.operands[1]});
  const std::vector<ir::Value> first = add_branch(function, before, runs, loads_at(loop.operands[0]), zeros);

  // The last iteration loads its own tiles again, since the proofs of bounds hold only for real ones.
  ir::OpWriter& write = editor.at_start(body, loop.where);
  const ir::Value index = body.arguments[0];
  const ir::Value exists = is_within(write, loop, index, step), ahead = write.apply(OpCode::add, index, step);
  ir::Region next = loads_at(write.apply(OpCode::select, {exists, ahead, index}));
  // The checks of these loads' indices have gone ahead with them.
  const ir::Uses uses(function);
  for (const ir::Op& op : body.ops) {
    const auto has_moved = [&](const ir::Op* user) { return contains(loads, user); };
    if (has_moved(&op) || (op.check >= 0 && !op.results.empty() && slice.has(op) &&
                           std::ranges::all_of(uses.users(op.result()), has_moved)))
      editor.erase(op);
  }
  std::ranges::move(next.ops, std::back_inserter(write.ops));
  for (std::size_t which = 0; which < loads.size(); ++which) {
    editor.replace(loads[which]->result(), carry(function, loop, first[which]));
    body.yields.push_back(next.yields[which]);
  }
}

}  // namespace

void pipeline_loops(Kernel& kernel) {
  if (kernel.has_producers()) return;
  ir::Function& function = kernel.main().function;
  change_loops(
      function, [](const ir::Op& loop) { return holds_within(loop, is_producers_step); },
      [&](ir::Op& loop, i64 step, Editor& editor) { issue_copies_ahead(kernel, function, loop, step, editor); });
}

void prefetch_into_registers(Kernel& kernel) {
  const auto is_candidate = [](const ir::Op& loop) {
    return std::ranges::any_of(loop.regions[0].ops, is_plain_load) &&
           holds_within(loop, [](const ir::Op& op) { return is_mma(op) || is(op, Note::Kind::copy); });
  };
  for (Role& role : kernel.roles) {
    // The second round finds the loads that steer those of the first.
    for (int round = 0; round < 2 && kernel.ambition == Ambition::overlapped; ++round)
      change_loops(role.function, is_candidate,
                   [&](ir::Op& loop, i64 step, Editor& editor) { load_ahead(role, loop, step, editor); });
  }
}

}  // namespace tegula::detail::gpu
