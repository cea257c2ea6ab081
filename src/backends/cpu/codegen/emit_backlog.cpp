// Stores that wait for the thread's next program.
//
// An Intel core holds few stores that pass the cache, so a loop of them runs at the pace of memory, and none are on
// their way during the passes before it. Where those are long, the tile goes to scratch memory instead, and the next
// program's passes write it out beside their prefetches. The library writes what the last one leaves.
#include <utility>

#include "backends/cpu/codegen/emitter.hpp"

namespace tegula::detail::cpu {
namespace {

/// In instructions for each vector of floats. Shorter passes hide less than the extra copy costs.
constexpr double least_earlier_work = 8;

}  // namespace

Emitter::Prefetch* Emitter::carrier_for(const Op& store, const Region& region) {
  // There is one backlog, and no other store may overtake it.
  if (!target_.needs_many_sequences || &region != &function_.body || uses_.accesses(store.parameter).size() > 1 ||
      std::ranges::any_of(prefetches_, [](const Prefetch& prefetch) { return prefetch.backlog_element_bytes > 0; }))
    return nullptr;
  const auto& [dtype, shape] = type(store.operands[0]);
  if (element_count(shape) * size_of(dtype) % cache_line_bytes != 0) return nullptr;
  for (Prefetch& prefetch : prefetches_) {
    double work = 0;
    for (const Prefetch::Pass& pass : prefetch.passes) work += pass.work * target_.vector_bytes() / size_of(DType::f32);
    if (element_count(prefetch.tile.shape) == element_count(shape) && work >= least_earlier_work) return &prefetch;
  }
  return nullptr;
}

void Emitter::hold_back(const View& view, Value value, int axis, const std::string& is_wanted, Prefetch& carrier) {
  const auto& [dtype, shape] = type(value);
  carrier.backlog_element_bytes = size_of(dtype);
  const i64 bytes = element_count(shape) * size_of(dtype);
  // Two buffers alternate. They outlive a program, so no other tile may share them.
  const i64 first = std::exchange(kernel_.scratch_bytes, kernel_.scratch_bytes + 2 * bytes);
  const std::string home = define(text("(char*){}", view.pointer));
  const std::string is_held =
      define(text("{} && u64({}) % {} == 0 && {}", is_wanted, home, cache_line_bytes, is_dense(view, shape, axis)));
  out_.line("if ({0}) {1} = ({2}*)(scratch + (call->backlog.from == scratch + {3} ? {4} : {3}));", is_held,
            view.pointer, stored_type(dtype), first, first + bytes);
  store_past_cache(view, value, axis, define(text("{} && !{}", is_wanted, is_held)));
  out_.line("writer.write({});", bytes);
  out_.line("call->backlog = {{{}, (const char*){}, {} ? {} : 0}};", home, view.pointer, is_held, bytes);
}

}  // namespace tegula::detail::cpu
