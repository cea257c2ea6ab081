// Who last wrote each byte, and who has read it since. Races follow from vector clocks, whatever order the threads ran
// in.
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "gpu/thread/ir.hpp"

namespace tests::threads {

using namespace tegula::detail;
using gpu::thread::Code;
using gpu::thread::Op;

/// An agent is a warp, whose time counts its instructions, or an mbarrier, whose time counts its phases.
struct Stamp {
  static constexpr std::uint8_t every_lane = 255;

  const Op* op = nullptr;
  std::uint32_t time = 0;
  std::uint16_t agent = 0;
  std::uint8_t lane = every_lane;
};

/// For each agent, the time up to which its accesses are known to be over.
struct Clock {
  std::vector<std::uint32_t> over;
  /// Likewise, and with a fence since, so that copy engines and warpgroups see its writes.
  std::vector<std::uint32_t> fenced;

  static std::uint32_t at(const std::vector<std::uint32_t>& times, std::size_t agent) {
    return agent < times.size() ? times[agent] : 0;
  }
  void set(std::size_t agent, std::uint32_t time);
  void join(const Clock& other);
};

/// Thrown at the first fault of the compiled kernel.
[[noreturn]] void report(const Op& op, const std::string& fault);

class Shadow {
 public:
  struct Access {
    Stamp stamp;
    const Clock& clock;
    bool is_asynchronous = false;
    bool may_be_unwritten = false;
  };

  void clear();
  void read(u64 address, int bytes, const Access& access);
  void write(u64 address, int bytes, const Access& access);
  /// A copy owns its bytes from when it is issued until it lands.
  void start_copy(u64 address, int bytes, const Access& access);
  void land_copy(u64 address, int bytes, const Stamp& stamp);

 private:
  struct Cell {
    Stamp write;
    int reads = -1;  // the head of a list
    bool is_in_flight = false;
  };
  struct Read {
    Stamp stamp;
    int next;
  };
  static constexpr u64 page_bytes = 1024;

  Cell& cell(u64 address);
  static void require_order(const Stamp& earlier, const Access& access);

  std::unordered_map<u64, std::vector<Cell>> pages_;
  std::pair<u64, Cell*> last_page_{};
  std::vector<Read> reads_;
};

}  // namespace tests::threads
