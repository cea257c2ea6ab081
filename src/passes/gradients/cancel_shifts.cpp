// A softmax subtracts a maximum only to stay in range: any other number would give the same outputs. That maximum's
// gradient is then zero, but would be computed as a difference of two sums, which is slow and leaves noise. This pass
// adds a number to such a value on paper, follows the effect to the kernel's writes, and sees whether it cancels.
#include <cmath>
#include <numbers>
#include <set>

#include "ir/op_table.hpp"
#include "passes/gradients/sweep.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::passes::gradients {
namespace {

/// What becomes of a value when each element of the pivot grows by a number d of its own.
struct Response {
  enum class Kind : std::uint8_t {
    // These three do not change. A zero is also its own multiple, and an infinity its own shift.
    fixed,
    zero,
    infinite,
    shifts,  // by the rate times d
    scales,  // by the exponential of that
    unknown,
  };
  Kind kind = Kind::fixed;
  /// A running maximum has one d in the last iteration, and another in this one.
  double old_rate = 0, rate = 0;
  std::vector<int> axes{};  // for each of the value's, the pivot's axis that runs along it, or -1

  bool is_fixed() const { return kind <= Kind::infinite; }
  Response as(Kind other, double factor) const { return {other, old_rate * factor, rate * factor, axes}; }
  friend bool operator==(const Response&, const Response&) = default;
};
using Effect = Response::Kind;

Response unknown_response() { return {Effect::unknown}; }

Response either_response(const Response& a, const Response& b) {
  const auto fits = [](const Response& constant, const Response& other) {
    return (constant.kind == Effect::zero && other.kind == Effect::scales) ||
           (constant.kind == Effect::infinite && other.kind == Effect::shifts);
  };
  return a == b || fits(b, a) ? a : fits(a, b) ? b : a.is_fixed() && b.is_fixed() ? Response() : unknown_response();
}

class ShiftAnalysis {
 public:
  ShiftAnalysis(const ir::Function& function, const ir::Uses& uses, Value pivot)
      : function_(function), uses_(uses), pivot_(pivot), responses_(function.types.size()) {
    if (const Op* loop = uses.owner(pivot); loop != nullptr && loop->code == OpCode::loop) {
      const std::vector<Value>& yields = loop->regions[0].yields;
      position = static_cast<int>(std::ranges::find(yields, pivot) - yields.begin());
      if (position < count_of(yields)) running = loop, old_pivot_ = loop->regions[0].arguments[1 + position];
    }
    visit(function.body);
  }

  /// The loop that carries the pivot, if one does, and its place among that loop's values.
  const Op* running = nullptr;
  int position = -1;

  bool cancels() const {
    bool holds = true;
    ir::walk(function_.body, [&](const Op& op) {
      const bool counts = ir::writes_memory(op.code) || ir::is_control(op.code) || op.code == OpCode::extended;
      const std::size_t count =
          op.code == OpCode::loop ? ir::loop_bound_count + (op.is_while ? 1 : 0) : op.operands.size();
      holds = holds && (!counts || are_fixed(std::span(op.operands).first(count))) &&
              (!op.is_while || responses_[op.results[0]].is_fixed());
    });
    return holds;
  }

  /// With the last maximum, the early terms may underflow. That harms nothing if they are only added up.
  bool can_start_from_last() const {
    const Op* update = uses_.definition(pivot_);
    if (update->extension) update = uses_.definition(update->operands[0]);
    bool holds = update != nullptr && update->code == OpCode::maximum && contains(update->operands, old_pivot_);
    ir::walk(running->regions[0], [&](const Op& op) {
      const bool inverts = op.code == OpCode::divide || op.code == OpCode::log || op.code == OpCode::log2;
      holds = holds && !ir::writes_memory(op.code) && op.code != OpCode::extended &&
              !(inverts && responses_[op.operands.back()].kind == Effect::scales);
    });
    return holds && !running->is_while;
  }

  /// Whether the value is 1 if the maximum does not move.
  bool is_rescaling(Value value) const {
    const Op* op = uses_.definition(beneath_views(uses_, value));
    if (op == nullptr || (op->code != OpCode::exp && op->code != OpCode::exp2)) return false;
    const Response& exponent = responses_[op->operands[0]];
    return exponent.kind == Effect::shifts && exponent.old_rate == -exponent.rate && has_only_maxima(op->operands[0]);
  }

 private:
  bool are_fixed(std::span<const Value> values) const {
    return std::ranges::all_of(values, [&](Value value) { return responses_[value].is_fixed(); });
  }
  std::optional<double> number(Value value) const {
    const auto bits = uses_.constant(value);
    const DType dtype = function_.type(value).dtype;
    return bits && ir::is_float(dtype) ? std::optional(ir::float_value(dtype, *bits)) : std::nullopt;
  }

  bool has_only_maxima(Value value, int depth = 0) const {
    if (value == pivot_ || value == old_pivot_) return true;
    const Op* op = uses_.definition(value);
    const bool scales = op != nullptr && op->code == OpCode::multiply;
    if (op == nullptr || depth == 8 || !(scales || is_view(*op) || op->code == OpCode::subtract)) return false;
    return std::ranges::all_of(op->operands,
                               [&](Value own) { return (scales && number(own)) || has_only_maxima(own, depth + 1); });
  }

  Response shifted_by(double old_rate, double rate) const {
    Response response{Effect::shifts, old_rate, rate};
    for (const i64 extent : function_.type(pivot_).shape)
      response.axes.push_back(extent > 1 ? count_of(response.axes) : -1);
    return response;
  }

  void visit(const ir::Region& region) {
    for (const Op& op : region.ops) {
      if (op.code == OpCode::loop) {
        visit_loop(op);
      } else {
        for (const ir::Region& inner : op.regions) visit(inner);
        for (int index = 0; index < count_of(op.results); ++index) responses_[op.results[index]] = of_result(op, index);
      }
      if (contains(op.results, pivot_)) responses_[pivot_] = shifted_by(0, 1), ++pivots_met_;
    }
  }

  void visit_loop(const Op& loop) {
    const ir::Region& body = loop.regions[0];
    const std::span carried = std::span(body.arguments).subspan(1);
    for (int index = 0; index < count_of(carried); ++index)
      responses_[carried[index]] = responses_[loop.operands[ir::loop_bound_count + index]];
    if (&loop == running) responses_[old_pivot_] = shifted_by(1, 0);
    for (bool has_changed = true; std::exchange(has_changed, false);) {
      const int before = pivots_met_;
      visit(body);
      for (int index = 0; index < count_of(carried); ++index) {
        Response next = responses_[body.yields[index]];
        if (pivots_met_ != before && !next.is_fixed()) {
          if (&loop != running || next.old_rate != 0) next = unknown_response();
          std::swap(next.old_rate, next.rate);
        }
        next = either_response(responses_[carried[index]], next);
        has_changed = std::exchange(responses_[carried[index]], next) != next || has_changed;
      }
    }
    for (int index = 0; index < count_of(carried); ++index) {
      Response& result = responses_[loop.results[index]] = responses_[carried[index]];
      if (&loop == running) std::swap(result.old_rate, result.rate);
    }
  }

  /// The sum of two shifts, or the product of two scalings.
  Response composed(const Response& a, const Response& b, Effect kind) const {
    if (a.is_fixed() || b.is_fixed()) return a.kind == kind ? a : b.kind == kind ? b : either_response(a, Response());
    if (a.kind != kind || b.kind != kind || a.axes != b.axes) return unknown_response();
    // Constants such as log2(e) are rounded.
    const double tolerance = function_.type(pivot_).dtype == DType::f64 ? 0x1p-51 : 0x1p-22;
    const auto sum = [&](double x, double y) { return std::abs(x + y) <= tolerance * std::abs(x) ? 0 : x + y; };
    const Response both{kind, sum(a.old_rate, b.old_rate), sum(a.rate, b.rate), a.axes};
    return both.old_rate == 0 && both.rate == 0 ? Response() : both;
  }
  Response of_sum(const Response& a, const Response& b) const {
    if (a.kind == Effect::scales || b.kind == Effect::scales) return either_response(a, b);
    return b.kind == Effect::unknown ? b : composed(a, b, Effect::shifts);
  }
  Response of_product(const Response& a, const Response& b) const {
    if (std::max(a.kind, b.kind) == Effect::unknown || a.kind == Effect::shifts || b.kind == Effect::shifts)
      return unknown_response();
    return a.kind == Effect::zero || b.kind == Effect::zero ? Response{Effect::zero} : composed(a, b, Effect::scales);
  }
  Response of_multiply(Value a, Value b) const {
    if (number(a)) std::swap(a, b);
    const double factor = number(b).value_or(0);
    if (std::isnormal(factor) && responses_[a].kind == Effect::shifts) return responses_[a].as(Effect::shifts, factor);
    return of_product(responses_[a], responses_[b]);
  }

  Response of_view(const Op& op, const Response& source) const {
    Response moved = source;
    moved.axes = {};
    for (const i64 extent : function_.type(op.result()).shape) {
      const auto before = extent > 1 ? axis_before(function_, op, count_of(moved.axes)) : std::nullopt;
      moved.axes.push_back(before ? source.axes[*before] : -1);
    }
    const auto is_kept = [&](int axis) { return axis < 0 || contains(moved.axes, axis); };
    return std::ranges::all_of(source.axes, is_kept) ? moved : unknown_response();
  }

  /// A sum along an axis keeps a scaling that is the same all along it.
  static Response summed(const Response& terms, int axis) {
    return terms.is_fixed() || (terms.kind == Effect::scales && terms.axes[axis] < 0) ? terms : unknown_response();
  }

  Response of_result(const Op& op, int index) const {
    const auto of = [&](int operand) -> const Response& { return responses_[op.operands[operand]]; };
    if (op.code == OpCode::branch)
      return either_response(responses_[op.regions[0].yields[index]], responses_[op.regions[1].yields[index]]);
    if (const auto constant = number(op.results[index]))
      return {*constant == 0 ? Effect::zero : std::isinf(*constant) ? Effect::infinite : Effect::fixed};
    if (!op.regions.empty())
      return are_fixed(op.operands) && are_fixed(op.regions[0].yields) ? Response() : unknown_response();
    if (is_view(op)) return of(0).is_fixed() || of(0).kind == Effect::unknown ? of(0) : of_view(op, of(0));
    if (are_fixed(op.operands)) return {};
    if (op.extension || !ir::is_float(function_.type(op.result()).dtype)) return unknown_response();
    const auto negated = [&](int operand, Effect kind) {
      return of(operand).as(of(operand).kind, of(operand).kind == kind ? -1 : 1);
    };
    const auto turned = [&](Effect from, Effect to, double factor) {
      return of(0).kind == from ? of(0).as(to, factor) : unknown_response();
    };
    switch (op.code) {
      case OpCode::cast: return of(0);
      case OpCode::negate: return negated(0, Effect::shifts);
      case OpCode::add: return of_sum(of(0), of(1));
      case OpCode::subtract: return of_sum(of(0), negated(1, Effect::shifts));
      case OpCode::multiply: return of_multiply(op.operands[0], op.operands[1]);
      case OpCode::fma: return of_sum(of_multiply(op.operands[0], op.operands[1]), of(2));
      case OpCode::divide:
        return of(1).kind == Effect::zero ? unknown_response() : of_product(of(0), negated(1, Effect::scales));
      case OpCode::exp: return turned(Effect::shifts, Effect::scales, 1);
      case OpCode::exp2: return turned(Effect::shifts, Effect::scales, std::numbers::ln2);
      case OpCode::log: return turned(Effect::scales, Effect::shifts, 1);
      case OpCode::log2: return turned(Effect::scales, Effect::shifts, std::numbers::log2e);
      case OpCode::select: return of(0).is_fixed() ? either_response(of(1), of(2)) : unknown_response();
      case OpCode::reduce: return op.combiner == OpCode::add ? summed(of(0), op.axis) : unknown_response();
      case OpCode::mma: {
        const int rank = function_.type(op.result()).shape.rank();
        return of_sum(of_product(summed(of(0), rank - 1), summed(of(1), rank - 2)), of(2));
      }
      default: return unknown_response();
    }
  }

  const ir::Function& function_;
  const ir::Uses& uses_;
  Value pivot_, old_pivot_ = -1;
  std::vector<Response> responses_;
  int pivots_met_ = 0;
};

/// The loop itself gives the values, and a copy with the last maximum throughout gives their gradients.
void write_two_passes(Writer& write, const ShiftAnalysis& analysis, Value pivot) {
  const Op& loop = *analysis.running;
  const Value last = loop.results[analysis.position];
  Copier().copy(write, loop);
  const std::vector<Value> values = write.ops.back().results;
  write.stop(last, {values[analysis.position]});

  Copier second([&](Writer& inside, const Op& op) {
    if (contains(op.results, pivot)) return second.map(pivot, last), true;
    for (int side = 0; side < 2 && (op.code == OpCode::multiply || op.code == OpCode::fma); ++side) {
      if (!analysis.is_rescaling(op.operands[side])) continue;
      const Value kept = second(op.operands[1 - side]);
      second.map(op.result(),
                 op.code == OpCode::fma ? inside.apply(OpCode::add, {kept, second(op.operands[2])}) : kept);
      return true;
    }
    return false;
  });
  second.copy(write, loop);
  write.ops.back().operands[ir::loop_bound_count + analysis.position] = last;
  for (int index = 0; index < count_of(values); ++index) {
    if (index != analysis.position) write.stop(loop.results[index], {values[index], second(loop.results[index])});
  }
}

}  // namespace

void cancel_shifts(ir::Function& function) {
  std::set<Value> pivots;
  {
    const ir::Uses uses(function);
    ir::walk(function.body, [&](const Op& op) {
      if (op.code != OpCode::subtract || !ir::is_float(function.type(op.result()).dtype)) return;
      const Value pivot = beneath_views(uses, op.operands[1]);
      const Op* source = uses.definition(pivot);
      using enum OpCode;
      if (source != nullptr && contains(std::array{reduce, maximum, select, loop, cast, multiply}, source->code))
        pivots.insert(pivot);
    });
  }
  for (const Value pivot : pivots) {
    const ir::Function before = function;
    const ir::Uses uses(before);
    if (uses.definition(pivot) == nullptr) continue;  // its loop has been copied
    const ShiftAnalysis analysis(before, uses, pivot);
    if (!analysis.cancels()) continue;
    const bool takes_two_passes = analysis.running != nullptr && analysis.can_start_from_last();
    function.body = edited(function, before.body, [&](Writer& write, const Op& op) {
      if (takes_two_passes && &op == analysis.running) return write_two_passes(write, analysis, pivot), true;
      if (!contains(op.results, pivot)) return false;
      const Value computed = function.new_value(before.type(pivot));
      *std::ranges::find(write.ops.emplace_back(op).results, pivot) = computed;
      return write.stop(pivot, {computed}), true;
    });
  }
}

}  // namespace tegula::detail::passes::gradients
