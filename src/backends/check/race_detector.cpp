#include "backends/check/race_detector.hpp"

#include "ir/op_table.hpp"

namespace tegula::detail::check {
namespace {

using unsafe::Order;

void merge(std::vector<int>& into, const std::vector<int>& other) {
  into.resize(std::max(into.size(), other.size()));
  for (std::size_t i = 0; i < other.size(); ++i) into[i] = std::max(into[i], other[i]);
}

}  // namespace

void RaceDetector::start_program() {
  ++program_;
  epoch_ = 0;
  known_.clear();
}

bool RaceDetector::precedes(const Access& access) const {
  return access.program == program_ || (access.program < std::ssize(known_) && access.epoch < known_[access.program]);
}

std::optional<RaceDetector::Access> RaceDetector::record(const ir::Op& op, const std::byte* element) {
  // An access whose scope is its own program is a plain one to all others.
  const Order order = op.scope == unsafe::Scope::program ? Order::weak : op.memory_order;
  const bool writes = ir::writes_memory(op.code);
  Cell& cell = cells_[element];
  if (order == Order::acquire || order == Order::acq_rel) merge(known_, cell.released);

  if (cell.write && !precedes(*cell.write)) return cell.write;
  for (std::size_t i = 0; writes && i < cell.reads.size(); ++i) {
    if (!precedes(cell.reads[i])) return cell.reads[i];
  }
  for (std::size_t i = 0; order == Order::weak && i < cell.atomics.size(); ++i) {
    if ((writes || ir::writes_memory(cell.atomics[i].op->code)) && !precedes(cell.atomics[i])) return cell.atomics[i];
  }

  const Access access{program_, epoch_, &op};
  if (order == Order::weak && writes) {
    cell = {access, {}, {}, {}};
  } else {
    std::vector<Access>& list = order == Order::weak ? cell.reads : cell.atomics;
    if (!list.empty() && list.back().program == program_ && list.back().op == &op) list.pop_back();
    list.push_back(access);
  }
  if (op.code == OpCode::scatter) cell.released.clear();  // only read-modify-writes carry on another's release
  if (order == Order::release || order == Order::acq_rel) {
    merge(cell.released, known_);
    cell.released.resize(program_ + 1);
    cell.released[program_] = ++epoch_;
  }
  return std::nullopt;
}

}  // namespace tegula::detail::check
