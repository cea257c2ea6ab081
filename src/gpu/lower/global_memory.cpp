// Accesses to global memory that each thread makes for its own registers.

#include "gpu/lower/lowering.hpp"
#include "ir/op_table.hpp"
#include "support/shapes.hpp"
#include "support/text.hpp"

namespace tegula::detail::gpu {
namespace {

i64 piece_extent(const ir::Function& function, const ir::Op& access, int axis) {
  return access.piece_of >= 0 ? function.parameters[access.piece_of].piece[axis] : whole;
}

/// Whether no two threads' accesses to this tensor, or one thread's and a later iteration's, can conflict.
bool is_free_of_hazards(const Lowering& lowering, const std::vector<const ir::Op*>& accesses) {
  const ir::Op& first = *accesses.front();
  const auto all = [&](const auto& holds) {
    return std::ranges::all_of(accesses, [&](const ir::Op* op) { return holds(*op); });
  };
  if (all([](const ir::Op& op) { return !ir::writes_memory(op.code); })) return true;
  // The order of like updates cannot be seen unless their results are used.
  if (all([&](const ir::Op& op) {
        return op.code == OpCode::atomic && op.parameter >= 0 && op.atomic == first.atomic &&
               ir::combiner_of(op.atomic) && lowering.uses.users(op.result()).empty();
      })) {
    return true;
  }
  // Tiles of one shape and layout put each element in the same thread every time.
  if (!all([](const ir::Op& op) { return ir::is_tile_access(op.code) && op.addressing != Addressing::element; }))
    return false;
  const ir::Value tile = ir::accessed_value(first);
  return all([&](const ir::Op& op) {
    const ir::Value own = ir::accessed_value(op);
    return lowering.type(own) == lowering.type(tile) && lowering.layout(own) == lowering.layout(tile) &&
           (op.code == OpCode::store || !lowering.layout(own).has_copies());
  });
}

/// The elements that `steps` along an axis pass over. In a small tensor, steps that do not fit in 32 bits lead only to
/// elements that are masked, and so do negative steps if they `are_final`.
Expr offset_along(const Lowering& lowering, int parameter, int axis, Expr steps, bool are_final = false) {
  const TensorSpecialization& tensor = lowering.kernel.specialization.tensors[parameter];
  // The compiler of the printed code makes one instruction of an unsigned product, but often three of a signed one.
  const bool is_unsigned = axis != tensor.unit_axis && (are_final || lowering.build.range(steps).low >= 0);
  const auto widened = [&](Expr number) {
    return (tensor.is_small ? number.to(is_unsigned ? DType::u32 : DType::i32) : number).to(DType::i64);
  };
  if (axis == tensor.unit_axis) return widened(steps);
  return widened(steps) * widened(lowering.build.query(thread::Query::stride, DType::u64, parameter, axis));
}

Expr moved(const Lowering& lowering, int parameter, Expr address, Expr elements) {
  return address + elements.to(DType::u64) * size_of(lowering.function.parameters[parameter].dtype);
}

std::string describe_width(int bytes) {
  return text("{} byte{} at a time by each thread", bytes, bytes == 1 ? "" : "s");
}

}  // namespace

Expr Lowering::start_of_piece(const ir::Op& access, int axis) const {
  const i64 piece = piece_extent(function, access, axis);
  return piece == whole ? build.index(0) : position[axis] * piece;
}

Expr Lowering::origin_of(const ir::Op& access, int axis) const {
  const auto indices = ir::access_indices(access);
  if (indices.empty()) return start_of_piece(access, axis);
  const i64 tile = type(ir::accessed_value(access)).shape[axis];
  const Expr index = scalar(indices[axis]);
  // A tile further out than this is masked just the same, and its origin would need 64 bits.
  const bool can_narrow = kernel.specialization.tensors[access.parameter].is_small && build.fits(index, DType::i32) &&
                          !build.fits(index * tile, DType::i32);
  if (access.addressing != Addressing::element)
    return start_of_piece(access, axis) + (can_narrow ? clamp(index, 0, divide_up(small_limit, tile)) : index) * tile;
  // An offset further out than this masks every element just the same, and could overflow. Both ends keep its
  // alignment.
  return start_of_piece(access, axis) +
         clamp(index, -round_up(tile, 256), static_cast<i64>(build.range(extent(access.parameter, axis)).high));
}

Expr Lowering::end_of(const ir::Op& access, int axis) const {
  const i64 piece = piece_extent(function, access, axis);
  if (piece == whole || ir::access_indices(access).empty() || access.addressing == Addressing::unchecked)
    return extent(access.parameter, axis);
  return min(extent(access.parameter, axis), start_of_piece(access, axis) + piece);
}

thread::Access Lowering::access_of(const ir::Op& op) {
  bool is_hazard = false;
  for (int index = 0; index < count_of(function.parameters); ++index) {
    if (!function.parameters[index].is_written() || (op.parameter >= 0 && op.parameter != index)) continue;
    const auto [known, is_new] = hazards_.try_emplace(index);
    if (is_new) known->second = !is_free_of_hazards(*this, uses.accesses(index));
    is_hazard = is_hazard || known->second;
  }
  return {-1, !is_hazard ? -1 : op.parameter >= 0 ? op.parameter : thread::any_tensor, next_group()};
}

/// One thread's window on a tensor: the address of its first element, and the room from there on along each axis.
class Lowering::Box {
 public:
  Box(const Lowering& lowering, const ir::Op& access, const Layout& layout)
      : lowering_(lowering), access_(access), layout_(layout), tile_(lowering.type(ir::accessed_value(access))) {
    const Specialization& specialization = lowering.kernel.specialization;
    const TensorSpecialization& tensor = specialization.tensors[access.parameter];
    const auto [contiguous, widest] = lowering.axes.of_access(access);
    axis_ = contiguous;
    vector_ = contiguous < 0 ? 1 : std::min(widest, layout.run_along(contiguous));
    const unsigned unmasked = access.addressing == Addressing::unchecked ? ~0U
                              : access.addressing == Addressing::tile && specialization.assumes_even_axes()
                                  ? tensor.even_axes
                                  : 0U;
    Expr offset = lowering.build.index(0);
    for (int axis = 0; axis < tile_.shape.rank(); ++axis) {
      const Expr origin = lowering.origin_of(access, axis), own = lowering.thread_position(layout, axis);
      const auto elements_before = [&](Expr end) {
        return clamp(end - origin, 0, tile_.shape[axis]).to(DType::i32) - own;
      };
      const bool is_masked = (unmasked >> axis & 1) == 0;
      rooms_.push_back(is_masked ? elements_before(lowering.end_of(access, axis)) : own.like(tile_.shape[axis]) - own);
      leads_.push_back(access.addressing == Addressing::element ? elements_before(lowering.start_of_piece(access, axis))
                                                                : own.like(0));
      offset = offset + offset_along(lowering, access.parameter, axis, origin + own.to(DType::i64));
      if (axis == axis_)
        is_ragged_ = is_masked && vector_ * size_of(tile_.dtype) > tensor.unit_alignment && vector_ > 1;
    }
    address_ = moved(lowering, access.parameter,
                     lowering.build.query(thread::Query::data, DType::u64, access.parameter), offset);
  }

  int bytes() const { return vector_ * size_of(tile_.dtype); }
  /// Whether an edge can cut through a vector.
  bool is_ragged() const { return is_ragged_; }
  std::vector<std::vector<int>> vectors() const { return vectors_of(layout_, tile_.shape.rank(), axis_, vector_); }

  Expr address(int index) const {
    const Shape own = position_of(layout_.registers(), index, tile_.shape.rank());
    Expr sum = address_;
    for (int axis = 0; axis < own.rank(); ++axis)
      sum = moved(lowering_, access_.parameter, sum,
                  offset_along(lowering_, access_.parameter, axis, lowering_.build.index(own[axis])));
    return sum;
  }

  /// Whether the element `ahead` of that register's is inside.
  Expr is_inside(int index, int ahead = 0) const {
    Shape own = position_of(layout_.registers(), index, tile_.shape.rank());
    Expr holds = lowering_.build.truth(true);
    for (int axis = 0; axis < own.rank(); ++axis) {
      const Expr at = rooms_[axis].like(own[axis] + (axis == axis_ ? ahead : 0));
      holds = holds & (at < rooms_[axis]) & (leads_[axis] <= at);
    }
    return holds;
  }
  Expr is_wholly_inside(int index) const { return is_inside(index, is_ragged_ ? vector_ - 1 : 0); }

  /// How many bytes of that register's vector are inside.
  Expr bytes_inside(int index) const {
    const Expr room = rooms_[axis_] - position_of(layout_.registers(), index, tile_.shape.rank())[axis_];
    const Expr count = is_ragged_ ? min(room, room.like(vector_)) : room.like(vector_);
    return lowering_.build.select(is_inside(index), count * size_of(tile_.dtype), room.like(0)).to(DType::u32);
  }

 private:
  const Lowering& lowering_;
  const ir::Op& access_;
  const Layout& layout_;
  const ir::Type& tile_;
  int axis_ = -1, vector_ = 1;
  bool is_ragged_ = false;
  Expr address_;
  Exprs rooms_, leads_;
};

/// The addresses of a gather, scatter or atomic.
class Lowering::Indexed {
 public:
  Indexed(const Lowering& lowering, const ir::Op& access, int most)
      : lowering_(lowering),
        access_(access),
        operands_(ir::indexed_operands(lowering.function, access)),
        layout_(lowering.layout(operands_.mask)),
        shape_(lowering.type(operands_.mask).shape) {
    const auto [contiguous, widest] = lowering.axes.of_access(access);
    axis_ = contiguous;
    vector_ = contiguous < 0 ? 1 : std::min({widest, most, layout_.run_along(contiguous)});
  }

  const Layout& layout() const { return layout_; }
  int vector() const { return vector_; }
  std::vector<std::vector<int>> vectors() const { return vectors_of(layout_, shape_.rank(), axis_, vector_); }
  Expr exists(int index) const { return lowering_.is_within(layout_, shape_, index); }
  Expr is_on(int index) const { return lowering_.get(operands_.mask)[index] & exists(index); }

  Expr address(int index) const {
    if (access_.parameter < 0) return lowering_.get(operands_.indices[0])[index];
    const int parameter = access_.parameter;
    Expr offset = lowering_.build.index(0), steps = offset;
    for (int axis = 0; axis < count_of(operands_.indices); ++axis) {
      // Registers whose indices differ by a number share one multiplication.
      const Expr at = lowering_.start_of_piece(access_, axis) + lowering_.get(operands_.indices[axis])[index];
      auto [base, step] = lowering_.build.split(at);
      if (std::abs(step) > INT32_MAX - small_limit) base = at, step = 0;
      if (base.exists()) offset = offset + offset_along(lowering_, parameter, axis, base, step == 0);
      steps = steps + offset_along(lowering_, parameter, axis, lowering_.build.index(step));
    }
    return moved(lowering_, parameter,
                 moved(lowering_, parameter, lowering_.build.query(thread::Query::data, DType::u64, parameter), offset),
                 steps);
  }

 private:
  const Lowering& lowering_;
  const ir::Op& access_;
  ir::IndexedOperands operands_;
  const Layout& layout_;
  const Shape& shape_;
  int axis_ = -1, vector_ = 1;
};

Exprs Lowering::load(const ir::Op& op, const thread::Access& access, Expr address, Expr condition,
                     const Exprs& otherwise) {
  Exprs operands{address, condition};
  std::vector<DType> types;
  for (const Expr word : build.to_words(otherwise)) operands.push_back(word), types.push_back(word.dtype());
  thread::Op own = build.op(Code::load, operands);
  own.access = access;
  own.memory_order = op.memory_order;
  own.scope = op.scope;
  own.is_streaming = is(op, Note::Kind::streaming);
  own.is_constant = op.parameter >= 0 && !function.parameters[op.parameter].is_written() &&
                    !kernel.specialization.is_late(op.parameter);
  return build.from_words(build.add(std::move(own), types), otherwise[0].dtype(), count_of(otherwise));
}

void Lowering::store(const ir::Op& op, const thread::Access& access, Expr address, Expr condition,
                     const Exprs& elements) {
  Exprs operands{address, condition};
  for (const Expr word : build.to_words(elements)) operands.push_back(word);
  thread::Op own = build.op(Code::store, operands);
  own.access = access;
  own.memory_order = op.memory_order;
  own.scope = op.scope;
  if (!condition.is(0)) build.add(std::move(own));
}

void Lowering::lower_load(const ir::Op& op) {
  const ir::Type& tile = type(op.result());
  const Box box(*this, op, layout(op.result()));
  if (is(op, Note::Kind::prefetch)) {
    for (const std::vector<int>& vector : box.vectors())
      build.add(Code::prefetch, {box.address(vector[0]), box.is_inside(vector[0])});
    return;
  }
  explain_access(op, box.bytes());
  const thread::Access access = access_of(op);
  const Expr padding = build.constant(tile.dtype, op.bits);
  const Note::Pace pace = op.extension ? note_of(op)->pace : Note::Pace();
  const auto load_all = [&](bool is_paced) {
    Exprs elements(layout(op.result()).register_count());
    int number = pace.first;
    for (const std::vector<int>& vector : box.vectors()) {
      const Exprs loaded =
          load(op, access, box.address(vector[0]), box.is_wholly_inside(vector[0]), Exprs(vector.size(), padding));
      for (std::size_t index = 0; index < vector.size(); ++index) elements[vector[index]] = loaded[index];
      ++number;
      if (is_paced && number % pace.at_once == 0 && number < pace.vectors)
        build.add(Code::await_load, {build.to_words(loaded)[0]});
    }
    bind(op.result(), elements);
  };
  if (pace.at_once > 0) {
    const std::vector<Exprs> variables{declare(op.result(), {})};
    const auto arm = [&](bool is_paced) {
      return [&, is_paced] { load_all(is_paced), assign(variables, op.results); };
    };
    const Expr first_wave =
        build.bounded_query(thread::Query::multiprocessors, DType::u32, 1, 1 << 16) * pace.resident_blocks;
    build.branch(build.bounded_query(thread::Query::block, DType::u32, 0, INT32_MAX) < first_wave, false, arm(true),
                 arm(false));
    return read_back(variables, op.results);
  }
  load_all(false);
  if (!box.is_ragged()) return;
  Exprs elements = get(op.result());
  for (const std::vector<int>& vector : box.vectors()) {
    Exprs own, variables;
    for (const int index : vector) own.push_back(elements[index]);
    for (const Expr word : build.to_words(own)) variables.push_back(build.variable(word));
    build.branch(box.is_inside(vector[0]) & !box.is_wholly_inside(vector[0]), false, [&] {
      Exprs parts(vector.size(), padding);
      for (int step = 0; step + 1 < count_of(vector); ++step)
        parts[step] = load(op, access, box.address(vector[step]), box.is_inside(vector[0], step), {padding})[0];
      const Exprs words = build.to_words(parts);
      for (std::size_t index = 0; index < words.size(); ++index) build.set(variables[index], words[index]);
    });
    for (Expr& word : variables) word = build.get(word);
    own = build.from_words(variables, tile.dtype, count_of(vector));
    for (std::size_t index = 0; index < vector.size(); ++index) elements[vector[index]] = own[index];
  }
  bind(op.result(), elements);
}

void Lowering::lower_store(const ir::Op& op) {
  const Layout& own = layout(op.operands[0]);
  const Box box(*this, op, own);
  explain_access(op, box.bytes());
  const thread::Access access = access_of(op);
  for (const std::vector<int>& vector : box.vectors()) {
    Exprs elements;
    for (const int index : vector) elements.push_back(get(op.operands[0])[index]);
    const Expr is_whole = box.is_wholly_inside(vector[0]);
    store(op, access, box.address(vector[0]), is_owner(own) & is_whole, elements);
    if (!box.is_ragged()) continue;
    build.branch(is_owner(own) & box.is_inside(vector[0]) & !is_whole, false, [&] {
      for (int step = 0; step + 1 < count_of(vector); ++step)
        store(op, access, box.address(vector[step]), box.is_inside(vector[0], step), {elements[step]});
    });
  }
}

void Lowering::explain_access(const ir::Op& op, int bytes) {
  const ir::Type& tile = accessed_type(function, op);
  const bool could_be_wider =
      element_count(tile.shape) * size_of(tile.dtype) >= i64{role.threads} * widest_access_bytes &&
      long_axes(tile.shape).rank() > 0 && axes.of_access(op).vector * size_of(tile.dtype) < widest_access_bytes;
  if (!could_be_wider || op.parameter < 0) return kernel.remark(function, op, describe_width(bytes));
  if (kernel.specialization.tensors[op.parameter].alignment < widest_access_bytes ||
      kernel.specialization.tensors[op.parameter].unit_axis < 0)
    return kernel.remark(function, op, describe_width(bytes),
                         "the tensor's rows are not contiguous, or do not start on multiples of 16 bytes",
                         "pad its rows to a multiple of 16 bytes");
  if (ir::is_tile_access(op.code)) {
    return kernel.remark(function, op, describe_width(bytes),
                         "the tile's rows are not known to start on multiples of 16 bytes", "");
  }
  kernel.remark(function, op, describe_width(bytes),
                "neighbouring elements are not known to be neighbours in memory, from a multiple of 16 bytes",
                "if they are, index the last axis by tg::iota plus a multiple of a tg::Const, and by nothing more");
}

void Lowering::lower_indexed_access(const ir::Op& op) {
  if (try_bulk_addition(op)) return;
  const DType dtype = accessed_type(function, op).dtype;
  const bool is_ordered = op.memory_order != unsafe::Order::weak;
  const bool adds_vectors = op.code == OpCode::atomic && op.atomic == AtomicKind::add && target.has_vector_atomics &&
                            contains(std::array{DType::f32, DType::f16, DType::bf16}, dtype);
  // Each element of a vector is stored whole, which is all that a store to an Atomic promises.
  const bool is_wide = !is_ordered || adds_vectors || (op.code == OpCode::scatter && op.parameter >= 0);
  const Indexed indexed(*this, op, is_wide ? widest_access_bytes : 1);
  if (op.code != OpCode::atomic || adds_vectors) {
    explain_access(op, indexed.vector() * size_of(dtype));
  } else {
    kernel.remark(function, op, "one element at a time");
  }
  const thread::Access access = access_of(op);
  const std::span<const ir::Value> values = ir::indexed_operands(function, op).values;
  // Copies of an element could see different values if each made an atomic access of its own.
  const Expr is_allowed = is_ordered || ir::writes_memory(op.code) ? is_owner(indexed.layout()) : build.truth(true);
  Exprs elements(indexed.layout().register_count());
  for (const std::vector<int>& vector : indexed.vectors()) {
    std::array<Exprs, 2> given;
    for (std::size_t which = 0; which < values.size(); ++which) {
      for (const int index : vector) given.at(which).push_back(get(values[which])[index]);
    }
    const Expr address = indexed.address(vector[0]), condition = is_allowed & indexed.is_on(vector[0]);
    if (op.code == OpCode::scatter) {
      store(op, access, address, condition, given[0]);
      continue;
    }
    const Exprs got = op.code == OpCode::gather
                          ? load(op, access, address, condition, Exprs(vector.size(), build.constant(dtype, op.bits)))
                          : update(op, access, address, condition, given[0], given[1]);
    for (std::size_t index = 0; index < vector.size(); ++index) elements[vector[index]] = got[index];
  }
  if (op.results.empty()) return;
  const bool must_share = is_ordered && indexed.layout().has_copies() && !uses.users(op.result()).empty();
  bind(op.result(), must_share ? exchange(type(op.result()), indexed.layout(), indexed.layout(), elements) : elements);
}

Exprs Lowering::update(const ir::Op& op, const thread::Access& access, Expr address, Expr condition,
                       const Exprs& values, const Exprs& expected) {
  const DType dtype = values[0].dtype();
  const auto atomic = [&](AtomicKind kind, Expr is_on, const Exprs& operands, const Exprs& guess) {
    Exprs words = build.to_words(operands);
    std::vector<DType> types;
    for (const Expr word : words) types.push_back(word.dtype());
    for (const Expr word : guess.empty() ? Exprs() : build.to_words(guess)) words.push_back(word);
    words.insert(words.begin(), {address, is_on});
    thread::Op own = build.op(Code::atomic, words);
    own.atomic = kind, own.dtype = dtype, own.count = count_of(operands);
    own.access = access, own.memory_order = op.memory_order, own.scope = op.scope;
    return build.from_words(build.add(std::move(own), types), dtype, count_of(operands));
  };
  const bool adds_floats = op.atomic == AtomicKind::add && contains(target.atomic_additions, dtype);
  const bool is_wide = size_of(dtype) >= 4 && (ir::is_integer(dtype) || op.atomic == AtomicKind::exchange);
  if (adds_floats || is_wide || op.atomic == AtomicKind::compare_exchange)
    return atomic(op.atomic, condition, values, expected);

  // The warp stays in the loop together. On Hopper, lanes that left it early ran on past the others, into shuffles and
  // barriers that ptxas 13.0 had compiled for a whole warp, and hung.
  const Expr old = build.variable(build.constant(dtype, 0)), is_busy = build.variable(condition);
  build.nest(build.op(Code::loop), [&] {
    const Expr guess = build.get(old), is_on = build.get(is_busy);
    const DType wide = ir::is_narrow(dtype) ? DType::f32 : dtype;
    const auto combiner = ir::combiner_of(op.atomic);
    const Expr updated =
        combiner ? build.compute(*combiner, {guess.to(wide), values[0].to(wide)}).to(dtype) : values[0];
    const Expr seen = build.select(is_on, atomic(AtomicKind::compare_exchange, is_on, {updated}, {guess})[0], guess);
    const DType bits = size_of(dtype) == 2 ? DType::u16 : size_of(dtype) == 4 ? DType::u32 : DType::u64;
    const Expr must_retry = !equal(build.bitcast(seen, bits), build.bitcast(guess, bits));
    build.set(old, seen);
    build.set(is_busy, must_retry);
    build.add(Code::leave_if, {!build.add(build.op(Code::vote, {must_retry}), DType::boolean)});
  });
  return {build.get(old)};
}

void Lowering::lower_copy(const ir::Op& op) {
  const Buffer& buffer = kernel.buffers[note_of(op)->buffer];
  const Layout& own = layout(op.result());
  const Shape& shape = type(op.result()).shape;
  const std::optional<Box> box =
      op.code == OpCode::load ? std::optional<Box>(std::in_place, *this, op, own) : std::nullopt;
  const std::optional<Indexed> indexed =
      box ? std::nullopt : std::optional<Indexed>(std::in_place, *this, op, widest_access_bytes);
  const int bytes = box ? box->bytes() : indexed.value().vector() * buffer.element_size;
  if (bytes < 4) bug("a copy's layout gives each thread {} bytes", bytes);
  kernel.remark(function, op,
                text("asynchronous copies, {}, to a pipeline of {} stages", describe_width(bytes),
                     kernel.pipelines[buffer.pipeline].stages));
  std::vector<int> firsts;
  for (const std::vector<int>& vector : box ? box->vectors() : indexed.value().vectors()) firsts.push_back(vector[0]);
  const Exprs targets =
      addresses({buffer, buffer.view, stage_address(buffer.pipeline) + buffer.offset}, own, shape.rank(), firsts);
  for (std::size_t which = 0; which < firsts.size(); ++which) {
    const int index = firsts[which];
    const Expr inside =
        box ? box->bytes_inside(index) : build.select(indexed.value().is_on(index), build.u32(bytes), build.u32(0));
    const Expr exists = is_owner(own) & is_within(own, shape, index);
    if (!exists.is(0))
      build.add(Code::copy,
                {targets[which], box ? box->address(index) : indexed.value().address(index), inside, exists}, bytes);
  }
}

}  // namespace tegula::detail::gpu
