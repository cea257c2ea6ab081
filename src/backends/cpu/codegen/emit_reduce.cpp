// Reductions and scans.
#include <utility>

#include "backends/cpu/codegen/emitter.hpp"
#include "ir/evaluate.hpp"

namespace tegula::detail::cpu {
namespace {

/// A long line keeps several totals, so that no operation waits for the one before it.
constexpr int parallel_totals = 4;

std::string combined(const Op& op, DType dtype, const std::string& a, const std::string& b) {
  return expression_for(op.combiner, dtype, dtype, {a, b});
}

std::string identity(const Op& op, DType dtype, int width) {
  return text("splat<{}>({})", width, literal(dtype, ir::identity_of(op.combiner, dtype)));
}

}  // namespace

void Emitter::emit_reduce(const Op& op) {
  const Value source = op.operands[0];
  const int lane_axis = lane_axis_of(source);
  const bool is_along_lanes = lane_axis == op.axis;
  const View result = allocate(type(op.result()), is_along_lanes ? -1 : lane_axis);
  for_each(type(op.result()).shape, is_along_lanes ? -1 : lane_axis, plans_[source].lane_bytes,
           [&](const Place& place) {
             write(result, place, is_along_lanes ? reduce_across_lanes(op, place) : reduce_line(op, place));
           });
  settle(op.result(), result);
}

void Emitter::accumulate(const Op& op, const std::string& total, const Place& place) {
  const Value source = op.operands[0];
  const DType dtype = type(source).dtype;
  const Op* product = plans_[source].is_fused ? uses_.defined_by(source, OpCode::multiply) : nullptr;
  if (product != nullptr && op.combiner == OpCode::add && ir::is_float(dtype) && target_.set >= InstructionSet::avx2) {
    const std::string left = at(product->operands[0], place);
    return out_.line("{0} = fused({1}, {2}, {0});", total, left, at(product->operands[1], place));
  }
  out_.line("{} = {};", total, combined(op, dtype, total, at(source, place)));
}

/// Each lane has a line of its own.
std::string Emitter::reduce_line(const Op& op, Place place) {
  const auto& [dtype, shape] = type(op.operands[0]);
  std::string total = fresh("total");
  out_.line("auto {} = {};", total, identity(op, dtype, place.width));
  place.index[op.axis] = open_loop(0, shape[op.axis], 1);
  accumulate(op, total, place);
  out_.close();
  return total;
}

std::string Emitter::reduce_across_lanes(const Op& op, Place place) {
  const Value source = op.operands[0];
  const DType dtype = type(source).dtype;
  const i64 length = type(source).shape[op.axis];
  const int width = width_for(length, plans_[source].lane_bytes);
  i64 done = 0;
  const auto add_runs = [&](const std::vector<std::string>& totals, int lanes) {
    const i64 step = lanes * std::ssize(totals);
    const i64 end = done + (length - done) / step * step;
    if (end == done) return;
    const std::string index = open_loop(done, end, step);
    const i64 work_before = std::exchange(work_, work_ + std::ssize(totals));
    const bool is_main_loop = done == 0 && lanes > 1;
    for (int run = 0; run < count_of(totals); ++run) {
      place.index[op.axis] = sum_of({index, std::to_string(run * lanes)});
      accumulate(op, totals[run], {place.index, lanes > 1 ? op.axis : -1, lanes});
    }
    if (is_main_loop) continue_prefetches(type(source).shape, static_cast<int>(step), work_ - work_before);
    computed_.clear();
    out_.close();
    done = end;
  };
  std::vector<std::string> totals(length >= 4 * parallel_totals * width ? parallel_totals : 1);
  for (std::string& total : totals) out_.line("auto {} = {};", total = fresh("total"), identity(op, dtype, width));
  add_runs(totals, width);
  add_runs({totals[0]}, width);
  for (int run = 1; run < count_of(totals); ++run)
    out_.line("{} = {};", totals[0], combined(op, dtype, totals[0], totals[run]));
  std::string total = fresh("total");
  out_.line("auto {} = fold({}, [](auto a, auto b) {{ return {}; }});", total, totals[0],
            combined(op, dtype, "a", "b"));
  add_runs({total}, 1);
  return total;
}

/// Scans, and reductions by the user's function, which need not commute.
void Emitter::emit_in_order(const Op& op) {
  const auto tiles = ir::combined_tiles(op);
  const int count = count_of(tiles);
  std::vector<View> results;
  for (const Value result : op.results) results.push_back(allocate(type(result)));
  Shape lines = type(tiles[0]).shape;
  const i64 length = std::exchange(lines[op.axis], 1);
  for_each_element(lines, [&](const Place& first) {
    std::vector<std::string> totals;
    const auto write_totals = [&](const Place& place) {
      for (int tile = 0; tile < count; ++tile) write(results[tile], place, totals[tile]);
    };
    for (const Value tile : tiles) {
      totals.push_back(fresh("total"));
      out_.line("auto {} = {};", totals.back(), at(tile, first));
    }
    if (op.code == OpCode::scan || length == 1) write_totals(first);
    if (length == 1) return;
    Place place = first;
    place.index[op.axis] = open_loop(1, length, 1);
    if (op.regions.empty()) {
      out_.line("{} = {};", totals[0], combined(op, type(tiles[0]).dtype, totals[0], at(tiles[0], place)));
    } else {
      const Region& function = op.regions[0];
      for (int tile = 0; tile < count; ++tile) {
        define_scalar(function.arguments[tile], totals[tile]);
        define_scalar(function.arguments[count + tile], at(tiles[tile], place));
      }
      emit_ops(function);
      for (int tile = 0; tile < count; ++tile) out_.line("{} = {};", totals[tile], name(function.yields[tile]));
    }
    if (op.code == OpCode::scan) write_totals(place);
    out_.close();
    if (op.code == OpCode::reduce) write_totals(first);
  });
  for (int tile = 0; tile < count; ++tile) settle(op.results[tile], results[tile]);
}

}  // namespace tegula::detail::cpu
