// Blocks, control flow, reductions and printing.
#include "simulator/simulator.hpp"

#include <array>
#include <cstdio>
#include <utility>

#include "support/shapes.hpp"

namespace tests::simulator {
namespace {

class Machine {
 public:
  Machine(const Module& module, i64 blocks, Memory& memory)
      : module_(module), blocks_(blocks), memory_(memory), values_(module.types.size()) {}

  void run_block(const Elements& arguments, i64 block) {
    block_ = block;
    memory_.start_block();
    std::vector<Elements> given;
    for (std::size_t index = 0; index < arguments.size(); ++index) {
      const Type& type = module_.types[module_.body.arguments.at(index)];
      given.push_back(
          {type.kind == Type::Kind::pointers ? arguments[index] : low_bits(type.element, arguments[index])});
    }
    run(module_.body, std::move(given));
  }

 private:
  struct Ending {
    Code code;
    std::vector<Elements> values;
  };

  std::vector<Elements> copies(std::span<const int> ids) const {
    std::vector<Elements> values;
    for (const int id : ids) values.push_back(values_[id]);
    return values;
  }
  void assign(const std::vector<int>& ids, std::vector<Elements> values) {
    for (std::size_t index = 0; index < ids.size(); ++index) values_[ids[index]] = std::move(values.at(index));
  }

  Ending run(const Block& block, std::vector<Elements> arguments) {
    assign(block.arguments, std::move(arguments));
    for (const Instruction& instruction : block.instructions) {
      if (instruction.code >= Code::yield) return {instruction.code, copies(instruction.operands)};
      if (instruction.code != Code::if_) {
        assign(instruction.results, run({module_, instruction, values_}));
        continue;
      }
      Ending ending = run(instruction.blocks[values_[instruction.operands[0]][0] != 0 ? 0 : 1], {});
      if (ending.code != Code::yield) return ending;
      assign(instruction.results, std::move(ending.values));
    }
    throw tegula::InternalError("a block of Tile IR has no ending");
  }

  std::vector<Elements> run(const Step& step) {
    const Instruction& instruction = step.instruction;
    switch (instruction.code) {
      case Code::get_tile_block_id: return {{static_cast<u64>(block_)}, {0}, {0}};
      case Code::get_num_tile_blocks: return {{static_cast<u64>(blocks_)}, {1}, {1}};
      case Code::make_token: return {{memory_.new_token({})}};
      case Code::join_tokens: return {{memory_.new_token({step.operand(0)[0], step.operand(1)[0]})}};
      case Code::load_view_tko:
      case Code::store_view_tko:
      case Code::load_ptr_tko:
      case Code::store_ptr_tko:
      case Code::atomic_rmw_tko:
      case Code::atomic_cas_tko: return memory_.access(step);
      case Code::print_tko: return print(step);
      case Code::reduce:
      case Code::scan: return combine(step);
      case Code::for_: return count(step);
      case Code::loop: {
        Ending ending{Code::continue_, copies(instruction.operands)};
        while (ending.code == Code::continue_) ending = run(instruction.blocks[0], std::move(ending.values));
        return ending.values;
      }
      default: {
        std::vector<Elements> results;
        results.push_back(compute(step));
        return results;
      }
    }
  }

  std::vector<Elements> count(const Step& step) {
    const Element element = step.type(0).element;
    const auto number = [&](u64 bits) { return i128{signed_value(element, bits)}; };
    const i128 end = number(step.operand(1)[0]), stride = number(step.operand(2)[0]);
    step.require(stride > 0, "its step is not positive");
    step.require(step.number(0) == 0 && end >= 0, "the assembler would let its end wrap");
    std::vector<Elements> carried = copies(std::span(step.instruction.operands).subspan(3));
    for (i128 at = number(step.operand(0)[0]); at < end; at += stride) {
      step.require(number(low_bits(element, static_cast<u64>(at + stride))) == at + stride, "its count overflows");
      carried.insert(carried.begin(), {low_bits(element, static_cast<u64>(at))});
      carried = run(step.instruction.blocks[0], std::move(carried)).values;
    }
    return carried;
  }

  /// The function gets the later value before the earlier. A scan goes along each line, and a reduce folds it in
  /// halves.
  std::vector<Elements> combine(const Step& step) {
    const int tiles = count_of(step.instruction.results), axis = static_cast<int>(step.number(0));
    const i64 length = step.type(0).shape[axis], stride = row_major_strides(step.type(0).shape)[axis];
    const bool scans = step.instruction.code == Code::scan;
    std::vector<Elements> elements = copies(step.instruction.operands), totals(tiles);
    const auto join = [&](i64 at, std::optional<i64> other) {
      std::vector<Elements> pairs;
      for (int tile = 0; tile < tiles; ++tile) {
        pairs.push_back({elements[tile][at]});
        pairs.push_back({other ? elements[tile][*other] : low_bits(step.type(tile).element, step.number(1 + tile))});
      }
      const std::vector<Elements> joined = run(step.instruction.blocks[0], std::move(pairs)).values;
      for (int tile = 0; tile < tiles; ++tile) elements[tile][at] = joined[tile][0];
    };
    for (i64 line = 0; line < std::ssize(elements[0]) / length; ++line) {
      const i64 first = line / stride * length * stride + line % stride, last = first + (length - 1) * stride;
      join(first, std::nullopt);
      for (i64 j = 1; scans && j < length; ++j) join(first + j * stride, first + (j - 1) * stride);
      for (i64 half = length / 2; !scans && half > 0; half /= 2) {
        for (i64 j = 0; j < half; ++j) join(last - j * stride, last - (j + half) * stride);
      }
      for (int tile = 0; tile < tiles; ++tile) totals[tile].push_back(elements[tile][last]);
    }
    return scans ? elements : totals;
  }

  static std::vector<Elements> print(const Step& step) {
    const std::string& pattern = step.instruction.text;
    int next = 0;
    for (std::size_t at = 0; at < pattern.size(); ++at) {
      if (pattern[at] != '%' || pattern[at + 1] == '%') {
        at += pattern[at] == '%' ? 1 : 0;
        std::putchar(pattern[at]);
        continue;
      }
      const std::size_t start = std::exchange(at, pattern.find_first_of("dug", at));
      const u64 bits = step.operand(next++)[0];
      if (pattern.at(at) == 'g') std::printf("%.*g", std::stoi(pattern.substr(start + 2)), std::bit_cast<double>(bits));
      if (pattern[at] != 'g')
        std::fputs((pattern[at] == 'd' ? std::to_string(static_cast<i64>(bits)) : std::to_string(bits)).c_str(),
                   stdout);
    }
    step.require(next == step.instruction.group, "its format does not match its operands");
    std::fflush(stdout);
    return {step.operand(next)};
  }

  const Module& module_;
  i64 blocks_;
  i64 block_ = 0;
  Memory& memory_;
  std::vector<Elements> values_;
};

}  // namespace

void simulate(const Module& module, const Elements& arguments, i64 blocks, Memory& memory) {
  Machine machine(module, blocks, memory);
  for (i64 block = 0; block < blocks; ++block) machine.run_block(arguments, block);
}

}  // namespace tests::simulator
