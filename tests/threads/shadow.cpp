#include "threads/shadow.hpp"

#include "support/text.hpp"

namespace tests::threads {
namespace {

void join_times(std::vector<std::uint32_t>& times, const std::vector<std::uint32_t>& others) {
  times.resize(std::max(times.size(), others.size()));
  for (std::size_t agent = 0; agent < others.size(); ++agent) times[agent] = std::max(times[agent], others[agent]);
}

bool is_atomic(const Op& op) { return op.memory_order != tegula::unsafe::Order::weak; }

std::string describe_access(const Stamp& stamp) {
  return text("the {} at {}", name_of(stamp.op->code), describe(stamp.op->where));
}

bool is_asynchronous(const Op& op) {
  return op.code == Code::bulk_load || op.code == Code::bulk_store || op.code == Code::group_mma;
}

void require_fence(const Stamp& earlier, const Shadow::Access& access) {
  if (access.is_asynchronous && earlier.op != nullptr && !is_asynchronous(*earlier.op) &&
      earlier.time > Clock::at(access.clock.fenced, earlier.agent))
    report(*access.stamp.op, "needs a fence after " + describe_access(earlier));
}

}  // namespace

void report(const Op& op, const std::string& fault) {
  bug("{}: the compiled kernel's {} {}", describe(op.where), name_of(op.code), fault);
}

void Clock::set(std::size_t agent, std::uint32_t time) {
  over.resize(std::max(over.size(), agent + 1));
  over[agent] = time;
}

void Clock::join(const Clock& other) { join_times(over, other.over), join_times(fenced, other.fenced); }

void Shadow::clear() { pages_.clear(), reads_.clear(), last_page_ = {}; }

Shadow::Cell& Shadow::cell(u64 address) {
  const u64 page = address / page_bytes;
  if (last_page_.second == nullptr || last_page_.first != page)
    last_page_ = {page, pages_.try_emplace(page, page_bytes).first->second.data()};
  return last_page_.second[address % page_bytes];
}

void Shadow::require_order(const Stamp& earlier, const Access& access) {
  const Stamp& own = access.stamp;
  if (earlier.op == nullptr || earlier.time <= Clock::at(access.clock.over, earlier.agent)) return;
  if (earlier.agent == own.agent && earlier.lane == own.lane) return;
  if (is_atomic(*earlier.op) && is_atomic(*own.op)) return;
  // Where a scatter's indices repeat, any of its values may win.
  if (own.op->code == Code::store && earlier.op->code == Code::store &&
      own.op->access.group == earlier.op->access.group)
    return;
  report(*own.op, "races with " + describe_access(earlier));
}

void Shadow::read(u64 address, int bytes, const Access& access) {
  const Stamp& own = access.stamp;
  // Neighbours mostly have one history, and then share the new one.
  int before = -2, after = -1;
  for (int byte = 0; byte < bytes; ++byte) {
    Cell& at = cell(address + byte);
    if (at.is_in_flight) report(*own.op, "reads what a copy has yet to bring: " + describe_access(at.write));
    if (at.write.op == nullptr && !access.may_be_unwritten) report(*own.op, "reads shared memory that nothing wrote");
    require_order(at.write, access);
    require_fence(at.write, access);
    if (at.reads != before) {
      before = at.reads, after = count_of(reads_);
      const bool supersedes =
          before >= 0 && reads_[before].stamp.agent == own.agent && reads_[before].stamp.lane == own.lane;
      reads_.push_back({own, supersedes ? reads_[before].next : before});
    }
    at.reads = after;
  }
}

void Shadow::write(u64 address, int bytes, const Access& access) {
  int checked = -1;
  for (int byte = 0; byte < bytes; ++byte) {
    Cell& at = cell(address + byte);
    if (at.is_in_flight) report(*access.stamp.op, "races with " + describe_access(at.write));
    require_order(at.write, access);
    for (int read = at.reads; read >= 0 && at.reads != checked; read = reads_[read].next) {
      require_order(reads_[read].stamp, access);
      require_fence(reads_[read].stamp, access);
    }
    checked = at.reads;
    at = {access.stamp};
  }
}

void Shadow::start_copy(u64 address, int bytes, const Access& access) {
  write(address, bytes, access);
  for (int byte = 0; byte < bytes; ++byte) cell(address + byte).is_in_flight = true;
}

void Shadow::land_copy(u64 address, int bytes, const Stamp& stamp) {
  for (int byte = 0; byte < bytes; ++byte) cell(address + byte) = {stamp};
}

}  // namespace tests::threads
