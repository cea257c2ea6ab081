// A producer's steps around each of its loads, and the scout that starts loads before the wait for earlier kernels.
//
// A stream's n-th tile always goes to its ring's n-th slot, and on the first lap no slot is in use. So a scout makes
// the first copies and counts them, and the producer leaves out as many. The scout never arrives at a barrier, so a
// slot is not full until the producer has come to it too, with any late tiles that share it.
#include "backends/cuda/codegen/emitter.hpp"

namespace tegula::detail::cuda {
namespace {

using namespace ir;

std::string copies_ahead(int stream) { return text("ahead{}", stream); }

int bytes_of_slot(const Plan& plan, const Ring& ring) {
  int bytes = 0;
  for (const int member : ring.streams) bytes += plan.streams[member].tile.bytes();
  return bytes;
}

}  // namespace

void emit_head_start(Emitter& emitter, const std::function<void()>& locate_program) {
  if (emitter.head_start.loads.empty()) return;
  SourceWriter& out = emitter.out;
  for (const Op* load : emitter.head_start.loads) {
    const auto view = emitter.plan.views.find(load->result());
    if (view != emitter.plan.views.end()) out.line("u32 {} = 0;", copies_ahead(view->second.stream));
  }
  const Role role = std::exchange(emitter.role, Role::scout);
  emitter.wait_label = emitter.fresh_name("scouted");
  out.open("");
  if (emitter.head_start.trips > 0) out.line("int trips_left = {};", emitter.head_start.trips);
  locate_program();
  emitter.scoped([&] { emit_region(emitter, emitter.function.body); });
  out.locate(emitter.function.where);
  out.close();
  out.line("{}:;", emitter.wait_label);
  emitter.role = role;
}

void emit_streamed_load(Emitter& emitter, const Op& op) {
  const Plan& plan = emitter.plan;
  SourceWriter& out = emitter.out;
  const int index = plan.views.at(op.result()).stream;
  const Stream& stream = plan.streams[index];
  const Ring& ring = plan.rings[stream.ring];
  const std::string name = text("ring{}", stream.ring), ahead = copies_ahead(index);
  const auto copy_into = [&](const std::string& slot) {
    (plan.is_hopper ? emit_tma_load : emit_async_copy)(emitter, stream, slot);
  };
  if (emitter.role == Role::scout) {
    out.line("if ({} == {}.stages) goto {};", ahead, name, emitter.wait_label);
    copy_into(text("{}.at({})", name, ahead));
    return out.line("++{};", ahead);
  }
  if (ring.streams.front() == index)
    out.line("{}.acquire({});", name, plan.is_hopper ? text("{}", bytes_of_slot(plan, ring)) : "");
  if (contains(emitter.head_start.loads, &op)) {
    out.open("if ({} > 0)", ahead);
    out.line("--{};", ahead);
    out.open_else();
    emitter.scoped([&] { copy_into(name); });
    out.close();
  } else {
    copy_into(name);
  }
  if (ring.streams.back() == index) out.line("{}{}.advance();", plan.is_hopper ? "" : name + ".publish(), ", name);
}

}  // namespace tegula::detail::cuda
