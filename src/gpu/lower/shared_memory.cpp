// Threads' reads and writes of shared memory, in the widest instructions that a layout allows.
#include <set>

#include "gpu/lower/lowering.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::gpu {
namespace {

template <class Number>
Number unswizzled_offset(const Buffer& buffer, Number row, Number column) {
  const Number bytes = column * buffer.element_size;
  if (buffer.columns <= buffer.slab_columns()) return row * buffer.slab_bytes + bytes;
  return bytes / buffer.slab_bytes * buffer.slab_stride() + row * buffer.slab_bytes + bytes % buffer.slab_bytes;
}

template <class Number>
Number swizzled(const Buffer& buffer, Number offset) {
  return offset ^ (((offset >> (7 + buffer.swizzle_shift)) & (buffer.swizzle_bytes / 16 - 1)) << 4);
}

/// Where a layout's elements lie in a buffer: the moves of its threads and registers along rows and columns.
class Placement {
 public:
  Placement(const Lowering& lowering, const SharedTile& tile, const Layout& layout, const Shape& origin)
      : lowering_(lowering),
        build_(lowering.build),
        tile_(tile),
        layout_(layout),
        origin_(origin),
        start_(tile.view.locate(origin)) {
    const auto threads = compose(layout.threads(), tile.view.axes),
               registers = compose(layout.registers(), tile.view.axes);
    is_regular_ = threads && registers;
    // Where an axis has several digits, a start inside one could carry into the next.
    for (int axis = 0; axis < origin.rank(); ++axis) {
      const bool is_shifted = !tile.shift.empty() && tile.shift[axis].exists();
      if (tile.view.axes[axis].size() > 1 &&
          (is_shifted || origin[axis] % layout.reach(axis) != 0 ||
           !cut_into_axes(tile.view.axes[axis],
                          {span_of(tile.view.axes[axis]) / layout.reach(axis), layout.reach(axis)})))
        is_regular_ = false;
    }
    if (is_regular_) threads_ = *threads, registers_ = *registers;
    for (int index = 0; index < span_of(registers_); ++index) by_place_[place_of(index)] = index;
  }

  /// How many neighbours in a row each thread can move at once.
  int vector() const {
    // A register that overhangs one row may fall on the next.
    if (!is_regular_ || count_of(by_place_) < span_of(registers_)) return 1;
    int run =
        std::min(Layout({}, registers_).run_along(View::columns), widest_access_bytes / tile_.buffer.element_size);
    while (!is_aligned(threads_, run)) run /= 2;
    return run;
  }

  std::vector<std::vector<int>> vectors(int vector) const {
    if (vector == 1) return Lowering::vectors_of(layout_, origin_.rank(), 0, 1);
    std::vector<std::vector<int>> found;
    for (int index = 0; index < span_of(registers_); ++index) {
      const auto [row, column] = place_of(index);
      if (column % vector != 0) continue;
      found.emplace_back();
      for (int step = 0; step < vector; ++step) found.back().push_back(by_place_.at({row, column + step}));
    }
    return found;
  }

  /// Whether words of these registers lie as an instruction on 8 x 8 matrices wants them, and if so, whether
  /// transposed.
  std::optional<bool> suits_matrices() const {
    const int size = tile_.buffer.element_size, each = 4 / size, row = 16 / size;
    if (!is_regular_ || size > 4 || span_of(threads_) < 32 || !tile_.shift.empty() || !is_aligned({}, row))
      return std::nullopt;
    const Digits quad = part_of(threads_, 1, 4), rest = part_of(threads_, 4, span_of(threads_) / 4);
    const auto steps_by_rows = [&](const Digits& digits, int except_below) {
      return std::ranges::all_of(digits, [&](const Digit& digit) {
        return digit.axis != View::columns || digit.stride % row == 0 || digit.stride * digit.count <= except_below;
      });
    };
    if (quad == Digits{{View::columns, 4, each}} && vector() == each && steps_by_rows(rest, 0) &&
        steps_by_rows(registers_, each))
      return false;
    const bool is_transposed = size == 2 && part_of(threads_, 4, 8) == Digits{{View::columns, 8, 1}} &&
                               steps_by_rows(quad, 0) &&
                               steps_by_rows(part_of(threads_, 32, span_of(threads_) / 32), 0) &&
                               steps_by_rows(registers_, 0) && span_of(registers_) % 2 == 0;
    return is_transposed ? std::optional(true) : std::nullopt;
  }

  Expr address(int index) const {
    if (is_regular_) return address_of(threads_, index);
    const Shape own = position_of(layout_.registers(), index, origin_.rank());
    std::array place{build_.u32(tile_.view.origin[0]), build_.u32(tile_.view.origin[1])};
    for (int axis = 0; axis < origin_.rank(); ++axis) {
      Expr at = lowering_.thread_position(layout_, axis) + own[axis];
      at = (at + origin_[axis]).to(DType::u32);
      if (!tile_.shift.empty() && tile_.shift[axis].exists()) at = at + tile_.shift[axis];
      for (const Digit& digit : tile_.view.axes[axis]) {
        place[digit.axis] =
            place[digit.axis] + (&digit == &tile_.view.axes[axis].back() ? at : at % digit.count) * digit.stride;
        at = at / digit.count;
      }
    }
    return tile_.address + swizzled(tile_.buffer, unswizzled_offset(tile_.buffer, place[0], place[1]));
  }

  /// Each 8 lanes give the rows of one matrix, whose words are `words`. Nothing if those do not step evenly.
  std::optional<Expr> address_of_matrices(std::span<const std::vector<int>> words, bool is_transposed) const {
    const auto step = [&](int from, int to) {
      return std::pair(place_of(to).first - place_of(from).first, place_of(to).second - place_of(from).second);
    };
    Digits lanes = is_transposed ? part_of(threads_, 1, 4) : part_of(threads_, 4, 8);
    const auto add_bit = [&](std::pair<i64, i64> move, bool is_first) {
      if (move.first < 0 || move.second < 0 || (move.first != 0 && move.second != 0)) return false;
      lanes.insert(is_first ? lanes.begin() : lanes.end(),
                   {move.first != 0 ? View::rows : View::columns, 2, static_cast<int>(move.first + move.second)});
      return true;
    };
    const int first = words[0][0];
    const auto steps_alike = [&](const std::vector<int>& word) {
      return step(word[0], word[1]) == step(first, words[0][1]);
    };
    if (is_transposed && !(std::ranges::all_of(words, steps_alike) && add_bit(step(first, words[0][1]), true)))
      return std::nullopt;
    if (words.size() == 4 && step(first, words[1][0]) != step(words[2][0], words[3][0])) return std::nullopt;
    for (const std::size_t next : {1U, 2U}) {
      if (!add_bit(next < words.size() ? step(first, words[next][0]) : std::pair<i64, i64>(), false))
        return std::nullopt;
    }
    for (const Digit& digit : part_of(threads_, 32, span_of(threads_) / 32)) lanes.push_back(digit);
    return address_of(lanes, first);
  }

 private:
  std::pair<i64, i64> place_of(int index) const {
    const Shape place = position_of(registers_, index, 2);
    return {start_[0] + place[0], start_[1] + place[1]};
  }

  bool is_aligned(const Digits& digits, int run) const {
    const auto moves_whole = [&](const Digit& digit) { return digit.axis != View::columns || digit.stride % run == 0; };
    const auto is_part_of_run = [&](const Digit& digit) { return moves_whole(digit) || run % digit.stride == 0; };
    for (int axis = 0; axis < count_of(tile_.shift); ++axis) {
      const Digits& own = tile_.view.axes[axis];
      if (tile_.shift[axis].exists() && !own.empty() &&
          !moves_whole({own[0].axis, 1, own[0].stride * tile_.shift_alignment}))
        return false;
    }
    return start_[1] % run == 0 && std::ranges::all_of(digits, moves_whole) &&
           std::ranges::all_of(registers_, is_part_of_run);
  }

  /// Where the thread's part and the register's share no bit, the latter only flips bits of the former or adds a
  /// number.
  Expr address_of(const Digits& threads, int index) const {
    const Buffer& buffer = tile_.buffer;
    Expr row = lowering_.along(threads, View::rows, lowering_.thread).to(DType::u32);
    Expr column = lowering_.along(threads, View::columns, lowering_.thread).to(DType::u32);
    auto [own_row, own_column] = place_of(index);
    bool is_shifted = false;
    for (int axis = 0; axis < count_of(tile_.shift); ++axis) {
      if (!tile_.shift[axis].exists() || tile_.view.axes[axis].empty()) continue;
      const Digit& digit = tile_.view.axes[axis][0];
      (digit.axis == View::rows ? row : column) =
          (digit.axis == View::rows ? row : column) + tile_.shift[axis] * digit.stride;
      is_shifted = true;
    }
    const i64 own = unswizzled_offset(buffer, own_row, own_column),
              atom = 8 * i64{buffer.swizzle_bytes} << buffer.swizzle_shift;
    const auto [thread_bits, last_in_slab] = extent_of(threads);
    const bool is_in_slab = buffer.columns <= buffer.slab_columns() ||
                            last_in_slab + own_column % buffer.slab_columns() < buffer.slab_columns();
    const i64 mixed = buffer.swizzle_bytes > 16 ? own % atom : 0;
    if (is_shifted || !is_in_slab || (thread_bits & mixed) != 0)
      return tile_.address + swizzled(buffer, unswizzled_offset(buffer, row + own_row, column + own_column));
    const i64 flips = swizzled(buffer, mixed) & (buffer.swizzle_bytes - 16);
    return tile_.address + (swizzled(buffer, unswizzled_offset(buffer, row, column)) ^ flips) +
           (own - mixed + swizzled(buffer, mixed) - flips);
  }

  /// The bits that some thread's offset has, and the furthest that one lies into a slab.
  std::pair<i64, i64> extent_of(const Digits& threads) const {
    if (const auto found = std::ranges::find(extents_, threads, &Extent::first); found != extents_.end())
      return found->second;
    std::pair<i64, i64> extent;
    for (int thread = 0; thread < span_of(threads); ++thread) {
      const Shape place = position_of(threads, thread, 2);
      extent = {extent.first | unswizzled_offset(tile_.buffer, place[0], place[1]),
                std::max(extent.second, place[1] % tile_.buffer.slab_columns())};
    }
    return extents_.emplace_back(threads, extent).second;
  }

  using Extent = std::pair<Digits, std::pair<i64, i64>>;
  const Lowering& lowering_;
  thread::Builder& build_;
  const SharedTile& tile_;
  const Layout& layout_;
  Shape origin_, start_;
  bool is_regular_ = false;
  Digits threads_, registers_;
  std::map<std::pair<i64, i64>, int> by_place_;
  mutable std::vector<Extent> extents_;
};

/// Registers in the groups that one instruction moves, with its address.
struct Transfer {
  std::vector<int> registers;
  Expr address;
  std::optional<bool> as_matrices{};  // and if so, whether transposed
};

std::vector<Transfer> plan_transfers(const Placement& placement, int vector, bool may_use_matrices,
                                     int register_count) {
  std::vector<Transfer> transfers;
  if (const std::optional<bool> is_transposed = may_use_matrices ? placement.suits_matrices() : std::nullopt) {
    std::vector<std::vector<int>> words = *is_transposed ? std::vector<std::vector<int>>() : placement.vectors(vector);
    for (int index = 0; *is_transposed && index < register_count; index += 2) words.push_back({index, index + 1});
    for (std::size_t first = 0, count = 4; first < words.size() && count > 0;) {
      const auto group = std::span(words).subspan(first, std::min(count, words.size() - first));
      const auto address = group.size() == count ? placement.address_of_matrices(group, *is_transposed) : std::nullopt;
      if (!address) {
        count /= 2;
        continue;
      }
      Transfer& transfer = transfers.emplace_back(Transfer{{}, *address, is_transposed});
      for (const std::vector<int>& word : group)
        transfer.registers.insert(transfer.registers.end(), word.begin(), word.end());
      first += count;
      if (first == words.size()) return transfers;
    }
    transfers.clear();
  }
  for (const std::vector<int>& registers : placement.vectors(vector))
    transfers.push_back({registers, placement.address(registers[0])});
  return transfers;
}

/// A vector is inside the tile or outside as a whole.
int vector_within(const Placement& placement, const Layout& layout, const Shape& shape) {
  int vector = placement.vector();
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (layout.reach(axis) > shape[axis] && layout.run_along(axis) > 1)
      vector = power_of_two_factor(shape[axis], vector);
  }
  return vector;
}

}  // namespace

int Lowering::bank_conflicts(const Buffer& buffer, const Layout& layout) const {
  constexpr int banks = 32;
  const int bytes = std::min(layout.run_along(buffer.contiguous_axis) * buffer.element_size, widest_access_bytes);
  std::array<std::set<i64>, banks> words;
  std::size_t most = 1;
  for (int number = 0; number < std::min(role.threads, 4 * banks / std::max(bytes, 4)); ++number) {
    const Shape place = buffer.view.locate(position_of(layout.threads(), number, count_of(buffer.view.axes)));
    const i64 word = swizzled(buffer, unswizzled_offset(buffer, place[0], place[1])) / 4;
    words[word % banks].insert(word);
    most = std::max(most, words[word % banks].size());
  }
  return static_cast<int>(most) * divide_up(layout.register_count() * buffer.element_size, std::min(bytes, 4));
}

SharedTile Lowering::shared_tile(ir::Value value) const {
  const View& view = *shared.find(value);
  const Buffer& buffer = kernel.buffers[view.buffer];
  if (buffer.pipeline >= 0) return {buffer, view, buffer_addresses_.at(view.buffer)};
  const int index = scratch_of_.at(view.buffer);
  return {buffer, view, build.query(thread::Query::buffer, DType::u32, -1, index), {index}};
}

SharedTile Lowering::new_scratch(const Buffer& buffer) {
  std::vector<thread::SharedBuffer>& buffers = build.program().buffers;
  buffers.push_back({buffer.bytes(), buffer.swizzle_bytes > 16 ? buffer.alignment() : 16});
  ++exchanges_;
  const int index = count_of(buffers) - 1;
  return {buffer, buffer.view, build.query(thread::Query::buffer, DType::u32, -1, index), {index, -1, next_group()}};
}

Exprs Lowering::read(const SharedTile& tile, const ir::Type& type, const Layout& layout, const Shape& origin,
                     bool is_padded) {
  const Placement placement(*this, tile, layout, origin);
  const bool overhangs = !is_padded && layout.overhangs(type.shape);
  const int vector = overhangs ? vector_within(placement, layout, type.shape) : placement.vector(),
            size = size_of(type.dtype);
  Exprs elements(layout.register_count());
  const int group = next_group();
  for (const Transfer& transfer :
       plan_transfers(placement, vector, target.loads_matrices && !overhangs, count_of(elements))) {
    const int count = count_of(transfer.registers);
    // Registers that overhang read the buffer's start. If a predicated read left them undefined, ptxas could take them
    // for uniform, and a warp that branched on them would never converge again.
    const Expr address =
        overhangs ? build.select(is_within(layout, type.shape, transfer.registers[0]), transfer.address, tile.address)
                  : transfer.address;
    thread::Op load = build.op(transfer.as_matrices ? Code::load_matrices : Code::load_shared, {address});
    load.is_transposed = transfer.as_matrices.value_or(false);
    load.may_read_garbage = layout.overhangs(type.shape);
    load.access = {tile.access.buffer, -1, group};
    const Exprs loaded =
        build.from_words(build.add(std::move(load), thread::word_types(count * size)), type.dtype, count);
    for (int index = 0; index < count; ++index) elements[transfer.registers[index]] = loaded[index];
  }
  return elements;
}

void Lowering::write(const SharedTile& tile, const ir::Type& type, const Layout& layout, const Shape& origin,
                     const Exprs& elements) {
  const Placement placement(*this, tile, layout, origin);
  const bool is_plain = !layout.overhangs(type.shape) && !layout.has_copies();
  const int vector = vector_within(placement, layout, type.shape);
  for (const Transfer& transfer :
       plan_transfers(placement, vector, target.stores_matrices && is_plain, count_of(elements))) {
    Exprs operands{transfer.address}, own;
    if (!transfer.as_matrices)
      operands.push_back(is_owner(layout) & is_within(layout, type.shape, transfer.registers[0]));
    if (!transfer.as_matrices && operands.back().is(0)) continue;
    for (const int index : transfer.registers) own.push_back(elements[index]);
    for (const Expr word : build.to_words(own)) operands.push_back(word);
    thread::Op store = build.op(transfer.as_matrices ? Code::store_matrices : Code::store_shared, operands);
    store.is_transposed = transfer.as_matrices.value_or(false);
    store.access = tile.access;
    build.add(std::move(store));
  }
}

Exprs Lowering::addresses(const SharedTile& tile, const Layout& layout, int rank, const std::vector<int>& registers) {
  const Placement placement(*this, tile, layout, filled_shape(rank, 0));
  Exprs found;
  for (const int index : registers) found.push_back(placement.address(index));
  return found;
}

}  // namespace tegula::detail::gpu
