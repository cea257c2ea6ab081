#include "gpu/block/axis_info.hpp"

#include "gpu/block/kernel.hpp"
#include "ir/op_table.hpp"
#include "passes/intervals.hpp"

namespace tegula::detail::gpu {
namespace {

constexpr int largest_factor = 1 << 14;

int factor_of(i64 number) { return power_of_two_factor(number, largest_factor); }

AxisInfo meet(AxisInfo a, const AxisInfo& b) {
  a.divisibility = std::min(a.divisibility, b.divisibility);
  for (int axis = 0; axis < max_rank; ++axis) {
    a.contiguity[axis] = std::min(a.contiguity[axis], b.contiguity[axis]);
    a.constancy[axis] = std::min(a.constancy[axis], b.constancy[axis]);
  }
  return a;
}

/// The groups in which `run` counts up while `step` stays at one multiple of their size.
int aligned_run(const AxisInfo& run, const AxisInfo& step, int axis) {
  return std::min({run.contiguity[axis], step.constancy[axis], step.divisibility});
}

}  // namespace

class AxisAnalysis::Visitor {
 public:
  explicit Visitor(AxisAnalysis& analysis)
      : function_(analysis.function_),
        specialization_(analysis.specialization_),
        infos_(analysis.infos_),
        uses_(function_),
        intervals_(function_, nullptr),
        is_reached_(infos_.size()) {
    ir::walk(function_.body, [&](const ir::Op& op) {
      if (op.code != OpCode::assume) intervals_.visit(op);
    });
  }

  /// A loop's arguments start as its operands do, and lose whatever its body does not keep. True if one has.
  bool visit(const ir::Region& region) {
    bool has_changed = false;
    for (const ir::Op& op : region.ops) {
      if (op.code == OpCode::loop) {
        const ir::Region& body = op.regions[0];
        infos_[body.arguments[0]].divisibility = std::min(of(op, 0).divisibility, of(op, 2).divisibility);
        for (int index = 0; index < count_of(op.results); ++index)
          narrow(body.arguments[1 + index], of(op, ir::loop_bound_count + index));
        has_changed |= visit(body);
        for (int index = 0; index < count_of(op.results); ++index) {
          has_changed |= narrow(body.arguments[1 + index], infos_[body.yields[index]]);
          infos_[op.results[index]] = infos_[body.arguments[1 + index]];
        }
      } else if (op.code == OpCode::branch) {
        for (const ir::Region& arm : op.regions) has_changed |= visit(arm);
        for (int index = 0; !is(op, Note::Kind::shortcut) && index < count_of(op.results); ++index)
          infos_[op.results[index]] = meet(infos_[op.regions[0].yields[index]], infos_[op.regions[1].yields[index]]);
      } else if (op.results.size() == 1 && !ir::is_float(function_.type(op.result()).dtype)) {
        infos_[op.result()] = derive(op);
      }
    }
    return has_changed;
  }

 private:
  const AxisInfo& of(const ir::Op& op, int operand) const { return infos_[op.operands[operand]]; }

  bool narrow(ir::Value argument, const AxisInfo& info) {
    const AxisInfo before = infos_[argument];
    infos_[argument] = is_reached_[argument] ? meet(before, info) : info;
    is_reached_[argument] = true;
    return infos_[argument] != before;
  }

  AxisInfo derive(const ir::Op& op) const {
    const Shape& shape = function_.type(op.result()).shape;
    AxisInfo info;
    switch (op.code) {
      case OpCode::constant: return {factor_of(static_cast<i64>(op.bits))};
      case OpCode::extent: return {extent_factor(op)};
      case OpCode::tile_count: {
        const ir::Parameter& tensor = function_.parameters[op.parameter];
        const int piece = tensor.is_split_along(op.axis) ? factor_of(tensor.piece[op.axis]) : largest_factor;
        return {op.tile_extent == 1 ? std::min(extent_factor(op), piece) : 1};
      }
      case OpCode::iota:
        for (int axis = 0; axis < shape.rank(); ++axis)
          (axis == op.axis ? info.contiguity : info.constancy)[axis] = factor_of(shape[axis]);
        return info;
      case OpCode::check_elements:
        for (int axis = 0; axis < shape.rank(); ++axis) {
          const int alike =
              std::max(of(op, 0).constancy[axis], std::min(of(op, 0).contiguity[axis], of(op, 1).divisibility));
          info.constancy[axis] = std::min(alike, of(op, 2).constancy[axis]);
        }
        return info;
      default: break;
    }
    if (is(op, Note::Kind::convert)) return of(op, 0);
    if (ir::is_rearrangement(op.code)) return of_rearrangement(op, shape);
    if (!ir::is_elementwise(op.code) && !(op.code == OpCode::gather && op.memory_order == unsafe::Order::weak))
      return info;
    info.constancy.fill(largest_factor);
    for (const ir::Value operand : op.operands) {
      for (int axis = 0; axis < max_rank; ++axis)
        info.constancy[axis] = std::min(info.constancy[axis], infos_[operand].constancy[axis]);
    }
    if (ir::is_elementwise(op.code) && ir::is_integer(function_.type(op.operands.back()).dtype))
      add_arithmetic(op, info);
    return info;
  }

  int extent_factor(const ir::Op& op) const {
    const TensorSpecialization& tensor = specialization_.tensors[op.parameter];
    return op.axis == tensor.unit_axis
               ? std::max(tensor.unit_alignment / size_of(function_.parameters[op.parameter].dtype), 1)
               : 1;
  }

  AxisInfo of_rearrangement(const ir::Op& op, const Shape& to) const {
    const Shape& from = function_.type(op.operands[0]).shape;
    const AxisInfo& source = of(op, 0);
    AxisInfo info{source.divisibility};
    const Shape long_from = long_axes(from), long_to = long_axes(to);
    const bool is_renaming = op.code == OpCode::reshape && differ_only_in_unit_axes(from, to);
    for (int index = 0; index < long_to.rank(); ++index) {
      const auto axis = static_cast<int>(long_to[index]);
      const int factor = factor_of(to[axis]);
      if (op.code == OpCode::broadcast && (from.rank() == 0 || from[axis] == 1)) {
        info.constancy[axis] = factor;
        continue;
      }
      // Of a reshape that mixes axes, only the innermost keeps its neighbours.
      if (op.code == OpCode::reshape && !is_renaming && index < long_to.rank() - 1) continue;
      const i64 before = op.code == OpCode::permute   ? op.order[axis]
                         : op.code != OpCode::reshape ? axis
                                                      : long_from[is_renaming ? index : -1];
      info.contiguity[axis] = std::min(source.contiguity[before], factor);
      info.constancy[axis] = std::min(source.constancy[before], factor);
    }
    return info;
  }

  void add_arithmetic(const ir::Op& op, AxisInfo& info) const {
    const AxisInfo &a = of(op, 0), &b = infos_[op.operands.back()];
    const DType dtype = function_.type(op.result()).dtype;
    const ir::Bits number = uses_.constant(op.operands.back()).value_or(0);
    const bool is_natural = intervals_.of(op.operands[0]).low >= 0 && static_cast<i64>(number) > 0;
    const auto for_each_axis = [&](std::array<int, max_rank>& figures, const auto& figure) {
      for (int axis = 0; axis < max_rank; ++axis) figures[axis] = std::max(figures[axis], figure(axis));
    };
    const int shift = number < 14 && uses_.constant(op.operands.back()) ? 1 << number : 1;
    switch (op.code) {
      case OpCode::cast:
        if (dtype == DType::boolean) return;
        info = a;
        // A longer run could wrap in a narrow type.
        for (int& run : info.contiguity) run = std::min(run, size_of(dtype) == 1 ? 128 : run);
        return;
      case OpCode::add:
        for_each_axis(info.contiguity, [&](int axis) { return aligned_run(b, a, axis); });
        [[fallthrough]];
      case OpCode::subtract:
        for_each_axis(info.contiguity, [&](int axis) { return aligned_run(a, b, axis); });
        [[fallthrough]];
      case OpCode::minimum:
      case OpCode::maximum: info.divisibility = std::min(a.divisibility, b.divisibility); return;
      case OpCode::negate: info.divisibility = a.divisibility; return;
      case OpCode::multiply: info.divisibility = std::min(a.divisibility * b.divisibility, largest_factor); return;
      case OpCode::shift_left: info.divisibility = std::min(a.divisibility * shift, largest_factor); return;
      case OpCode::shift_right:
        return for_each_axis(info.constancy, [&](int axis) { return std::min(a.contiguity[axis], shift); });
      case OpCode::divide:
      case OpCode::floor_divide:
        return for_each_axis(info.constancy, [&](int axis) { return is_natural ? aligned_run(a, b, axis) : 1; });
      case OpCode::remainder:
        info.divisibility = std::min(a.divisibility, b.divisibility);
        return for_each_axis(info.contiguity, [&](int axis) { return is_natural ? aligned_run(a, b, axis) : 1; });
      case OpCode::bit_and:
        info.divisibility = std::max(a.divisibility, b.divisibility);
        return for_each_axis(info.contiguity, [&](int axis) {
          return std::min(a.contiguity[axis], factor_of(static_cast<i64>(number + 1)));
        });
      case OpCode::less: return for_each_axis(info.constancy, [&](int axis) { return aligned_run(a, b, axis); });
      case OpCode::less_equal: return for_each_axis(info.constancy, [&](int axis) { return aligned_run(b, a, axis); });
      case OpCode::select:
        info.divisibility = std::min(of(op, 1).divisibility, b.divisibility);
        return for_each_axis(info.contiguity, [&](int axis) {
          return std::min({a.constancy[axis], of(op, 1).contiguity[axis], b.contiguity[axis]});
        });
      default: return;
    }
  }

  const ir::Function& function_;
  const Specialization& specialization_;
  std::vector<AxisInfo>& infos_;
  ir::Uses uses_;
  passes::Intervals intervals_;
  std::vector<bool> is_reached_;
};

AxisAnalysis::AxisAnalysis(const ir::Function& function, const Specialization& specialization)
    : function_(function), specialization_(specialization), infos_(function.types.size()) {
  Visitor visitor(*this);
  while (visitor.visit(function.body)) {
  }
}

const ir::Type& accessed_type(const ir::Function& function, const ir::Op& access) {
  return function.type(access.code == OpCode::scatter ? access.operands.back() : ir::accessed_value(access));
}

/// Every vector must start at a multiple of its own size, in each piece.
int AxisAnalysis::aligned_vector(const ir::Op& access, DType dtype) const {
  const TensorSpecialization& tensor = specialization_.tensors[access.parameter];
  const int vector = std::max(tensor.alignment / size_of(dtype), 1);
  const i64 piece = access.piece_of >= 0 ? function_.parameters[access.piece_of].piece[tensor.unit_axis] : whole;
  return piece != whole ? power_of_two_factor(piece, vector) : vector;
}

Contiguity AxisAnalysis::of_access(const ir::Op& access) const {
  const auto& [dtype, shape] = accessed_type(function_, access);
  const int unit_axis = access.parameter >= 0 ? specialization_.tensors[access.parameter].unit_axis : -1;
  if (unit_axis < 0) return {};
  if (ir::is_tile_access(access.code)) {
    if (shape[unit_axis] == 1) return {};
    const int start = access.addressing == Addressing::element ? of(ir::access_indices(access)[unit_axis]).divisibility
                                                               : largest_factor;
    return {unit_axis, power_of_two_factor(shape[unit_axis], std::min(aligned_vector(access, dtype), start))};
  }
  const ir::IndexedOperands indexed = ir::indexed_operands(function_, access);
  const AxisInfo& position = of(indexed.indices[unit_axis]);
  Contiguity best;
  for (const i64 long_axis : long_axes(shape)) {
    const auto axis = static_cast<int>(long_axis);
    int vector = std::min({position.contiguity[axis], of(indexed.mask).constancy[axis], aligned_vector(access, dtype)});
    for (int other = 0; other < count_of(indexed.indices); ++other) {
      if (other != unit_axis) vector = std::min(vector, of(indexed.indices[other]).constancy[axis]);
    }
    if (position.constancy[axis] == 1 && vector >= best.vector) best = {axis, vector};
  }
  return best;
}

}  // namespace tegula::detail::gpu
