#include "gpu/thread/ir.hpp"

#include "ir/op_table.hpp"
#include "support/text.hpp"

namespace tegula::detail::gpu::thread {
namespace {

void print_block(const Program& program, const Block& block, const std::string& indent, std::string& printed) {
  for (const Op& op : block) {
    printed +=
        indent + join(op.results, ", ", [&](Value value) { return text("%{}: {}", value, program.types[value]); });
    printed += text("{}{}", op.results.empty() ? "" : " = ",
                    op.code == Code::compute ? ir::info(op.arithmetic).name : name_of(op.code));
    printed += join(op.operands, ",", [](Value value) { return text(" %{}", value); });
    if (op.code == Code::constant) printed += " " + ir::describe_number(program.types[op.result()], op.bits);
    if (op.code == Code::query) printed += text(" {} @{}", static_cast<int>(op.query), op.parameter + 1);
    if (op.index != 0) printed += text(" index {}", op.index);
    if (op.count != 0) printed += text(" count {}", op.count);
    if (op.access.buffer >= 0) printed += text(" in buffer{}", op.access.buffer);
    printed += '\n';
    for (const Block& inner : op.blocks) {
      printed += indent + "{\n";
      print_block(program, inner, indent + "  ", printed);
      printed += indent + "}\n";
    }
  }
}

void check_scopes(const Block& block, std::vector<bool>& is_defined, std::string_view pass) {
  for (const Op& op : block) {
    for (const Value operand : op.operands) {
      if (operand < 0 || !is_defined.at(operand))
        bug("after the pass {}, {} uses a value that is not defined", pass, name_of(op.code));
    }
    for (const Value result : op.results) is_defined.at(result) = true;
    for (const Block& inner : op.blocks) check_scopes(inner, is_defined, pass);
  }
  for (const Op& op : block) {
    for (const Value result : op.results) is_defined[result] = false;
  }
}

class Sweeper {
 public:
  explicit Sweeper(const Program& program) : is_needed_(program.types.size()) {}

  /// Backwards, so that one pass finds all but what a loop carries. True if it found anything new.
  bool mark(const Block& block) {
    bool has_changed = false;
    for (auto op = block.rbegin(); op != block.rend(); ++op) {
      for (const Block& inner : op->blocks) has_changed |= mark(inner);
      if (!is_live(*op)) continue;
      for (const Value operand : op->operands) {
        has_changed = has_changed || (!is_needed_[operand] && op->code == Code::get);
        is_needed_[operand] = true;
      }
    }
    return has_changed;
  }

  void sweep(Block& block) const {
    std::erase_if(block, [&](const Op& op) { return !is_live(op); });
    for (Op& op : block) {
      if (op.code == Code::atomic && op.atomic < AtomicKind::exchange && op.memory_order == unsafe::Order::relaxed &&
          !gives_needed(op))
        op.results = {};
      for (Block& inner : op.blocks) sweep(inner);
    }
  }

 private:
  bool gives_needed(const Op& op) const {
    return std::ranges::any_of(op.results, [&](Value value) { return is_needed_[value]; });
  }
  bool is_live(const Op& op) const {
    if (op.code == Code::set) return is_needed_[op.operands[0]];
    if (op.code == Code::branch) {
      return std::ranges::any_of(op.blocks, [&](const Block& arm) {
        return std::ranges::any_of(arm, [&](const Op& inner) { return is_live(inner); });
      });
    }
    return (has_effect(op) && op.code != Code::variable) || gives_needed(op);
  }

  std::vector<bool> is_needed_;
};

}  // namespace

std::string_view name_of(Code code) {
  constexpr auto names = std::to_array<std::string_view>({"constant",
                                                          "query",
                                                          "compute",
                                                          "pack",
                                                          "extract",
                                                          "permute_bytes",
                                                          "and_or",
                                                          "narrow_pair",
                                                          "widen_pair",
                                                          "compute_pair",
                                                          "divide_group",
                                                          "inline_ptx",
                                                          "shuffle",
                                                          "shuffle_xor",
                                                          "vote",
                                                          "get",
                                                          "undefined",
                                                          "elect",
                                                          "load",
                                                          "load_shared",
                                                          "load_matrices",
                                                          "mma",
                                                          "variable",
                                                          "set",
                                                          "branch",
                                                          "loop",
                                                          "leave_if",
                                                          "role",
                                                          "assume",
                                                          "store",
                                                          "atomic",
                                                          "prefetch",
                                                          "await_load",
                                                          "store_shared",
                                                          "add_shared",
                                                          "store_matrices",
                                                          "use_shared",
                                                          "report_failure",
                                                          "print",
                                                          "barrier",
                                                          "barrier_any",
                                                          "turn_wait",
                                                          "turn_signal",
                                                          "warp_barrier",
                                                          "start_barrier",
                                                          "mbarrier_init",
                                                          "mbarrier_arrive",
                                                          "mbarrier_wait",
                                                          "fence_for_async",
                                                          "let_later_kernels_start",
                                                          "wait_for_earlier_kernels",
                                                          "set_registers",
                                                          "copy",
                                                          "copy_arrive",
                                                          "copy_wait",
                                                          "bulk_load",
                                                          "bulk_store",
                                                          "bulk_store_wait",
                                                          "prefetch_map",
                                                          "group_fence",
                                                          "group_mma",
                                                          "group_commit",
                                                          "group_wait",
                                                          "pin"});
  static_assert(names.size() == static_cast<std::size_t>(Code::pin) + 1);
  return names.at(static_cast<std::size_t>(code));
}

std::string print(const Program& program) {
  std::string printed = text("{} threads, {} bytes of shared memory\n", program.threads, program.shared_bytes);
  print_block(program, program.body, "", printed);
  return printed;
}

void verify(const Program& program, std::string_view pass) {
  std::vector<bool> is_defined(program.types.size());
  check_scopes(program.body, is_defined, pass);
}

void remove_dead_code(Program& program) {
  Sweeper sweeper(program);
  while (sweeper.mark(program.body)) {
  }
  sweeper.sweep(program.body);
}

}  // namespace tegula::detail::gpu::thread
