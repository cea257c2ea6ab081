// Loads, stores, gathers, scatters and atomics. A tile that lies wholly inside its tensor is used where it lies. Any
// other passes through scratch memory, so the loops over it are the same and need no masks.
#include "backends/cpu/codegen/emitter.hpp"

namespace tegula::detail::cpu {
namespace {

/// Shorter runs would leave lines half written when they pass the cache.
constexpr i64 least_uncached_bytes = 256;
/// Rounding to bf16 is a long chain of steps, so several run side by side.
constexpr int pairs_together = 4;

std::string_view order_of(const Op& op) {
  switch (op.memory_order) {
    case unsafe::Order::acquire: return "__ATOMIC_ACQUIRE";
    case unsafe::Order::release: return "__ATOMIC_RELEASE";
    case unsafe::Order::acq_rel: return "__ATOMIC_ACQ_REL";
    default: return "__ATOMIC_RELAXED";
  }
}

std::string word_type(DType dtype) { return text("u{}", 8 * size_of(dtype)); }

std::string from_word(DType dtype, const std::string& word) {
  return text("load<{}, 1>((const {}*)&{})", lane_type(dtype), stored_type(dtype), word);
}

std::string to_word(DType dtype, const std::string& lane) {
  if (dtype == DType::boolean) return text("u8({} & 1)", lane);
  return text("{}(bitcast<Unsigned<{}>>({}))", word_type(dtype), lane_type(dtype), lane);
}

/// Whether `op` may write the parameter, or let another program do so.
bool may_change(const Op& op, int parameter) {
  bool changes = op.memory_order > unsafe::Order::relaxed ||
                 (ir::writes_memory(op.code) && (op.parameter == parameter || op.parameter < 0));
  for (const Region& region : op.regions) {
    for (const Op& inner : region.ops) changes = changes || may_change(inner, parameter);
  }
  return changes;
}

}  // namespace

std::string Emitter::piece_start(int piece_of, int axis) const {
  if (piece_of < 0 || !function_.parameters[piece_of].is_split_along(axis)) return "0";
  if (axis == function_.parameters[piece_of].ragged_axis)
    return text("segment[{}]", static_cast<int>(SegmentField::start));
  return text("call->position[{}] * {}", axis, function_.parameters[piece_of].piece[axis]);
}

std::string Emitter::piece_extent(int parameter, int piece_of, int axis) const {
  std::string extent = text("t{}_extent{}", parameter, axis);
  const std::string start = piece_start(piece_of, axis);
  if (start == "0") return extent;
  const ir::Parameter& output = function_.parameters[piece_of];
  if (axis == output.ragged_axis) extent = text("segment[{}]", static_cast<int>(SegmentField::end));
  return text("minimum<i64>({}, {} - {})", output.piece[axis] == whole ? INT64_MAX : output.piece[axis], extent, start);
}

std::string Emitter::tensor_stride(int parameter, int axis) const {
  return specialization_.tensors[parameter].unit_axis == axis ? "1" : text("t{}_stride{}", parameter, axis);
}

View Emitter::locate_tile(const Op& op, const std::string& is_inside, bool may_be_direct) {
  const ir::Type& tile = type(ir::accessed_value(op));
  const auto indices = ir::access_indices(op);
  const int unit_axis = specialization_.tensors[op.parameter].unit_axis;
  const int inner_axis = unit_axis >= 0 && tile.shape[unit_axis] > 1 ? unit_axis : -1;
  View view = allocate(tile, inner_axis);
  kernel_.accesses.push_back({op.parameter, op.piece_of, op.addressing, op.code == OpCode::store, op.bits, tile.shape,
                              dense_strides(tile.shape, inner_axis)});
  if (!may_be_direct) {
    out_.line("const bool {} = false;", is_inside);
    return view;
  }
  std::vector<std::string> conditions;
  std::vector<std::string> offsets{text("t{}", op.parameter)};
  for (int axis = 0; axis < tile.shape.rank(); ++axis) {
    const std::string index = indices.empty() ? "0" : name(indices[axis]);
    const std::string room = piece_extent(op.parameter, op.piece_of, axis);
    const i64 extent = tile.shape[axis];
    const bool counts_elements = op.addressing == Addressing::element;
    if (op.addressing != Addressing::unchecked) {
      conditions.push_back(counts_elements ? text("{0} >= 0 && {0} <= {1} - {2}", index, room, extent)
                                           : text("{0} >= 0 && {0} < {1} / {2}", index, room, extent));
    }
    const std::string first =
        sum_of({piece_start(op.piece_of, axis), product_of(index, std::to_string(counts_elements ? 1 : extent))});
    offsets.push_back(product_of(first, tensor_stride(op.parameter, axis)));
  }
  out_.line("const bool {} = {};", is_inside, all_of(conditions));
  out_.line("if ({}) {} = {};", is_inside, view.pointer, sum_of(offsets));
  for (int axis = 0; axis < tile.shape.rank(); ++axis) {
    if (axis != inner_axis && tile.shape[axis] > 1)
      view.strides[axis] =
          define(text("{} ? {} : {}", is_inside, tensor_stride(op.parameter, axis), view.strides[axis]));
  }
  return view;
}

void Emitter::move_edge(const Op& op, const View& view, const std::string& is_inside) {
  out_.open("if (!{})", is_inside);
  out_.line("const i64 indices[{}] = {{{}}};", max_rank, join(ir::access_indices(op), ", ", name));
  out_.line("call->move_edge(call, {}, indices, {});", kernel_.accesses.size() - 1, view.pointer);
  out_.close();
}

bool Emitter::is_overwritten_while_read(const Op& load, const Region& region, int index) const {
  if (!function_.parameters[load.parameter].is_written()) return false;
  const int last = plans_[load.result()].last_reader;
  for (int next = index + 1; next <= last && next < count_of(region.ops); ++next) {
    const Op& op = region.ops[next];
    // A store looks after what it reads itself.
    if (may_change(op, load.parameter) && (next < last || op.code != OpCode::store)) return true;
  }
  return false;
}

void Emitter::emit_load(const Op& op, const Region& region, int index) {
  const std::string is_inside = fresh("is_inside");
  View view = locate_tile(op, is_inside, true);
  view.load = &op;
  move_edge(op, view, is_inside);
  view.next_iteration = distance_to_next_iteration(op, region, is_inside);
  if (view.next_iteration.empty()) start_prefetch(op, view);
  const Value tile = op.result();
  if (!is_overwritten_while_read(op, region, index)) return settle(tile, view);
  const int axis = specialization_.tensors[op.parameter].unit_axis;
  const Shape& shape = type(tile).shape;
  const int lane_axis = axis >= 0 && shape[axis] > 1 ? axis : last_long_axis(shape);
  const View copy = allocate(type(tile), lane_axis);
  for_each(shape, lane_axis, plans_[tile].lane_bytes,
           [&](const Place& place) { write(copy, place, read(view, type(tile).dtype, place)); });
  settle(tile, copy);
  release(view);
}

void Emitter::emit_store(const Op& op, const Region& region) {
  const Value value = op.operands[0];
  const ir::Type& tile = type(value);
  const auto would_be_spoilt = [&](const Source& source) {
    const Op* load = source.view->load;
    if (load == nullptr || load->parameter != op.parameter) return false;
    return !source.is_in_step || load->addressing != op.addressing || type(load->result()) != tile ||
           !std::ranges::equal(ir::access_indices(*load), ir::access_indices(op));
  };
  const std::string is_inside = fresh("is_inside");
  View view = locate_tile(op, is_inside, std::ranges::none_of(sources_of(value), would_be_spoilt));
  const int unit_axis = specialization_.tensors[op.parameter].unit_axis;
  const bool may_bypass_cache = unit_axis >= 0 && tile.shape[unit_axis] * size_of(tile.dtype) >= least_uncached_bytes &&
                                std::ranges::all_of(uses_.accesses(op.parameter),
                                                    [](const Op* access) { return access->code == OpCode::store; }) &&
                                !ir::first_unsafe(function_);
  if (may_bypass_cache) {
    const std::string is_wanted = define(text("{} && call->operands[{}].is_beyond_cache", is_inside, op.parameter));
    Prefetch* const carrier = carrier_for(op, region);
    carrier != nullptr ? hold_back(view, value, unit_axis, is_wanted, *carrier)
                       : store_past_cache(view, value, unit_axis, is_wanted);
  } else {
    fill(view, value);
  }
  move_edge(op, view, is_inside);
  release(view);
}

void Emitter::store_past_cache(const View& view, Value value, int axis, const std::string& is_wanted) {
  const ir::Type& tile = type(value);
  const bool is_turned = side_for_turning(value, axis) > 0;
  View turned = is_turned ? copy_of(value, axis) : View();
  // Two vectors of bf16 leave together, since whole lines pass the cache faster than halves.
  int lane_bytes = plans_[value].lane_bytes;
  const std::optional<Value> wide = rounded_to_bf16(value);
  const bool in_pairs = wide && !is_turned && lane_bytes == 4 && tile.shape[axis] % (target_.vector_bytes() / 2) == 0;
  const auto store_all = [&](const std::vector<Place>& places) {
    const i64 work_before = work_;
    // A load waits for an earlier store to the same part of any page, so all the loads come first.
    std::vector<std::string> vectors;
    for (const Place& place : places) {
      vectors.push_back(in_pairs    ? pair_at(*wide, place)
                        : is_turned ? read(turned, tile.dtype, place)
                                    : stored_at(value, place));
    }
    for (int index = 0; index < count_of(places); ++index)
      out_.line("store_past_cache({}, {}, {});", is_wanted, address(view, places[index]), vectors[index]);
    // This pass's share of the prefetches. Intel's cores fetch well while they wait for these stores, and AMD's do not.
    work_ += target_.needs_many_sequences ? work_ - work_before : (work_before - work_) / 2;
  };
  if (in_pairs) lane_bytes = 2;
  if (!is_turned && is_better_in_sequences(value, axis)) {
    store_all(open_sequences(value, axis, lane_bytes));
    computed_.clear();
    out_.close();
  } else {
    const i64 width = target_.vector_bytes() / lane_bytes;
    const int count = in_pairs && tile.shape[axis] % (pairs_together * width) == 0 ? pairs_together : 1;
    const auto store_from = [&](const Place& first) {
      std::vector<Place> places(count, first);
      for (int index = 1; index < count; ++index)
        places[index].index[axis] = sum_of({first.index[axis], std::to_string(index * width)});
      store_all(places);
    };
    for_each(tile.shape, axis, lane_bytes, store_from, count);
  }
  release(turned);
}

void Emitter::emit_indexed_access(const Op& op) {
  const ir::IndexedOperands indexed = ir::indexed_operands(function_, op);
  const ir::Type& tile = type(op.results.empty() ? indexed.values[0] : op.result());
  const View result = op.results.empty() ? View() : allocate(tile);
  for_each_element(tile.shape, [&](const Place& place) {
    std::vector<std::string> offsets{op.parameter >= 0 ? text("t{}", op.parameter) : at(indexed.indices[0], place)};
    for (int axis = 0; op.parameter >= 0 && axis < count_of(indexed.indices); ++axis) {
      offsets.push_back(product_of(sum_of({piece_start(op.piece_of, axis), at(indexed.indices[axis], place)}),
                                   tensor_stride(op.parameter, axis)));
    }
    std::vector<std::string> values;
    for (const Value value : indexed.values) values.push_back(at(value, place));
    out_.open("if ({} != 0)", at(indexed.mask, place));
    const std::string pointer = define(text("({}*)({})", word_type(tile.dtype), sum_of(offsets)));
    const bool is_weak = op.memory_order == unsafe::Order::weak;
    if (op.code == OpCode::scatter) {
      const std::string word = to_word(tile.dtype, values[0]);
      is_weak ? out_.line("*{} = {};", pointer, word)
              : out_.line("__atomic_store_n({}, {}, {});", pointer, word, order_of(op));
    } else {
      const std::string word = op.code == OpCode::atomic ? emit_atomic(op, pointer, values)
                               : is_weak                 ? define("*" + pointer)
                                         : define(text("__atomic_load_n({}, {})", pointer, order_of(op)));
      write(result, place, from_word(tile.dtype, word));
      out_.open_else();
      write(result, place, literal(tile.dtype, op.bits));
    }
    out_.close();
  });
  if (!op.results.empty()) settle(op.result(), result);
}

/// Names the word that was there before.
std::string Emitter::emit_atomic(const Op& op, const std::string& pointer, const std::vector<std::string>& values) {
  const DType dtype = type(op.result()).dtype;
  const std::string operand = to_word(dtype, values[0]);
  if (op.atomic == AtomicKind::exchange)
    return define(text("__atomic_exchange_n({}, {}, {})", pointer, operand, order_of(op)));
  if (op.atomic == AtomicKind::add && ir::is_integer(dtype))
    return define(text("__atomic_fetch_add({}, {}, {})", pointer, operand, order_of(op)));
  std::string old = fresh("old");
  const auto swap_for = [&](const std::string& word) {
    return text("__atomic_compare_exchange_n({}, &{}, {}, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)", pointer, old,
                word);
  };
  if (const auto combiner = ir::combiner_of(op.atomic)) {
    out_.line("auto {} = __atomic_load_n({}, __ATOMIC_RELAXED);", old, pointer);
    out_.line("while (!{}) {{}}",
              swap_for(to_word(dtype, expression_for(*combiner, dtype, dtype, {from_word(dtype, old), values[0]}))));
  } else {
    out_.line("auto {} = {};", old, to_word(dtype, values[1]));
    out_.line("{};", swap_for(operand));
  }
  return old;
}

}  // namespace tegula::detail::cpu
