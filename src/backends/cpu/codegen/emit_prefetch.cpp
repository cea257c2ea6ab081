// Prefetches, for the patterns that the processor does not follow well by itself. Elsewhere they only slow it.
//
// A thread runs neighbouring programs and iterations in order, so the bytes that follow a contiguous tile are the
// likeliest to be loaded next. If several loops pass over the tile, they share out that prefetch by how long each
// takes, which keeps memory busy through passes that read only the cache.
//
// A tile of short rows that a loop moves through its tensor is too many sequences. Each read of it fetches the same
// place in the next iteration's tile.
//
// Where rows that are multiplied by a vector are read in several sequences, each sequence fetches just ahead of
// itself.
//
// A reduction over short rows that lie end to end reads its tile in one sequence, and fetches a page ahead.
#include <set>
#include <utility>

#include "backends/cpu/codegen/emitter.hpp"

namespace tegula::detail::cpu {
namespace {

constexpr i64 least_tile_bytes = 512;
constexpr i64 most_tile_bytes = 128 << 10;
/// Covers the latency of memory.
constexpr i64 least_distance = 4096;
/// The processor follows a row of this length well enough.
constexpr i64 long_row_bytes = 8192;
/// The same latency, shared among several sequences.
constexpr i64 sequence_distance = 1024;
/// Longer rows take so many passes, each for a vector of lanes, that the tile is not read in order.
constexpr i64 most_lanes_in_order = 16;
constexpr int sequences_in_a_row = 4;
/// The processor follows one sequence in each page.
constexpr i64 least_sequence_bytes = 4096;

}  // namespace

void Emitter::start_prefetch(const Op& load, const View& view) {
  const auto& [dtype, shape] = type(load.result());
  const i64 bytes = element_count(shape) * size_of(dtype);
  const auto indices = ir::access_indices(load);
  const bool moves = load.piece_of >= 0 ||
                     !std::ranges::all_of(indices, [&](Value index) { return uses_.constant(index).has_value(); });
  if (!moves || bytes < least_tile_bytes || bytes > most_tile_bytes) return;
  const std::string is_wanted = text("call->operands[{}].is_beyond_cache && {}", load.parameter, is_dense(view, shape));
  const std::string cursor = fresh("ahead");
  out_.line("auto* {} = (const char*){} + ({} ? {} : 0);", cursor, view.pointer, is_wanted,
            std::max(bytes, least_distance));
  out_.line("u32 {}_done = 0;", cursor);
  prefetches_.push_back({cursor, type(load.result()), {}});
}

void Emitter::continue_prefetches(const Shape& shape, int elements, i64 work) {
  for (Prefetch& prefetch : prefetches_) {
    if (element_count(prefetch.tile.shape) != element_count(shape)) continue;
    prefetch.passes.push_back({fresh("@step") + "@", elements, static_cast<double>(work) / elements});
    out_.line("{}", prefetch.passes.back().placeholder);
  }
}

std::string Emitter::distance_to_next_iteration(const Op& load, const Region& region, const std::string& is_inside) {
  const auto& [dtype, shape] = type(load.result());
  const auto indices = ir::access_indices(load);
  const int unit_axis = specialization_.tensors[load.parameter].unit_axis;
  if (unit_axis < 0 || region.arguments.empty() || load.addressing == Addressing::element) return "";
  Shape rows = shape;
  const i64 row_length = std::exchange(rows[unit_axis], 1);
  const int row_axis = last_long_axis(rows);
  if (row_axis < 0 || row_length * size_of(dtype) >= long_row_bytes ||
      element_count(shape) * size_of(dtype) > most_tile_bytes)
    return "";
  const auto counts_iterations = [&](int axis) {
    const Op* check = uses_.defined_by(indices[axis], OpCode::check_index);
    return (check != nullptr ? check->operands[0] : indices[axis]) == region.arguments[0];
  };
  if (indices.empty() || !(counts_iterations(unit_axis) || counts_iterations(row_axis))) return "";
  const std::string row_stride = tensor_stride(load.parameter, row_axis);
  std::string distance = text("{} * {}", shape[row_axis], row_stride);
  if (counts_iterations(unit_axis)) {
    // After the last tile of these rows comes the first of the next.
    distance = text("{0} * {1} + {1} < t{2}_extent{3} ? {1} : {4} - {0} * {1}", name(indices[unit_axis]), row_length,
                    load.parameter, unit_axis, distance);
  }
  return define(text("{} && {} != {} ? ({}) : 0", is_inside, row_stride, row_length, distance));
}

void Emitter::prefetch_next_iteration(const View& view, DType dtype, const Place& place) {
  if (view.next_iteration.empty() || place.width == 1 || view.strides[place.lane_axis] != "1") return;
  // The first read of a row in a loop's body fetches for all the others.
  Place row = place;
  row.index[place.lane_axis] = "0";
  if (!computed_.emplace("prefetch " + address(view, row), "").second) return;
  out_.line("prefetch_further<{}>({}, {});", std::max<i64>(step_, place.width) * size_of(dtype), address(view, place),
            view.next_iteration);
}

void Emitter::prefetch_sequences(Value value, const std::vector<Place>& sequences, int axis, const std::string& done,
                                 i64 elements) {
  const Shape& shape = type(value).shape;
  const i64 length = element_count(shape) / count_of(sequences);
  for (const Source& source : sources_of(value)) {
    const ir::Type& tile = type(source.tile);
    if (source.view->load == nullptr || tile.shape != shape || source.view->strides[axis] != "1") continue;
    const i64 ahead = std::min(sequence_distance / size_of(tile.dtype), length);
    // At its end, a sequence goes on to its own part of the tile that follows.
    const std::string distance =
        define(text("{} < {} ? {} : {}", done, length - ahead, ahead, ahead + element_count(shape) - length));
    for (const Place& sequence : sequences)
      out_.line("prefetch_soon<{}>({} + {});", elements * size_of(tile.dtype), address(*source.view, sequence),
                distance);
  }
}

void Emitter::prefetch_onward(const Op& reduction, const Place& place) {
  const Shape& shape = type(reduction.operands[0]).shape;
  if (place.width == 1 || place.lane_axis != shape.rank() - 1 || reduction.axis != place.lane_axis - 1 ||
      shape[-1] > most_lanes_in_order)
    return;
  std::set<Value> fetched;
  for (const Source& source : sources_of(reduction.operands[0])) {
    const auto& [dtype, extents] = type(source.tile);
    const bool is_cut_into_lanes = extents.rank() == shape.rank() && extents[-1] % shape[-1] == 0 &&
                                   element_count(extents) / extents[-1] == element_count(shape) / shape[-1] &&
                                   extents[-2] == shape[-2];
    if (source.view->load == nullptr || !is_cut_into_lanes ||
        element_count(extents) * size_of(dtype) < least_distance || !fetched.insert(source.tile).second)
      continue;
    out_.line("prefetch_soon<{}>((const char*)({}) + ({} ? {} : 0));", extents[-1] * size_of(dtype),
              address(*source.view, place), is_dense(*source.view, extents), least_distance);
  }
}

bool Emitter::is_better_in_sequences(Value value, int axis) const {
  const auto& [dtype, shape] = type(value);
  return target_.needs_many_sequences && shape[axis] == element_count(shape) && size_of(dtype) > 1 &&
         shape[axis] * size_of(dtype) % (sequences_in_a_row * least_sequence_bytes) == 0 && !prefetches_.empty() &&
         std::ranges::all_of(prefetches_, [](const Prefetch& prefetch) { return prefetch.passes.empty(); });
}

std::vector<Place> Emitter::open_sequences(Value value, int axis, int lane_bytes) {
  const auto& [dtype, shape] = type(value);
  const i64 length = shape[axis] / sequences_in_a_row;
  const i64 line = cache_line_bytes / size_of(dtype);
  const std::string done = open_loop(0, length, line);
  const Place place{std::vector<std::string>(shape.rank(), "0"), axis, width_for(line, lane_bytes)};
  std::vector<Place> sequences(sequences_in_a_row, place);
  for (int sequence = 0; sequence < sequences_in_a_row; ++sequence)
    sequences[sequence].index[axis] = sum_of({done, std::to_string(sequence * length)});
  prefetch_sequences(value, sequences, axis, done, line);
  std::vector<Place> vectors;
  for (const Place& sequence : sequences) {
    for (i64 offset = 0; offset < line; offset += place.width)
      vectors.emplace_back(sequence).index[axis] = sum_of({sequence.index[axis], std::to_string(offset)});
  }
  return vectors;
}

/// Squaring leaves most to the longest pass. A short one would only stall on its share, so the shortest get none.
/// But a processor that needs many sequences is best kept fetching evenly throughout.
void Emitter::finish_prefetches() {
  for (const Prefetch& prefetch : prefetches_) {
    double longest = 0;
    for (const Prefetch::Pass& pass : prefetch.passes) longest = std::max(longest, pass.work);
    const auto weight = [&](const Prefetch::Pass& pass) {
      return target_.needs_many_sequences ? pass.work : pass.work < longest / 2 ? 0 : pass.work * pass.work;
    };
    const i64 part_bytes = element_count(prefetch.tile.shape) * size_of(prefetch.tile.dtype) / sequences_in_a_row;
    double total = 0;
    for (const Prefetch::Pass& pass : prefetch.passes) total += weight(pass);
    for (const Prefetch::Pass& pass : prefetch.passes) {
      const double share = prefetch.passes.size() == 1 ? 0 : weight(pass) / total;
      const auto bytes_of = [&](int size) { return static_cast<int>(pass.elements * size * share + 0.75); };
      const int bytes = bytes_of(size_of(prefetch.tile.dtype));
      std::string step = target_.needs_many_sequences && part_bytes >= least_sequence_bytes
                             ? text("prefetch_parts<{0}, {1}, {2}>({3}, {3}_done);", bytes, sequences_in_a_row,
                                    part_bytes, prefetch.cursor)
                             : text("prefetch<{}>({});", bytes, prefetch.cursor);
      if (prefetch.backlog_element_bytes > 0)
        step += text(" writer.write({});", bytes_of(prefetch.backlog_element_bytes));
      late_lines_.emplace(pass.placeholder, std::move(step));
    }
  }
}

}  // namespace tegula::detail::cpu
