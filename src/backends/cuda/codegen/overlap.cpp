#include "backends/cuda/codegen/overlap.hpp"

namespace tegula::detail::cuda {
namespace {

using namespace ir;

const Overlap* overlap_of(const Emitter& emitter, const Op* loop) {
  return emitter.role == Role::consumer ? emitter.plan.overlap_of(loop) : nullptr;
}

/// Where the loop carries a product's sums.
std::size_t position_of(const Op& product, const Op& loop) {
  const std::vector<Value>& yields = loop.regions[0].yields;
  return std::find(yields.begin(), yields.end(), product.result()) - yields.begin();
}

void pin_running_sums(Emitter& emitter, const Op& loop, const std::vector<Fragment>& variables) {
  for (const Op* product : emitter.plan.overlaps.at(&loop).running)
    emitter.out.line("pin({});", variables[position_of(*product, loop)].name);
}

void for_each_held_ring(Emitter& emitter, const Op& loop, const std::function<void(int)>& emit) {
  for (int ring = 0; ring < count_of(emitter.plan.rings); ++ring) {
    if (emitter.plan.rings[ring].is_held && emitter.plan.rings[ring].owner == &loop) emit(ring);
  }
}

void release_held_slots(Emitter& emitter, const Op& loop) {
  for_each_held_ring(emitter, loop, [&](int ring) {
    emitter.out.line("if ({}) ring{}.release_previous();", emitter.in_flight.at(&loop), ring);
  });
}

/// The type of the loop's Stagger, or nothing. A loop's rings all have as many slots.
std::string stagger_of(Emitter& emitter, const Op& loop) {
  const Overlap* overlap = overlap_of(emitter, &loop);
  std::string type;
  if (overlap != nullptr && overlap->is_staggered)
    for_each_held_ring(emitter, loop, [&](int ring) { type = text("Stagger<ring{}.stages, never_meets>", ring); });
  return type;
}

std::string trips_of(Emitter& emitter, const Op& loop) {
  return text("trip_count({}, {}, 1)", emitter.scalar(loop.operands[0]), emitter.scalar(loop.operands[1]));
}

}  // namespace

void begin_overlapped_trip(Emitter& emitter, const Op& loop, const std::string& index) {
  if (const std::string stagger = stagger_of(emitter, loop); !stagger.empty()) {
    emitter.out.line("{}::hold_second(warp / 4, {}, u64({}) - {});", stagger, trips_of(emitter, loop),
                     emitter.scalar(loop.operands[1]), index);
  }
}

void begin_overlap(Emitter& emitter, const Op& loop, const std::vector<Fragment>& variables) {
  const Overlap* overlap = overlap_of(emitter, &loop);
  if (overlap == nullptr) return;
  emitter.out.line("bool {} = false;", emitter.in_flight[&loop] = emitter.fresh_name("in_flight"));
  pin_running_sums(emitter, loop, variables);
  if (overlap->awaited_with == nullptr) return;
  // A turn spans the trip's last product and the next trip's first.
  emitter.needs.turns = true;
  emitter.out.line("turns.take();");
}

void end_overlapped_trip(Emitter& emitter, const Op& loop) {
  const Overlap* overlap = overlap_of(emitter, &loop);
  if (overlap == nullptr) return;
  if (overlap->awaited_with == nullptr) {
    emitter.out.line("wgmma_wait<{}>();", overlap->running.size());
    release_held_slots(emitter, loop);
  }
  for_each_held_ring(emitter, loop, [&](int ring) { emitter.out.line("ring{}.advance();", ring); });
  emitter.out.line("{} = true;", emitter.in_flight.at(&loop));
}

void end_overlap(Emitter& emitter, const Op& loop, const std::vector<Fragment>& variables) {
  const Overlap* overlap = overlap_of(emitter, &loop);
  if (overlap == nullptr) return;
  if (overlap->awaited_with != nullptr) emitter.out.line("turns.pass();");
  if (const std::string stagger = stagger_of(emitter, loop); !stagger.empty())
    emitter.out.line("{}::release_second(warp / 4, {});", stagger, trips_of(emitter, loop));
  emitter.out.line("wgmma_wait<0>();");
  pin_running_sums(emitter, loop, variables);
  release_held_slots(emitter, loop);
}

void before_issuing(Emitter& emitter, const Op& product) {
  const Overlap* overlap = overlap_of(emitter, emitter.uses.owner(product.result()));
  if (overlap != nullptr && overlap->awaited_with != nullptr && overlap->running[0] == &product)
    emitter.out.line("turns.take();");
}

void after_issuing(Emitter& emitter, const Op& product, const Fragment& sums, bool can_run_on) {
  const Op* loop = emitter.uses.owner(product.result());
  const Overlap* overlap = overlap_of(emitter, loop);
  if (overlap != nullptr && can_run_on && contains(overlap->running, &product) &&
      emitter.layouts.of(loop->results[position_of(product, *loop)]) == sums.layout) {
    return;
  }
  const bool ends_the_last_trip = overlap != nullptr && overlap->awaited_with == &product;
  if (ends_the_last_trip) {
    emitter.out.line("turns.pass();");
    emitter.out.line("wgmma_wait<1>();");
    release_held_slots(emitter, *loop);
  }
  emitter.out.line("wgmma_wait<0>(), pin({});", sums.name);
  if (!ends_the_last_trip) return;
  const Value carrier = loop->regions[0].arguments[1 + position_of(*overlap->running[0], *loop)];
  emitter.out.line("pin({});", emitter.get(carrier).name);
}

}  // namespace tegula::detail::cuda
