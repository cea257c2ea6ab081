#include "trace/transcript.hpp"

#include <link.h>

#include <bit>
#include <cstring>

#include "ir/op_table.hpp"
#include "support/text.hpp"

namespace tegula::detail::trace {
namespace {

// The events that a kernel's loops may spend on further passes, between them: enough for every pass of most loops
// whose count is known, and for hundreds of the others'.
constexpr std::size_t budget_of_counted_loops = 1 << 17;
constexpr std::size_t budget_of_other_loops = 1 << 13;

Event event_of(const RecordedRegion& region) {
  const bool is_arm = region.kind == RecordedRegion::Kind::first_arm || region.kind == RecordedRegion::Kind::second_arm;
  return {.kind = Event::Kind::region, .code = is_arm ? OpCode::branch : OpCode::loop, .where = region.where};
}

std::string describe_event(const Event& event) {
  std::string what(ir::name_for_users(event.code));
  switch (event.kind) {
    case Event::Kind::end: return "nothing more";
    case Event::Kind::read: what = "a use of a tile"; break;
    case Event::Kind::assignment: what = "an assignment to a tile"; break;
    case Event::Kind::jump: what = "a break_if, continue_if or return_if"; break;
    case Event::Kind::region: break;
    case Event::Kind::operation:
      if (event.code == OpCode::constant) what += " " + ir::describe_number(event.dtype, event.bits);
  }
  return text("{} at {}", what, describe(event.where));
}

[[noreturn]] void refuse_difference(const std::string& kernel, const RecordedRegion* suspect, const Event& first,
                                    const Event& again) {
  const SourceLocation where = first.kind == Event::Kind::end ? again.where : first.where;
  const std::string cause =
      suspect == nullptr
          ? "Its C++ runs to be recorded, not for each launch, so it must not read a global that changes; pass the "
            "value as a tg::Scalar or tg::Const argument"
          : text(
                "Its C++ runs to be recorded, whichever way the loop or branch at {} goes, so it must not change a "
                "host variable inside tg::range, tg::while_loop, tg::when or the function of a reduction; keep such a "
                "value in a tg::Scalar",
                describe(suspect->where));
  const std::string before = describe_event(first), after = describe_event(again);
  fail_at(where, "kernel {} gives different code when traced again. {}.\n  first: {}\n  again: {}{}", quote(kernel),
          cause, before, after, before == after ? ", with another tile, shape, axis or padding" : "");
}

}  // namespace

Event Event::of(const ir::Op& op, const ir::Function& function) {
  Event event{.kind = Kind::operation, .code = op.code, .bits = op.bits, .where = op.where};
  const auto mix = [&](auto... numbers) {
    ((event.details = (std::rotl(event.details, 23) ^ static_cast<u64>(numbers)) * 0x9e3779b97f4a7c15), ...);
  };
  mix(op.operands.size(), op.parameter, op.piece_of, op.axis, op.tile_extent, op.combiner, op.addressing, op.atomic,
      op.memory_order, op.scope, op.is_approximate, op.is_padding_stated);
  for (const i64 axis : op.order) mix(axis);
  if (op.code == OpCode::inline_ptx) mix(std::hash<std::string>()(op.text));
  for (const ir::Value result : op.results) {
    event.dtype = function.type(result).dtype;
    for (const i64 extent : function.type(result).shape) mix(extent);
  }
  return event;
}

std::vector<Route> routes_through(const Transcript& transcript) {
  std::vector<Route> routes{{.repeats = true}};
  for (int depth = 0; depth < count_of(transcript.choices_at_depth); ++depth) {
    // Any two ordinals differ in one of these bits, and agree in the last.
    const auto bits = static_cast<int>(std::bit_width(static_cast<unsigned>(transcript.choices_at_depth[depth] - 1)));
    for (int bit = 0; bit <= bits; ++bit) {
      for (const bool is_inverted : {false, true}) routes.push_back({false, depth, bit, is_inverted});
    }
  }
  return routes;
}

void TranscriptWriter::watch(const void* address, std::size_t size) {
  if (static_storage_.empty()) {
    const auto add_segments = [](dl_phdr_info* object, std::size_t, void* list) {
      for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
        if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) == 0) continue;
        const std::uintptr_t start = object->dlpi_addr + segment.p_vaddr;
        static_cast<decltype(static_storage_)*>(list)->emplace_back(start, start + segment.p_memsz);
      }
      return 0;
    };
    dl_iterate_phdr(add_segments, &static_storage_);
  }
  // Any other memory may be gone by the next launch.
  const auto holds_it = [at = reinterpret_cast<std::uintptr_t>(address)](const auto& range) {
    return at >= range.first && at < range.second;
  };
  if (std::ranges::none_of(static_storage_, holds_it)) return;
  WatchedNumber& number = transcript.watched.emplace_back(WatchedNumber{address, size});
  std::memcpy(&number.bytes, address, size);
}

bool TranscriptWriter::enter(const RecordedRegion& region) {
  transcript.events.emplace_back(event_of(region)).bits = transcript.regions.size();
  RecordedRegion& added = transcript.regions.emplace_back(region);
  added.depth = count_of(open_);
  added.begin = transcript.events.size();
  if (region.kind == RecordedRegion::Kind::second_arm) {
    added.ordinal = last_ordinal_;
  } else if (region.kind != RecordedRegion::Kind::combiner) {
    std::vector<int>& counts = transcript.choices_at_depth;
    counts.resize(std::max(counts.size(), open_.size() + 1));
    added.ordinal = counts[added.depth]++;
  }
  open_.push_back(transcript.regions.size() - 1);
  return true;
}

bool TranscriptWriter::repeat() {
  RecordedRegion& region = transcript.regions[open_.back()];
  open_.pop_back();
  const bool is_empty = transcript.events.size() == region.begin;
  if (region.kind == RecordedRegion::Kind::second_arm && is_empty && was_last_empty_) {
    fail_at(region.where,
            "when: neither arm does anything to a tile. A return leaves only the arm, and a host variable is assigned "
            "whatever the condition; end the program with tg::return_if, or keep the value in a tg::Scalar");
  }
  was_last_empty_ = is_empty;
  last_ordinal_ = region.ordinal;
  note({.where = region.where});
  region.end = transcript.events.size();
  return false;
}

TranscriptChecker::TranscriptChecker(const Transcript& transcript, const Route& route)
    : transcript_(transcript), route_(route), spent_(route.repeats ? transcript.regions.size() : 0) {}

void TranscriptChecker::note(const Event& event) {
  const Event& first = transcript_.events.at(next_);
  const bool has_same_bits = first.kind == Event::Kind::region || first.bits == event.bits;
  if (first.kind != event.kind || first.code != event.code || first.dtype != event.dtype || !has_same_bits ||
      first.details != event.details) {
    refuse_difference(transcript_.kernel, suspect_, first, event);
  }
  ++next_;
}

bool TranscriptChecker::skips(const RecordedRegion& region) const {
  if (region.iterations) return region.iterations == 0 && route_.repeats;
  if (region.depth != route_.depth || region.kind == RecordedRegion::Kind::combiner) return false;
  const bool takes_first = ((region.ordinal >> route_.bit & 1) != 0) != route_.is_inverted;
  return takes_first == (region.kind == RecordedRegion::Kind::second_arm);
}

bool TranscriptChecker::enter(const RecordedRegion& region) {
  note(event_of(region));
  const std::size_t index = transcript_.events[next_ - 1].bits;
  const RecordedRegion& recorded = transcript_.regions[index];
  if (!skips(recorded)) {
    open_.push_back({index});
    return true;
  }
  // An arm with nothing in it, as a missing second one, is less likely to be the cause than an earlier region.
  if (suspect_ == nullptr || recorded.end > recorded.begin + 1) suspect_ = &recorded;
  next_ = recorded.end;
  return false;
}

bool TranscriptChecker::repeat() {
  const std::size_t index = open_.back().index;
  const RecordedRegion& region = transcript_.regions[index];
  note({.where = region.where});
  const u64 passes = ++open_.back().passes;
  const bool is_loop = region.kind == RecordedRegion::Kind::loop || region.kind == RecordedRegion::Kind::combiner;
  if (route_.repeats && is_loop && region.iterations != passes) {
    const std::size_t budget =
        (region.iterations ? budget_of_counted_loops : budget_of_other_loops) / transcript_.regions.size();
    // The passes that end a budget are as even or odd as the real ones, for the sake of a flag that each one flips.
    const bool is_out_of_step = passes > 1 && passes % 2 != region.iterations.value_or(0) % 2;
    if (spent_[index] <= budget || is_out_of_step) {
      spent_[index] += region.end - region.begin;
      next_ = region.begin;
      suspect_ = &region;
      return true;
    }
  }
  open_.pop_back();
  return false;
}

}  // namespace tegula::detail::trace
