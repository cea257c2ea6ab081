// ptxas 13.0 joins two conversions of which only the low halves are used, and puts the result where their operands are
// defined. For an accumulator that a loop keeps in flight, that is before the wait for it. An addition after the wait
// is a definition that ptxas keeps in its place.
#include "gpu/thread/ir.hpp"
#include "ir/op_table.hpp"

namespace tegula::detail::gpu::thread {
namespace {

class Guard {
 public:
  explicit Guard(Program& program)
      : program_(program),
        definitions_(program.types.size()),
        assigned_(program.types.size()),
        is_used_whole_(program.types.size()),
        is_narrowed_(program.types.size()) {}

  void run() {
    walk(program_.body, [&](const Op& op) {
      for (const Value result : op.results) definitions_[result] = &op;
      if (op.code == Code::set) assigned_[op.operands[0]].push_back(op.operands[1]);
      if (!writes_memory(op.code) && op.code != Code::pin && op.code != Code::mma) return;
      for (const Value operand : op.operands) is_used_whole_[operand] = true;
    });
    walk(program_.body, [&](const Op& op) {
      const bool is_single = op.code == Code::compute && op.arithmetic == OpCode::cast;
      if (is_single ? ir::is_narrow(program_.types[op.result()])
                    : op.code == Code::narrow_pair && !is_used_whole_[op.result()])
        mark_sources(op.operands);
    });
    add_zeros(program_.body);
  }

 private:
  /// Whether a compiler may fold the operation away, or into the conversion.
  bool may_vanish(const Op& op) const {
    const auto is_constant = [&](Value value) { return definitions_[value]->code == Code::constant; };
    return op.code == Code::get || (op.code == Code::compute && !op.is_approximate &&
                                    (op.operands.size() == 1 || op.arithmetic == OpCode::select ||
                                     std::ranges::any_of(op.operands, is_constant)));
  }

  void mark_sources(std::vector<Value> pending) {
    while (!pending.empty()) {
      const Value value = pending.back();
      pending.pop_back();
      if (is_narrowed_[value]) continue;
      is_narrowed_[value] = true;
      const std::vector<Value>& sources =
          may_vanish(*definitions_[value]) ? definitions_[value]->operands : assigned_[value];
      pending.insert(pending.end(), sources.begin(), sources.end());
    }
  }

  Value new_float() {
    program_.types.push_back(DType::f32);
    return count_of(program_.types) - 1;
  }

  void add_zeros(Block& block) {
    Block guarded;
    for (Op& op : block) {
      for (Block& inner : op.blocks) add_zeros(inner);
      if (op.code != Code::pin || !is_narrowed_[op.result()] || program_.types[op.result()] != DType::f32) {
        guarded.push_back(std::move(op));
        continue;
      }
      Op zero, sum;
      zero.results = {new_float()};
      sum.code = Code::compute, sum.arithmetic = OpCode::add;
      sum.results = std::exchange(op.results, {new_float()});
      sum.operands = {op.result(), zero.result()};
      sum.where = zero.where = op.where;
      guarded.insert(guarded.end(), {std::move(op), zero, sum});
    }
    block = std::move(guarded);
  }

  Program& program_;
  std::vector<const Op*> definitions_;
  std::vector<std::vector<Value>> assigned_;  // to each variable
  std::vector<bool> is_used_whole_, is_narrowed_;
};

}  // namespace

void copy_narrowed_accumulators(Program& program) { Guard(program).run(); }

}  // namespace tegula::detail::gpu::thread
