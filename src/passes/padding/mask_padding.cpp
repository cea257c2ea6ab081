#include "passes/padding/mask_padding.hpp"

#include "ir/op_table.hpp"
#include "passes/padding/analysis.hpp"
#include "passes/padding/rewrite.hpp"
#include "passes/pipeline.hpp"
#include "support/text.hpp"

namespace tegula::detail::passes {
namespace {

bool has_unstated_padding(const ir::Function& function) {
  bool found = false;
  ir::walk(function.body, [&](const ir::Op& op) {
    found = found || ((op.code == OpCode::load || op.code == OpCode::gather) && !op.is_padding_stated);
  });
  return found;
}

std::string_view describe_taker(const ir::Op& op) {
  if (op.code == OpCode::check_elements) return "scatter or atomic";
  if (op.code == OpCode::extended) return "rule's gradient";
  return op.code == OpCode::reduce ? "reduction" : ir::name_for_users(op.code);
}

std::string_view describe_doubt(const padding::Repair& repair) {
  if (repair.is_of_tail) return "the stencil has results past the tensor's end, which may or may not be meant to count";
  return repair.is_ambiguous ? "it stands beside elements of a longer tile, which may or may not be meant to count"
                             : "the compiler cannot tell which elements exist there";
}

}  // namespace

PaddingMasks::PaddingMasks(ir::Function function) : function_(std::move(function)), uses_(function_) {
  if (!has_unstated_padding(function_)) return;
  const padding::Analysis analysis(function_, uses_, nullptr);
  if (analysis.repairs.empty()) return;
  masked_ = padding::rewrite(function_, uses_, analysis);
  verify_after_passes(*masked_);
  for (const auto& [op, repairs] : analysis.repairs) {
    const auto is_known = [&](const padding::Repair& repair) { return analysis.masks[repair.mask].is_known; };
    if (!std::ranges::all_of(repairs, is_known)) beyond_repair_.push_back(op);
  }
  scalars_in_masks_ = scalars_in(backward_slice(function_, [&](const ir::Op& op) {
    return ir::is_comparison(op.code) && !function_.type(op.result()).is_scalar() &&
           ir::is_integer(function_.type(op.operands[0]).dtype);
  }));
}

PaddingMasks::Need PaddingMasks::need_of(LaunchSizes launch) const {
  if (!masked_) return {};
  // A launch's plan is kept for each value of the Scalars that it looked at, so they are the last resort.
  launch.known_scalars = 0;
  std::optional<padding::Analysis> analysis(std::in_place, function_, uses_, &launch);
  if (!analysis->repairs.empty() && scalars_in_masks_ != 0) {
    launch.known_scalars = scalars_in_masks_;
    analysis.emplace(function_, uses_, &launch);
  }
  ir::walk(function_.body, [&](const ir::Op& op) {
    if (!analysis->repairs.contains(&op)) return;
    for (const padding::Repair& repair : analysis->repairs.at(&op)) {
      if (!repair.is_ambiguous && analysis->masks[repair.mask].is_known && !contains(beyond_repair_, &op)) continue;
      fail_at(op.where,
              "cannot launch {}: with these sizes, padding from the load at {} may reach this {}, and {}; state a "
              "padding in that load, or choose the elements with tg::where and `valid`",
              quote(function_.name), describe(repair.load), describe_taker(op), describe_doubt(repair));
    }
  });
  return {!analysis->repairs.empty(), launch.known_scalars};
}

}  // namespace tegula::detail::passes
