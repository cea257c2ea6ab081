// Interprets the thread IR as a GPU may run it: warps interleaved by a seed, and copies and matmuls that complete late.
// It throws an InternalError at a race, a deadlock, a read of unwritten shared memory, or a stray or misaligned access.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <random>

#include "runtime/launch/launch.hpp"
#include "threads/shadow.hpp"

namespace tests::threads {

using gpu::thread::Value;
using ir::Bits;
using tegula::DType;
using tegula::Shape;

class Machine {
 public:
  /// `specialization` are those that the program was compiled for.
  Machine(const gpu::thread::Program& program, const gpu::Target& target, const PreparedLaunch& launch,
          const Specialization& specialization, u64 seed);

  std::optional<Failure> run();

 private:
  using Mask = u64;

  struct Frame {
    const Op* owner;
    const gpu::thread::Block* block;
    std::size_t next;
    Mask mask;
    Mask otherwise = 0;  // the lanes that have yet to take a branch's second arm
  };
  /// Part of an asynchronous copy.
  struct Piece {
    int block;
    u64 shared;
    std::byte* global;
    int bytes, bytes_inside;
    const Op* op;
  };
  struct GroupRead {
    const Op* op;
    u64 commit;
    std::vector<std::uint32_t> addresses;  // of 16 bytes each
    std::vector<std::byte> bytes;
  };
  struct Warp {
    int block = 0, number = 0;
    std::uint16_t agent = 0;
    std::vector<Frame> frames;
    std::vector<Bits> registers;
    std::vector<u64> commit_of;  // the matmuls that each register awaits
    Clock clock;
    std::uint32_t time = 0;
    bool has_waited_for_earlier_kernels = false;
    int barrier_generation = -1;  // that it has arrived in
    u64 commits = 0, completed = 0;
    std::deque<GroupRead> group_reads;
    std::vector<Piece> copies;  // that no mbarrier counts yet
    int copies_in_flight = 0;
    std::deque<std::vector<Piece>> bulk_stores;
  };
  struct Barrier {
    std::vector<int> warps;
    int generation = 0;
    Clock gathering, passed;
    bool any = false, any_passed = false;
  };
  struct MemoryBarrier {
    std::uint16_t agent = 0;
    Stamp made;
    int count = 0, pending = 0;
    i64 bytes = 0;
    std::uint32_t phases = 0;
    Clock gathering, passed;
  };
  struct Block {
    std::vector<std::byte> shared;
    std::map<int, Barrier> barriers;
    std::map<u64, MemoryBarrier> memory_barriers;
  };

  // machine.cpp
  void run_cluster();
  /// False if it is blocked, or has ended.
  bool step(Warp& warp);
  void end_block(Warp& warp);
  bool execute(Warp& warp, const Op& op, Mask mask);
  Bits* at(Warp& warp, Value value) const { return &warp.registers[std::size_t{slots_[value]} * lanes_]; }
  Bits* operand(Warp& warp, const Op& op, std::size_t index) const { return at(warp, op.operands[index]); }
  DType dtype(Value value) const { return program_.types[value]; }
  Mask where(Warp& warp, Value condition, Mask mask) const;
  void require_whole_warp(const Op& op, Mask mask) const;
  template <class Visit>
  static void for_lanes(Mask mask, Visit visit) {
    for (; mask != 0; mask &= mask - 1) visit(std::countr_zero(mask));
  }

  // arithmetic.cpp
  void compute(Warp& warp, const Op& op, Mask mask);
  Bits compute_lane(const Op& op, std::span<const Bits> operands) const;
  Bits query(const Warp& warp, const Op& op, int lane) const;
  void print(Warp& warp, const Op& op, int lane) const;

  // memory.cpp
  static Shadow::Access access(const Warp& warp, const Op& op, int lane) {
    return {{&op, warp.time, warp.agent, static_cast<std::uint8_t>(lane)}, warp.clock};
  }
  static u64 shadow_address(int block, u64 address) { return u64{1} << 63 | static_cast<u64>(block) << 32 | address; }
  std::byte* shared(int block, const Op& op, u64 address, int bytes);
  std::byte* global(const Warp& warp, const Op& op, int lane, u64 address, int bytes);
  void access_global(Warp& warp, const Op& op, Mask mask);
  void access_shared(Warp& warp, const Op& op, Mask mask);
  void move_matrices(Warp& warp, const Op& op);

  // synchronisation.cpp
  bool synchronise(Warp& warp, const Op& op, Mask mask);
  bool meet(Warp& warp, const Op& op, Barrier& barrier, int threads, bool waits);
  MemoryBarrier& memory_barrier(const Warp& warp, const Op& op, int block, u64 address);
  static void arrive(MemoryBarrier& barrier, const Op& op, int arrivals, i64 bytes);
  static void converge(Warp& warp) { warp.clock.set(warp.agent, warp.time); }

  // copies.cpp
  bool copy(Warp& warp, const Op& op, Mask mask);
  std::vector<Piece> pieces_of_box(Warp& warp, const Op& op, int lane, int block);
  void land(const std::vector<Piece>& pieces, const MemoryBarrier& barrier);
  void finish_bulk_store(Warp& warp, int lane);

  // matrices.cpp
  void load_operand(Warp& warp, const Op& op);
  void multiply(Warp& warp, const Op& op);
  void await_matmuls(Warp& warp, const Op& op);
  std::vector<double> from_registers(Warp& warp, std::span<const Value> words, const gpu::Layout& layout, DType dtype,
                                     int outer_axis, int depth) const;
  std::vector<double> from_shared(Warp& warp, const Op& op, int side, u64 base, int first, int count);

  const gpu::thread::Program& program_;
  const PreparedLaunch& launch_;
  const Specialization& specialization_;
  int lanes_;
  Mask whole_warp_;
  std::mt19937_64 dice_;
  std::vector<std::uint32_t> slots_;
  i64 block_count_ = 0, first_block_ = 0;

  std::vector<Warp> warps_;
  std::vector<Block> blocks_;
  Barrier start_barrier_;
  std::uint16_t agents_ = 0;
  std::vector<std::function<void()>> in_flight_;
  Shadow shadow_;
  std::optional<Failure> failure_;
};

}  // namespace tests::threads
