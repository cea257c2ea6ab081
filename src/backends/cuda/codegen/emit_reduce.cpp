// Reductions: within each thread, then across a warp's lanes by shuffles, then across warps through shared memory.
// Every thread that held a part of a line ends with the same bits.
#include "backends/cuda/codegen/emitter.hpp"
#include "ir/evaluate.hpp"

namespace tegula::detail::cuda {

using namespace ir;

void emit_reduce(Emitter& emitter, const Op& op) {
  const Fragment source = emitter.get(op.operands[0]);
  const Type& type = emitter.type(op.operands[0]);
  const Shape names = names_within(emitter.type(op.result()).shape);
  const Layout layout = source.layout.renamed(names);
  const Fragment total = emitter.define(op.result(), layout, literal(type.dtype, identity_of(op.combiner, type.dtype)));
  const auto combine = [&](const std::string& into, const std::string& other) {
    return text("{} = {}", into, binary_expression(op.combiner, type.dtype, into, other));
  };

  emitter.for_each(source.layout, combine(total.at(source.layout.renamed_index(names, "i")), source.at("i")),
                   source.layout.within_conditions(type.shape, "i"));

  int place = 1;
  for (const Digit& digit : source.layout.threads()) {
    const int end = place * digit.count;
    for (; digit.axis == op.axis && place < std::min(end, warp_size); place *= 2) {
      emitter.for_each(layout, combine(total.at("i"), text("shuffle_xor({}, {})", total.at("i"), place)));
    }
    if (digit.axis == op.axis && place < end) {
      const int threads = emitter.plan.threads;
      const std::string parts = emitter.fresh_name("parts");
      emitter.claim_scratch(i64{layout.register_count()} * threads * size_of(type.dtype));
      emitter.out.line("{0}* const {1} = shared_at<{0}>(0) + thread;", type.dtype, parts);
      emitter.for_each(layout, text("{}[i * {}] = {}", parts, threads, total.at("i")));
      emitter.barrier();
      const std::string first = text("{}_first", parts);
      emitter.out.line("const {}* const {} = {} - thread / {} % {} * {};", type.dtype, first, parts, place, end / place,
                       place);
      emitter.for_each(layout, text("{} = {}[i * {}]", total.at("i"), first, threads));
      emitter.for_each(layout, text("UNROLL for (int j = 1; j < {}; ++j) {}", end / place,
                                    combine(total.at("i"), text("{}[i * {} + j * {}]", first, threads, place))));
    }
    place = end;
  }
  emitter.bind(op.result(), total);
}

}  // namespace tegula::detail::cuda
