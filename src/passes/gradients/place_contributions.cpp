// Gives each target a parameter: a partition of itself or of its partial sums, or an Atomic. Each contribution then
// becomes a write to that, and the sweep a safe kernel.
#include "ir/op_table.hpp"
#include "passes/gradients/sum_partials.hpp"
#include "passes/pipeline.hpp"
#include "support/shapes.hpp"
#include "support/text.hpp"

namespace tegula::detail::passes::gradients {
namespace {

/// Drops the parameters and checks that nothing uses, and leaves the other checks to be placed again.
Plan::Step as_step(Sweep sweep, bool is_like_forward) {
  ir::Function& function = sweep.function;
  std::vector<int> numbers(function.parameters.size(), -1);
  ir::walk(function.body, [&](const Op& op) {
    if (op.parameter >= 0) numbers[op.parameter] = 0;
  });
  Plan::Step step{{}, sweep.grid, {}, is_like_forward};
  std::vector<ir::Parameter> parameters;
  for (int old = 0; old < count_of(numbers); ++old) {
    if (numbers[old] < 0) continue;
    numbers[old] = count_of(parameters);
    parameters.push_back(function.parameters[old]), step.sources.push_back(sweep.sources[old]);
  }
  if (count_of(parameters) > ir::max_parameters) {
    refuse(function, function.where,
           text("its backward pass needs {} parameters, but the limit is {}; ask for fewer gradients at a time",
                parameters.size(), ir::max_parameters));
  }
  std::vector<ir::Check> checks;
  ir::walk(function.body, [&](Op& op) {
    for (int* parameter : {&op.parameter, &op.piece_of}) *parameter = *parameter >= 0 ? numbers[*parameter] : -1;
    // The forward kernel's masks are already in place.
    op.is_padding_stated = op.code == OpCode::load || op.code == OpCode::gather;
    if (op.code == OpCode::mma) op.order = {};
    if (op.check < 0) return;
    const ir::Check& check = function.checks[std::exchange(op.check, count_of(checks))];
    checks.push_back({check.where, check.subject, check.kind});
  });
  function.parameters = std::move(parameters), function.checks = std::move(checks);
  verify_after_passes(function);
  step.function = std::move(function);
  while (step.grid.rank() > 1 && step.grid[-1] == 1) step.grid = without_axis(step.grid, step.grid.rank() - 1);
  return step;
}

/// The form in tiles of that extent, if it is always a whole number of them.
std::optional<Linear> in_tiles(Linear form, i64 extent) {
  bool divides = form.constant % extent == 0;
  form.constant /= extent;
  for (auto& term : form.terms) divides = divides && term.second % extent == 0, term.second /= extent;
  return divides ? std::optional(form) : std::nullopt;
}

class Placer {
 public:
  /// `is_covered` says for each target whether the sweep's tiles reach all of it.
  Placer(Derivation& derivation, Sweep& sweep, const std::vector<bool>& is_covered)
      : derivation_(derivation), sweep_(sweep), survey_(sweep) {
    for (int target = 0; target < count_of(derivation.targets); ++target) {
      Ownership ownership(survey_, derivation.targets, target);
      if (!ownership.sites.empty()) outputs_.emplace(target, Output{std::move(ownership)});
    }
    order_grid();
    for (auto& [target, output] : outputs_) add_parameter(derivation.targets[target], output, is_covered[target]);
  }

  void place() {
    if (outputs_.empty()) return;
    sweep_.function.body = edited(sweep_.function, survey_.function.body, [&](Writer& write, const Op& op) {
      if (const Site* site = survey_.site_of(op)) write_site(write, *site, outputs_.at(op.parameter));
      return ir::writes_memory(op.code) || (op.code == OpCode::load && write_as_tile_load(write, op));
    });
    tidy(sweep_);
    load_early(sweep_.function);
    ir::walk(sweep_.function.body, [&](Op& op) {
      if (op.code == OpCode::program_id)
        op.axis = static_cast<int>(std::ranges::find(order_, op.axis) - order_.begin());
    });
    sweep_.grid = filled_shape(max_rank, 1);
    for (int axis = 0; axis < count_of(order_); ++axis) sweep_.grid[axis] = programs_along(order_[axis]);
    derivation_.plan.steps.push_back(as_step(sweep_, true));
    for (Sweep& sum : sums_) derivation_.plan.steps.push_back(as_step(std::move(sum), false));
  }

 private:
  struct Output {
    Ownership ownership;
    int parameter = -1;
    std::vector<int> places{};  // of the target's axes among the parameter's
  };

  i64 programs_along(int grid_axis) const { return grid_axis < 0 ? 1 : survey_.sweep.grid[grid_axis]; }

  /// Axis i of every output lies along axis i of the grid. So the grid takes the order of the largest target's axes,
  /// with -1 for one that is not split, and the others are permuted to suit.
  void order_grid() {
    i64 most = -1;
    for (int axis = 0; axis < max_rank; ++axis) {
      if (programs_along(axis) > 1) order_.push_back(axis);
    }
    for (const auto& [target, output] : outputs_) {
      const i64 size = element_count(derivation_.targets[target].type.shape);
      if (output.ownership.needs_atomics != nullptr || size <= most) continue;
      most = size, order_ = output.ownership.shared_axes;
      for (const Window& window : output.ownership.windows) order_.push_back(window.grid_axis);
    }
    while (!order_.empty() && order_.back() < 0) order_.pop_back();
    const auto has_many_axes = [&](const auto& entry) { return count_of(axes_of(entry.second.ownership)) > max_rank; };
    if (count_of(order_) > max_rank || std::ranges::any_of(outputs_, has_many_axes)) std::erase(order_, -1);
  }

  /// For each axis of a partition, the target's axis, or -1 for one that the target lacks.
  std::vector<int> axes_of(const Ownership& ownership) const {
    std::vector<int> axes;
    const auto take_next = [&](int grid_axis) {
      for (int axis = 0; axis < count_of(ownership.windows); ++axis) {
        if (ownership.windows[axis].grid_axis == grid_axis && !contains(axes, axis)) return axis;
      }
      return -1;
    };
    for (const int grid_axis : order_) axes.push_back(take_next(grid_axis));
    while (take_next(-1) >= 0) axes.push_back(take_next(-1));
    return axes;
  }

  void add_parameter(const Target& target, Output& output, bool is_covered) {
    const Ownership& ownership = output.ownership;
    const Shape& shape = target.type.shape;
    const bool is_atomic = ownership.needs_atomics != nullptr;
    const bool is_direct = is_atomic ? target.type.dtype == target.sum_type : ownership.is_direct;
    const ir::Type type = is_direct ? target.type : ir::Type{target.sum_type, is_atomic ? shape : ownership.partials};
    Source source = is_direct ? target.source : derivation_.add_temporary(type);
    if (is_atomic || !is_covered || !ownership.writes_once()) derivation_.plan.zeroed.push_back(source);
    if (!is_direct) {
      const std::vector<Window> windows = is_atomic ? std::vector<Window>(shape.rank()) : ownership.windows;
      sums_.push_back(sum_partials(sweep_.function, target, windows, source, type));
    }
    explain(target, ownership, type);
    if (is_atomic) {
      output.parameter = sweep_.add_parameter({ParameterKind::atomic, type.dtype, shape.rank(), {}}, {}, source);
      return;
    }
    const std::vector<int> axes = axes_of(ownership);
    if (count_of(axes) > max_rank) {
      refuse(survey_.function, ownership.sites[0]->op->where,
             text("the partial sums of {} would need {} axes; join two axes of it, or of the grid", target.name,
                  axes.size()));
    }
    const int lead = type.shape.rank() - shape.rank();
    Argument argument;
    source.view.emplace();
    output.places.resize(shape.rank());
    i64 copies = 1;
    for (int place = 0; place < count_of(axes); ++place) {
      const i64 count = programs_along(place < count_of(order_) ? order_[place] : -1);
      Source::Axis along{count > 1 ? 0 : -1, 0, count, copies};
      i64 piece = 1;
      if (const int axis = axes[place]; axis >= 0) {
        const Window& window = ownership.windows[axis];
        const i64 first = is_direct ? window.first : 0;
        along = {lead + axis, first, std::min(type.shape[lead + axis] - first, count * window.extent), 1};
        piece = window.grid_axis >= 0 ? window.extent : whole;
        output.places[axis] = place;
      } else {
        copies *= count;
      }
      source.view->push_back(along);
      argument.tensor.shape.push_back(along.extent), argument.piece.push_back(piece);
    }
    output.parameter =
        sweep_.add_parameter({ParameterKind::out, type.dtype, count_of(axes), argument.piece}, argument, source);
  }

  void explain(const Target& target, const Ownership& ownership, const ir::Type& written) {
    if (const Site* site = ownership.needs_atomics) {
      return derivation_.remark(
          site->op->where, text("the gradient of {} is added atomically, since this index depends on data; its last "
                                "bits may differ from run to run",
                                target.name));
    }
    for (const Site* site : ownership.sites) {
      if (site->is_tile() || repeating_axes(survey_, *site).empty()) continue;
      derivation_.remark(site->op->where,
                         "this gather's indices may repeat, so its gradient is added in turns, which is slow; use "
                         "load_at, or load the indices from a tensor to have them added atomically");
    }
    const i64 bytes =
        element_count_within(written.shape, max_tensor_size / 8).value_or(max_tensor_size / 8) * size_of(written.dtype);
    if (ownership.is_direct || bytes <= derivation_.bytes / 4) return;
    derivation_.remark(ownership.sites[0]->op->where,
                       text("the gradient of {} goes through {} bytes of partial sums, since the tiles that are loaded "
                            "from it overlap",
                            target.name, bytes));
  }

  /// An access by tile index needs no mask if the tiles divide the tensor. Its checks must be sure to pass.
  static void index_by_tiles(Writer& write, Op& access, const Shape& tile, const std::vector<Linear>& indices) {
    access.addressing = Addressing::tile;
    access.operands.resize(access.operands.size() - indices.size());
    for (int axis = 0; axis < tile.rank(); ++axis) {
      const Value index = write.evaluate(indices[axis]);
      access.operands.push_back(
          write.check_index(index, write.query(OpCode::tile_count, access.parameter, axis, tile[axis])));
    }
  }

  /// `start` in tiles, if all of them begin inside every piece of the parameter.
  std::optional<std::vector<Linear>> tile_indices(int parameter, const Shape& tile, std::vector<Linear> start) const {
    const Argument& argument = sweep_.arguments[parameter];
    for (int axis = 0; axis < tile.rank(); ++axis) {
      i64 least = argument.tensor.shape[axis];
      if (sweep_.function.parameters[parameter].is_split_along(axis)) least = (least - 1) % argument.piece[axis] + 1;
      const Interval range = survey_.range_of(start[axis]);
      const auto index = in_tiles(start[axis], tile[axis]);
      if (!index || range.is_empty() || range.low < 0 || range.high >= least) return std::nullopt;
      start[axis] = *index;
    }
    return start;
  }

  bool write_as_tile_load(Writer& write, Op load) const {
    const Shape tile = write.type(load.result()).shape;
    std::vector<Linear> start;
    for (const Value operand : load.operands) start.push_back(survey_.form_of(operand));
    const auto indices = tile_indices(load.parameter, tile, start);
    if (!indices) return false;
    index_by_tiles(write, load, tile, *indices);
    write.ops.push_back(std::move(load));
    return true;
  }

  void write_site(Writer& write, const Site& site, const Output& output) const {
    const ir::Parameter& parameter = sweep_.function.parameters[output.parameter];
    const Value value = write.cast(site.value, parameter.dtype);
    if (parameter.kind == ParameterKind::atomic) return write_atomic(write, site, output.parameter, value);
    if (!site.is_tile()) return write_scatter(write, site, output, value);
    std::vector<Linear> start(parameter.rank);
    for (int axis = 0; axis < count_of(site.start); ++axis)
      start[output.places[axis]] = site.start[axis] - output.ownership.windows[axis].origin();
    Value tile = write.spread(value, output.places, parameter.rank);
    const ir::Type type = write.type(tile);
    Op access = write.op(OpCode::load, write.evaluate(start));
    access.parameter = access.piece_of = output.parameter;
    access.addressing = Addressing::element;
    if (const auto indices = tile_indices(output.parameter, type.shape, start))
      index_by_tiles(write, access, type.shape, *indices);
    if (!output.ownership.writes_once()) tile = write.apply(OpCode::add, {write.append(access, type), tile});
    access.code = OpCode::store;
    access.operands.insert(access.operands.begin(), tile);
    write.ops.push_back(std::move(access));
  }

  static void write_atomic(Writer& write, const Site& site, int parameter, Value value) {
    Value mask = site.is_tile() ? write.constant(DType::boolean, 1, site.shape) : site.op->operands[0];
    std::vector<Value> indices;
    for (int axis = 0; axis < count_of(site.start); ++axis) {
      if (!site.is_tile()) {
        indices.push_back(site.op->operands[1 + axis]);
        continue;
      }
      indices.push_back(write.evaluate(site.start[axis] + Linear::of(padding::coordinate(axis)), site.shape));
      mask = write.both(mask, write.is_below(indices.back(), write.query(OpCode::extent, parameter, axis)));
    }
    Op addition = write.indexed(OpCode::atomic, parameter, mask, indices);
    addition.operands.push_back(value);
    write.append(std::move(addition), write.type(value));
  }

  void write_scatter(Writer& write, const Site& site, const Output& output, Value value) const {
    std::vector<Value> operands(sweep_.function.parameters[output.parameter].rank,
                                write.zeros({DType::i64, site.shape}));
    for (int axis = 0; axis < count_of(site.start); ++axis) {
      const Value origin = write.evaluate(output.ownership.windows[axis].origin(), site.shape);
      operands[output.places[axis]] = write.apply(OpCode::subtract, {site.op->operands[1 + axis], origin});
    }
    operands.insert(operands.end(), {site.op->operands[0], value});
    add_in_turns(write, output.parameter, operands, repeating_axes(survey_, site));
  }

  /// `operands` are the indices, the mask and the value. Elements that may meet go in separate iterations.
  static void add_in_turns(Writer& write, int parameter, std::vector<Value> operands, std::vector<int> axes) {
    if (axes.empty()) {
      const std::vector<Value> indices(operands.begin(), operands.end() - 2);
      Op access = write.indexed(OpCode::gather, parameter, operands[indices.size()], indices);
      const Value old = write.append(access, write.type(operands.back()));
      access.code = OpCode::scatter;
      access.operands.push_back(write.apply(OpCode::add, {old, operands.back()}));
      return write.ops.push_back(std::move(access));
    }
    const int axis = axes.back();
    axes.pop_back();
    write.repeat(write.index(write.type(operands[0]).shape[axis]), -1, [&](Writer& inside, Value index, Value) {
      for (Value& operand : operands) operand = inside.checked_part(operand, axis, 1, index);
      add_in_turns(inside, parameter, operands, axes);
      return -1;
    });
  }

  Derivation& derivation_;
  Sweep& sweep_;
  const Survey survey_;
  std::map<int, Output> outputs_;  // by target
  std::vector<int> order_;
  std::vector<Sweep> sums_;
};

}  // namespace

void place_contributions(Derivation& derivation, Sweep sweep) {
  lift_contributions(sweep, derivation.targets);
  // Bands reach the same elements, but a short last one would hide that.
  std::vector<bool> is_covered;
  {
    const Survey survey(sweep);

    for (int target = 0; target < count_of(derivation.targets); ++target)
      is_covered.push_back(Ownership(survey, derivation.targets, target).do_tiles_cover);
  }
  form_bands(derivation, sweep);
  Placer(derivation, sweep, is_covered).place();
}

}  // namespace tegula::detail::passes::gradients
