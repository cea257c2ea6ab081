// The slope of `top = maximum(top, x)` needs each iteration's `top`, which would take quadratic time to recompute. So
// the loop notes which iteration gave the last `top`, and a second loop picks that term out by a plain sum. To compare
// the terms with `top` there would not do, since two copies of a computation may be rounded differently.
#include "ir/op_table.hpp"
#include "passes/gradients/sweep.hpp"

namespace tegula::detail::passes::gradients {
namespace {

/// The minimum or maximum that updates a value which the loop carries, if nothing else in the loop reads that.
const Op* find_update(const ir::Function& function, const ir::Uses& uses, const Op& loop, int position) {
  const Value old = loop.regions[0].arguments[1 + position], next = loop.regions[0].yields[position];
  const Op* update = uses.definition(next);
  const bool is_alone = uses.users(old) == std::vector{update} && uses.users(next).size() == 1;
  const bool is_extreme = is_alone && (update->code == OpCode::minimum || update->code == OpCode::maximum);
  return is_extreme && ir::is_float(function.type(old).dtype) ? update : nullptr;
}

Value term_of(const Op& loop, int position, const Op& update) {
  return update.operands[update.operands[0] == loop.regions[0].arguments[1 + position] ? 1 : 0];
}

/// Has the loop also carry, for each element, the index of the iteration that last changed it. That starts as the
/// loop's end, which no iteration has.
Value note_winners(Writer& write, Op& loop, int position, const Op& update) {
  ir::Region& body = loop.regions[0];
  const Value old = body.arguments[1 + position], term = term_of(loop, position, update);
  const Shape shape = write.type(old).shape;
  const Value earlier = write.add_carried(loop, write.broadcast(loop.operands[1], shape));
  Writer inside(write.function, update.where);
  const bool is_maximum = update.code == OpCode::maximum;
  const Value holds = inside.apply(OpCode::less_equal, {is_maximum ? term : old, is_maximum ? old : term});
  const Value stays = inside.apply(OpCode::bit_or, {holds, inside.apply(OpCode::not_equal, {old, old})});
  body.yields.push_back(inside.apply(OpCode::select, {stays, earlier, inside.broadcast(body.arguments[0], shape)}));
  std::ranges::move(inside.ops, std::back_inserter(body.ops));
  return loop.results.back();
}

/// A copy of the loop, without its writes, adds up the winners' terms.
Value sum_of_winners(Writer& write, const Op& loop, int position, const Op& update, Value winners) {
  const auto if_winner = [&](Writer& own, Value index, Value term) {
    return own.masked(own.apply(OpCode::equal, {winners, own.broadcast(index, own.type(winners).shape)}), term);
  };
  const Value first = if_winner(write, loop.operands[1], loop.operands[ir::loop_bound_count + position]);
  const std::vector<Value>& arguments = loop.regions[0].arguments;
  Copier copier([&](Writer& inside, const Op& op) {
    if (&op != &update) return ir::writes_memory(op.code);
    const Value term = if_winner(inside, copier(arguments[0]), copier(term_of(loop, position, update)));
    copier.map(op.result(), inside.apply(OpCode::add, {copier(arguments[1 + position]), term}));
    return true;
  });
  copier.copy(write, loop);
  write.ops.back().operands[ir::loop_bound_count + position] = first;
  return copier(loop.results[position]);
}

}  // namespace

void locate_extremes(ir::Function& function) {
  const ir::Function before = function;
  const ir::Uses uses(before);
  function.body = edited(function, before.body, [&](Writer& write, const Op& loop) {
    if (loop.code != OpCode::loop || loop.is_while) return false;
    bool has_atomics = false;  // whose results a copy would lack
    ir::walk(loop.regions[0], [&](const Op& op) { has_atomics = has_atomics || op.code == OpCode::atomic; });
    Op noting = loop;
    std::vector<std::tuple<int, const Op*, Value, Value>> found;
    for (int position = 0; !has_atomics && position < count_of(loop.results); ++position) {
      const Op* update = find_update(before, uses, loop, position);
      if (update == nullptr) continue;
      const Value extreme = noting.results[position] = function.new_value(before.type(loop.results[position]));
      found.emplace_back(position, update, extreme, note_winners(write, noting, position, *update));
    }
    if (found.empty()) return false;
    write.ops.push_back(std::move(noting));
    for (const auto& [position, update, extreme, winners] : found)
      write.stop(loop.results[position], {extreme, sum_of_winners(write, loop, position, *update, winners)});
    return true;
  });
}

}  // namespace tegula::detail::passes::gradients
