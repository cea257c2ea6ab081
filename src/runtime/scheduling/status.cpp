#include "runtime/scheduling/status.hpp"

#include "support/text.hpp"

namespace tegula::detail {
namespace {

/// Work that depends on more failures than this throws one of the first.
constexpr std::size_t max_faults = 16;
constexpr std::size_t max_faults_of_queue = 1024;

u64 reports = 0;

void keep(std::vector<std::shared_ptr<Fault>>& faults, const std::shared_ptr<Fault>& fault) {
  if (faults.size() < max_faults && !contains(faults, fault)) faults.push_back(fault);
}

}  // namespace

u64 reports_so_far() { return reports; }

std::string message_of(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& thrown) {
    return thrown.what();
  } catch (...) {
    return "an exception of unknown type";
  }
}

void Fault::report() {
  if (!is_reported()) reported_at = ++reports;
  std::rethrow_exception(error);
}

bool Status::is_cleared() { return (is_resolved_ || fence_.is_finished()) && fault(reports) == nullptr; }

Fault* Status::fault(u64 since) {
  resolve();
  for (const std::shared_ptr<Fault>& found : faults_) {
    if (found->reported_at > since) return found.get();
  }
  return nullptr;
}

bool Status::has_failed_cause() {
  return std::any_of(causes_.begin(), causes_.end(),
                     [&](const auto& cause) { return cause->fault(since_) != nullptr; });
}

void Status::resolve() {
  if (is_resolved_) return;
  // A chain of causes is as long as the work in flight, which is too long for recursion.
  for (std::vector<Status*> path{this}; !path.empty();) {
    const auto& causes = path.back()->causes_;
    const auto open =
        std::find_if(causes.begin(), causes.end(), [](const auto& cause) { return !cause->is_resolved_; });
    if (open != causes.end()) {
      path.push_back(open->get());
    } else {
      path.back()->resolve_from_causes();
      path.pop_back();
    }
  }
}

void Status::resolve_from_causes() {
  for (const std::shared_ptr<Status>& cause : causes_) {
    for (const std::shared_ptr<Fault>& inherited : cause->faults_) {
      if (inherited->reported_at > since_) keep(faults_, inherited);
    }
  }
  // A step with a failed input may fail for that reason alone, so its own error is then dropped.
  if (std::exception_ptr error = read_failure ? read_failure() : nullptr; error && faults_.empty()) {
    faults_.push_back(std::make_shared<Fault>(Fault{std::move(error)}));
    std::vector<std::shared_ptr<Fault>>& of_queue = fence_.queue->scheduling.faults;
    std::erase_if(of_queue, [](const auto& old) { return old->is_reported(); });
    if (of_queue.size() < max_faults_of_queue) {
      of_queue.push_back(faults_.back());
    } else if (of_queue.size() == max_faults_of_queue) {
      const Error more(
          text("more than {} steps failed unseen, and the later ones' errors were not kept", of_queue.size()));
      of_queue.push_back(std::make_shared<Fault>(Fault{std::make_exception_ptr(more)}));
    }
  }
  read_failure = nullptr;
  causes_ = {};
  is_resolved_ = true;
}

void resolve_finished(Queue& queue) {
  auto& unresolved = queue.scheduling.unresolved;
  for (; !unresolved.empty() && unresolved.front()->fence().is_finished(); unresolved.pop_front()) {
    unresolved.front()->is_cleared();
  }
}

}  // namespace tegula::detail
