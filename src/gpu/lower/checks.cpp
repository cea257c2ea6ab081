// Run-time checks and printing. After a failure the program carries on, so that every barrier completes.
#include "gpu/lower/lowering.hpp"
#include "support/text.hpp"

namespace tegula::detail::gpu {

void Lowering::report(int check, Expr fails, Expr index, Expr count, bool is_known_to_all) {
  build.branch(fails, false, [&] {
    thread::Op op = build.op(Code::report_failure, {index, count});
    op.index = check;
    build.add(std::move(op));
    build.set(failed_, build.truth(true));
    if (is_known_to_all) build.set(all_know_, build.truth(true));
  });
}

void Lowering::lower_check(const ir::Op& op) {
  if (op.code == OpCode::check) return report(op.check, !scalar(op.operands[0]), build.index(0), build.index(0), true);
  const Expr count = scalar(op.operands[1]);
  const auto is_in_range = [&](Expr index) {
    const auto [low, high] = build.range(index);
    const DType word =
        low >= INT32_MIN && high <= UINT32_MAX && build.range(count).high <= INT32_MAX ? DType::u32 : DType::u64;
    return low >= 0 && high <= INT32_MAX ? index < count : index.to(word) < count.to(word);
  };
  if (op.code == OpCode::check_index) {
    // A bad index becomes the count: that tile lies wholly outside, so all its elements are masked.
    const Expr index = scalar(op.operands[0]);
    report(op.check, !is_in_range(index), index, count, true);
    return bind(op.result(), {min(index.to(DType::u64), count.to(DType::u64)).to(DType::i64)});
  }
  // It remembers a bad element, so that the code to report it stands once and not for every register.
  Expr fails = build.truth(false);
  Exprs mask;
  std::vector<std::pair<Expr, Expr>> cases;
  for (int index = 0; index < layout(op.result()).register_count(); ++index) {
    const int first = first_equal(op.result(), index);
    const Expr element = get(op.operands[0])[first];
    const Expr is_on = get(op.operands[2])[first] & is_within(layout(op.result()), type(op.result()).shape, first);
    mask.push_back(is_on);
    const Expr is_bad = is_on & !is_in_range(element);
    if (std::ranges::any_of(cases, [&](const auto& other) { return other.first.value == is_bad.value; })) continue;
    cases.emplace_back(is_bad, element);
    fails = fails | is_bad;
  }
  build.branch(fails, false, [&] {
    Expr culprit = cases[0].second;
    for (const auto& [is_bad, element] : cases) culprit = build.select(is_bad, element, culprit);
    report(op.check, build.truth(true), culprit, count, false);
  });
  // The launch fails anyway, so a thread may drop its good elements too.
  for (Expr& is_on : mask) is_on = is_on & !fails;
  bind(op.result(), mask);
}

Expr Lowering::has_failed() {
  if (!kernel.specialization.can_fail()) return build.truth(false);
  if (!holds_within(function.body, [](const ir::Op& op) { return op.code == OpCode::check_elements; }))
    return build.get(failed_);
  // Only the thread that holds a bad element knows of it.
  thread::Op any = build.op(Code::barrier_any, {build.get(failed_)});
  any.index = barrier_;
  any.count = role.threads;
  return build.add(std::move(any), DType::boolean);
}

void Lowering::lower_print(const ir::Op& op) {
  const auto& [dtype, shape] = type(op.operands[0]);
  const Layout& own = layout(op.operands[0]);
  const auto repeated = [](int count, const std::string& item) { return join(std::vector(count, item), ", "); };
  std::string label;
  for (const char letter : op.text) label.append(letter == '%' ? 2 : 1, letter);
  const std::string pattern = text("({}) {}{} = {}\n", repeated(kernel.specialization.grid_rank, "%lld"), label,
                                   shape.rank() > 0 ? text("[{}]", repeated(shape.rank(), "%d")) : "",
                                   ir::is_float(dtype)    ? text("%.{}g", ir::printed_digits(dtype))
                                   : ir::is_signed(dtype) ? "%lld"
                                                          : "%llu");
  for (int index = 0; index < own.register_count(); ++index) {
    const int rank = shape.rank();
    const DType shown = ir::is_float(dtype) ? DType::f64 : ir::is_signed(dtype) ? DType::i64 : DType::u64;
    build.branch(is_owner(own) & is_within(own, shape, index), false, [&] {
      Exprs values(position.begin(), position.begin() + kernel.specialization.grid_rank);
      for (int axis = 0; axis < rank; ++axis)
        values.push_back(thread_position(own, axis) + position_of(own.registers(), index, rank)[axis]);
      values.push_back(get(op.operands[0])[index].to(shown));
      thread::Op line = build.op(Code::print, values);
      line.text = pattern;
      build.add(std::move(line));
    });
  }
}

}  // namespace tegula::detail::gpu
