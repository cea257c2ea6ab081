// Reductions and scans.
#include <utility>

#include "backends/cpu/codegen/emitter.hpp"
#include "ir/evaluate.hpp"

namespace tegula::detail::cpu {
namespace {

/// A long line keeps several totals, so that no operation waits for the one before it.
constexpr int parallel_totals = 4;
constexpr int most_lines_together = 4;
/// What stays in L1 while lines of its length pass through.
constexpr i64 most_shared_bytes = 12 << 10;
/// Shorter lines spend their time on their totals, and not on memory.
constexpr i64 least_interleaved_line_bytes = 256;
constexpr i64 least_line_for_bits = 256;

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
  Shape starts = type(op.result()).shape;
  if (is_along_lanes) {
    const auto [count, axis] = lines_together(op);
    starts[axis] /= count;
    for_each_element(starts, [&, count = count, axis = axis](const Place& first) {
      if (const auto extreme = count == 1 ? extreme_by_bits(op, first) : std::nullopt)
        return write(result, first, *extreme);
      std::vector<Place> lines(count, first);
      for (int line = 0; line < count; ++line)
        lines[line].index[axis] = sum_of({first.index[axis], std::to_string(line * starts[axis])});
      const std::vector<std::string> totals = reduce_across_lanes(op, lines);
      for (int line = 0; line < count; ++line) write(result, lines[line], totals[line]);
    });
  } else {
    for_each(starts, lane_axis, plans_[source].lane_bytes,
             [&](const Place& place) { write(result, place, reduce_line(op, place)); });
  }
  settle(op.result(), result);
}

bool Emitter::emit_with_its_sum(const Op& op, const Region& region, int index) {
  const Value tile = op.result();
  const int axis = lane_axis_of(tile);
  const auto sums_it = [&](const Op& user) {
    return user.code == OpCode::reduce && user.regions.empty() && user.combiner == OpCode::add &&
           user.operands[0] == tile && user.axis == axis;
  };
  const auto end = region.ops.begin() + std::min(plans_[tile].last_reader + 1, count_of(region.ops));
  const auto sum = std::find_if(region.ops.begin() + index, end, sums_it);
  if (sum == end) return false;
  const View view = allocate(type(tile), axis);
  kept_ = view;
  emit_reduce(*sum);
  kept_.reset();
  settle(tile, view);
  return true;
}

void Emitter::accumulate(const Op& op, const std::string& total, const Place& place) {
  const Value source = op.operands[0];
  const DType dtype = type(source).dtype;
  const Op* product = plans_[source].is_fused ? uses_.defined_by(source, OpCode::multiply) : nullptr;
  if (product != nullptr && op.combiner == OpCode::add && ir::is_float(dtype) && target_.set >= InstructionSet::avx2) {
    const std::string left = at(product->operands[0], place);
    return out_.line("{0} = fused({1}, {2}, {0});", total, left, at(product->operands[1], place));
  }
  const std::string lanes = at(source, place);
  if (kept_) write(*kept_, place, lanes);
  out_.line("{} = {};", total, combined(op, dtype, total, lanes));
}

/// Each lane has a line of its own.
std::string Emitter::reduce_line(const Op& op, Place place) {
  const auto& [dtype, shape] = type(op.operands[0]);
  std::string total = fresh("total");
  out_.line("auto {} = {};", total, identity(op, dtype, place.width));
  place.index[op.axis] = open_loop(0, shape[op.axis], 1);
  prefetch_onward(op, place);
  accumulate(op, total, place);
  out_.close();
  return total;
}

i64 Emitter::shared_bytes(const Op& op) const {
  const Shape& shape = type(op.operands[0]).shape;
  i64 most = 0;
  for (const Source& source : sources_of(op.operands[0])) {
    const ir::Type& tile = type(source.tile);
    const i64 count = element_count(tile.shape);
    if (!source.is_in_step && count >= shape[op.axis] && count < element_count(shape))
      most = std::max(most, count * size_of(tile.dtype));
  }
  return most;
}

/// Lines that read one vector are taken together if the processor needs many sequences, or to share the loads of a
/// vector that is too long to stay in L1. They are far apart, so that each runs on through memory from one group to the
/// next.
std::pair<int, int> Emitter::lines_together(const Op& op) const {
  const Shape& shape = type(op.operands[0]).shape;
  const int axis = last_long_axis(type(op.result()).shape);
  if (axis < 0 ||
      shared_bytes(op) <= (target_.sums_rows_in_sequences() ? least_interleaved_line_bytes : most_shared_bytes))
    return {1, op.axis};
  int count = most_lines_together;
  while (shape[axis] % count != 0) --count;
  return {count, axis};
}

std::vector<std::string> Emitter::reduce_across_lanes(const Op& op, std::vector<Place> lines) {
  const Value source = op.operands[0];
  const DType dtype = type(source).dtype;
  const i64 length = type(source).shape[op.axis];
  const int width = width_for(length, plans_[source].lane_bytes);
  const int most_runs = length < 4 * parallel_totals * width ? 1 : lines.size() > 1 ? 2 : parallel_totals;
  std::vector<std::vector<std::string>> totals(lines.size(), std::vector<std::string>(most_runs));
  i64 done = 0;
  const auto add_runs = [&](int runs, int lanes) {
    const i64 step = lanes * runs;
    const i64 end = done + (length - done) / step * step;
    if (end == done) return;
    const std::string index = open_loop(done, end, step);
    const i64 work_before = std::exchange(work_, work_ + runs * count_of(lines));
    if (done == 0 && lines.size() > 1 && target_.sums_rows_in_sequences()) {
      for (Place& line : lines) line.index[op.axis] = index;
      const std::string lines_done = product_of(lines[0].index[lines_together(op).second], std::to_string(length));
      prefetch_sequences(source, lines, op.axis, sum_of({lines_done, index}), step);
    }
    for (int run = 0; run < runs; ++run) {
      for (int line = 0; line < count_of(lines); ++line) {
        lines[line].index[op.axis] = sum_of({index, std::to_string(run * lanes)});
        accumulate(op, totals[line][run], {lines[line].index, lanes > 1 ? op.axis : -1, lanes});
      }
    }
    if (done == 0 && lanes > 1)
      continue_prefetches(type(source).shape, static_cast<int>(step) * count_of(lines), work_ - work_before);
    computed_.clear();
    out_.close();
    done = end;
  };
  for (std::vector<std::string>& line : totals) {
    for (std::string& total : line) out_.line("auto {} = {};", total = fresh("total"), identity(op, dtype, width));
  }
  add_runs(most_runs, width);
  add_runs(1, width);
  std::vector<std::string> results;
  for (std::vector<std::string>& line : totals) {
    for (int run = 1; run < most_runs; ++run) out_.line("{} = {};", line[0], combined(op, dtype, line[0], line[run]));
    results.push_back(fresh("total"));
    out_.line("auto {} = fold({}, [](auto a, auto b) {{ return {}; }});", results.back(),
              std::exchange(line[0], results.back()), combined(op, dtype, "a", "b"));
  }
  add_runs(1, 1);
  return results;
}

/// Floats that lie in memory are compared as integers, which is quicker, and only the winner is widened.
std::optional<std::string> Emitter::extreme_by_bits(const Op& op, const Place& line) {
  const Value source = op.operands[0];
  const i64 length = type(source).shape[op.axis];
  if (length < least_line_for_bits || type(source).dtype != DType::f32 ||
      (op.combiner != OpCode::maximum && op.combiner != OpCode::minimum))
    return std::nullopt;
  const std::optional<View> narrow = view_before_widening(source, op.axis);
  const std::optional<View> view = narrow ? narrow : view_of(source);
  if (!view || view->strides[op.axis] != "1") return std::nullopt;
  const std::string_view fields = narrow ? fields_of(type(uses_.definition(source)->operands[0]).dtype) : "8, 23";
  return text("extreme_of<{}, {}>((const u{}*)({}), {})", fields, op.combiner == OpCode::maximum, narrow ? 16 : 32,
              address(*view, line), length);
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
      const int parts = emit_ops(function);
      for (int tile = 0; tile < count; ++tile) out_.line("{} = {};", totals[tile], name(function.yields[tile]));
      close_parts(parts);
    }
    if (op.code == OpCode::scan) write_totals(place);
    out_.close();
    if (op.code == OpCode::reduce) write_totals(first);
  });
  for (int tile = 0; tile < count; ++tile) settle(op.results[tile], results[tile]);
}

}  // namespace tegula::detail::cpu
