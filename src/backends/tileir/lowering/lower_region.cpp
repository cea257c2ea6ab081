// Sources, loops and branches, and the choice of each other operation's family.
#include <map>
#include <set>

#include "backends/tileir/lowering/lowering.hpp"
#include "ir/op_table.hpp"

namespace tegula::detail::tileir {
namespace {

/// The tokens and the failure that a loop or branch changes. They travel with its own values, and after them.
class Luggage {
 public:
  Luggage(Lowering& lowering, const ir::Op& op) : lowering_(lowering) {
    for (const ir::Region& region : op.regions) {
      ir::walk(region, [&](const ir::Op& inner) {
        if (const int chain = chain_of(lowering, inner); chain >= 0) chains_.insert(chain);
        can_fail_ = can_fail_ || lowering.remains(inner);
      });
    }
    for (const int chain : chains_) {
      if (op.code == OpCode::loop && are_iterations_apart(lowering, op, chain)) apart_[chain] = lowering.chains[chain];
    }
  }

  bool can_fail() const { return can_fail_; }

  Values pack(Values values) const {
    for (const Value* place : places()) values.push_back(*place);
    return values;
  }
  void unpack(const Values& values) const {
    const std::vector<Value*> all = places();
    for (std::size_t index = 0; index < all.size(); ++index) *all[index] = values[values.size() - all.size() + index];
  }

  /// Lowers a loop's body. Iterations that are apart each follow what came before the loop, and not each other.
  void lower_iteration(const ir::Region& body) const {
    const std::vector<Chain> earlier = lowering_.chains;
    for (const auto& [chain, before] : apart_) lowering_.chains[chain] = before;
    lower_region(lowering_, body);
    for (const auto& [chain, before] : apart_) {
      Chain& now = lowering_.chains[chain];
      now = {join_tokens(earlier[chain].written, now.written), join_tokens(earlier[chain].touched, now.touched)};
    }
  }

 private:
  std::vector<Value*> places() const {
    std::vector<Value*> all;
    for (const int chain : chains_)
      all.insert(all.end(), {&lowering_.chains[chain].written, &lowering_.chains[chain].touched});
    FirstFailure& failure = lowering_.failure;
    if (can_fail_) all.insert(all.end(), {&failure.check, &failure.index, &failure.count});
    return all;
  }

  Lowering& lowering_;
  std::set<int> chains_;
  std::map<int, Chain> apart_;
  bool can_fail_ = false;
};

void lower_branch(Lowering& lowering, const ir::Op& op) {
  const Luggage luggage(lowering, op);
  const Values before = luggage.pack({});
  const auto arm = [&](int index) {
    return [&, index] {
      luggage.unpack(before);
      lower_region(lowering, op.regions[index]);
      return luggage.pack(lowering.get(op.regions[index].yields));
    };
  };
  const Values results = lowering.build.branch(lowering.get(op.operands[0]), arm(0), arm(1));
  luggage.unpack(results);
  lowering.bind(op.results, results);
}

Value iterations_of(Value begin, Value end, Value step) {
  const Value rises = 0 < step;
  const Value runs = select(rises, begin < end, (step < 0) & (end < begin));
  const Value distance = select(rises, end - begin, begin - end).as_unsigned();
  const Value stride = maximum(select(rises, step, -step).as_unsigned(), 1);
  return select(runs, (distance - 1) / stride + 1, 0);
}

/// Whether the specialization keeps an index below `small_limit`.
bool is_small_index(const Lowering& lowering, ir::Value value) {
  const ir::Op* op = lowering.uses.definition(value);
  if (op == nullptr) return false;
  if (op->code == OpCode::constant) return static_cast<i64>(op->bits) < small_limit;
  if (op->code == OpCode::tile_count || op->code == OpCode::extent)
    return lowering.specialization.tensors[op->parameter].is_small;
  const auto is_a_small_source = [&](ir::Value operand) {
    return lowering.uses.defined_by(operand, OpCode::minimum) == nullptr && is_small_index(lowering, operand);
  };
  return op->code == OpCode::minimum && std::ranges::any_of(op->operands, is_a_small_source);
}

/// The iterations of a loop that never stops early, in 32 bits where they fit. No GPU will live to see the 2^62nd.
Value counted_iterations(const Lowering& lowering, const ir::Op& loop) {
  const Values bounds = lowering.get(std::span(loop.operands).first(ir::loop_bound_count));
  const bool is_plain = bounds[0].known() == 0 && bounds[2].known() == 1;
  const Value iterations = is_plain ? maximum(bounds[1], 0) : iterations_of(bounds[0], bounds[1], bounds[2]);
  if (is_plain && is_small_index(lowering, loop.operands[1])) return resize(iterations, Element::i32);
  return minimum(iterations.as_unsigned(), i64{1} << 62).with_sign(true);
}

void lower_loop(Lowering& lowering, const ir::Op& op) {
  Builder& build = lowering.build;
  const ir::Region& body = op.regions[0];
  const Luggage luggage(lowering, op);
  const Value begin = lowering.get(op.operands[0]), end = lowering.get(op.operands[1]);
  const Value step = lowering.get(op.operands[2]);
  const auto iteration = [&](Values values) {
    values[0] = begin + resize(values[0], Element::i64) * step;
    lowering.bind(body.arguments, values);
    luggage.unpack(values);
    luggage.lower_iteration(body);
    return luggage.pack(lowering.get(body.yields));
  };
  Values carried = luggage.pack(lowering.get(std::span(op.operands).subspan(ir::loop_bound_count)));
  if (!op.is_while && !luggage.can_fail()) {
    const Value iterations = counted_iterations(lowering, op);
    carried = build.count(Operand(0).like(iterations), iterations, 1, carried, iteration);
  } else {
    const Value iterations = iterations_of(begin, end, step);
    const auto is_done = [&](const Values& values) {
      luggage.unpack(values);
      Value done = is_equal(values[0], iterations);
      if (op.is_while) done = done | ~values[1];
      return lowering.specialization.can_fail() ? done | is_unequal(lowering.failure.check, 0) : done;
    };
    carried.insert(carried.begin(), build.index(0));
    carried = build.repeat_until(carried, is_done, [&](const Values& values) {
      Values next = iteration(values);
      next.insert(next.begin(), values[0] + 1);
      return next;
    });
    carried.erase(carried.begin());
  }
  luggage.unpack(carried);
  lowering.bind(op.results, carried);
}

Value lower_source(Lowering& lowering, const ir::Op& op) {
  using enum Input::Kind;
  const Type type = lowering.type(op.result());
  switch (op.code) {
    case OpCode::constant: return lowering.build.constant(type, op.bits);
    case OpCode::argument: return lowering.input(number, op.parameter);
    case OpCode::program_id: return lowering.position[op.axis];
    case OpCode::grid_extent: return lowering.wide_input(grid_extent, 0, op.axis);
    case OpCode::extent: return lowering.wide_input(extent, op.parameter, op.axis);
    case OpCode::stride: return lowering.input(stride, op.parameter, op.axis);
    case OpCode::address: return lowering.build.apply(Code::ptr_to_int, type, {lowering.input(address, op.parameter)});
    case OpCode::tile_count: {
      const bool is_output = lowering.function.parameters[op.parameter].kind == ParameterKind::out;
      const Value length = reach_of(lowering, op.parameter, is_output ? op.parameter : -1, op.axis).length;
      return op.tile_extent == 1 ? length : (length.as_unsigned() + (op.tile_extent - 1)) / op.tile_extent;
    }
    default: {
      const DType dtype = lowering.function.type(op.result()).dtype;
      return broadcast(convert(lowering, lowering.build.iota(type.shape, op.axis), DType::i32, dtype), type.shape);
    }
  }
}

void lower_operation(Lowering& lowering, const ir::Op& op) {
  switch (ir::info(op.code).family) {
    case ir::Family::source: return lowering.bind(op.result(), lower_source(lowering, op));
    case ir::Family::elementwise: return lowering.bind(op.result(), lower_elementwise(lowering, op));
    case ir::Family::tile:
      if (op.code == OpCode::reduce || op.code == OpCode::scan) return lower_combination(lowering, op);
      if (op.code == OpCode::mma_scaled) return lowering.bind(op.result(), lower_scaled_mma(lowering, op));
      if (ir::is_packing(op.code)) return lowering.bind(op.result(), lower_packing(lowering, op));
      return lowering.bind(op.result(),
                           op.code == OpCode::mma ? lower_mma(lowering, op) : lower_rearrangement(lowering, op));
    case ir::Family::memory:
      return ir::is_tile_access(op.code) ? lower_tile_access(lowering, op) : lower_indexed_access(lowering, op);
    case ir::Family::check: return lower_check(lowering, op);
    // Tile IR takes no assumption of a general form. The proofs have already used it.
    case ir::Family::statement: return op.code == OpCode::print ? lower_print(lowering, op) : void();
    case ir::Family::extension: bug("an extended operation has reached the lowering to Tile IR");
    case ir::Family::control: return op.code == OpCode::loop ? lower_loop(lowering, op) : lower_branch(lowering, op);
  }
}

}  // namespace

void lower_region(Lowering& lowering, const ir::Region& region) {
  for (const ir::Op& op : region.ops) {
    lowering.build.where = op.where;
    lower_operation(lowering, op);
  }
}

}  // namespace tegula::detail::tileir
