#include "backends/cpu/codegen/storage_plan.hpp"

#include <map>

#include "ir/op_table.hpp"

namespace tegula::detail::cpu {
namespace {

using namespace ir;

/// Bounds the generator's recursion, and the registers that one loop needs.
constexpr int max_fused_depth = 96;

/// How often a tile's elements would be computed if it were fused.
struct Demand {
  const void* loop = nullptr;  // the operation or the yield in whose loop
  bool is_shared = false;      // and in others
  bool is_repeated = false;    // several times in one, or on each iteration of a traced loop
  bool is_splat = false;       // each element fills a whole vector

  void join(const Demand& other) {
    is_shared = is_shared || other.is_shared || (loop != nullptr && loop != other.loop);
    is_repeated = is_repeated || other.is_repeated;
    is_splat = is_splat || other.is_splat;
    loop = other.loop;
  }
};

std::vector<i64> long_extents(const Shape& shape) {
  std::vector<i64> extents(shape.begin(), shape.end());
  std::erase(extents, 1);
  return extents;
}

bool runs_by_element(const Op& op) {
  return contains(std::array{OpCode::gather, OpCode::scatter, OpCode::atomic, OpCode::check_elements, OpCode::scan,
                             OpCode::take, OpCode::bincount},
                  op.code);
}

class Planner {
 public:
  Planner(const Function& function, const Uses& uses)
      : function_(function), uses_(uses), plans_(function.types.size()), demands_(function.types.size()) {}

  std::vector<TilePlan> plan() {
    choose_fused(function_.body);
    limit_depth();
    find_last_readers(function_.body);
    return std::move(plans_);
  }

 private:
  bool only_rearranges(const Op& op) const {
    if (op.code == OpCode::reshape)
      return long_extents(function_.type(op.operands[0]).shape) == long_extents(function_.type(op.result()).shape);
    return op.code == OpCode::broadcast || op.code == OpCode::permute || op.code == OpCode::extract;
  }

  bool splats(const Op& op) const {
    if (op.code != OpCode::broadcast) return false;
    const Shape& from = function_.type(op.operands[0]).shape;
    return from.rank() > 0 && from[-1] == 1 && function_.type(op.result()).shape[-1] > 1;
  }

  bool can_fuse(const Op& op) const {
    return (op.code == OpCode::iota || is_elementwise(op.code) || only_rearranges(op)) &&
           !function_.type(op.result()).is_scalar();
  }

  bool is_worth_fusing(const Op& op) const {
    if (!is_elementwise(op.code)) return true;
    const Demand& demand = demands_[op.result()];
    const bool converts_a_load = op.code == OpCode::cast && uses_.defined_by(op.operands[0], OpCode::load) != nullptr;
    const DType from = function_.type(op.operands[0]).dtype;
    // Widening bf16 is one shuffle, and leaves half as much to keep in the cache. But only an f32 is splat as it is
    // loaded.
    if (converts_a_load && from == DType::bf16 && function_.type(op.result()).dtype == DType::f32)
      return !demand.is_splat;
    // Converting a loaded tile again is as cheap as reading a converted copy.
    return !demand.is_repeated && (!demand.is_shared || (converts_a_load && size_of(from) > 1));
  }

  void demand(Value value, Demand how, const Region& user) {
    how.is_repeated = how.is_repeated || loop_depths_.at(&uses_.region(value)) != loop_depths_.at(&user);
    demands_[value].join(how);
  }

  void choose_fused(const Region& region, int loop_depth = 0) {
    loop_depths_[&region] = loop_depth;
    for (const Value& value : region.yields) demand(value, {&value}, region);
    for (auto op = region.ops.rbegin(); op != region.ops.rend(); ++op) {
      for (const Region& inner : op->regions) choose_fused(inner, loop_depth + (op->code == OpCode::branch ? 0 : 1));
      // What a scalar loop needs is better computed in vectors beforehand.
      Demand how{.loop = &*op, .is_repeated = runs_by_element(*op)};
      if (can_fuse(*op) && is_worth_fusing(*op)) {
        plans_[op->result()].is_fused = true;
        how = demands_[op->result()];
        how.is_repeated = how.is_repeated || (only_rearranges(*op) && op->code != OpCode::reshape);
        how.is_splat = how.is_splat || splats(*op);
      }
      for (const Value value : op->operands) demand(value, how, region);
    }
  }

  void limit_depth() {
    std::vector<int> depths(plans_.size());
    for (Value value = 0; value < count_of(plans_); ++value)
      plans_[value].lane_bytes = std::max(4, size_of(function_.type(value).dtype));
    walk(function_.body, [&](const Op& op) {
      if (!can_fuse(op)) return;
      TilePlan& plan = plans_[op.result()];
      int depth = 0;
      for (const Value value : op.operands) {
        const Type& type = function_.type(value);
        if (type.is_scalar()) continue;
        depth = std::max(depth, depths[value]);
        plan.lane_bytes = std::max(plan.lane_bytes, depths[value] > 0 ? plans_[value].lane_bytes : size_of(type.dtype));
      }
      plan.is_fused = plan.is_fused && depth < max_fused_depth;
      if (plan.is_fused) depths[op.result()] = depth + 1;
    });
  }

  void read(Value value, int index, const Region& reader) {
    const Region* home = &uses_.region(value);
    int& last = plans_[value].last_reader;
    last = std::max(last, home == &reader ? index : current_.at(home));
  }

  void find_last_readers(const Region& region) {
    for (const Value value : region.yields) read(value, count_of(region.ops), region);
    for (int index = count_of(region.ops) - 1; index >= 0; --index) {
      const Op& op = region.ops[index];
      current_[&region] = index;
      for (const Region& inner : op.regions) find_last_readers(inner);
      for (const Value value : op.results) read(value, index, region);
      const bool is_fused = can_fuse(op) && plans_[op.result()].is_fused;
      for (const Value value : op.operands) read(value, is_fused ? plans_[op.result()].last_reader : index, region);
    }
  }

  const Function& function_;
  const Uses& uses_;
  std::vector<TilePlan> plans_;
  std::vector<Demand> demands_;
  std::map<const Region*, int> loop_depths_;
  std::map<const Region*, int> current_;  // the operation being visited in each enclosing region
};

}  // namespace

std::vector<TilePlan> plan_storage(const Function& function, const Uses& uses) {
  return Planner(function, uses).plan();
}

}  // namespace tegula::detail::cpu
