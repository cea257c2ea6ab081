// Loads, stores and atomics, and the tokens that order them.
#include <bit>
#include <cmath>
#include <set>

#include "ir/evaluate.hpp"
#include "simulator/simulator.hpp"
#include "support/shapes.hpp"

namespace tests::simulator {
namespace {

/// One access, element by element.
struct Access {
  Element element = Element::i8;
  Elements addresses;  // 0 where the element is off
  Elements padding;
  const Elements* operand = nullptr;
  const Elements* expected = nullptr;
  u64 token = 0;
};

u64 padding_bits(const Type& view) {
  constexpr std::array<double, 5> values{0.0, -0.0, NAN, INFINITY, -INFINITY};
  if (!view.padding) return low_bits(view.element, unspecified);
  return view.padding == Padding::zero
             ? 0
             : ir::float_bits(dtype_of(view.element),
                              values.at(static_cast<std::size_t>(view.padding.value_or(Padding::zero))));
}

void through_view(const Step& step, Access& access) {
  const int first = step.instruction.code == Code::store_view_tko ? 1 : 0;
  const Type& type = step.type(first);
  const Elements& view = step.operand(first);
  const int rank = type.shape.rank();
  access.element = type.element;
  access.addresses = {view[0]};
  for (int axis = 0; axis < rank; ++axis) {
    const u64 tile = type.shape[axis], start = step.operand(first + 1 + axis)[0] * tile, extent = view[1 + axis];
    const u64 stride = view[1 + rank + axis] * bits_in(type.element) / 8;
    step.require(start < extent, "the tile is wholly outside");
    Elements longer;
    for (const u64 address : access.addresses) {
      for (u64 at = start; at < start + tile; ++at)
        longer.push_back(address != 0 && at < extent ? address + at * stride : 0);
    }
    access.addresses = std::move(longer);
  }
  access.padding.assign(access.addresses.size(), padding_bits(type));
  if (first == 1) access.operand = &step.operand(0);
}

/// The lowering gives every one of these a mask, and a load its padding.
void by_pointers(const Step& step, Access& access) {
  const Code code = step.instruction.code;
  const int mask = code == Code::load_ptr_tko ? 1 : code == Code::atomic_cas_tko ? 3 : 2;
  access.element = step.type(0).element;
  access.addresses = step.operand(0);
  step.require(step.type(mask) == step.type(0).with(Element::i1), "its mask has another shape");
  for (std::size_t position = 0; position < access.addresses.size(); ++position) {
    step.require(step.operand(mask)[position] == 0 || access.addresses[position] != 0, "an address is null");
    if (step.operand(mask)[position] == 0) access.addresses[position] = 0;
  }
  const int numbers = code == Code::load_ptr_tko ? 2 : mask - 1;
  step.require(step.type(numbers) == step.type(0).with(access.element), "its values do not match its pointers");
  access.padding = code == Code::load_ptr_tko
                       ? step.operand(2)
                       : Elements(access.addresses.size(), low_bits(access.element, unspecified));
  if (code != Code::load_ptr_tko) access.operand = &step.operand(numbers);
  if (code == Code::atomic_cas_tko) access.expected = &step.operand(1);
}

u64 modified(AtomicMode mode, Element element, u64 old, u64 operand) {
  const bool is_less = mode == AtomicMode::min || mode == AtomicMode::max
                           ? signed_value(element, old) < signed_value(element, operand)
                           : old < operand;
  switch (mode) {
    case AtomicMode::bit_and: return old & operand;
    case AtomicMode::bit_or: return old | operand;
    case AtomicMode::bit_xor: return old ^ operand;
    case AtomicMode::add: return old + operand;
    case AtomicMode::addf: return ir::evaluate(OpCode::add, dtype_of(element), dtype_of(element), {old, operand});
    case AtomicMode::max:
    case AtomicMode::umax: return is_less ? operand : old;
    case AtomicMode::min:
    case AtomicMode::umin: return is_less ? old : operand;
    default: return operand;
  }
}

}  // namespace

void Memory::start_block() {
  tokens_.assign(1, {});
  histories_ = {};
  last_ordered_ = {};
}

u64 Memory::new_token(std::vector<u64> earlier) {
  tokens_.push_back(std::move(earlier));
  return tokens_.size() - 1;
}

bool Memory::follows(u64 token, u64 earlier) {
  if (earlier == 0 || last_ordered_ == std::pair(token, earlier)) return true;
  for (std::set<u64> open{token}; !open.empty() && *open.rbegin() >= earlier;) {
    const u64 latest = open.extract(std::prev(open.end())).value();
    if (latest == earlier) {
      last_ordered_ = {token, earlier};
      return true;
    }
    open.insert(tokens_[latest].begin(), tokens_[latest].end());
  }
  return false;
}

void Memory::touch(const Step& step, u64 address, int size, u64 token, bool writes, bool is_weak) {
  bool is_inside = false, is_written = false;
  for (const Region& region : regions_) {
    const bool holds = address >= region.begin && address + size <= region.end;
    is_inside = is_inside || holds;
    is_written = is_written || (holds && region.is_written);
  }
  step.require(is_inside && (address & (size - 1)) == 0, "an address is out of bounds or not aligned");
  step.require(is_written || !writes, "it writes to an input");
  if (!is_written) return;
  History& history = histories_[address];
  step.require(history.writer != token || !is_weak, "two of its elements store to one place");
  step.require(follows(token, history.writer), "no token orders it after a write to the same place");
  if (!writes) return history.readers.push_back(token);
  for (const u64 reader : history.readers)
    step.require(follows(token, reader), "no token orders it after a read of the same place");
  history = {token, {}};
}

std::vector<Elements> Memory::access(const Step& step) {
  const Code code = step.instruction.code;
  Access access;
  code == Code::load_view_tko || code == Code::store_view_tko ? through_view(step, access) : by_pointers(step, access);
  const int last = count_of(step.instruction.operands) - 1;
  const u64 token = new_token(step.type(last).kind == Type::Kind::token ? step.operand(last) : Elements());
  const DType dtype = dtype_of(access.element);
  const bool is_atomic = code == Code::atomic_rmw_tko || code == Code::atomic_cas_tko;
  step.require(
      !is_atomic || size_of(dtype) >= 4 || step.instruction.numbers.back() == static_cast<u64>(AtomicMode::addf),
      "there is no such atomic");
  Elements& loaded = access.padding;
  for (std::size_t position = 0; position < loaded.size(); ++position) {
    if (access.addresses[position] == 0) continue;
    touch(step, access.addresses[position], size_of(dtype), token, access.operand != nullptr, step.number(1) == 0);
    void* const place = reinterpret_cast<void*>(access.addresses[position]);
    const u64 old = loaded[position] = low_bits(access.element, ir::read_element(dtype, place));
    if (access.operand == nullptr || (access.expected != nullptr && (*access.expected)[position] != old)) continue;
    const u64 operand = (*access.operand)[position];
    ir::write_element(dtype, place,
                      code == Code::atomic_rmw_tko
                          ? modified(static_cast<AtomicMode>(step.number(3)), access.element, old, operand)
                          : operand);
  }
  if (step.instruction.results.size() == 1) return {{token}};
  return {std::move(loaded), {token}};
}

}  // namespace tests::simulator
