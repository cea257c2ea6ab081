// Runs a Tile IR module as its specification reads, and throws an InternalError wherever that leaves the behaviour
// undefined. What is only unspecified gets a pattern of bits that no test expects.
#pragma once

#include <map>
#include <span>
#include <tegula/error.hpp>
#include <unordered_map>

#include "backends/tileir/module.hpp"
#include "ir/number.hpp"

namespace tests::simulator {

using namespace tegula::detail;
using namespace tegula::detail::tileir;
using tegula::DType;
using tegula::Shape;
using tileir::Element;

/// A tile's elements, each extended with zeros. A view has its address, extents and strides, and a token its number.
using Elements = std::vector<u64>;

inline constexpr u64 unspecified = 0x7fd5'7fd5'7fd5'7fd5;

inline u64 low_bits(Element element, u64 bits) { return bits & (UINT64_MAX >> (64 - bits_in(element))); }
i64 signed_value(Element element, u64 bits);

/// One instruction, with its operands and their types.
struct Step {
  const Module& module;
  const Instruction& instruction;
  const std::vector<Elements>& values;

  const Elements& operand(int index) const { return values[instruction.operands.at(index)]; }
  const Type& type(int index) const { return module.types[instruction.operands.at(index)]; }
  const Type& result() const { return module.types[instruction.results.at(0)]; }
  u64 number(int index) const { return instruction.numbers.at(index); }
  void require(bool holds, std::string_view rule) const;
};

/// Any instruction with one result that touches no memory and has no block.
Elements compute(const Step& step);

/// Only tokens order accesses, so two to one place, of which one writes, must be joined by them.
class Memory {
 public:
  /// Makes the bytes from `begin` to `end` reachable.
  void allow(u64 begin, u64 end, bool is_written) { regions_.push_back({begin, end, is_written}); }
  void start_block();

  u64 new_token(std::vector<u64> earlier);
  /// Gives the results of a load, store or atomic.
  std::vector<Elements> access(const Step& step);

 private:
  struct Region {
    u64 begin, end;
    bool is_written;
  };
  struct History {
    u64 writer = 0;
    std::vector<u64> readers;
  };

  void touch(const Step& step, u64 address, int size, u64 token, bool writes, bool is_weak);
  bool follows(u64 token, u64 earlier);

  std::vector<Region> regions_;
  std::vector<std::vector<u64>> tokens_;  // what each directly follows; they count from 1
  std::unordered_map<u64, History> histories_;
  std::pair<u64, u64> last_ordered_;
};

void simulate(const Module& module, const Elements& arguments, i64 blocks, Memory& memory);

}  // namespace tests::simulator
