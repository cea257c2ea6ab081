// A contribution that meets no other is a plain store. Any others are added in memory, which takes zeros first, a wider
// type, and more traffic. So these passes add up in registers all that they can.
#include "ir/op_table.hpp"
#include "passes/gradients/ownership.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::passes::gradients {
namespace {

class Lifter {
 public:
  Lifter(Sweep& sweep, const std::vector<Target>& targets)
      : function_(sweep.function), survey_(sweep), targets_(targets) {}

  void lift() {
    std::vector<Pending> none;
    function_.body = lifted(survey_.function.body, nullptr, none);
  }

 private:
  struct Pending {
    const Site* site;
    Value value;
    std::size_t position = 0;  // among the region's operations, after the last that adds to it
  };

  bool misses_target(const Site& site) const {
    const Shape& shape = targets_[site.op->parameter].type.shape;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const Interval start = survey_.rest_from(survey_.estimate(site.start[axis], site.shape), {});
      if (shape[axis] == 0 || start.low >= shape[axis] || start.high + site.length(axis) <= 0) return true;
    }
    return false;
  }

  static void add(Writer& write, std::vector<Pending>& pending, const Site& site, Value value) {
    const auto same = std::ranges::find_if(pending, [&](const Pending& old) {
      return old.site->op->parameter == site.op->parameter && old.site->shape == site.shape &&
             old.site->start == site.start;
    });
    if (same != pending.end()) value = write.apply(OpCode::add, {same->value, value}), pending.erase(same);
    pending.push_back({&site, value, write.ops.size()});
  }

  /// Gives the loop or branch a result for each contribution that leaves it.
  void lift_from(Writer& write, const Op& control, std::vector<Pending>& pending) {
    Op op = control;
    std::vector<Pending> leaving;
    std::vector<int> sides;
    for (int side = 0; side < count_of(op.regions); ++side) {
      op.regions[side] = lifted(control.regions[side], &control, leaving);
      sides.resize(leaving.size(), side);
    }
    for (int index = 0; index < count_of(leaving); ++index) {
      Value& value = leaving[index].value;
      const ir::Type type = write.type(value);
      const Value zeros = write.zeros(type);
      ir::Region& region = op.regions[sides[index]];
      if (op.code == OpCode::loop) {
        Writer inside(function_, op.where);
        value = inside.apply(OpCode::add, {write.add_carried(op, zeros), value});
        region.ops.push_back(std::move(inside.ops[0]));
      } else {
        op.regions[1 - sides[index]].yields.push_back(zeros);
        op.results.push_back(function_.new_value(type));
      }
      region.yields.push_back(value);
      value = op.results.back();
    }
    write.ops.push_back(std::move(op));
    for (const Pending& own : leaving) add(write, pending, *own.site, own.value);
  }

  ir::Region lifted(const ir::Region& region, const Op* owner, std::vector<Pending>& leaving) {
    Writer write(function_, {});
    std::vector<Pending> pending;
    for (const Op& op : region.ops) {
      write.where = op.where;
      const Site* site = survey_.site_of(op);
      if (ir::writes_memory(op.code) && (site == nullptr || misses_target(*site))) continue;
      if (ir::is_control(op.code)) {
        lift_from(write, op, pending);
      } else if (site != nullptr && site->is_tile()) {
        add(write, pending, *site, site->value);
      } else {
        write.ops.push_back(op);
      }
    }
    for (auto own = pending.rbegin(); own != pending.rend(); ++own) {
      const auto moves = [&](const Linear& start) { return survey_.is_inside(start, *owner); };
      if (owner != nullptr && std::ranges::none_of(own->site->start, moves)) {
        leaving.push_back(*own);
        continue;
      }
      Writer last(function_, own->site->op->where);
      last.contribute(own->site->op->parameter, own->value, last.evaluate(own->site->start));
      write.ops.insert(write.ops.begin() + static_cast<i64>(own->position), last.ops.begin(), last.ops.end());
    }
    return {region.arguments, std::move(write.ops), region.yields};
  }

  ir::Function& function_;
  const Survey survey_;
  const std::vector<Target>& targets_;
};

/// Drops one contribution, and has another add what `compute` writes just before it.
void move_into(Sweep& sweep, const Survey& survey, const Site& from, const Site& to,
               const std::function<Value(Writer&)>& compute) {
  sweep.function.body = edited(sweep.function, survey.function.body, [&](Writer& write, const Op& op) {
    if (&op != to.op) return &op == from.op;
    const Value sum = write.apply(OpCode::add, {to.value, compute(write)});
    write.ops.emplace_back(op).operands[0] = sum;
    return true;
  });
  tidy(sweep);
}

/// If two loops go through the same tiles, as two passes over a long row do, the later computes both contributions.
bool join_two_loops(Sweep& sweep) {
  const Survey survey(sweep);
  const auto are_equal = [&](Value a, Value b) {
    return a == b || (survey.exact(a) && survey.exact(a) == survey.exact(b));
  };
  for (const Site& early : survey.sites) {
    for (const Site* late : survey.sites_of(early.op->parameter)) {
      if (late <= &early || !early.is_tile() || !late->is_tile() || early.shape != late->shape || early.nest.empty() ||
          early.nest.size() != late->nest.size() ||
          !std::equal(early.nest.begin(), early.nest.end() - 1, late->nest.begin()))
        continue;
      const Op &first = *early.nest.back().op, &second = *late->nest.back().op;
      if (&first == &second || first.code != OpCode::loop || second.code != OpCode::loop ||
          !std::equal(first.operands.begin(), first.operands.begin() + ir::loop_bound_count, second.operands.begin(),
                      are_equal))
        continue;
      const Value index = first.regions[0].arguments[0];
      Copier copier;
      copier.map(index, second.regions[0].arguments[0]);
      if (!std::ranges::equal(early.start, late->start, {}, [&](const Linear& start) { return copier(start); }))
        continue;
      const auto recipe = survey.recipe_for(
          {early.value}, [&](Value value) { return value == index || !survey.is_inside(value, first); });
      if (!recipe) continue;
      move_into(sweep, survey, early, *late, [&](Writer& write) {
        follow_recipe(write, copier, *recipe);
        return copier(early.value);
      });
      return true;
    }
  }
  return false;
}

/// For each axis of a gather, the axis of `tile` that it runs along from end to end. All its long axes must have one.
std::optional<std::vector<int>> places_in(const Site& gather, const Site& tile) {
  std::vector<int> places(gather.shape.rank(), -1);
  for (int own = 0; own < gather.shape.rank(); ++own) {
    for (int axis = 0; axis < tile.shape.rank(); ++axis) {
      if (tile.shape[axis] == gather.shape[own] &&
          gather.start[axis] == tile.start[axis] + Linear::of(padding::coordinate(own)))
        places[own] = axis;
    }
    if (gather.shape[own] > 1 && places[own] < 0) return std::nullopt;
  }
  return places;
}

/// A gather of one element from each row, as of a label's logit, joins the tiles that go through those rows.
bool join_a_gather(Sweep& sweep, const std::vector<Target>& targets) {
  const Survey survey(sweep);
  for (const Site& gather : survey.sites) {
    if (gather.is_tile() || !gather.nest.empty()) continue;
    const Ownership ownership(survey, targets, gather.op->parameter);
    if (!ownership.do_tiles_cover || std::ranges::count_if(ownership.sites, &Site::is_tile) != 1) continue;
    const Site& tile = **std::ranges::find_if(ownership.sites, &Site::is_tile);
    const auto places = places_in(gather, tile);
    const int order = survey.order_of(tile.nest.empty() ? *tile.op : *tile.nest[0].op);
    const auto recipe = survey.recipe_for(
        gather.op->operands, [&](Value value) { return survey.order_of(*survey.uses.definition(value)) < order; });
    if (!places || std::ranges::any_of(recipe.value(), [](const Op* op) { return ir::is_control(op->code); })) continue;
    move_into(sweep, survey, gather, tile, [&](Writer& write) {
      Copier copier;
      follow_recipe(write, copier, *recipe);
      const auto placed = [&](Value value) {
        return write.broadcast(write.spread(value, *places, tile.shape.rank()), tile.shape);
      };
      Value value = placed(write.masked(copier(gather.op->operands[0]), copier(gather.value)));
      for (int axis = 0; axis < tile.shape.rank(); ++axis) {
        if (contains(*places, axis) || (tile.shape[axis] == 1 && gather.start[axis] == tile.start[axis])) continue;
        const Value start = write.broadcast(tile.op->operands[1 + axis], gather.shape);
        const Value offset = write.apply(OpCode::subtract, {copier(gather.op->operands[1 + axis]), start});
        const Value position = placed(write.cast(write.clamp(offset, -1, tile.shape[axis]), DType::i32));
        value = write.masked(write.apply(OpCode::equal, {write.iota(DType::i32, tile.shape, axis), position}), value);
      }
      return value;
    });
    return true;
  }
  return false;
}

/// A gather of a box is a load at an offset.
bool write_as_tile(Writer& write, const Survey& survey, const Site& gather) {
  std::vector<int> places(gather.shape.rank(), -1);
  std::vector<Linear> start = gather.start;
  for (int axis = 0; axis < count_of(start); ++axis) {
    for (const auto& [symbol, factor] : gather.start[axis].terms) {
      if (symbol >= 0 && !survey.function.type(symbol).is_scalar()) return false;
      if (!padding::is_coordinate(symbol)) continue;
      if (factor != 1 || contains(places, axis) || places[padding::coordinate(symbol)] >= 0) return false;
      places[padding::coordinate(symbol)] = axis;
      start[axis] = start[axis].with(symbol, {});
    }
  }
  Shape box = gather.shape;
  for (int own = 0; own < box.rank(); ++own) box[own] = places[own] >= 0 ? box[own] : 1;
  const Value sums = write.sum_to(write.masked(gather.op->operands[0], gather.value), box);
  const Value tile = write.spread(sums, places, count_of(start));
  write.contribute(gather.op->parameter, tile, write.evaluate(start));
  return true;
}

}  // namespace

void lift_contributions(Sweep& sweep, const std::vector<Target>& targets) {
  Lifter(sweep, targets).lift();
  tidy(sweep);
}

void merge_contributions(Sweep& sweep, const std::vector<Target>& targets) {
  lift_contributions(sweep, targets);
  for (bool has_joined = true; has_joined;) has_joined = join_two_loops(sweep) || join_a_gather(sweep, targets);
  const Survey survey(sweep);
  sweep.function.body = edited(sweep.function, survey.function.body, [&](Writer& write, const Op& op) {
    const Site* site = survey.site_of(op);
    return site != nullptr && !site->is_tile() && write_as_tile(write, survey, *site);
  });
  lift_contributions(sweep, targets);
}

}  // namespace tegula::detail::passes::gradients
