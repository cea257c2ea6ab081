// Each program that shares a target has partial sums of its own. If it runs a band of the forward kernel's programs, it
// adds up theirs in registers, and there are that many times fewer.
#include <set>

#include "ir/op_table.hpp"
#include "passes/gradients/ownership.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::passes::gradients {
namespace {

class BandChooser {
 public:
  BandChooser(const Derivation& derivation, const Survey& survey) : grid_(survey.sweep.grid) {
    for (int target = 0; target < count_of(derivation.targets); ++target) {
      const Ownership ownership(survey, derivation.targets, target);
      if (ownership.shared_axes.empty() || ownership.needs_atomics != nullptr) continue;
      double bytes = size_of(derivation.targets[target].sum_type);
      for (const i64 extent : without_axis(ownership.partials, 0)) bytes *= static_cast<double>(extent);
      shared_.emplace_back(bytes, ownership.shared_axes);
    }
    i64 largest = 1;

    ir::walk(survey.function.body, [&](const Op& op) {
      for (const Value result : op.results)
        largest = std::max(largest, element_count(survey.function.type(result).shape));
    });
    // About as many programs as run at once.
    const i64 resident =
        derivation.multiprocessors * (has_matmul(survey.function) ? 1 : std::clamp<i64>(16384 / largest, 2, 16));
    const auto traffic = static_cast<double>(derivation.bytes);
    constexpr double spare_bytes = 16 << 20;
    for (;;) {
      const double bytes = bytes_with(bands);
      const i64 programs = element_count(grid_with(bands));
      // The fewer programs are left, the more the partial sums may cost.
      const double limit = programs > resident                     ? traffic / 64
                           : programs > derivation.multiprocessors ? traffic / 8
                                                                   : std::max(4 * traffic, spare_bytes);
      if (bytes <= limit) return;
      Shape best = bands;
      for (int axis = 0; axis < max_rank; ++axis) {
        const Shape longer = with_extent(bands, axis, 2 * bands[axis]);
        if (bytes_with(longer) < bytes_with(best)) best = longer;
      }
      bands = best;
    }
  }

  Shape bands = filled_shape(max_rank, 1);

 private:
  Shape grid_with(const Shape& lengths) const {
    Shape grid = grid_;
    for (int axis = 0; axis < max_rank; ++axis) grid[axis] = divide_up(grid[axis], lengths[axis]);
    return grid;
  }

  double bytes_with(const Shape& lengths) const {
    const Shape grid = grid_with(lengths);
    double total = 0;
    for (const auto& [bytes, axes] : shared_) {
      double copies = 1;
      for (const int axis : axes) copies *= static_cast<double>(grid[axis]);
      total += copies > 1 ? copies * bytes : 0;
    }
    return total;
  }

  Shape grid_;
  std::vector<std::pair<double, std::vector<int>>> shared_;  // the bytes of one copy, and the axes that multiply them
};

/// What is the same for the whole band, as the load of a weight, goes before the loop.
void form_band(Sweep& sweep, int axis, i64 length) {
  const Survey survey(sweep);
  ir::Function& function = sweep.function;
  const i64 count = std::exchange(sweep.grid[axis], divide_up(sweep.grid[axis], length));
  Writer write(function, function.where);
  const Value first = write.apply(OpCode::multiply, sweep.position(write, axis), length);
  const Value iterations =
      length >= count ? sweep.size(write, count)
      : count % length == 0
          ? write.index(length)
          : write.apply(OpCode::minimum, write.apply(OpCode::subtract, {sweep.size(write, count), first}), length);
  std::vector<Value> replacements(survey.function.types.size(), -1);
  Writer band(function, function.where);
  band.repeat(iterations, -1, [&](Writer& inside, Value index, Value) {
    const Value position = inside.apply(OpCode::add, {first, index});
    const auto is_position = [&](const Op& op) { return op.code == OpCode::program_id && op.axis == axis; };
    ir::walk(survey.function.body, [&](const Op& op) {
      if (is_position(op)) replacements[op.result()] = position;
    });
    std::set<Value> varying;
    for (const Op& op : survey.function.body.ops) {
      const bool varies = is_position(op) || !op.regions.empty() || ir::writes_memory(op.code) ||
                          std::ranges::any_of(op.operands, [&](Value own) { return varying.contains(own); });
      if (varies) varying.insert(op.results.begin(), op.results.end());
      (varies ? inside.ops : write.ops).push_back(op);
    }
    return -1;
  });
  std::ranges::move(band.ops, std::back_inserter(write.ops));
  function.body.ops = std::move(write.ops);
  ir::replace_uses(function.body, replacements);
  tidy(sweep);
}

}  // namespace

void form_bands(const Derivation& derivation, Sweep& sweep) {
  Shape bands = BandChooser(derivation, Survey(sweep)).bands;
  // The longest band goes innermost.
  while (element_count(bands) > 1) {
    const auto axis = static_cast<int>(std::ranges::max_element(bands) - bands.begin());
    form_band(sweep, axis, std::exchange(bands[axis], 1));
    lift_contributions(sweep, derivation.targets);
  }
}

}  // namespace tegula::detail::passes::gradients
