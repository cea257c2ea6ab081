#include "runtime/operations/recorder.hpp"

#include "runtime/device/backend.hpp"
#include "support/text.hpp"

namespace tegula::detail {

void Recorder::add(const Launch& launch) {
  const BoundLaunch bound(launch);
  if (bound.prepared().programs >= small_limit) {
    fail("cannot capture a launch of {} programs: the limit in a graph is {}", bound.prepared().programs,
         small_limit - 1);
  }
  if (bound.prepared().programs > 0) add(launch, *bound.prepared().backend, bound.claims());
}

void Recorder::add(const Task& task) { add(task, *task.backend, task.claims()); }

void Recorder::add(std::variant<Launch, Task> work, Backend& backend, std::span<const Claim> claims) {
  RecordedStep step{std::move(work), {}, {}};
  const int index = count_of(recording_.steps);
  if (recording_.backend != nullptr && recording_.backend != &backend) {
    fail(
        "cannot capture {}: it runs on {}, but the graph's other steps on {}. A graph has one device; a GPU's can copy "
        "to and from contiguous pinned tensors",
        quote(step.name()), backend.name(), recording_.backend->name());
  }
  if (index == max_graph_steps) fail("cannot capture more than {} steps in one graph; split the work", max_graph_steps);
  recording_.backend = &backend;

  std::vector<int> needs;
  for (const Claim& claim : claims) {
    std::vector<int>& writers = step.writers.emplace_back();
    memory_.visit(claim, [&](const History& history) {
      if (history.writer >= 0) writers.push_back(history.writer);
      if (claim.writes) needs.insert(needs.end(), history.readers.begin(), history.readers.end());
    });
    needs.insert(needs.end(), writers.begin(), writers.end());
  }
  step.needs = reduced(std::move(needs));
  for (const Claim& claim : claims) {
    if (claim.writes) {
      memory_.assign(claim, {index, {}});
    } else {
      memory_.update(claim, [&](History& history) { history.readers.push_back(index); });
    }
  }
  recording_.steps.push_back(std::move(step));
}

std::vector<int> Recorder::reduced(std::vector<int> needs) {
  std::sort(needs.begin(), needs.end(), std::greater<>());
  std::vector<u64> reached(ancestors_.size() / 64 + 1);
  std::vector<int> direct;
  for (const int need : needs) {
    if ((reached[need / 64] >> need % 64 & 1) != 0) continue;
    direct.push_back(need);
    reached[need / 64] |= u64{1} << need % 64;
    for (std::size_t word = 0; word < ancestors_[need].size(); ++word) reached[word] |= ancestors_[need][word];
  }
  ancestors_.push_back(std::move(reached));
  std::reverse(direct.begin(), direct.end());
  return direct;
}

Recording Recorder::finish() {
  memory_.visit_all([&](std::uintptr_t begin, std::uintptr_t end, const History& history) {
    recording_.claims.push_back({begin, end, history.writer >= 0});
  });
  return std::move(recording_);
}

}  // namespace tegula::detail
