// The reverse of loops, branches, accesses and hand-written rules.
#include "ir/derivatives.hpp"
#include "ir/op_table.hpp"
#include "passes/gradients/reverser.hpp"
#include "support/text.hpp"

namespace tegula::detail::passes::gradients {
namespace {

using Mark = ir::GradientMark::Kind;

bool share_a_loop(const Site& a, const Site& b) {
  return std::ranges::any_of(
      a.nest, [&](const Site::Enclosure& own) { return own.op->code == OpCode::loop && contains(b.nest, own); });
}

Op empty_loop(Writer& write, std::vector<Value> bounds) {
  Op loop = write.op(OpCode::loop, std::move(bounds));
  loop.regions.push_back({{write.function.new_value({DType::i64, {}})}, {}, {}});
  return loop;
}

}  // namespace

Reverser::Reverser(Sweep& sweep, const Request& request)
    : sweep_(sweep),
      request_(request),
      forward_(sweep),
      activity_(forward_.function, request.inputs()),
      meets_padding_(may_meet_padding()),
      primal_([this](Writer& write, const Op& op) { return copy_specially(write, op); }) {}

void Reverser::reverse() {
  refuse_overwrites();
  Scope scope{{sweep_.function, forward_.function.where}};
  copy_all(scope.write, forward_.function.body.ops);
  reverse_all(scope, forward_.function.body);
  sweep_.function.body.ops = std::move(scope.write.ops);
  for (int parameter = 0; parameter < count_of(request_.given); ++parameter) {
    DType& dtype = sweep_.function.parameters[parameter].dtype;
    dtype = request_.given[parameter].value_or(dtype);
  }
}

bool Reverser::is_differentiated(const Op& write) const {
  const Site* site = forward_.site_of(write);
  return site != nullptr && request_.given[write.parameter] && activity_.varies(site->value);
}

/// An output's gradient belongs only to the last write of each element.
void Reverser::refuse_overwrites() const {
  const auto adds = [](const Op& op) { return op.code == OpCode::atomic && op.atomic == AtomicKind::add; };
  for (const Site& site : forward_.sites) {
    if (!is_differentiated(*site.op)) continue;
    if (site.op->code == OpCode::scatter) {
      refuse(
          forward_.function, site.op->where,
          "where this scatter's indices repeat, any of its values may be kept; store a tile, or add to a tg::Atomic");
    }
    for (const Site* other : forward_.sites_of(site.op->parameter)) {
      if (site.op->code == OpCode::atomic) {
        if (adds(*other->op)) continue;
        refuse(
            forward_.function, other->op->where,
            "this is not an addition, and a tg::Atomic has a gradient only if all its updates are; write to a tg::Out");
      }
      if ((other < &site && !share_a_loop(site, *other)) || (other->is_tile() && !forward_.may_overlap(site, *other)))
        continue;
      refuse(forward_.function, site.op->where,
             text("what this stores may be overwritten {}; store each element once, at an index that follows the "
                  "loop's own, and choose between values with tg::where",
                  other == &site ? "in a later iteration" : "at " + describe(other->op->where)));
    }
  }
}

bool Reverser::may_meet_padding() const {
  bool found = false;
  ir::walk(forward_.function.body, [&](const Op& op) {
    if (ir::is_indexed_access(op.code)) {
      Value mask = op.operands[0];
      while (const Op* check = forward_.uses.defined_by(mask, OpCode::check_elements)) mask = check->operands[2];
      found = found || forward_.uses.constant(mask) != 1;
    }
    if (!ir::is_tile_access(op.code) || op.piece_of >= 0) return;
    const Shape& tile = forward_.function.type(ir::accessed_value(op)).shape;
    for (int axis = 0; axis < tile.rank(); ++axis) {
      const Interval start = forward_.range_of(forward_.form_of(ir::access_indices(op)[axis]));
      found = found || start.low < 0 || start.high + tile[axis] > sweep_.arguments[op.parameter].tensor.shape[axis];
    }
  });
  return found;
}

bool Reverser::copy_specially(Writer& write, const Op& op) {
  if (op.extension && !op.results.empty()) primal_.map(op.result(), primal_(op.operands[0]));
  if (op.code == OpCode::atomic) {
    // Its result is a read of an output, which is refused if anything needs it.
    Op read = write.op(OpCode::load, {});
    read.parameter = read.piece_of = op.parameter;
    primal_.map(op.result(), write.append(std::move(read), write.type(op.result())));
  }
  return op.extension || ir::writes_memory(op.code);
}

void Reverser::copy_all(Writer& write, std::span<const Op> ops) {
  for (const Op& op : ops) primal_.copy(write, op);
  if (count_of(write.function.types) > 20 * ir::max_operations)
    refuse(forward_.function, write.where, "its backward pass would be too large; nest fewer loops and branches");
}

ir::Type Reverser::adjoint_type(Value value) const {
  const auto& [dtype, shape] = forward_.function.type(value);
  return {widened(dtype), shape};
}

void Reverser::send(Scope& scope, Value to, Adjoint adjoint) const {
  if (!activity_.varies(to)) return;
  adjoint.value = scope.write.cast(adjoint.value, adjoint_type(to).dtype);
  const auto [entry, is_new] = scope.adjoints.emplace(to, adjoint);
  Adjoint& sum = entry->second;
  if (!is_new) sum = {scope.write.apply(OpCode::add, {sum.value, adjoint.value}), sum.has_unused && adjoint.has_unused};
}

void Reverser::reverse_all(Scope& scope, const ir::Region& region) {
  for (std::size_t count = region.ops.size(); count > 0; --count) {
    const Op& op = region.ops[count - 1];
    scope.write.where = op.where;
    if (ir::is_control(op.code) && has_gradient(scope, op)) {
      op.code == OpCode::loop ? reverse_loop(scope, op) : reverse_branch(scope, op);
    } else if (ir::is_marked(op, Mark::rule)) {
      const auto above = scope.adjoints.extract(ir::Rule(op).result);
      if (above) reverse_rule(scope, std::span(region.ops).first(count), above.mapped());
    }
    for (const Value result : op.results) {
      const auto above = scope.adjoints.extract(result);
      if (!above || ir::is_control(op.code)) continue;
      ir::info(op.code).family == ir::Family::memory ? reverse_read(scope, op, above.mapped())
                                                     : pull_back(scope, op, above.mapped());
    }
    if (is_differentiated(op)) reverse_write(scope, op);
  }
}

bool Reverser::has_gradient(const Scope& scope, const Op& control) const {
  bool found = std::ranges::any_of(control.results, [&](Value result) { return scope.adjoints.contains(result); });
  for (const ir::Region& region : control.regions)
    ir::walk(region, [&](const Op& op) { found = found || is_differentiated(op); });
  return found;
}

void Reverser::reverse_branch(Scope& scope, const Op& branch) {
  std::array arms{Scope{{sweep_.function, branch.where}}, Scope{{sweep_.function, branch.where}}};
  std::map<Value, Adjoint> reached;
  for (const int side : {0, 1}) {
    const ir::Region& region = branch.regions[side];
    copy_all(arms[side].write, region.ops);
    for (int position = 0; position < count_of(branch.results); ++position) {
      if (const auto above = scope.adjoints.find(branch.results[position]); above != scope.adjoints.end())
        send(arms[side], region.yields[position], above->second);
    }
    reverse_all(arms[side], region);
    reached.insert(arms[side].adjoints.begin(), arms[side].adjoints.end());
  }
  Op reversed = scope.write.op(OpCode::branch, {primal_(branch.operands[0])});
  reversed.regions.resize(2);
  for (auto& [value, adjoint] : reached) {
    // An accumulator's gradient passes through both arms as it is, which reverse_sum_loop must be able to see.
    if (arms[0].adjoints[value].value == arms[1].adjoints[value].value) continue;
    for (const int side : {0, 1}) {
      const Value own = arms[side].adjoints[value].value;
      reversed.regions[side].yields.push_back(own >= 0 ? own : arms[side].write.zeros(adjoint_type(value)));
    }
    adjoint = {reversed.results.emplace_back(sweep_.function.new_value(adjoint_type(value))), true};
  }
  for (const int side : {0, 1}) reversed.regions[side].ops = std::move(arms[side].write.ops);
  scope.write.ops.push_back(std::move(reversed));
  for (const auto& [value, adjoint] : reached) send(scope, value, adjoint);
}

/// Has the reversed loop add up what its body has sent to values from outside.
void Reverser::finish_loop(Scope& scope, Scope& body, const Op& loop, Op reversed) {
  scope.write.where = body.write.where = loop.where;
  std::vector<std::pair<Value, Value>> sums;
  for (const auto& [value, adjoint] : body.adjoints) {
    if (forward_.is_inside(value, loop)) continue;
    const Value sum = scope.write.add_carried(reversed, scope.write.zeros(adjoint_type(value)));
    reversed.regions[0].yields.push_back(body.write.apply(OpCode::add, {sum, adjoint.value}));
    sums.emplace_back(value, reversed.results.back());
  }
  reversed.regions[0].ops = std::move(body.write.ops);
  scope.write.ops.push_back(std::move(reversed));
  for (const auto& [value, sum] : sums) send(scope, value, {sum, true});
}

/// If the loop only adds to what it carries, those gradients are the same in every iteration, and the iterations can
/// keep their order. Otherwise it writes nothing, and returns false.
bool Reverser::reverse_sum_loop(Scope& scope, const Op& loop) {
  const ir::Region& region = loop.regions[0];
  const std::span operands(loop.operands);
  Op reversed = empty_loop(scope.write, primal_(operands.first(ir::loop_bound_count)));
  primal_.map(region.arguments[0], reversed.regions[0].arguments[0]);
  for (int position = 0; position < count_of(loop.results); ++position) {
    const Value first = primal_(operands[ir::loop_bound_count + position]);
    primal_.map(region.arguments[1 + position], scope.write.add_carried(reversed, first));
  }
  Scope body{{sweep_.function, loop.where}};
  copy_all(body.write, region.ops);
  reversed.regions[0].yields = primal_(region.yields);
  std::vector<Adjoint> above;
  for (const Value result : loop.results) {
    above.push_back(scope.adjoints.contains(result) ? scope.adjoints.at(result) : Adjoint());
    if (above.back().value >= 0) send(body, region.yields[above.size() - 1], above.back());
  }
  reverse_all(body, region);
  for (int position = 0; position < count_of(above); ++position) {
    if (body.adjoints[region.arguments[1 + position]].value != above[position].value) return false;
  }
  finish_loop(scope, body, loop, std::move(reversed));
  for (int position = 0; position < count_of(above); ++position) {
    if (above[position].value >= 0) send(scope, operands[ir::loop_bound_count + position], above[position]);
  }
  return true;
}

void Reverser::reverse_loop(Scope& scope, const Op& loop) {
  if (loop.is_while) {
    refuse(forward_.function, loop.where,
           "a gradient passes through this loop, which is a while_loop or has a break_if or return_if; use a tg::range "
           "with continue_if, or give the loop a rule with tg::custom_vjp");
  }
  if (reverse_sum_loop(scope, loop)) return;
  Writer& write = scope.write;
  const ir::Region& region = loop.regions[0];
  const Value begin = primal_(loop.operands[0]), end = primal_(loop.operands[1]), step = primal_(loop.operands[2]);
  const Value count = write.apply(OpCode::ceil_divide, {write.apply(OpCode::subtract, {end, begin}), step});
  const Value before = write.apply(OpCode::subtract, {begin, step});
  const Value distance = write.apply(OpCode::multiply, {write.apply(OpCode::maximum, count, 0), step});
  Op reversed =
      empty_loop(write, {write.apply(OpCode::add, {before, distance}), before, write.apply(OpCode::negate, {step})});

  // Unless a slope needs the values that the loop carries, this is dead code.
  Scope body{{sweep_.function, loop.where}};
  primal_.copy(body.write, loop);
  Op& replay = body.write.ops.back();
  replay.text = replay_label;
  ir::walk(replay.regions[0], [&](const Op& op) {
    if (op.check >= 0) sweep_.function.checks[op.check].place = ir::CheckPlace::proved;  // they must not keep it alive
  });
  primal_.map(region.arguments[0], replay.operands[1] = reversed.regions[0].arguments[0]);
  for (int position = 0; position < count_of(loop.results); ++position)
    primal_.map(region.arguments[1 + position], replay.results[position]);
  copy_all(body.write, region.ops);

  std::vector<int> varying;
  for (int position = 0; position < count_of(loop.results); ++position) {
    const Value result = loop.results[position];
    if (!activity_.varies(result) || !ir::is_float(write.type(result).dtype)) continue;
    const Value last =
        scope.adjoints.contains(result) ? scope.adjoints.at(result).value : write.zeros(adjoint_type(result));
    send(body, region.yields[position], {write.add_carried(reversed, last), true});
    varying.push_back(position);
  }
  reverse_all(body, region);
  for (const int position : varying) {
    const Value earlier = body.adjoints[region.arguments[1 + position]].value;
    reversed.regions[0].yields.push_back(earlier >= 0 ? earlier
                                                      : body.write.zeros(adjoint_type(loop.results[position])));
  }
  const std::vector<Value> firsts = reversed.results;
  finish_loop(scope, body, loop, std::move(reversed));
  for (int index = 0; index < count_of(varying); ++index)
    send(scope, loop.operands[ir::loop_bound_count + varying[index]], {firsts[index], true});
}

void Reverser::reverse_write(Scope& scope, const Op& op) {
  const Site& site = *forward_.site_of(op);
  const ir::Type type{request_.given[op.parameter].value(), site.shape};
  if (site.is_tile())
    return send(scope, site.value, {scope.write.load(op.parameter, type, primal_(access_indices(op)))});
  Op gather = scope.write.op(OpCode::gather, primal_(std::span(op.operands).first(op.operands.size() - 1)));
  gather.parameter = op.parameter;
  send(scope, site.value, {scope.write.append(std::move(gather), type), true});
}

void Reverser::reverse_read(Scope& scope, const Op& op, Adjoint above) const {
  const auto target = static_cast<int>(
      std::ranges::find_if(request_.wanted,
                           [&](const auto& own) { return (own.parameters >> op.parameter & 1) != 0; }) -
      request_.wanted.begin());
  if (target == count_of(request_.wanted)) {
    refuse(forward_.function, op.where,
           "this may read back from an output what the kernel has computed; keep that value in a tile, or compute it "
           "again");
  }
  if (op.code == OpCode::load) return scope.write.contribute(target, above.value, primal_(op.operands));
  Op& addition = scope.write.ops.emplace_back(scope.write.op(OpCode::atomic, primal_(op.operands)));
  addition.operands.push_back(above.value);
  addition.parameter = target;
}

/// `ops` are those of the rule's region, up to its mark.
void Reverser::reverse_rule(Scope& scope, std::span<const Op> ops, Adjoint above) {
  Writer& write = scope.write;
  const ir::Rule rule(ops.back());
  if (activity_.varies_directly(rule.computed)) {
    refuse(forward_.function, ops.back().where,
           "the function of this custom_vjp captures a value that needs a gradient, and its rule gives none; pass that "
           "value as an argument, or through tg::stop_gradient");
  }
  const auto seed = std::ranges::find(ops, forward_.uses.definition(rule.seed), [](const Op& op) { return &op; });
  if (seed == ops.end()) refuse(forward_.function, ops.back().where, "a rule may not jump; choose with tg::where");
  primal_.map(rule.seed, write.cast(above.value, write.type(rule.seed).dtype));
  copy_all(write, std::span(seed + 1, ops.end()));
  for (int index = 0; index < count_of(rule.arguments); ++index) {
    const Value own = primal_(rule.gradients[index]);
    Value gradient = primal_(rule.masked_gradients[index]);
    // A store to an element that exists can give a gradient to one that does not.
    if (gradient != own && write.type(own).shape == write.type(above.value).shape)
      gradient = write.apply(OpCode::select, {write.apply(OpCode::equal, above.value, 0), gradient, own});
    send(scope, rule.arguments[index], {gradient, true});
  }
}

void reverse(Sweep& sweep, const Request& request) { Reverser(sweep, request).reverse(); }

}  // namespace tegula::detail::passes::gradients
