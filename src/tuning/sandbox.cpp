#include "tuning/sandbox.hpp"

#include "runtime/device/backend.hpp"
#include "runtime/device/buffer.hpp"
#include "runtime/operations/dispatch.hpp"
#include "runtime/operations/node.hpp"
#include "runtime/tensors/tensor.hpp"
#include "support/text.hpp"

namespace tegula::detail {
namespace {

/// A copy starts as far past such a boundary as its original, so that it gets the same code and the same speed.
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
struct Stretch {
  std::shared_ptr<Buffer> buffer;
  i64 begin = 0;
  i64 end = 0;
  bool is_written = false;
  TensorData copy{};

  static Stretch of(const TensorData& tensor, bool is_written = false) {
    const i64 size = size_of(tensor.dtype);
    return {tensor.buffer, tensor.offset * size, (tensor.offset + span_of(tensor)) * size, is_written};
  }
  bool meets(const Stretch& other) const { return buffer == other.buffer && begin < other.end && other.begin < end; }
  TensorData bytes() const { return {buffer, DType::u8, begin, {end - begin}, {1}}; }
};

/// What the steps write, each stretch with all the views that reach into it.
std::vector<Stretch> written_stretches(const Recording& recording) {
  std::vector<Stretch> all;
  for (const RecordedStep& step : recording.steps) {
    for (const auto& [tensor, writes] : uses_of(step)) {
      if (tensor.size() > 0) all.push_back(Stretch::of(tensor, writes));
    }
  }
  std::sort(all.begin(), all.end(), [](const Stretch& a, const Stretch& b) {
    return std::tie(a.buffer, a.begin) < std::tie(b.buffer, b.begin);
  });
  std::vector<Stretch> joined;
  for (const Stretch& next : all) {
    if (joined.empty() || !joined.back().meets(next)) joined.push_back(next);
    joined.back().end = std::max(joined.back().end, next.end);
    joined.back().is_written |= next.is_written;
  }
  std::erase_if(joined, [](const Stretch& stretch) { return !stretch.is_written; });
  return joined;
}

void move_to_copy(TensorData& tensor, const std::vector<Stretch>& stretches) {
  if (tensor.buffer == nullptr || tensor.size() == 0) return;
  const Stretch own = Stretch::of(tensor);
  for (const Stretch& stretch : stretches) {
    if (!stretch.meets(own)) continue;
    tensor.buffer = stretch.copy.buffer;
    tensor.offset = (stretch.copy.offset + own.begin - stretch.begin) / size_of(tensor.dtype);
  }
}

Operation<> moved(const RecordedStep& step, const std::vector<Stretch>& stretches) {
  if (const Launch* launch = std::get_if<Launch>(&step.work)) {
    const auto given = LaunchAccess::arguments(*launch);
    std::vector<Argument> arguments(given.begin(), given.end());
    for (Argument& argument : arguments) move_to_copy(argument.tensor, stretches);
    return LaunchAccess::with_arguments(*launch, std::move(arguments));
  }
  Task task = std::get<Task>(step.work);
  if (!task.repeat)
    fail("the step {} cannot be moved to a copy of its tensors, and so cannot be tried", quote(task.name));
  for (unsafe::Use& use : task.uses) move_to_copy(use.tensor, stretches);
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

Contestant Sandbox::isolate(const Operation<>& work) {
  const Recording recording = steps_of(work);
  const Device device = recording.backend->device();
  std::vector<Stretch> stretches = written_stretches(recording);
  std::vector<Operation<>> resets, steps;
  for (Stretch& stretch : stretches) {
    stretch.copy = copy_of(stretch.bytes(), device);
    resets.emplace_back(transfer::copy(stretch.copy, stretch.bytes()));
  }
  for (const RecordedStep& step : recording.steps) steps.push_back(moved(step, stretches));
  return {device, sequence(steps), sequence(resets)};
}

}  // namespace tegula::detail
