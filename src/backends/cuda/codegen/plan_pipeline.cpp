#include "backends/cuda/codegen/plan_pipeline.hpp"

#include "backends/cuda/codegen/layout.hpp"
#include "ir/op_table.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::cuda {
namespace {

using namespace ir;

/// The loop's argument through which a product's sums reach the next trip, if they go nowhere else.
std::optional<Value> carrier_of(const Op& product, const Region& body, const Uses& uses) {
  const auto position = std::find(body.yields.begin(), body.yields.end(), product.result()) - body.yields.begin();
  if (position == count_of(body.yields) || uses.users(product.result()).size() != 1) return std::nullopt;
  return body.arguments[1 + position];
}

bool accumulates_in_place(const Op& product, const Region& body, const Uses& uses, const Plan& plan) {
  return carrier_of(product, body, uses) == product.operands[2] && uses.users(product.operands[2]).size() == 1 &&
         plan.views.contains(product.operands[0]) && plan.views.contains(product.operands[1]);
}

/// Whether a trip touches `value` before `first` has been awaited, or passes it on as it is.
bool is_needed_early(Value value, const Region& body, const Op& first) {
  bool found = contains(body.yields, value);
  const auto look = [&](const Op& op) {
    found = found || contains(op.operands, value);
    for (const Region& region : op.regions) found = found || contains(region.yields, value);
  };
  for (const Op* op = body.ops.data(); op <= &first; ++op) {
    look(*op);
    for (const Region& region : op->regions) walk(region, look);
  }
  return found;
}

std::optional<Overlap> find_overlap(const Op& loop, const Uses& uses, const Plan& plan) {
  const Region& body = loop.regions[0];
  std::vector<const Op*> products;
  walk(body, [&](const Op& op) {
    if (plan.on_tensor_cores.contains(&op)) products.push_back(&op);
  });
  const auto all = [&](const auto& holds) { return std::all_of(products.begin(), products.end(), holds); };
  if (products.empty() || !all([&](const Op* op) { return uses.owner(op->result()) == &loop; })) return std::nullopt;
  if (all([&](const Op* op) { return accumulates_in_place(*op, body, uses, plan); })) return Overlap{products};
  const Op& last = *products.back();
  const std::optional<Value> carrier = carrier_of(last, body, uses);
  if (products.size() == 1 || !carrier || !plan.views.contains(last.operands[1]) ||
      is_needed_early(*carrier, body, *products.front())) {
    return std::nullopt;
  }
  return Overlap{{&last}, products.front()};
}

/// Whether the roots, or the loops and branches around them, can differ between programs along `axis`.
bool vary_along(const Function& function, int axis, const std::function<bool(const Op&)>& is_root) {
  const passes::Slice slice = passes::backward_slice(function, is_root);
  return std::any_of(slice.ops.begin(), slice.ops.end(), [&](const Op* op) {
    if (op->code == OpCode::program_id) return op->axis == axis;
    if (op->code == OpCode::tile_count) return function.parameters[op->parameter].is_split_along(op->axis);
    return op->piece_of >= 0;
  });
}

/// A stagger holds up the ring, which pays only before a long epilogue. Two in one kernel could confuse their barrier.
bool should_stagger(const Op& loop, const Function& function, const Uses& uses, const Plan& plan) {
  constexpr i64 min_sums = 128 * 192;
  const Overlap& overlap = plan.overlaps.at(&loop);
  i64 sums = 0;
  for (const Op* product : overlap.running) sums += element_count(function.type(product->result()).shape);
  return plan.overlaps.size() == 1 && overlap.awaited_with == nullptr && plan.threads == 2 * warpgroup_size &&
         uses.constant(loop.operands[2]) == 1 && sums >= min_sums;
}

}  // namespace

void plan_overlaps(Plan& plan, const Function& function, const Uses& uses) {
  walk(function.body, [&](const Op& op) {
    if (op.code != OpCode::loop) return;
    if (const auto overlap = find_overlap(op, uses, plan)) plan.overlaps[&op] = *overlap;
  });
  for (auto& [loop, overlap] : plan.overlaps) overlap.is_staggered = should_stagger(*loop, function, uses, plan);
  for (Ring& ring : plan.rings) {
    const Overlap* overlap = plan.overlap_of(ring.owner);
    ring.is_held = overlap != nullptr && contains(overlap->running, ring.last_user);
  }
}

void plan_cluster(Plan& plan, const Function& function, int axis) {
  if (vary_along(function, axis, [&](const Op& op) { return is_control(op.code) && plan.producer.has(op); })) return;
  for (Stream& stream : plan.streams) {
    // Each half must be one box, of whole groups of 8 rows.
    stream.is_multicast = stream.tile.rows % 16 == 0 && stream.tile.rows <= 2 * max_box_rows &&
                          !vary_along(function, axis, [&](const Op& op) { return &op == stream.load; });
    if (stream.is_multicast) plan.cluster_blocks = 2;
  }
}

}  // namespace tegula::detail::cuda
