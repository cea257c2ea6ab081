#include "gpu/block/kernel.hpp"

#include "ir/op_table.hpp"
#include "ir/printer.hpp"
#include "ir/verifier.hpp"
#include "support/shapes.hpp"
#include "support/text.hpp"

namespace tegula::detail::gpu {
namespace {

std::string subject_of(const ir::Function& function, const ir::Op& op) {
  const auto type = [&](ir::Value value) { return ir::describe(function.type(value)); };
  if (op.code == OpCode::mma) return text("mma of {} and {}", type(op.operands[0]), type(op.operands[1]));
  const ir::Value value = op.code == OpCode::scatter                      ? op.operands.back()
                          : op.results.empty() || op.code == OpCode::sort ? op.operands.front()
                                                                          : op.result();
  const std::string name(op.code == OpCode::extended ? op.extension->describe() : ir::info(op.code).name);
  return text("{} of {}{}", name, type(value), op.parameter >= 0 ? text(", argument {}", op.parameter + 1) : "");
}

void verify_layouts(const Kernel& kernel, const Role& role) {
  const SharedTiles shared(role.function, kernel.buffers, kernel.pipelines);
  const auto require_same = [&](const ir::Op& op, ir::Value a, ir::Value b) {
    if (role.layouts.at(a) != role.layouts.at(b)) fail_at(op.where, "{}: two layouts differ", ir::info(op.code).name);
  };
  ir::walk(role.function.body, [&](const ir::Op& op) {
    for (const ir::Value result : op.results) {
      const Shape& shape = role.function.type(result).shape;
      const Layout& layout = role.layouts.at(result);
      if (shared.find(result) != nullptr || (is(op, Note::Kind::copy) && kernel.buffers[note_of(op)->buffer].is_bulk))
        continue;
      bool covers = span_of(layout.threads()) == role.threads;
      for (int axis = 0; axis < shape.rank(); ++axis)
        covers = covers && layout.reach(axis) >= shape[axis] && (shape[axis] > 1 || layout.reach(axis) == 1);
      if (!covers) fail_at(op.where, "{} does not cover {}", describe(layout), shape);
      if (!ir::is_elementwise(op.code)) continue;
      for (const ir::Value operand : op.operands) require_same(op, operand, result);
    }
    for (int index = 0; ir::is_control(op.code) && index < count_of(op.results); ++index) {
      for (const ir::Region& region : op.regions) require_same(op, region.yields[index], op.results[index]);
    }
  });
}

}  // namespace

std::string Note::describe() const {
  constexpr std::array names{"copy",      "prefetch",  "streaming",     "bulk_store",   "box",
                             "matmul",    "shortcut",  "later_program", "unrolled",     "convert",
                             "write",     "read",      "accumulate",    "acquire",      "commit",
                             "wait",      "release",   "hold",          "release_held", "await",
                             "take_turn", "pass_turn", "pause",         "resume",       "wait_for_earlier_kernels"};
  std::string described = names.at(static_cast<std::size_t>(kind));
  if (pipeline >= 0) described += text(" pipeline{}", pipeline);
  if (buffer >= 0) described += text(" buffer{}", buffer);
  if (count > 0 || kind == Kind::await) described += text(" {}", count);
  if (kind != Kind::matmul) return described;
  return text("{}{}",
              matmul.instruction == nullptr ? "by thread"
              : matmul.is_asynchronous()    ? "by warpgroup"
                                            : "by warp",
              matmul.is_swapped ? " swapped" : "");
}

bool Note::has_effect() const { return kind == Kind::copy || kind == Kind::prefetch || kind >= Kind::acquire; }

ir::Op block_op(const Note& note, std::vector<ir::Value> operands, SourceLocation where) {
  ir::Op op;
  op.code = OpCode::extended;
  op.operands = std::move(operands);
  op.where = where;
  annotate(op, note);
  return op;
}

void Kernel::remark(const ir::Function& function, const ir::Op& op, std::string how, std::string reason,
                    std::string remedy) {
  Remark added{op.where, subject_of(function, op), std::move(how), std::move(reason), std::move(remedy)};
  // One line may load a tile in two places, of which only one is in a pipeline.
  added.is_pipelined = is(op, Note::Kind::copy);
  const auto same = std::ranges::find_if(remarks, [&](const Remark& old) {
    return old.where.line == op.where.line && old.where.file == op.where.file && old.subject == added.subject &&
           (old.how.empty() || added.how.empty() || old.is_pipelined == added.is_pipelined);
  });
  if (same == remarks.end()) return remarks.push_back(std::move(added));
  if (added.reason.empty()) added.reason = same->reason, added.remedy = same->remedy;
  if (op.code == OpCode::mma) added.count += same->count;
  *same = std::move(added);
}

std::string print(const Kernel& kernel) {
  const std::string order = kernel.schedule == Schedule::folded   ? "folded"
                            : kernel.schedule == Schedule::banded ? "banded"
                                                                  : "row-major";
  std::string printed = text("programs: {}{}\n", order, kernel.is_persistent ? " persistent" : "");
  for (int index = 0; index < count_of(kernel.buffers); ++index) {
    const Buffer& buffer = kernel.buffers[index];
    printed += text("buffer{}: {} x {} elements of {} bytes, in slabs of {} bytes{}\n", index, buffer.rows,
                    buffer.columns, buffer.element_size, buffer.slab_bytes, buffer.is_multicast ? ", multicast" : "");
  }
  for (int index = 0; index < count_of(kernel.pipelines); ++index) {
    const Pipeline& pipeline = kernel.pipelines[index];
    printed += text("pipeline{}: {} stages of buffer{}\n", index, pipeline.stages, join(pipeline.buffers, ", buffer"));
  }
  for (const Role& role : kernel.roles) {
    const auto layout_of = [&](ir::Value value) {
      const bool has_one = value < count_of(role.layouts) && !role.layouts[value].threads().empty();
      return has_one && element_count(role.function.type(value).shape) > 1 ? " " + describe(role.layouts[value]) : "";
    };
    printed +=
        text("{}{} of {} threads: {}", role.waits_first ? "waiting " : "",
             &role == &kernel.main() ? "main role" : "producer", role.threads, ir::print(role.function, layout_of));
  }
  return printed;
}

void verify(const Kernel& kernel, std::string_view pass) {
  try {
    for (const Role& role : kernel.roles) {
      ir::verify_structure(role.function);
      if (!role.layouts.empty()) verify_layouts(kernel, role);
    }
  } catch (const Error& error) {
    bug("the pass {} broke kernel {}: {}", pass, quote(kernel.main().function.name), error.what());
  }
}

bool uses_any(const ir::Op& op, std::span<const ir::Value> values) {
  const auto has_one = [&](const std::vector<ir::Value>& list) {
    return std::ranges::find_first_of(list, values) != list.end();
  };
  return holds_within(op, [&](const ir::Op& inner) {
    return has_one(inner.operands) ||
           std::ranges::any_of(inner.regions, [&](const ir::Region& region) { return has_one(region.yields); });
  });
}

i64 least_bytes_of(const ir::Type& tile) {
  return element_count(tile.shape) * (tile.dtype == DType::i64 ? 4 : size_of(tile.dtype));
}

int bulk_store_row_axis(const Layout& layout, const ir::Type& tile, int contiguous_axis) {
  const Digits &threads = layout.threads(), &registers = layout.registers();
  if (threads.size() < 3 || registers.size() < 3 || layout.has_copies() || size_of(tile.dtype) == 1) return -1;
  const int rows = threads[1].axis;
  const bool is_accumulator = threads[0] == Digit{contiguous_axis, 4, 2} && threads[1] == Digit{rows, 8, 1} &&
                              registers[0] == Digit{contiguous_axis, 2, 1} && registers[1] == Digit{rows, 2, 8} &&
                              registers[2].axis == contiguous_axis && registers[2].stride == 8 &&
                              registers[2].count % 2 == 0;
  return is_accumulator && tile.shape[rows] % 16 == 0 && layout.reach(contiguous_axis) == tile.shape[contiguous_axis]
             ? rows
             : -1;
}

Layout fragment_layout(const Matmul& matmul, int side, int rank, int depth) {
  const int operand = matmul.operand_on(side);
  const int outer = Matmul::outer_axis(operand, rank), inner = Matmul::inner_axis(operand, rank);
  // The result's axis that this operand lacks has the number of its inner one.
  Shape names = rank == 3 ? Shape{0, 1, 2} : Shape{0, 1};
  names[inner] = Digit::no_axis;
  const Layout spread = matmul.accumulator.renamed(names);
  if (matmul.instruction == nullptr) return spread.extended(inner, depth, false);

  // Within one instruction the operand has its own layout, and across them it follows the accumulator.
  const MatrixInstruction& instruction = *matmul.instruction;
  const Layout own = side == 0 ? instruction.a.renamed({outer, Digit::no_axis, inner})
                               : instruction.b.renamed({Digit::no_axis, outer, inner});
  const int lanes = span_of(own.threads());
  Digits threads = own.threads(), registers = own.registers();
  for (const Digit& digit : part_of(spread.threads(), lanes, span_of(spread.threads()) / lanes))
    threads.push_back(digit);
  registers.push_back({inner, depth / instruction.depth, instruction.depth});
  const int width = side == 0 ? instruction.rows : instruction.columns;
  for (Digit digit : spread.registers()) {
    if (digit.axis == outer && digit.stride < width)
      digit = {outer, divide_up(digit.count * digit.stride, width), width};
    registers.push_back(digit);
  }
  return {threads, registers};
}

}  // namespace tegula::detail::gpu
