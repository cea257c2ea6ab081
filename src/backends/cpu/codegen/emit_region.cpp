// Regions, control flow, checks, and the choice of an emitter for each operation.
#include <utility>

#include "backends/cpu/codegen/emitter.hpp"
#include "passes/skip_choices.hpp"

namespace tegula::detail::cpu {
namespace {

constexpr int most_length_of_part = 2000;

}  // namespace

/// A compiler's time grows faster than a function's length. So a long region goes on in a function of its own, which is
/// a lambda nested in the last, and thereby sees all its variables.
int Emitter::emit_ops(const Region& region) {
  int parts = 0;
  int start = length_;
  std::vector<Prefetch> outer_prefetches = std::exchange(prefetches_, {});
  std::multimap<int, Value> by_last_reader;
  for (int index = 0; index < count_of(region.ops); ++index) {
    const Op& op = region.ops[index];
    if (length_ - start > most_length_of_part) {
      out_.line("[&]() __attribute__((noinline)) {{");
      ++parts;
      start = length_;
    }
    const int names_before = names_;
    emit_op(op, region, index);
    if (op.regions.empty()) length_ += 1 + names_ - names_before;
    for (const Value value : op.results) {
      if (views_.contains(value)) by_last_reader.emplace(plans_[value].last_reader, value);
    }
    for (auto [dead, end] = by_last_reader.equal_range(index); dead != end; ++dead) release(views_[dead->second]);
  }
  finish_prefetches();
  prefetches_ = std::move(outer_prefetches);
  return parts;
}

void Emitter::close_parts(int count) {
  while (count-- > 0) out_.line("}}();");
}

void Emitter::release_all(const Region& region) {
  for (const Op& op : region.ops) {
    for (const Value value : op.results) {
      if (views_.contains(value)) release(views_[value]);
    }
  }
}

void Emitter::emit_op(const Op& op, const Region& region, int index) {
  switch (op.code) {
    case OpCode::load: return emit_load(op, region, index);
    case OpCode::store: return emit_store(op, region);
    case OpCode::gather:
    case OpCode::scatter:
    case OpCode::atomic: return emit_indexed_access(op);
    case OpCode::check:
    case OpCode::check_index:
    case OpCode::check_elements: return emit_check(op);
    case OpCode::print: return emit_print(op);
    case OpCode::reduce:
      if (views_.contains(op.results[0])) return;  // it was emitted with its operand
      return op.regions.empty() ? emit_reduce(op) : emit_in_order(op);
    case OpCode::scan: return emit_in_order(op);
    case OpCode::take: return emit_take(op);
    case OpCode::sort: return emit_sort(op);
    case OpCode::bincount: return emit_bincount(op);
    case OpCode::mma: return emit_mma(op, region, index);
    case OpCode::loop: return emit_loop(op);
    case OpCode::branch: return emit_branch(op, region, index);
    default: break;
  }
  const Value result = op.result();
  if (plans_[result].is_fused) return;
  if (type(result).is_scalar()) {
    define_scalar(result, ir::info(op.code).family == ir::Family::source ? source_expression(op) : compute(op, {}));
    return computed_.clear();
  }
  if (op.code == OpCode::concatenate || op.code == OpCode::reshape) return emit_rearrangement(op);
  if (!emit_with_its_sum(op, region, index)) settle(result, copy_of(result, lane_axis_of(result)));
}

std::string Emitter::source_expression(const Op& op) const {
  const DType dtype = type(op.result()).dtype;
  switch (op.code) {
    case OpCode::constant: return literal(dtype, op.bits);
    case OpCode::argument:
      return text("load<{}, 1>((const {}*)&call->operands[{}].number)", lane_type(dtype), stored_type(dtype),
                  op.parameter);
    case OpCode::program_id: return text("call->position[{}]", op.axis);
    case OpCode::grid_extent: return text("call->grid[{}]", op.axis);
    case OpCode::extent: return text("t{}_extent{}", op.parameter, op.axis);
    case OpCode::stride: return text("t{}_stride{}", op.parameter, op.axis);
    case OpCode::segment: return text("segment[{}]", op.axis);
    case OpCode::address: return text("u64(t{})", op.parameter);
    default: {
      const bool has_piece = function_.parameters[op.parameter].kind == ParameterKind::out;
      return text("({} + {}) / {}", piece_extent(op.parameter, has_piece ? op.parameter : -1, op.axis),
                  op.tile_extent - 1, op.tile_extent);
    }
  }
}

void Emitter::emit_rearrangement(const Op& op) {
  const View view = allocate(type(op.result()));
  View part = view;
  if (op.code == OpCode::reshape) {
    part.strides.clear();
    for (const i64 stride : row_major_strides(type(op.operands[0]).shape))
      part.strides.push_back(std::to_string(stride));
  }
  fill(part, op.operands[0]);
  if (op.code == OpCode::concatenate) {
    part.pointer = text("{} + {} * {}", view.pointer, type(op.operands[0]).shape[op.axis], view.strides[op.axis]);
    fill(part, op.operands[1]);
  }
  settle(op.result(), view);
}

void Emitter::emit_check(const Op& op) {
  const auto fail_if = [&](const std::string& condition, const std::string& index, const std::string& count) {
    out_.line("if (__builtin_expect({}, 0)) has_failed = true, call->fail(call, {}, {}, {});", condition, op.check,
              index, count);
  };
  if (op.code == OpCode::check) return fail_if(name(op.operands[0]) + " == 0", "0", "0");
  const std::string count = name(op.operands[1]);
  const auto is_outside = [&](const std::string& index) { return text("({0} < 0 || {0} >= {1})", index, count); };
  if (op.code == OpCode::check_index) {
    const std::string index = name(op.operands[0]);
    fail_if(is_outside(index), index, count);
    return define_scalar(op.result(), text("{} ? {} : {}", is_outside(index), count, index));
  }
  const Shape& shape = type(op.result()).shape;
  const View mask = allocate(type(op.result()));
  const std::string any = fresh("any");
  out_.line("u32 {} = 0;", any);
  for_each(shape, last_long_axis(shape), sizeof(i64), [&](const Place& place) {
    const std::string outside = define(text("mask({0} < 0) | mask({0} >= {1})", at(op.operands[0], place), count));
    const std::string is_on = at(op.operands[2], place);
    write(mask, place, text("{} & ~{}", is_on, outside));
    out_.line("{} |= any_lane({} & {});", any, is_on, outside);
  });
  out_.open("if (__builtin_expect({}, 0))", any);
  for_each_element(shape, [&](const Place& place) {
    const std::string index = at(op.operands[0], place);
    fail_if(text("{} != 0 && {}", at(op.operands[2], place), is_outside(index)), index, count);
  });
  out_.close();
  settle(op.result(), mask);
}

void Emitter::emit_print(const Op& op) {
  const ir::Type& printed = type(op.operands[0]);
  const std::string lane = fresh("lane");
  out_.line("i64 {} = 0;", lane);
  for_each_element(printed.shape, [&](const Place& place) {
    const std::string element = at(op.operands[0], place);
    out_.line("call->print(call, {}, {}++, bitcast<Unsigned<{}>>({}));", kernel_.prints.size(), lane,
              lane_type(printed.dtype), element);
  });
  kernel_.prints.push_back({op.text, printed});
}

/// A scalar's view is only the name of a variable.
View Emitter::declare_result(Value result) {
  if (!type(result).is_scalar()) return allocate(type(result));
  View variable{fresh("carried"), {}};
  out_.line("{} {};", lane_type(type(result).dtype), variable.pointer);
  return variable;
}

/// As if all at once: a tile whose old value is still needed is written last, from a copy.
void Emitter::assign(const std::vector<View>& targets, std::span<const Value> values) {
  std::vector<std::vector<Source>> sources;
  for (const Value value : values) sources.push_back(sources_of(value));
  std::vector<int> direct;
  std::vector<std::pair<int, View>> delayed;
  for (int index = 0; index < count_of(values); ++index) {
    const Value value = values[index];
    if (type(value).is_scalar()) {
      out_.line("{} = {};", targets[index].pointer, name(value));
      continue;
    }
    if (views_.contains(value) && views_[value].pointer == targets[index].pointer) continue;
    bool is_needed = false;
    for (int reader = 0; reader < count_of(values); ++reader) {
      for (const Source& source : sources[reader])
        is_needed =
            is_needed || (source.view->block == targets[index].block && (reader != index || !source.is_in_step));
    }
    if (is_needed) {
      delayed.emplace_back(index, copy_of(value, -1));
    } else {
      direct.push_back(index);
    }
  }
  for (const int index : direct) fill(targets[index], values[index]);
  for (auto& [index, copy] : delayed) {
    const ir::Type& tile = type(values[index]);
    out_.line("__builtin_memcpy({}, {}, {});", targets[index].pointer, copy.pointer,
              element_count(tile.shape) * size_of(tile.dtype));
    release(copy);
  }
}

void Emitter::settle_results(const Op& op, const std::vector<View>& targets) {
  for (int index = 0; index < count_of(targets); ++index) {
    const Value result = op.results[index];
    type(result).is_scalar() ? define_scalar(result, targets[index].pointer) : settle(result, targets[index]);
  }
}

void Emitter::emit_loop(const Op& op) {
  const Region& body = op.regions[0];
  std::vector<View> carried;
  for (const Value result : op.results) carried.push_back(declare_result(result));
  assign(carried, std::span(op.operands).subspan(ir::loop_bound_count));
  const std::string begin = name(op.operands[0]);
  const std::string step = name(op.operands[2]);
  const std::string iteration = fresh("iteration");
  std::vector<std::string> conditions{
      text("{} < {}", iteration, define(text("trip_count({}, {}, {})", begin, name(op.operands[1]), step)))};
  if (specialization_.can_fail()) conditions.emplace_back("!has_failed");
  if (op.is_while) conditions.push_back(carried[0].pointer + " != 0");
  out_.open("for (u64 {0} = 0; {1}; ++{0})", iteration, all_of(conditions));
  define_scalar(body.arguments[0], text("{} + i64({}) * {}", begin, iteration, step));
  for (int index = 0; index < count_of(carried); ++index) {
    const Value argument = body.arguments[1 + index];
    const View& view = carried[index];
    type(argument).is_scalar() ? define_scalar(argument, view.pointer)
                               : settle(argument, {view.pointer, view.strides, view.block});
  }
  const int parts = emit_ops(body);
  assign(carried, body.yields);
  close_parts(parts);
  release_all(body);
  out_.close();
  settle_results(op, carried);
}

/// Where an arm leaves a tile as it was, the result takes its memory, and that arm copies nothing.
std::vector<View> Emitter::declare_branch_results(const Op& op, const Region& region, int index) {
  std::vector<View> results;
  std::vector<Value> taken;
  for (int slot = 0; slot < count_of(op.results); ++slot) {
    const auto keeper = std::ranges::find_if(op.regions, [&](const Region& arm) {
      return can_take_over(arm.yields[slot], region, index) && !contains(taken, arm.yields[slot]);
    });
    if (keeper != op.regions.end()) taken.push_back(keeper->yields[slot]);
    results.push_back(keeper != op.regions.end() ? take_over(taken.back()) : declare_result(op.results[slot]));
  }
  return results;
}

void Emitter::emit_branch(const Op& op, const Region& region, int index) {
  std::string condition = name(op.operands[0]);
  if (passes::is_shortcut(function_, op)) {
    Value source = op.operands[0];
    while (plans_[source].is_fused && uses_.defined_by(source, OpCode::broadcast) != nullptr)
      source = uses_.definition(source)->operands[0];
    condition = fresh("any");
    out_.line("u32 {} = 0;", condition);
    for_each(type(source).shape, lane_axis_of(source), plans_[source].lane_bytes,
             [&](const Place& place) { out_.line("{} |= any_lane({});", condition, at(source, place)); });
  }
  const std::vector<View> results = declare_branch_results(op, region, index);
  out_.open("if ({} != 0)", condition);
  for (const Region& arm : op.regions) {
    if (&arm != op.regions.data()) out_.open_else();
    const int parts = emit_ops(arm);
    assign(results, arm.yields);
    close_parts(parts);
    release_all(arm);
  }
  out_.close();
  settle_results(op, results);
}

}  // namespace tegula::detail::cpu
