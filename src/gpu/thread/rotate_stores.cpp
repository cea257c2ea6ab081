// Without asynchronous copies, a loop carries the next tile in registers, and stores it to shared memory as the next
// iteration starts. A driver copies carried registers, and so waits for the load in the middle of the matmul. Storing
// the tile as this iteration ends leaves nothing to carry.
#include <map>
#include <set>

#include "gpu/thread/ir.hpp"
#include "support/integers.hpp"

namespace tegula::detail::gpu::thread {
namespace {

/// What a loop's body computes from one iteration to the next.
struct Carried {
  explicit Carried(const Op& loop) : varying(loop.results.begin(), loop.results.end()) {
    std::multiset<Value> assigned;
    walk(loop.blocks[0], [&](const Op& op) {
      if (op.code == Code::set) assigned.insert(op.operands[0]);
    });
    for (const Op& op : loop.blocks[0]) {
      if (op.code == Code::get && !varies(op.operands[0]) && !next.contains(op.operands[0]))
        variables[op.result()] = op.operands[0];
      if (op.code == Code::set && assigned.count(op.operands[0]) == 1) next[op.operands[0]] = op.operands[1];
      const bool is_arithmetic = op.code == Code::constant || op.code == Code::query || op.code == Code::compute;
      if (!is_arithmetic || std::ranges::any_of(op.operands, [&](Value operand) { return varies(operand); }))
        varying.insert(op.results.begin(), op.results.end());
    }
  }

  bool varies(Value value) const { return varying.contains(value); }

  /// Whether the operation stores carried words, to the same place in each iteration.
  bool is_stored_by(const Op& op) const {
    const auto is_carried = [&](Value word) { return variables.contains(word) && next.contains(variables.at(word)); };
    return op.code == Code::store_shared && !varies(op.operands[0]) && !varies(op.operands[1]) &&
           std::ranges::all_of(std::span(op.operands).subspan(2), is_carried);
  }

  std::set<Value> varying;
  std::map<Value, Value> variables;  // from which values are read, before they are set
  std::map<Value, Value> next;       // to which variables are set
};

/// Those that the body fills only with carried words, before it reads them. There are none if it fills one between two
/// matmuls, as attention does, where rotating gains nothing.
std::set<int> find_carried_buffers(const Block& body, const Carried& carried) {
  std::set<int> buffers, others;
  bool has_multiplied = false;
  for (const Op& op : body) {
    has_multiplied |= op.code == Code::mma;
    if (carried.is_stored_by(op)) {
      if (has_multiplied) return {};
      buffers.insert(op.access.buffer);
      continue;
    }
    const std::span whole_op(&op, 1);
    walk(whole_op, [&](const Op& inner) {
      if (writes_memory(inner.code) || !buffers.contains(inner.access.buffer)) others.insert(inner.access.buffer);
    });
  }
  std::erase_if(buffers, [&](int buffer) { return others.contains(buffer); });
  return buffers;
}

/// The stores of the first tiles, and their addresses, are added to `before`.
void rotate(Program& program, Op& loop, Block& before) {
  Block& body = loop.blocks[0];
  const Carried carried(loop);
  const std::set<int> buffers = find_carried_buffers(body, carried);
  const auto moves = [&](const Op& op) { return op.code == Code::store_shared && buffers.contains(op.access.buffer); };
  std::set<Value> hoisted;
  const auto is_hoisted = [&](const Op& op) { return op.results.size() == 1 && hoisted.contains(op.result()); };
  for (int index = count_of(body) - 1; index >= 0; --index) {
    const Op& op = body[index];
    if (moves(op)) hoisted.insert({op.operands[0], op.operands[1]});
    if (is_hoisted(op)) hoisted.insert(op.operands.begin(), op.operands.end());
  }
  Block kept, stores;
  for (Op& op : body) {
    if (!moves(op)) {
      (is_hoisted(op) ? before : kept).push_back(std::move(op));
      continue;
    }
    Op first = op;
    for (int index = 2; index < count_of(op.operands); ++index) {
      const Value variable = carried.variables.at(op.operands[index]);
      first.operands[index] = count_of(program.types);
      program.types.push_back(DType{program.types[op.operands[index]]});
      Op& get = before.emplace_back();
      get.code = Code::get, get.operands = {variable}, get.results = {first.operands[index]}, get.where = op.where;
      op.operands[index] = carried.next.at(variable);
    }
    before.push_back(std::move(first));
    stores.push_back(std::move(op));
  }
  std::ranges::move(stores, std::back_inserter(kept));
  body = std::move(kept);
}

void rotate_in(Program& program, Block& block) {
  Block rotated;
  for (Op& op : block) {
    for (Block& inner : op.blocks) rotate_in(program, inner);
    if (op.code == Code::loop && op.is_uniform) rotate(program, op, rotated);
    rotated.push_back(std::move(op));
  }
  block = std::move(rotated);
}

}  // namespace

void rotate_stores(Program& program) {
  rotate_in(program, program.body);
  remove_dead_code(program);
}

}  // namespace tegula::detail::gpu::thread
