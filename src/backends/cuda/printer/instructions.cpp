// The instructions that only PTX can spell.
#include "backends/cuda/printer/printer.hpp"
#include "ir/op_table.hpp"
#include "ir/printer.hpp"

namespace tegula::detail::cuda {
namespace {

using gpu::thread::Code;

std::string semantics_of(const gpu::thread::Op& op) {
  constexpr std::array scopes{"cta", "gpu", "sys"};
  if (op.memory_order == unsafe::Order::weak) return "";
  return text(".{}.{}", ir::describe(op.memory_order), scopes.at(static_cast<std::size_t>(op.scope)));
}

std::string ptx_type(DType dtype) {
  return std::string(dtype == DType::i8 ? "s8" : dtype == DType::i32 ? "s32" : name_of(dtype));
}

}  // namespace

class Printer::Assembly {
 public:
  explicit Assembly(Printer& printer) : printer_(printer) {}

  /// Each gives what stands for its operands in the text. Outputs must come first.
  std::string outputs(std::span<const Value> values, char mode) {
    return braced(values, [&](Value value) {
      // PTX has no register of one byte.
      const bool is_byte = printer_.dtype(value) == DType::u8;
      if (is_byte) bytes_.push_back(value);
      outputs_.push_back(text("\"{}{}\"({}{})", mode, constraint(value), printer_.name(value), is_byte ? "_" : ""));
      return text("%{}", outputs_.size() - 1);
    });
  }
  std::string input(char kind, const std::string& expression) {
    inputs_.push_back(text("\"{}\"({})", kind, expression));
    return text("%{}", outputs_.size() + inputs_.size() - 1);
  }
  std::string input(Value value) {
    const bool is_byte = size_of(printer_.dtype(value)) == 1;
    return input(constraint(value), is_byte ? text("u32({})", printer_.name(value)) : printer_.name(value));
  }
  std::string inputs(std::span<const Value> values) {
    return braced(values, [&](Value value) { return input(value); });
  }

  /// The predicate is inside the asm. Around a C++ `if`, the compiler may wait for each load before it starts the next.
  std::string only_if(Value condition, const std::string& instruction) {
    if (printer_.name(condition) == "true") return instruction + ";";
    return text("{{ .reg .pred p; setp.ne.u32 p, {}, 0; @p {}; }}", input(condition), instruction);
  }

  void write(const std::string& code, bool is_pure = false) {
    std::string before, after;
    for (const Value value : bytes_)
      before += text("u32 {0}_ = {0}; ", printer_.name(value)), after += text(" {0} = {0}_;", printer_.name(value));
    printer_.out.line("{}asm{}(\"{}\" : {} : {}{});{}", before, is_pure ? "" : " volatile", code, join(outputs_, ", "),
                      join(inputs_, ", "), is_pure ? "" : " : \"memory\"", after);
  }

  /// As in ".v4.b32".
  std::string width_of(std::span<const Value> words) const {
    return text("{}.u{}", words.size() > 1 ? text(".v{}", words.size()) : "", 8 * size_of(printer_.dtype(words[0])));
  }
  bool always_braces = false;

 private:
  char constraint(Value value) const {
    const DType type = printer_.dtype(value);
    return type == DType::f32   ? 'f'
           : type == DType::f64 ? 'd'
           : size_of(type) == 2 ? 'h'
           : size_of(type) == 8 ? 'l'
                                : 'r';
  }
  template <class Spell>
  std::string braced(std::span<const Value> values, Spell spell) const {
    const std::string list = join(values, ", ", spell);
    return values.size() > 1 || always_braces ? "{" + list + "}" : list;
  }

  Printer& printer_;
  std::vector<std::string> outputs_, inputs_;
  std::vector<Value> bytes_;
};

/// A load of what nothing writes is a pure function that takes the read-only path, and so may cross the wait for
/// earlier kernels. A streaming one stays out of L1, and leaves L2 first.
void Printer::print_load(const Op& op) {
  for (std::size_t index = 0; index < op.results.size(); ++index) take_over(op.results[index], op.operands[2 + index]);
  Assembly assembly(*this);
  const std::string words = assembly.outputs(op.results, '+'), address = assembly.input(op.operands[0]);
  const bool is_pure = op.is_constant && !op.is_streaming;
  const std::string hint = op.is_streaming ? ".L1::no_allocate.L2::cache_hint" : is_pure ? ".nc" : "";
  const std::string policy = op.is_streaming ? ", " + assembly.input('l', "evict_first()") : "";
  assembly.write(assembly.only_if(op.operands[1], text("ld{}.global{}{} {}, [{}]{}", semantics_of(op), hint,
                                                       assembly.width_of(op.results), words, address, policy)),
                 is_pure);
}

void Printer::print_atomic(const Op& op) {
  const int bytes = op.count * size_of(op.dtype), words = std::max(bytes / 4, 1), bits = 8 * size_of(op.dtype);
  const bool adds_floats = op.atomic == AtomicKind::add && ir::is_float(op.dtype);
  const auto operation = [&](int count) {
    switch (op.atomic) {
      case AtomicKind::add:
        if (!adds_floats) return text("add.u{}", bits);
        return text("add{}{}.{}{}", bits == 16 ? ".noftz" : "", count > 1 && bits < 64 ? text(".v{}", count) : "",
                    op.dtype, bits == 16 && op.count > 1 ? "x2" : "");
      case AtomicKind::min:
      case AtomicKind::max:
        return text("{}.{}{}", ir::describe(op.atomic).substr(0, 3), ir::is_signed(op.dtype) ? 's' : 'u', bits);
      case AtomicKind::exchange: return text("exch.b{}", bits);
      case AtomicKind::compare_exchange: return text("cas.b{}", bits);
      default: return text("{}.b{}", ir::describe(op.atomic).substr(std::string_view("bit_").size()), bits);
    }
  };
  for (const Value result : op.results) define(result, "0");
  const auto write = [&](int first, int count) {
    Assembly assembly(*this);
    std::string old = op.results.empty() ? "" : assembly.outputs(std::span(op.results).subspan(first, count), '+');
    const std::string address = assembly.input(op.operands[0]);
    std::string values = assembly.inputs(std::span(op.operands).subspan(2 + first, count));
    const std::string expected =
        op.atomic == AtomicKind::compare_exchange ? assembly.inputs(std::span(op.operands).subspan(2 + words)) : "";
    // An element of 64 bits comes as two words.
    std::string before, after;
    if (bits == 64) {
      before = text(".reg .b64 x, y, z; mov.b64 x, {}; mov.b64 y, {}; mov.b64 z, 0; ", std::exchange(values, "x"),
                    expected.empty() ? "0" : expected);
      if (!old.empty()) after = text(" mov.b64 {}, z;", std::exchange(old, "z"));
    }
    const std::string instruction =
        text("{}{}.global.{} {}[{} + {}], {}{}", old.empty() ? "red" : "atom", semantics_of(op), operation(count),
             old.empty() ? "" : old + ", ", address, 4 * first,
             expected.empty() ? ""
             : bits == 64     ? "y, "
                              : expected + ", ",
             values);
    assembly.write(text("{{ {}{}{} }}", before, assembly.only_if(op.operands[1], instruction), after));
  };
  if (words == 1 || bits == 64) return write(0, words);
  out.line("#if NVRTC_VERSION >= 1201");
  write(0, words);
  out.line("#else");
  for (int word = 0; word < words; ++word) write(word, 1);
  out.line("#endif");
}

void Printer::print_memory(const Op& op) {
  Assembly assembly(*this);
  const std::span operands(op.operands);
  const auto matrices = [&](std::size_t count) {
    return text("sync.aligned.m8n8.x{}{}.shared.b16", count, op.is_transposed ? ".trans" : "");
  };
  assembly.always_braces = op.code == Code::load_matrices || op.code == Code::store_matrices;
  if (op.code == Code::use_shared) return;
  if (op.code == Code::await_load) return out.line("await_load({});", operand(op, 0));
  if (op.code == Code::load_shared && dtype(op.result()) == DType::u8) {
    define(op.result(), "0");
  } else {
    declare(op);
  }
  const std::string results = op.results.empty() ? "" : assembly.outputs(op.results, '='),
                    address = assembly.input(op.operands[0]);
  switch (op.code) {
    case Code::load_matrices:
      return assembly.write(text("ldmatrix.{} {}, [{}];", matrices(op.results.size()), results, address));
    case Code::store_matrices:
      return assembly.write(
          text("stmatrix.{} [{}], {};", matrices(operands.size() - 1), address, assembly.inputs(operands.subspan(1))));
    case Code::load_shared:
      return assembly.write(text("ld.shared{} {}, [{}];", assembly.width_of(op.results), results, address));
    case Code::prefetch: return assembly.write(assembly.only_if(operands[1], text("prefetch.global.L2 [{}]", address)));
    case Code::copy: {
      const std::string from = assembly.input(operands[1]), bytes = assembly.input(operands[2]);
      return assembly.write(
          assembly.only_if(operands[3], text("cp.async.{}.shared.global [{}], [{}], {}, {}",
                                             op.count == 16 ? "cg" : "ca", address, from, op.count, bytes)));
    }
    default: {
      const std::string words = assembly.inputs(operands.subspan(2));
      if (op.code == Code::store_shared && program_.program_blocks > 1) {
        const std::string store = assembly.only_if(
            operands[1], text("st.shared::cluster{} [a], {}", assembly.width_of(operands.subspan(2)), words));
        std::string stores;
        for (int block = 0; block < program_.program_blocks; ++block)
          stores += text(" mapa.shared::cluster.u32 a, {}, {}; {}", address, block, store);
        return assembly.write(text("{{ .reg .b32 a;{} }}", stores));
      }
      assembly.write(assembly.only_if(
          operands[1], text("{}{}.{}{} [{}], {}", op.code == Code::add_shared ? "red" : "st", semantics_of(op),
                            op.code == Code::store        ? "global"
                            : op.code == Code::add_shared ? "shared.add"
                                                          : "shared",
                            assembly.width_of(operands.subspan(2)), address, words)));
    }
  }
}

void Printer::print_synchronisation(const Op& op) {
  Assembly assembly(*this);
  const auto write = [&](const std::string& code) { assembly.write(code); };
  const auto first = [&] { return assembly.input(op.operands[0]); };
  switch (op.code) {
    case Code::barrier:
      if (program_.program_blocks > 1) return write("barrier.cluster.arrive; barrier.cluster.wait;");
      return write(text("bar.sync {}, {};", op.index, op.count));
    case Code::barrier_any:
      return define(op.result(), text("in_any_thread<{}, {}>({})", op.index, op.count, operand(op, 0)));
    case Code::turn_wait: return write(text("bar.sync {}, {};", first(), op.count));
    case Code::turn_signal: return write(text("bar.arrive {}, {};", first(), op.count));
    case Code::warp_barrier: return out.line("__syncwarp();");
    case Code::start_barrier:
      if (program_.program_blocks > 1) return out.line("meet_in_cluster();");
      if (target_.has_bulk_copies) write("fence.mbarrier_init.release.cluster;");
      return out.line("{}();", op.count > 1 ? "meet_in_cluster" : "__syncthreads");
    case Code::mbarrier_init: return write(text("mbarrier.init.shared.b64 [{}], {};", first(), op.count));
    case Code::mbarrier_arrive:
      if (op.operands.size() > 1) return out.line("arrive_in_block({});", list(op.operands));
      if (op.count > 0) return write(text("mbarrier.arrive.expect_tx.shared::cta.b64 _, [{}], {};", first(), op.count));
      return write(text("{{ .reg .b64 s; mbarrier.arrive.shared.b64 s, [{}]; }}", first()));
    case Code::mbarrier_wait:
      return out.line("{}_WAIT({}, {});", op.is_bounded ? "BOUNDED" : "ENDLESS",
                      target_.has_bulk_copies ? "\"try_wait\", \"1 << 26\"" : "\"test_wait\", \"1 << 30\"",
                      list(op.operands));
    case Code::fence_for_async: return write("fence.proxy.async.shared::cta;");
    case Code::let_later_kernels_start: return out.line("let_later_kernels_start();");
    case Code::wait_for_earlier_kernels: return out.line("wait_for_earlier_kernels();");
    case Code::set_registers:
      return write(text("setmaxnreg.{}.sync.aligned.u32 {};", op.index == 1 ? "inc" : "dec", op.count));
    case Code::copy_arrive: return write(text("cp.async.mbarrier.arrive.noinc.shared.b64 [{}];", first()));
    case Code::copy_wait: return write("cp.async.wait_all;");
    case Code::bulk_store_wait: return write(text("cp.async.bulk.wait_group.read {};", op.count));
    case Code::prefetch_map:
      return write(text("prefetch.tensormap [{}];", assembly.input('l', text("&map{}", op.index))));
    case Code::group_fence: return write("wgmma.fence.sync.aligned;");
    case Code::group_commit: return write("wgmma.commit_group.sync.aligned;");
    case Code::group_wait: return write(text("wgmma.wait_group.sync.aligned {};", op.count));
    default: bug("CUDA cannot spell {}", gpu::thread::name_of(op.code));
  }
}

/// A load for the cluster writes its box, and counts its bytes, at the same offsets in both blocks.
void Printer::print_bulk_copy(const Op& op) {
  Assembly assembly(*this);
  assembly.always_braces = true;
  const bool loads = op.code == Code::bulk_load;
  const std::span coordinates = std::span(op.operands).subspan(loads ? 2 : 1);
  const std::string shared = assembly.input(op.operands[0]), map = assembly.input('l', text("&map{}", op.index));
  const std::string box = text("[{}, {}]", map, assembly.inputs(coordinates));
  if (!loads)
    return assembly.write(
        text("cp{}.async.bulk.tensor.{}d.global.shared::cta{}.bulk_group {}, [{}]; cp.async.bulk.commit_group;",
             op.count > 0 ? ".reduce" : "", coordinates.size(), op.count > 0 ? ".add" : "", box, shared));
  const std::string barrier = assembly.input(op.operands[1]),
                    mask = op.count > 1 ? ", " + assembly.input('h', "u16(3)") : "";
  assembly.write(
      text("cp.async.bulk.tensor.{}d.shared::cluster.global.mbarrier::complete_tx::bytes{} [{}], {}, [{}]{};",
           coordinates.size(), op.count > 1 ? ".multicast::cluster" : "", shared, box, barrier, mask));
}

void Printer::print_mma(const Op& op) {
  const std::span operands(op.operands);
  const std::span factors = operands.first(operands.size() - op.results.size());
  for (std::size_t index = 0; index < op.results.size(); ++index)
    take_over(op.results[index], operands[factors.size() + index]);
  const bool has_fallback = ir::is_8_bit_float(op.dtype);
  if (has_fallback) out.line("#if NVRTC_VERSION >= 1204");
  Assembly assembly(*this);
  assembly.always_braces = true;
  const std::string accumulators = assembly.outputs(op.results, '+'), a = assembly.inputs(factors.first(op.count)),
                    b = assembly.inputs(factors.subspan(op.count));
  const std::string type = ptx_type(dtype(op.result()));
  assembly.write(text("mma.sync.aligned.m{0}n8k{1}.row.col.{2}.{3}.{4}.{2} {5}, {6}, {7}, {5};", op.matrix->rows,
                      op.matrix->depth, type, ptx_type(op.dtype), ptx_type(op.other_dtype), accumulators, a, b),
                 true);
  if (!has_fallback) return;
  needs_matrices = true;
  out.line("#else");
  out.line("mma_by_f16<{}, {}>({}, {{{}}}, {{{}}});", op.dtype, op.other_dtype, list(op.results),
           list(factors.first(op.count)), list(factors.subspan(op.count)));
  out.line("#endif");
}

void Printer::print_group_mma(const Op& op) {
  const std::span operands(op.operands);
  const std::size_t first_sum = operands.size() - op.results.size();
  for (std::size_t index = 0; index < op.results.size(); ++index)
    take_over(op.results[index], operands[first_sum + index]);
  Assembly assembly(*this);
  assembly.always_braces = true;
  const std::string accumulators = assembly.outputs(op.results, '+');
  const auto descriptor = [&](int side, Value address) {
    const gpu::thread::Descriptor& own = op.descriptors[side];
    return assembly.input('l', text("descriptor<{}, {}>({}, {})", own.swizzle_bytes,
                                    own.is_transposed ? own.slab_stride : 16, name(address), own.offset));
  };
  const bool has_registers = op.descriptors[0].swizzle_bytes == 0;
  const std::string a =
      has_registers ? assembly.inputs(operands.subspan(1, first_sum - 2)) : descriptor(0, operands[1]);
  const std::string b = descriptor(1, operands[first_sum - 1]);
  std::string flags = ir::is_float(op.dtype) ? ", 1, 1" : "";  // the operands' signs, then their transposes
  for (int side = has_registers ? 1 : 0; op.matrix->transposes && side < 2; ++side)
    flags += op.descriptors[side].is_transposed ? ", 1" : ", 0";
  assembly.write(
      text("{{ .reg .pred p; setp.ne.u32 p, {}, 0; wgmma.mma_async.sync.aligned.m64n{}k{}.{}.{}.{} {}, {}, {}, p{}; }}",
           assembly.input(operands[0]), op.count, op.matrix->depth, ptx_type(dtype(op.result())), ptx_type(op.dtype),
           ptx_type(op.other_dtype), accumulators, a, b, flags));
}

}  // namespace tegula::detail::cuda
