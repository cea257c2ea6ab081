#include "tuning/sandbox.hpp"

#include "runtime/device/backend.hpp"
#include "runtime/device/buffer.hpp"
#include "runtime/operations/dispatch.hpp"
#include "runtime/operations/node.hpp"
#include "runtime/tensors/tensor.hpp"
#include "support/text.hpp"

namespace tegula::detail {
namespace {

/// A copy has its original's address modulo this, so that it gets the same code and the same speed.
constexpr i64 kept_alignment = 256;

std::vector<unsafe::Use> uses_of(const RecordedStep& step) {
  const Launch* launch = std::get_if<Launch>(&step.work);
  if (launch == nullptr) return std::get<Task>(step.work).uses;
  const auto arguments = LaunchAccess::arguments(*launch);
  const auto& parameters = LaunchAccess::kernel(*launch).signature().parameters;
  std::vector<unsafe::Use> uses;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (parameters[i].is_tensor()) uses.push_back({arguments[i].tensor, parameters[i].is_written()});
  }
  return uses;
}

/// Bytes of one buffer.
struct ByteRange {
  std::shared_ptr<Buffer> buffer;
  i64 begin = 0;
  i64 end = 0;
  bool is_written = false;
  TensorData copy{};

  static ByteRange of(const TensorData& tensor, bool is_written = false) {
    const i64 size = size_of(tensor.dtype);
    return {tensor.buffer, tensor.offset * size, (tensor.offset + span_of(tensor)) * size, is_written};
  }
  bool overlaps(const ByteRange& other) const {
    return buffer == other.buffer && begin < other.end && other.begin < end;
  }
  TensorData bytes() const { return {buffer, DType::u8, begin, {end - begin}, {1}}; }
};

/// The ranges that the steps write, each merged with all the views that overlap it.
std::vector<ByteRange> written_ranges(const Recording& recording) {
  std::vector<ByteRange> all;
  for (const RecordedStep& step : recording.steps) {
    for (const auto& [tensor, writes] : uses_of(step)) {
      if (tensor.size() > 0) all.push_back(ByteRange::of(tensor, writes));
    }
  }
  std::sort(all.begin(), all.end(), [](const ByteRange& a, const ByteRange& b) {
    return std::tie(a.buffer, a.begin) < std::tie(b.buffer, b.begin);
  });
  std::vector<ByteRange> joined;
  for (const ByteRange& next : all) {
    if (joined.empty() || !joined.back().overlaps(next)) joined.push_back(next);
    joined.back().end = std::max(joined.back().end, next.end);
    joined.back().is_written |= next.is_written;
  }
  std::erase_if(joined, [](const ByteRange& region) { return !region.is_written; });
  return joined;
}

void move_to_copy(TensorData& tensor, const std::vector<ByteRange>& regions) {
  if (tensor.buffer == nullptr || tensor.size() == 0) return;
  const ByteRange own = ByteRange::of(tensor);
  for (const ByteRange& region : regions) {
    if (!region.overlaps(own)) continue;
    tensor.buffer = region.copy.buffer;
    tensor.offset = (region.copy.offset + own.begin - region.begin) / size_of(tensor.dtype);
  }
}

Operation<> moved(const RecordedStep& step, const std::vector<ByteRange>& regions) {
  if (const Launch* launch = std::get_if<Launch>(&step.work)) {
    const auto given = LaunchAccess::arguments(*launch);
    std::vector<Argument> arguments(given.begin(), given.end());
    for (Argument& argument : arguments) move_to_copy(argument.tensor, regions);
    return LaunchAccess::with_arguments(*launch, std::move(arguments));
  }
  Task task = std::get<Task>(step.work);
  if (!task.repeat)
    fail("the step {} cannot be moved to a copy of its tensors, and so cannot be tried", quote(task.name));
  for (unsafe::Use& use : task.uses) move_to_copy(use.tensor, regions);
  return Operation<>(node::action([task](const Dispatch& dispatch) {
    task.repeat(dispatch, task.uses);
    return node::constant(nullptr);
  }));
}

}  // namespace

TensorData Sandbox::copy_of(const TensorData& original, Device device) {
  Copy& known = copies_[{original.buffer.get(), original.offset, original.size()}];
  if (known.copy.buffer != nullptr) return known.copy;
  const i64 lead = reinterpret_cast<std::intptr_t>(address_of(original)) % kept_alignment;
  const Shape bytes{lead + original.size()};
  const TensorData memory = &Backend::of(original.device()) != &Backend::of(device)
                                ? TensorData::pinned(device, DType::u8, bytes)
                                : unbox<TensorData>(sync(transfer::allocate(original.device(), DType::u8, bytes,
                                                                            transfer::Contents::unspecified)));
  known = {original, memory.slice(0, lead, bytes[0], 1)};
  return known.copy;
}

TimedWork Sandbox::isolate(const Operation<>& work) {
  const Recording recording = steps_of(work);
  const Device device = recording.backend->device();
  std::vector<ByteRange> regions = written_ranges(recording);
  std::vector<Operation<>> resets, steps;
  for (ByteRange& region : regions) {
    region.copy = copy_of(region.bytes(), device);
    resets.emplace_back(transfer::copy(region.copy, region.bytes()));
  }
  for (const RecordedStep& step : recording.steps) steps.push_back(moved(step, regions));
  return {device, sequence(steps), sequence(resets)};
}

}  // namespace tegula::detail
