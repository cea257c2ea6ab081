// Where a loop only accumulates a reduction, each thread keeps a partial result, and they meet once, after the loop.
#include "gpu/block/editor.hpp"
#include "gpu/passes/passes.hpp"
#include "ir/evaluate.hpp"

namespace tegula::detail::gpu {
namespace {

class Deferrer {
 public:
  explicit Deferrer(Role& role) : role_(role), function_(role.function), uses_(function_), editor_(function_) {}

  void run() {
    ir::walk(function_.body, [&](ir::Op& op) {
      for (int position = 0; op.code == OpCode::loop && position < count_of(op.results); ++position)
        defer(op, position);
    });
    editor_.commit();
  }

 private:
  /// The operations from a reduction to `value`, last first, if they only rename its elements and serve nothing else.
  std::vector<const ir::Op*> chain_to(ir::Value value, const ir::Region& body) const {
    std::vector<const ir::Op*> chain;
    for (const ir::Op* op = uses_.definition(value); op != nullptr; op = uses_.definition(value = op->operands[0])) {
      if (uses_.users(value).size() != 1 || &uses_.region(value) != &body) break;
      chain.push_back(op);
      if (op->code == OpCode::reduce && op->regions.empty()) return chain;
      if (op->code != OpCode::reshape && op->code != OpCode::permute && !is(*op, Note::Kind::convert)) break;
    }
    return {};
  }

  ir::Value laid_out(ir::Value value, const Layout& layout) {
    role_.layouts.resize(function_.types.size());
    role_.layouts[value] = layout;
    return value;
  }

  void defer(ir::Op& loop, int position) {
    ir::Region& body = loop.regions[0];
    const ir::Value carried = body.arguments[1 + position], yielded = body.yields[position];
    const ir::Op* update = uses_.definition(yielded);
    if (update == nullptr || update->operands.size() != 2 || uses_.users(yielded).size() != 1 ||
        uses_.users(carried) != std::vector{update})
      return;
    const std::vector<const ir::Op*> chain = chain_to(update->operands[update->operands[0] == carried ? 1 : 0], body);
    if (chain.empty() || chain.back()->combiner != update->code) return;
    const ir::Op& reduce = *chain.back();

    // The partial results form a tile with one element along the axis for each thread that shares a line.
    const Layout from = role_.layouts[reduce.operands[0]];
    ir::Type type = function_.type(reduce.result());
    Digits threads = from.threads();
    int parts = 1;
    for (Digit& digit : threads) {
      if (digit.axis == reduce.axis) digit.stride = std::exchange(parts, parts * digit.count);
    }
    if (parts == 1) return;
    const Layout partial(threads, from.renamed(names_within(type.shape)).registers());
    type.shape[reduce.axis] = parts;

    const bool adds_floats = update->code == OpCode::add && ir::is_float(type.dtype);
    ir::OpWriter& before = editor_.before(loop);
    const ir::Value nothing = before.constant(
        type.dtype, adds_floats ? ir::float_bits(type.dtype, -0.0) : ir::identity_of(update->code, type.dtype));
    laid_out(nothing, Layout({{Digit::no_axis, role_.threads}}, {}));
    const ir::Value first = std::exchange(loop.operands[ir::loop_bound_count + position],
                                          laid_out(before.broadcast(nothing, type.shape), partial));
    body.arguments[1 + position] = laid_out(function_.new_value(type), partial);
    const ir::Value result = std::exchange(loop.results[position], laid_out(function_.new_value(type), partial));
    ir::Op step =
        block_op(Note(Note::Kind::accumulate), {reduce.operands[0], body.arguments[1 + position]}, reduce.where);
    step.axis = reduce.axis, step.combiner = reduce.combiner;
    body.yields[position] = laid_out(editor_.before(reduce).append(std::move(step), type), partial);

    ir::OpWriter& after = editor_.after(loop);
    ir::Value total = loop.results[position];
    for (auto op = chain.rbegin(); op != chain.rend(); ++op) {
      after.ops.emplace_back(**op).operands[0] = std::exchange(total, (*op)->result());
      editor_.erase(**op);
    }
    after.ops.emplace_back(after.op(update->code, {first, total})).results = {result};
    editor_.erase(*update);
  }

  Role& role_;
  ir::Function& function_;
  ir::Uses uses_;
  Editor editor_;
};

}  // namespace

void defer_reductions(Kernel& kernel) { Deferrer(kernel.main()).run(); }

}  // namespace tegula::detail::gpu
