#include "runtime/scheduling/lane.hpp"

#include "runtime/backend.hpp"
#include "runtime/scheduling/process.hpp"

namespace tegula::detail {
namespace {

std::vector<Lane*>& lane_list() {
  static auto* const instance = new std::vector<Lane*>;
  return *instance;
}

}  // namespace

Lane::Lane(Backend& backend) : backend_(backend) {
  // Once for each device, so that the report comes before any handler that its driver has registered.
  if (backend.lanes.empty()) report_failures_at_exit();
  lane_list().push_back(this);
}

const std::vector<Lane*>& all_lanes() { return lane_list(); }

void Tickets::add_to_others(Ticket ticket) {
  const std::span held(many_.empty() ? few_.data() : many_.data(), count_);
  Ticket* reusable = nullptr;
  for (Ticket& other : held) {
    if (other.lane == ticket.lane) {
      other.step = std::max(other.step, ticket.step);
      return;
    }
    if (other.is_finished()) reusable = &other;
  }
  if (reusable != nullptr) {
    *reusable = ticket;
  } else if (count_ < few_.size()) {
    few_[count_++] = ticket;
  } else {
    if (many_.empty()) many_.assign(few_.begin(), few_.end());
    many_.push_back(ticket);
    ++count_;
  }
}

bool Tickets::are_finished() const {
  return std::all_of(begin(), end(), [](Ticket ticket) { return ticket.is_finished(); });
}

bool Tickets::poll() const {
  return std::all_of(begin(), end(), [](Ticket ticket) { return ticket.lane->poll(ticket.step); });
}

void Tickets::wait() const {
  for (const Ticket ticket : *this) ticket.lane->wait(ticket.step);
}

}  // namespace tegula::detail
