// Products on Hopper's tensor cores.
#include "backends/cuda/codegen/overlap.hpp"
#include "backends/cuda/codegen/product.hpp"

namespace tegula::detail::cuda {
namespace {

using namespace ir;

class Wgmma : Product {
 public:
  using Product::Product;

  void emit() {
    const Overlap* overlap = emitter_.plan.overlap_of(emitter_.uses.owner(op_.result()));
    const bool in_place = overlap != nullptr && overlap->awaited_with == nullptr;
    const bool starts_at_zero = !in_place && emitter_.uses.constant(op_.operands[2]) == 0;
    if (in_place && emitter_.get(op_.operands[2]).layout != layout_)
      bug("a running product's sums would have to be moved");
    Fragment sums = emitter_.get(op_.operands[2], layout_);
    if (starts_at_zero) {
      sums = emitter_.declare(op_.result(), layout_);
      emitter_.out.line("leave_undefined({});", sums.name);
    } else if (!in_place) {
      sums = emitter_.define(op_.result(), layout_, sums.at("i"));
    }
    const bool uses_scratch = prepare_operands();
    const std::array<std::string, 2> bases{base(0), base(1)};
    if (operands_[0].in_registers) emitter_.out.line("pin({});", bases[0]);
    if (!in_place && !starts_at_zero) emitter_.out.line("pin({});", sums.name);
    before_issuing(emitter_, op_);
    emitter_.out.line("wgmma_fence();");
    for (int step = 0; step < steps_; ++step) {
      for (int block = 0; block < blocks_; ++block) {
        const int depth = step * instruction_depth(dtype_);
        const int row = block * emitter_.plan.threads / warpgroup_size * wgmma_rows;
        const std::string a = operands_[0].in_registers
                                  ? text("&{}[{}]", bases[0], (block * steps_ + step) * 4)
                                  : text("moved({}, {})", bases[0], operands_[0].offset(row, depth));
        emitter_.out.line("{}(&{}[{}], {}, moved({}, {}), {});", instruction(), sums.name, block * columns_ / 2, a,
                          bases[1], operands_[1].offset(0, depth), step > 0 || !starts_at_zero);
      }
    }
    emitter_.out.line("wgmma_commit();");
    after_issuing(emitter_, op_, sums, !uses_scratch);
    emitter_.bind(op_.result(), sums);
  }

 private:
  /// The name of this warpgroup's descriptor for an operand, or of its packed registers.
  std::string base(int index) {
    const Operand& operand = operands_[index];
    if (operand.in_registers) return operand.address;
    const bool is_split = index == 0 && emitter_.plan.threads > warpgroup_size;
    const std::string own_rows = is_split ? text("warp / 4 * {}", operand.offset(wgmma_rows, 0)) : "0";
    std::string name = emitter_.fresh_name(index == 0 ? "a" : "b");
    emitter_.out.line("const u64 {} = descriptor<{}>({}, {});", name, operand.tile.swizzle_bytes(),
                      sum_of({operand.address, own_rows}), operand.is_transposed ? operand.tile.slab_bytes() : 16);
    return name;
  }

  /// The name of a function that wraps this product's instruction, whose operand list depends on its width.
  std::string instruction() {
    const auto letter = [](const Operand& x) { return x.in_registers ? 'r' : x.is_transposed ? 't' : 'n'; };
    std::string name = text("wgmma_{}{}_n{}_{}{}", dtype_, ptx_type(0) == ptx_type(1) ? "" : "_" + ptx_type(1),
                            columns_, letter(operands_[0]), letter(operands_[1]));
    if (!emitter_.needs.helpers.contains(name)) emitter_.needs.helpers[name] = wrapper(name);
    return name;
  }

  std::string wrapper(const std::string& name) const {
    const bool from_registers = operands_[0].in_registers;
    const int count = columns_ / 2;
    std::string slots;
    std::string outputs;
    for (int i = 0; i < count; ++i) {
      slots += text("{}%{}", i == 0 ? "" : i % 24 == 0 ? ",\"\n      \"" : ",", i);
      outputs += text("{}\"+{}\"(d[{}])",
                      i == 0       ? ""
                      : i % 8 == 0 ? ",\n        "
                                   : ", ",
                      is_float(dtype_) ? 'f' : 'r', i);
    }
    const std::string a = from_registers ? text("{{%{}, %{}, %{}, %{}}}", count + 2, count + 3, count + 4, count + 5)
                                         : text("%{}", count + 2);
    std::string flags = is_float(dtype_) ? ", 1, 1" : "";  // the operands' signs, then their transposes
    if (size_of(dtype_) == 2 && !from_registers) flags += operands_[0].is_transposed ? ", 1" : ", 0";
    if (size_of(dtype_) == 2) flags += operands_[1].is_transposed ? ", 1" : ", 0";
    return text(
        "DEVICE void {0}({1}* d, {2} a, u64 b, bool accumulate) {{\n"
        "  asm volatile(\n"
        "      \"{{ .reg .pred p; setp.ne.u32 p, %{3}, 0; wgmma.mma_async.sync.aligned.m64n{4}k{5}.{6}.{7} {{\"\n"
        "      \"{8}}}, {9}, %{10}, p{11}; }}\"\n"
        "      : {12}\n"
        "      : \"r\"(u32(accumulate)), \"l\"(b), {13});\n"
        "}}\n",
        name, result_.dtype, from_registers ? "const u32*" : "u64", count, columns_, instruction_depth(dtype_),
        is_float(dtype_) ? "f32" : "s32", ptx_type(0) + "." + ptx_type(1), slots, a, count + 1, flags, outputs,
        from_registers ? R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))" : R"("l"(a))");
  }
};

}  // namespace

void emit_wgmma(Emitter& emitter, const Op& op) { Wgmma(emitter, op).emit(); }

}  // namespace tegula::detail::cuda
