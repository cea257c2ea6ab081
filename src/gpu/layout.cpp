#include "gpu/layout.hpp"

#include <utility>

#include "support/shapes.hpp"
#include "support/text.hpp"

namespace tegula::detail::gpu {
namespace {

/// Merges the digits that count as one, so that equal layouts compare equal.
Digits canonical(const Digits& digits) {
  Digits merged;
  for (Digit digit : digits) {
    if (digit.count == 1) continue;
    if (digit.axis == Digit::no_axis) digit.stride = 0;
    if (!merged.empty() && merged.back().axis == digit.axis &&
        merged.back().stride * merged.back().count == digit.stride) {
      merged.back().count *= digit.count;
    } else {
      merged.push_back(digit);
    }
  }
  return merged;
}

/// A warp's lanes are told apart by whole bits, so only a thread's last digits may have odd factors.
bool keeps_warps_whole(const Digits& threads) {
  int place = 1;
  const int even = power_of_two_factor(span_of(threads), 1 << 10);
  return std::ranges::all_of(threads, [&](const Digit& digit) {
    place *= digit.count;
    return std::has_single_bit(static_cast<unsigned>(place)) || place % even == 0;
  });
}

Digits with_strides_scaled(Digits digits, int axis, int times, int over) {
  for (Digit& digit : digits) {
    if (digit.axis == axis) digit.stride = digit.stride * times / over;
  }
  return digits;
}

}  // namespace

Shape position_of(const Digits& digits, int number, int rank) {
  Shape position = filled_shape(rank, 0);
  for (const Digit& digit : digits) {
    if (digit.axis != Digit::no_axis) position[digit.axis] += i64{number % digit.count} * digit.stride;
    number /= digit.count;
  }
  return position;
}

int span_of(const Digits& digits) {
  int count = 1;
  for (const Digit& digit : digits) count *= digit.count;
  return count;
}

Digits part_of(const Digits& digits, int first, int count) {
  Digits part;
  int place = 1;
  for (const Digit& digit : digits) {
    const int begin = std::max(place, first), end = std::min(place * digit.count, first * count);
    if (begin < end) part.push_back({digit.axis, end / begin, digit.stride * (begin / place)});
    place *= digit.count;
  }
  return part;
}

Layout::Layout(const Digits& threads, const Digits& registers)
    : threads_(canonical(threads)), registers_(canonical(registers)) {}

Layout Layout::blocked(const Shape& shape, int fast_axis, int vector, int threads) {
  std::vector<int> order;
  if (fast_axis >= 0) order.push_back(fast_axis);
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    if (axis != fast_axis) order.push_back(axis);
  }
  Digits thread_digits;
  Digits register_digits{{fast_axis, vector, 1}};
  for (const int axis : order) {
    const int step = axis == fast_axis ? vector : 1;
    const int steps = divide_up(static_cast<int>(shape[axis]), step);
    int across = power_of_two_factor(threads, next_power_of_two(steps));
    if (across < steps) across = threads;  // with their odd factor, which then counts whole warps
    thread_digits.push_back({axis, across, step});
    register_digits.push_back({axis, divide_up(steps, across), step * across});
    threads /= across;
  }
  thread_digits.push_back({Digit::no_axis, threads});
  return {thread_digits, register_digits};
}

int Layout::reach(int axis) const {
  int reach = 1;
  for (const Digits* digits : {&threads_, &registers_}) {
    for (const Digit& digit : *digits) reach += digit.axis == axis ? (digit.count - 1) * digit.stride : 0;
  }
  return reach;
}

bool Layout::overhangs(const Shape& shape) const {
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (reach(axis) > shape[axis]) return true;
  }
  return false;
}

int Layout::run_along(int axis) const {
  int run = 1;
  for (bool has_grown = true; std::exchange(has_grown, false);) {
    for (const Digit& digit : registers_) {
      if (digit.axis == axis && digit.stride == run) run *= digit.count, has_grown = true;
    }
  }
  return power_of_two_factor(run, 16);
}

int Layout::fastest_axis() const {
  if (!registers_.empty() && registers_[0].stride == 1) return registers_[0].axis;
  for (const Digit& digit : threads_) {
    if (digit.axis != Digit::no_axis) return digit.axis;
  }
  return Digit::no_axis;
}

bool Layout::has_copies() const {
  return std::ranges::any_of(threads_, [](const Digit& digit) { return digit.axis == Digit::no_axis; });
}

bool Layout::crosses_warps(int axis, int warp_size) const {
  int place = 1;
  return std::ranges::any_of(
      threads_, [&](const Digit& digit) { return (place *= digit.count) > warp_size && digit.axis == axis; });
}

Layout::Holder Layout::find(const Shape& position, int near) const {
  const auto spell = [&](const Digits& digits) {
    int number = 0, place = 1;
    for (const Digit& digit : digits) {
      const int steps =
          digit.axis == Digit::no_axis ? near / place : static_cast<int>(position[digit.axis]) / digit.stride;
      number += steps % digit.count * place;
      place *= digit.count;
    }
    return number;
  };
  return {spell(threads_), spell(registers_)};
}

Layout Layout::renamed(const Shape& names) const {
  Digits threads = threads_, registers = registers_;
  for (Digits* digits : {&threads, &registers}) {
    for (Digit& digit : *digits) {
      if (digit.axis != Digit::no_axis) digit.axis = static_cast<int>(names[digit.axis]);
    }
  }
  std::erase_if(registers, [](const Digit& digit) { return digit.axis == Digit::no_axis; });
  return {threads, registers};
}

Layout Layout::restricted(int axis, int extent) const {
  Digits threads, registers = registers_;
  for (const Digit& digit : threads_) {
    const int needed = digit.axis == axis ? next_power_of_two(divide_up(extent, digit.stride)) : digit.count;
    const int kept = digit.count % needed == 0 ? needed : digit.count;
    threads.push_back({digit.axis, kept, digit.stride});
    threads.push_back({Digit::no_axis, digit.count / kept});
  }
  for (Digit& digit : registers) {
    if (digit.axis == axis) digit.count = std::min(digit.count, divide_up(extent, digit.stride));
  }
  return {threads, registers};
}

Layout Layout::extended(int axis, int extent, bool uses_copies) const {
  Digits threads, registers = registers_;
  int covered = reach(axis);
  for (const Digit& digit : threads_) {
    const bool is_free = uses_copies && digit.axis == Digit::no_axis;
    const int taken = is_free ? power_of_two_factor(digit.count, next_power_of_two(divide_up(extent, covered))) : 1;
    threads.push_back({axis, taken, covered});
    threads.push_back({digit.axis, digit.count / taken, digit.stride});
    covered *= taken;
  }
  registers.push_back({axis, divide_up(extent, covered), covered});
  return {threads, registers};
}

std::optional<Layout> Layout::regrouped(const Shape& from, const Shape& to) const {
  if (element_count(from) == element_count(to)) {
    if (differ_only_in_unit_axes(from, to)) return renamed(names_across_reshape(from, to));
    const Shape from_axes = long_axes(from);
    for (const i64 axis : std::span(from_axes.begin() + 1, from_axes.end())) {
      if (reach(static_cast<int>(axis)) > from[static_cast<int>(axis)])
        return std::nullopt;  // the garbage would fall among the elements
    }
    const Shape strides = row_major_strides(from);
    std::vector<Digits> flat;
    Digits target;
    for (int axis = 0; axis < from.rank(); ++axis)
      flat.push_back({{0, static_cast<int>(from[axis]), static_cast<int>(strides[axis])}});
    for (int axis = to.rank() - 1; axis >= long_axes(to)[0]; --axis)
      target.push_back({axis, static_cast<int>(to[axis]), 1});
    const auto threads = compose(compose(threads_, flat).value(), {&target, 1});
    const auto registers = compose(compose(registers_, flat).value(), {&target, 1});
    if (!threads || !registers || !keeps_warps_whole(*threads)) return std::nullopt;
    return Layout(*threads, *registers);
  }
  const int last = from.rank() - 1;
  if (to[last] > from[last]) {
    const auto parts = static_cast<int>(to[last] / from[last]);
    Digits registers = with_strides_scaled(registers_, last, parts, 1);
    registers.insert(registers.begin(), {last, parts, 1});
    return Layout(with_strides_scaled(threads_, last, parts, 1), registers);
  }
  const auto parts = static_cast<int>(from[last] / to[last]);
  if (run_along(last) < parts || (to[last] == 1 && reach(last) > from[last])) return std::nullopt;
  Digits registers = registers_;
  for (Digit& digit : registers) {
    if (digit.axis == last && digit.stride < parts) digit = {last, divide_up(digit.count * digit.stride, parts), parts};
  }
  return Layout(with_strides_scaled(threads_, last, 1, parts), with_strides_scaled(registers, last, 1, parts));
}

std::string describe(const Layout& layout) {
  const auto list = [](const Digits& digits) {
    return join(digits, "", [](const Digit& digit) {
      return digit.axis == Digit::no_axis ? text(" -x{}", digit.count)
                                          : text(" {}x{}*{}", digit.axis, digit.count, digit.stride);
    });
  };
  return text("{{threads{}; registers{}}}", list(layout.threads()), list(layout.registers()));
}

std::optional<Digits> compose(const Digits& digits, std::span<const Digits> axes) {
  Digits moved;
  for (const Digit& digit : digits) {
    if (digit.axis == Digit::no_axis) {
      moved.push_back(digit);
      continue;
    }
    const Digits& parts = axes[digit.axis];
    int step = digit.stride, count = digit.count, place = 1;
    for (const Digit& part : parts) {
      // Nothing lies above the last part, so it takes whatever is left.
      const bool is_last = &part == &parts.back();
      const int end = place * part.count;
      if (count > 1 && (step < end || is_last)) {
        const int taken = is_last ? count : std::min(count, end / step);
        if (step % place != 0 || count % taken != 0 || (!is_last && end % (step * taken) != 0)) return std::nullopt;
        moved.push_back({part.axis, taken, step / place * part.stride});
        step *= taken;
        count /= taken;
      }
      place = end;
    }
  }
  return moved;
}

std::optional<std::vector<Digits>> cut_into_axes(const Digits& digits, const Shape& shape) {
  const Digits merged = canonical(digits);
  std::vector<Digits> axes(shape.rank());
  int place = 1;
  for (int axis = shape.rank() - 1; axis >= 0; place *= static_cast<int>(shape[axis--])) {
    int end = 1;
    for (const Digit& digit : merged) {
      end *= digit.count;
      if (end % place != 0 && place % end != 0) return std::nullopt;
    }
    axes[axis] = part_of(merged, place, static_cast<int>(shape[axis]));
  }
  return axes;
}

Shape long_axes(const Shape& shape) {
  Shape axes;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] > 1) axes.push_back(axis);
  }
  return axes;
}

Shape names_within(const Shape& small) { return names_across_reshape(small, small); }

Shape names_across_reshape(const Shape& from, const Shape& to) {
  const Shape sources = long_axes(from), targets = long_axes(to);
  Shape names = filled_shape(from.rank(), Digit::no_axis);
  for (int i = 0; i < sources.rank(); ++i) names[static_cast<int>(sources[i])] = targets[i];
  return names;
}

bool differ_only_in_unit_axes(const Shape& a, const Shape& b) {
  return permuted(a, long_axes(a)) == permuted(b, long_axes(b));
}

}  // namespace tegula::detail::gpu
