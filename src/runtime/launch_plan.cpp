#include "runtime/launch_plan.hpp"

#include "runtime/buffer.hpp"
#include "runtime/tensor.hpp"
#include "trace/tracer.hpp"

namespace tegula::detail {
namespace {

/// All that `prepare` reads of a launch, but for its settings and where its tensors lie.
class Key {
 public:
  Key(const ir::Function& signature, const BoundLaunch& launch, std::uint32_t checked_scalars) {
    for (std::size_t index = 0; index < launch.arguments.size(); ++index) {
      const ir::Parameter& parameter = signature.parameters[index];
      if (parameter.is_tensor()) {
        add_tensor(launch.arguments[index]);
      } else if (parameter.kind == ParameterKind::constant || (checked_scalars >> index & 1) != 0) {
        add(static_cast<i64>(launch.numbers[index]));
      }
    }
  }

  std::span<const i64> words() const { return {words_.data(), count_}; }
  u64 hash() const {
    u64 mixed = 0;
    for (const i64 word : words()) mixed = std::rotl(mixed, 9) * 5 + static_cast<u64>(word);
    return mixed;
  }

 private:
  void add(i64 word) { words_[count_++] = word; }

  void add_tensor(const Argument& argument) {
    const TensorData& tensor = argument.tensor;
    add(reinterpret_cast<std::intptr_t>(&tensor.buffer->backend()));
    add(reinterpret_cast<std::intptr_t>(address_of(tensor)) % widest_access_bytes * (max_rank + 1) +
        tensor.shape.rank());
    for (const Shape* list : {&tensor.shape, &tensor.strides, &argument.piece}) {
      for (const i64 entry : *list) add(entry);
    }
  }

  std::array<i64, (2 + 3 * max_rank) * ir::max_parameters> words_;
  std::size_t count_ = 0;
};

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

std::shared_ptr<const LaunchPlan> find_plan(KernelState& kernel, const BoundLaunch& launch,
                                            const LaunchSettings& settings) {
  PlanCache& cache = kernel.plan_cache();
  const std::lock_guard lock(cache.mutex);
  const Key key(kernel.signature(), launch, cache.checked_scalars);
  const auto fits = [&](const LaunchPlan& plan) {
    return std::ranges::equal(plan.key, key.words()) && plan.settings == settings;
  };
  if (cache.last != nullptr && fits(*cache.last)) return cache.last;
  for (auto [at, end] = cache.plans.equal_range(key.hash()); at != end; ++at) {
    if (fits(*at->second)) return cache.last = at->second;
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
  const std::uint32_t checked = cache.checked_scalars | prepared.kernel->checked_scalars();
  if (checked != cache.checked_scalars || cache.plans.size() >= PlanCache::max_plans) cache.plans.clear();
  cache.checked_scalars = checked;
  const Key key(kernel.signature(), bound, checked);
  plan->key.assign(key.words().begin(), key.words().end());
  cache.plans.emplace(key.hash(), plan);
  bound.plan = cache.last = plan;
}

void stake_claims(BoundLaunch& launch) {
  Claim* claim = launch.claim_slots.data();
  for (const auto& [parameter, bytes, writes] : launch.plan->tensors) {
    const auto first = reinterpret_cast<std::uintptr_t>(address_of(launch.arguments[parameter].tensor));
    *claim++ = {first, first + bytes, writes};
  }
}

bool outputs_are_apart(const BoundLaunch& launch) {
  const std::span<const Claim> claims = launch.claims();
  const auto footprint = [&](std::size_t index) {
    return footprint_of(launch.arguments[launch.plan->tensors[index].parameter].tensor);
  };
  for (std::size_t a = 0; a < claims.size(); ++a) {
    for (std::size_t b = 0; claims[a].writes && b < claims.size(); ++b) {
      if ((claims[b].writes && b <= a) || claims[a].end <= claims[b].begin || claims[b].end <= claims[a].begin)
        continue;
      if (overlap(footprint(a), footprint(b)) != Overlap::no) return false;
    }
  }
  return true;
}

}  // namespace

BoundLaunch::BoundLaunch(const Launch& launch) : arguments(LaunchAccess::arguments(launch)) {
  KernelState& kernel = LaunchAccess::kernel(launch);
  if (trace::Tracer::active() == nullptr && arguments.size() <= numbers.size() &&
      read_numbers(kernel.signature(), *this)) {
    plan = find_plan(kernel, *this, LaunchAccess::settings(launch));
  }
  if (plan != nullptr) {
    stake_claims(*this);
    if (outputs_are_apart(*this)) return;
  }
  // Whatever is wrong, the slow way finds it again, and words it.
  make_plan(kernel, launch, *this);
  stake_claims(*this);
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
