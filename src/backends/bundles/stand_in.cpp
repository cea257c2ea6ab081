#include "backends/bundles/stand_in.hpp"

#include "backends/generators/dump.hpp"
#include "support/system.hpp"
#include "support/text.hpp"

namespace tegula::detail::bundles {
namespace {

/// Of the A100, A10, L40S, H100 SXM, B200 and RTX 5090.
int usual_multiprocessors(int sm) {
  return sm == 80 ? 108 : sm < 89 ? 72 : sm == 89 ? 142 : sm == 90 ? 132 : sm < 120 ? 148 : 170;
}

}  // namespace

StandIn::StandIn(std::string_view card)
    : HostBackend(text("cuda (a stand-in for {})", card)),
      target_(cuda::Target::named(card.substr(0, card.find(':')))) {
  const std::size_t colon = card.find(':');
  const i64 count = colon == std::string_view::npos ? usual_multiprocessors(target_.sm)
                                                    : parse_count(card.substr(colon + 1)).value_or(0);
  if (count < 1 || count > 4096) fail("{} must end in a number of multiprocessors from 1 to 4096", quote(card));
  multiprocessors_ = static_cast<int>(count);
}

void StandIn::get_ready(const PreparedLaunch& launch) {
  dump_if_asked(launch, target_.name());
  // Which inputs are late depends on what runs just before. `likely` treats an input as late if any earlier launch
  // wrote it, and the other variants treat all as late. Only `likely` assumes even axes, so that other sizes still get
  // wide accesses.
  Specialization likely = launch.specialization, cautious = launch.specialization;
  for (TensorSpecialization& tensor : cautious.tensors) tensor.even_axes = 0;
  const ir::Function& function = launch.kernel->function();
  std::unique_lock lock(mutex_);
  for (int index = 0;
       launch.specialization.generator == Generator::own && target_.sm >= 90 && index < count_of(launch.arguments);
       ++index) {
    const Buffer* buffer = launch.arguments[index].tensor.buffer.get();
    if (function.parameters[index].is_written()) written_.insert(buffer);
    if (function.parameters[index].kind != ParameterKind::in) continue;
    cautious.late_inputs |= 1U << index;
    if (written_.contains(buffer)) likely.late_inputs |= 1U << index;
  }
  lock.unlock();
  // Other sizes may need masks that these do not, or the reverse.
  for (const TracedKernel* kernel : launch.kernel->variants()) {
    likely.checks = cautious.checks = kernel->launch_checks().remaining({launch.grid, launch.arguments});
    const Specialization general = general_specialization(kernel->function(), cautious);
    for (const Specialization& specialization : {likely, cautious, general}) add(*kernel, specialization);
  }
}

std::unique_ptr<Executable> StandIn::instantiate(const std::shared_ptr<const Recording>& recording,
                                                 const std::shared_ptr<const Bindings>& bindings) {
  // A graph starts when earlier work has ended, so only what it writes itself can be late.
  std::unique_lock lock(mutex_);
  written_.clear();
  lock.unlock();
  return HostBackend::instantiate(recording, bindings);
}

void StandIn::add(const TracedKernel& kernel, const Specialization& specialization) {
  const auto& [name, signature, fingerprint, numbering] = Identity::of(kernel);
  const std::string key = name + signature + fingerprint + numbering + without_unused(specialization).key();
  std::unique_lock lock(mutex_);
  if (entries_.contains(key)) return;
  lock.unlock();
  Entry entry = compile_entry(kernel, specialization, target_);
  lock.lock();
  entries_.emplace(key, std::move(entry));
}

std::vector<Entry> StandIn::entries() const {
  const std::lock_guard lock(mutex_);
  std::vector<Entry> all;
  for (const auto& [key, entry] : entries_) all.push_back(entry);
  return all;
}

}  // namespace tegula::detail::bundles
