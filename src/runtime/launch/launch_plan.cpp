#include "runtime/launch/launch_plan.hpp"

#include "runtime/device/buffer.hpp"
#include "runtime/tensors/tensor.hpp"
#include "trace/tracer.hpp"

namespace tegula::detail {
namespace {

/// Shows `take` all that `prepare` reads of a launch, but for its settings and where its tensors lie. It stops at
/// false.
template <class Take>
[[gnu::always_inline]] inline bool each_word(const ir::Function& signature, const BoundLaunch& launch,
                                             std::uint32_t checked_scalars, Take take) {
  for (std::size_t index = 0; index < launch.arguments.size(); ++index) {
    const ir::Parameter& parameter = signature.parameters[index];
    if (!parameter.is_tensor()) {
      const bool counts = parameter.kind == ParameterKind::constant || (checked_scalars >> index & 1) != 0;
      if (counts && !take(static_cast<i64>(launch.numbers[index]))) return false;
      continue;
    }
    const auto& [tensor, piece, number, variable] = launch.arguments[index];
    const int rank = tensor.shape.rank();
    const auto misalignment =
        static_cast<i64>(reinterpret_cast<std::uintptr_t>(address_of(tensor)) % widest_access_bytes);
    const auto generator = static_cast<i64>(generator_of(tensor.buffer->device()));
    if (!take(reinterpret_cast<std::intptr_t>(&tensor.buffer->backend())) ||
        !take(generator << 16 | misalignment << 8 | rank))
      return false;
    // A piece is of the tensor's rank, or else all zeros.
    for (int axis = 0; axis < rank; ++axis) {
      if (!take(tensor.shape.begin()[axis]) || !take(tensor.strides.begin()[axis]) || !take(piece.begin()[axis]))
        return false;
    }
  }
  return true;
}

u64 hash_of(const ir::Function& signature, const BoundLaunch& launch, std::uint32_t checked_scalars) {
  u64 hash = 0;
  each_word(signature, launch, checked_scalars, [&](i64 word) {
    hash = std::rotl(hash, 9) * 5 + static_cast<u64>(word);
    return true;
  });
  return hash;
}

/// False if a tensor is missing or a number does not fit.
bool read_numbers(const ir::Function& signature, BoundLaunch& launch) {
  for (std::size_t index = 0; index < launch.arguments.size(); ++index) {
    const Argument& argument = launch.arguments[index];
    launch.numbers[index] = 0;
    if (signature.parameters[index].is_tensor()) {
      if (argument.tensor.buffer == nullptr) return false;
    } else if (const auto bits = ir::fit(current_number(argument), signature.parameters[index].dtype)) {
      launch.numbers[index] = *bits;
    } else {
      return false;
    }
  }
  return true;
}

[[gnu::hot]] bool serves(const LaunchPlan& plan, const ir::Function& signature, const BoundLaunch& launch,
                         const LaunchSettings& settings) {
  // Ranks come before what they count, so a key that matches so far is long enough.
  const auto matches = [next = plan.key.data()](i64 word) mutable { return *next++ == word; };
  return each_word(signature, launch, plan.scalars_in_key, matches) && plan.settings == settings;
}

std::shared_ptr<const LaunchPlan> find_plan(KernelState& kernel, const BoundLaunch& launch,
                                            const LaunchSettings& settings) {
  PlanCache& cache = kernel.plan_cache();
  const auto fits = [&](const LaunchPlan& plan) { return serves(plan, kernel.signature(), launch, settings); };
  if (const LaunchPlan* last = cache.last_kept.load(std::memory_order_acquire); last != nullptr && fits(*last)) {
    return {std::shared_ptr<void>(), last};
  }
  const std::lock_guard lock(cache.mutex);
  for (auto [at, end] = cache.plans.equal_range(hash_of(kernel.signature(), launch, cache.checked_scalars)); at != end;
       ++at) {
    if (!fits(*at->second)) continue;
    if (at->second->is_kept) cache.last_kept.store(at->second.get(), std::memory_order_release);
    return at->second;
  }
  return nullptr;
}

void make_plan(KernelState& kernel, const Launch& launch, BoundLaunch& bound) {
  const auto plan = std::make_shared<LaunchPlan>();
  PreparedLaunch& prepared = plan->prepared = prepare(launch);
  std::copy(prepared.numbers.begin(), prepared.numbers.end(), bound.numbers.begin());
  prepared.numbers = {};
  prepared.arguments = {};
  plan->settings = LaunchAccess::settings(launch);
  for (int index = 0; index < count_of(bound.arguments); ++index) {
    const ir::Parameter& parameter = kernel.signature().parameters[index];
    const TensorData& tensor = bound.arguments[index].tensor;
    if (parameter.is_tensor())
      plan->tensors.push_back({index, span_of(tensor) * size_of(tensor.dtype), parameter.is_written()});
  }

  PlanCache& cache = kernel.plan_cache();
  const std::lock_guard lock(cache.mutex);
  const std::uint32_t checked = cache.checked_scalars | prepared.checked_scalars;
  if (checked != cache.checked_scalars || cache.plans.size() >= PlanCache::max_plans) cache.plans.clear();
  cache.checked_scalars = plan->scalars_in_key = checked;
  plan->is_kept = cache.kept.size() < PlanCache::max_kept;
  if (plan->is_kept) cache.kept.push_back(plan);
  each_word(kernel.signature(), bound, checked, [&](i64 word) {
    plan->key.push_back(word);
    return true;
  });
  cache.plans.emplace(hash_of(kernel.signature(), bound, checked), plan);
  bound.plan = plan;
}

[[gnu::hot]] void stake_claims(BoundLaunch& launch) {
  Claim* claim = launch.claim_slots.data();
  for (const auto& [parameter, bytes, writes] : launch.plan->tensors)
    *claim++ = claim_of(address_of(launch.arguments[parameter].tensor), bytes, writes);
}

[[gnu::hot]] bool outputs_are_apart(const BoundLaunch& launch) {
  const std::span<const Claim> claims = launch.claims();
  const auto footprint = [&](std::size_t index) {
    return footprint_of(launch.arguments[launch.plan->tensors[index].parameter].tensor);
  };
  for (std::size_t a = 1; a < claims.size(); ++a) {
    for (std::size_t b = 0; b < a; ++b) {
      if (claims[a].end <= claims[b].begin || claims[b].end <= claims[a].begin) continue;
      if ((claims[a].writes || claims[b].writes) && overlap(footprint(a), footprint(b)) != Overlap::no) return false;
    }
  }
  return true;
}

}  // namespace

[[gnu::hot]] BoundLaunch::BoundLaunch(const Launch& launch) : arguments(LaunchAccess::arguments(launch)) {
  KernelState& kernel = LaunchAccess::kernel(launch);
  if (trace::Tracer::active() == nullptr && arguments.size() <= numbers.size() &&
      read_numbers(kernel.signature(), *this)) {
    plan = find_plan(kernel, *this, LaunchAccess::settings(launch));
  }
  if (plan != nullptr) stake_claims(*this);
  if (plan == nullptr || !outputs_are_apart(*this)) {
    // Whatever is wrong, the slow way finds it again, and words it.
    make_plan(kernel, launch, *this);
    stake_claims(*this);
  }
  prepared().kernel->retrace_if_due();
}

PreparedLaunch BoundLaunch::in_full() const {
  PreparedLaunch launch = plan->prepared;
  launch.arguments = arguments;
  launch.numbers.assign(numbers.begin(), numbers.begin() + std::ssize(arguments));
  return launch;
}

bool BoundLaunch::has_stale_variables() const {
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    if (arguments[index].variable == nullptr) continue;
    const DType dtype = prepared().kernel->function().parameters[index].dtype;
    if (ir::fit(current_number(arguments[index]), dtype) != numbers[index]) return true;
  }
  return false;
}

}  // namespace tegula::detail
