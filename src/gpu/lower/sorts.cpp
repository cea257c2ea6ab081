// Bitonic sorts. The order in which keys arrive does not matter, so they are numbered where they lie: a thread's
// registers take the lowest bits of the number, then its lane, then its warp. Most steps then stay inside a thread.
#include <bit>

#include "gpu/lower/lowering.hpp"
#include "ir/evaluate.hpp"
#include "support/shapes.hpp"

namespace tegula::detail::gpu {
namespace {

/// Every step puts the lesser key at the lower number, so no step needs a direction.
class Network {
 public:
  /// `lines` has each line's keys in this thread, a power of two of them. `thread_bits` are those of a thread's number
  /// that tell apart the threads of one line.
  Network(Lowering& lowering, std::vector<Exprs> keys, std::vector<int> thread_bits, Expr greatest)
      : lines(std::move(keys)),
        lowering_(lowering),
        build_(lowering.build),
        thread_bits_(std::move(thread_bits)),
        greatest_(greatest) {}

  std::vector<Exprs> lines;

  /// Leaves the least 2^`bits` keys in order at the lowest numbers, and copies of them in the other threads.
  void keep_least(int bits) {
    for (int bit = 0; bit < bits; ++bit) {
      order_pairs((2 << bit) - 1, bit);
      merge(bit);
    }
    // Of two sorted runs, one reversed, the lesser of each pair make a bitonic run with the least of both.
    const int run = 1 << bits;
    while (run < count_of(lines[0])) {
      for (Exprs& line : lines) {
        Exprs lesser;
        for (int first = 0; first < count_of(line); first += 2 * run) {
          for (int place = 0; place < run; ++place)
            lesser.push_back(in_order(line[first + place], line[first + 2 * run - 1 - place])[0]);
        }
        line = std::move(lesser);
      }
      merge(bits);
    }
    for (int bit = bits; bit < register_bits() + count_of(thread_bits_); ++bit) {
      const std::vector<Exprs> others = partners(1 << bit | (run - 1));
      for_each_key([&](Expr& own, Expr other) { own = min(own, other); }, others);
      merge(bits);
    }
  }

 private:
  int register_bits() const { return std::countr_zero(lines[0].size()); }

  template <class Visit>
  void for_each_key(Visit visit, const std::vector<Exprs>& others) {
    for (std::size_t line = 0; line < lines.size(); ++line) {
      for (std::size_t place = 0; place < lines[line].size(); ++place) visit(lines[line][place], others[line][place]);
    }
  }

  /// Sorts each bitonic run of 2^`bits` keys.
  void merge(int bits) {
    for (int bit = bits - 1; bit >= 0; --bit) order_pairs(1 << bit, bit);
  }

  std::array<Expr, 2> in_order(Expr a, Expr b) const {
    if (a.value == greatest_.value) return {b, a};
    if (b.value == greatest_.value) return {a, b};
    if (a.dtype() == DType::u32) return {min(a, b), max(a, b)};
    const Expr swaps = b < a;  // one comparison of two words serves both
    return {build_.select(swaps, b, a), build_.select(swaps, a, b)};
  }

  /// Orders the pairs whose numbers differ in `flips`, of which `bit` is the highest.
  void order_pairs(int flips, int bit) {
    if (bit < register_bits()) {
      for (Exprs& line : lines) {
        for (int place = 0; place < count_of(line); ++place) {
          if ((place >> bit & 1) != 0) continue;
          const auto [lesser, greater] = in_order(line[place], line[place ^ flips]);
          line[place] = lesser, line[place ^ flips] = greater;
        }
      }
      return;
    }
    const int own_bit = thread_bits_[bit - register_bits()];
    const Expr is_upper = equal(lowering_.thread & own_bit, own_bit);
    const auto keep = [&](Expr& own, Expr other) {
      own = own.dtype() == DType::u32 ? build_.select(is_upper, max(own, other), min(own, other))
                                      : build_.select((other < own) ^ is_upper, other, own);
    };
    for_each_key(keep, partners(flips));
  }

  /// For each key, the one whose number differs in `flips`, which lies in another thread.
  std::vector<Exprs> partners(int flips) const {
    int threads = 0;
    for (int bit = 0; bit < count_of(thread_bits_); ++bit)
      threads |= (flips >> (register_bits() + bit) & 1) * thread_bits_[bit];
    Exprs keys;
    for (const Exprs& line : lines) keys.insert(keys.end(), line.begin(), line.end());
    if (threads < lowering_.target.warp_size) {
      for (Expr& key : keys) key = build_.shuffle_xor(key, threads);
    } else {
      keys = through_shared_memory(keys, threads);
    }
    std::vector<Exprs> others = lines;
    const std::size_t count = lines[0].size();
    for (std::size_t index = 0; index < keys.size(); ++index)
      others[index / count][(index ^ flips) % count] = keys[index];
    return others;
  }

  /// The keys of the thread whose number differs in the bits `threads`.
  Exprs through_shared_memory(const Exprs& keys, int threads) const {
    const Exprs words = build_.to_words(keys);
    const int count = count_of(words), vector = power_of_two_factor(count, widest_access_bytes / 4);
    const SharedTile scratch = lowering_.new_scratch(Buffer::flat({DType::u32, {count * lowering_.role.threads}}));
    const auto address = [&](Expr thread, int first) {
      return scratch.address + thread * (4 * vector) + 4 * first * lowering_.role.threads;
    };
    for (int first = 0; first < count; first += vector) {
      Exprs operands{address(lowering_.thread, first), build_.truth(true)};
      operands.insert(operands.end(), words.begin() + first, words.begin() + first + vector);
      thread::Op store = build_.op(Code::store_shared, operands);
      store.access = scratch.access;
      build_.add(std::move(store));
    }
    const int group = lowering_.next_group();
    Exprs theirs;
    for (int first = 0; first < count; first += vector) {
      thread::Op load = build_.op(Code::load_shared, {address(lowering_.thread ^ threads, first)});
      load.access = {scratch.access.buffer, -1, group};
      for (const Expr word : build_.add(std::move(load), thread::word_types(4 * vector))) theirs.push_back(word);
    }
    return build_.from_words(theirs, keys[0].dtype(), count_of(keys));
  }

  Lowering& lowering_;
  thread::Builder& build_;
  std::vector<int> thread_bits_;
  Expr greatest_;
};

}  // namespace

void Lowering::lower_sort(const ir::Op& op) {
  const auto& [dtype, shape] = type(op.operands[0]);
  const Layout& from = layout(op.operands[0]);
  const Layout of_lines = from.renamed(names_within(with_extent(shape, op.axis, 1)));
  const Expr greatest = build.constant(dtype, ir::identity_of(OpCode::minimum, dtype));
  std::vector<Exprs> lines(of_lines.register_count());
  for (int index = 0; index < from.register_count(); ++index) {
    const Shape place = position_of(from.registers(), index, shape.rank());
    const Expr exists = thread_position(from, op.axis) < shape[op.axis] - place[op.axis];
    lines[of_lines.find(with_extent(place, op.axis, 0)).index].push_back(
        build.select(exists, get(op.operands[0])[index], greatest));
  }
  const int each = next_power_of_two(count_of(lines[0]));
  const int kept = next_power_of_two(static_cast<int>(type(op.result()).shape[op.axis]));
  for (Exprs& line : lines) line.resize(each, greatest);

  // The layout that the numbering gives the sorted keys.
  std::vector<int> thread_bits;
  Digits threads, registers = of_lines.registers();
  registers.insert(registers.begin(), {op.axis, std::min(each, kept), 1});
  int place = 1;
  for (const Digit& digit : from.threads()) {
    if (digit.axis != op.axis) threads.push_back(digit);
    for (int bit = 1; digit.axis == op.axis && bit < digit.count; bit *= 2) {
      const int stride = each << thread_bits.size();
      threads.push_back({stride < kept ? op.axis : Digit::no_axis, 2, stride});
      thread_bits.push_back(place * bit);
    }
    place *= digit.count;
  }
  kernel.remark(function, op,
                from.crosses_warps(op.axis, target.warp_size) ? "a bitonic network, across warps"
                                                              : "a bitonic network, within each warp");
  Network network(*this, std::move(lines), thread_bits, greatest);
  network.keep_least(std::countr_zero(static_cast<unsigned>(kept)));
  Exprs sorted;
  for (const Exprs& line : network.lines) sorted.insert(sorted.end(), line.begin(), line.end());
  const Layout made(threads, registers), &wanted = layout(op.result());
  bind(op.result(), made == wanted ? sorted : exchange(type(op.result()), made, wanted, sorted));
}

}  // namespace tegula::detail::gpu
