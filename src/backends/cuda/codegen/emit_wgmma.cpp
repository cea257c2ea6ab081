// Products on Hopper's tensor cores. An operand comes from a ring, from shared memory that the threads fill, or, if it
// is the first and lies as an accumulator does, straight from registers.
#include "backends/cuda/codegen/emitter.hpp"

namespace tegula::detail::cuda {
namespace {

using namespace ir;

struct Operand {
  std::optional<Fragment> fragment;  // unless streamed
  bool in_registers = false;
  SharedTile tile;
  bool is_transposed = false;  // contiguous along M or N, not K
  std::string address;         // of the tile, or the name of the packed registers

  /// Where the part for one wgmma starts, given its position along M or N and along K.
  int offset(int across, int depth) const {
    const int row = is_transposed ? depth : across;
    const int column = is_transposed ? across : depth;
    return column / tile.slab_columns() * tile.slab_bytes() + row * tile.swizzle_bytes() +
           column % tile.slab_columns() * tile.element_size;
  }
};

class Product {
 public:
  Product(Emitter& emitter, const Op& op)
      : emitter_(emitter),
        op_(op),
        dtype_(emitter.type(op.operands[0]).dtype),
        result_(emitter.type(op.result())),
        layout_(Layout::accumulator(result_.shape, 0, 1, emitter.plan.threads)),
        columns_(round_up(static_cast<int>(result_.shape[1]), 16)),
        depth_(static_cast<int>(emitter.type(op.operands[0]).shape[1])),
        steps_(divide_up(depth_, depth_of_wgmma(dtype_))),
        blocks_(layout_.register_count() / (columns_ / 2)),
        operands_{find(0), find(1)} {}

  void emit() {
    const bool in_place = emitter_.plan.overlapped_loops.contains(emitter_.uses.owner(op_.result()));
    const bool starts_at_zero = !in_place && emitter_.uses.constant(op_.operands[2]) == 0;
    if (in_place && emitter_.get(op_.operands[2]).layout != layout_)
      bug("a running product's sums would have to be moved");
    Fragment sums = emitter_.get(op_.operands[2], layout_);
    if (!in_place) sums = emitter_.define(op_.result(), layout_, sums.at("i"));
    stage();
    if (operands_[0].in_registers) pack_first_operand();
    const std::array<std::string, 2> bases{base(0), base(1)};
    if (!in_place) emitter_.out.line("pin({});", sums.name);
    emitter_.out.line("wgmma_fence();");
    for (int step = 0; step < steps_; ++step) {
      for (int block = 0; block < blocks_; ++block) {
        const int depth = step * depth_of_wgmma(dtype_);
        const int row = block * emitter_.plan.threads / warpgroup_size * wgmma_rows;
        const std::string a = operands_[0].in_registers
                                  ? text("&{}[{}]", bases[0], (block * steps_ + step) * 4)
                                  : text("moved({}, {})", bases[0], operands_[0].offset(row, depth));
        emitter_.out.line("{}(&{}[{}], {}, moved({}, {}), {});", instruction(), sums.name, block * columns_ / 2, a,
                          bases[1], operands_[1].offset(0, depth), step > 0 || !starts_at_zero);
      }
    }
    emitter_.out.line("wgmma_commit();");
    if (!in_place) emitter_.out.line("wgmma_wait<0>(), pin({});", sums.name);
    if (operands_[0].in_registers) emitter_.out.line("pin({});", bases[0]);
    emitter_.bind(op_.result(), sums);
  }

 private:
  Operand find(int index) {
    const Value value = op_.operands[index];
    const Type& type = emitter_.type(value);
    const int k_axis = 1 - index;
    Operand operand;
    if (const auto view = emitter_.plan.views.find(value); view != emitter_.plan.views.end()) {
      const Stream& stream = emitter_.plan.streams[view->second.stream];
      operand.tile = stream.tile;
      operand.is_transposed = view->second.axes[k_axis] != stream.column_axis;
      operand.address = sum_of({text("ring{}.data()", stream.ring), text("{}", stream.offset)});
      return operand;
    }
    const Fragment fragment = emitter_.get(value);
    const bool is_16_bit = size_of(dtype_) == 2;
    operand.in_registers =
        index == 0 && is_16_bit && fragment.layout == Layout::accumulator(type.shape, 0, 1, emitter_.plan.threads);
    operand.is_transposed = is_16_bit && !operand.in_registers && fragment.layout.fastest_axis() == index;
    operand.tile = shared_operand(type, index, operand.is_transposed ? index : k_axis, emitter_.plan.threads);
    operand.fragment = fragment;
    return operand;
  }

  /// Writes the operands that are in neither a ring nor the right registers to the scratch space, swizzled.
  void stage() {
    const auto is_staged = [](const Operand& operand) { return operand.fragment && !operand.in_registers; };
    int bytes = 0;
    for (const Operand& operand : operands_) bytes += is_staged(operand) ? operand.tile.footprint() : 0;
    if (bytes == 0) return;
    emitter_.claim_scratch(bytes);
    if (depth_ % depth_of_wgmma(dtype_) != 0) {  // the padding along K is summed too
      emitter_.out.line("for (int i = thread; i < {}; i += {}) shared_at<u32>(0)[i] = 0;", bytes / 4,
                        emitter_.plan.threads);
      emitter_.barrier();
    }
    int start = 0;
    for (const int index : {0, 1}) {
      if (!is_staged(operands_[index])) continue;
      write_swizzled(index, start);
      operands_[index].address = text("shared_address({})", start);
      start += operands_[index].tile.footprint();
    }
    emitter_.out.line("fence_async_proxy();");
    emitter_.barrier();
  }

  void write_swizzled(int index, int start) {
    const Operand& operand = operands_[index];
    const Fragment& fragment = operand.fragment.value();
    const Layout& layout = fragment.layout;
    const Shape& shape = emitter_.type(op_.operands[index]).shape;
    const SharedTile& tile = operand.tile;
    const int column_axis = operand.is_transposed ? index : 1 - index;
    const int vector = power_of_two_factor(
        shape[column_axis], std::min(layout.run_along(column_axis), widest_access_bytes / tile.element_size));
    const std::string offset =
        text("{0} / {1} * {2} + {3} * {4} + {0} % {1} * {5}", grouped(layout.position(column_axis, "i")),
             tile.slab_columns(), tile.slab_bytes(), grouped(layout.position(1 - column_axis, "i")),
             tile.swizzle_bytes(), tile.element_size);
    std::vector<std::string> elements{fragment.at("i")};
    for (int j = 1; j < vector; ++j) elements.push_back(fragment.at(text("i + {}", j)));

    emitter_.for_each(
        layout,
        text("*shared_at<Vector<{}, {}>>({} + swizzle<{}>({})) = {{{}}}", emitter_.type(op_.operands[index]).dtype,
             vector, start, tile.swizzle_bytes(), offset, join(elements, ", ")),
        sole_copy(layout, shape), vector);
  }

  /// Eight registers of an accumulator, packed in pairs, are exactly the first operand of one wgmma.
  void pack_first_operand() {
    Operand& operand = operands_[0];
    const Fragment& fragment = operand.fragment.value();
    const auto bits = [&](const std::string& index) {
      std::string element = text("u16({})", fragment.at(index));
      if (depth_ % depth_of_wgmma(dtype_) == 0) return element;
      return text("{} < {} ? {} : 0", fragment.layout.position(1, index), depth_, element);
    };
    operand.address = emitter_.fresh_name("packed");
    emitter_.out.line("u32 {}[{}];", operand.address, fragment.layout.register_count() / 2);
    emitter_.for_each(fragment.layout, text("{}[i / 2] = pack({}, {})", operand.address, bits("i"), bits("i + 1")), {},
                      2);
    emitter_.out.line("pin({});", operand.address);
  }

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

  std::string ptx_type(int index) const {
    const DType dtype = emitter_.type(op_.operands[index]).dtype;
    return std::string(dtype == DType::i8 ? "s8" : name_of(dtype));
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
        name, result_.dtype, from_registers ? "const u32*" : "u64", count, columns_, depth_of_wgmma(dtype_),
        is_float(dtype_) ? "f32" : "s32", ptx_type(0) + "." + ptx_type(1), slots, a, count + 1, flags, outputs,
        from_registers ? R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))" : R"("l"(a))");
  }

  Emitter& emitter_;
  const Op& op_;
  DType dtype_;
  const Type& result_;
  Layout layout_;
  int columns_;
  int depth_;
  int steps_;
  int blocks_;  // of 64 rows, for each warpgroup
  std::array<Operand, 2> operands_;
};

}  // namespace

void emit_wgmma(Emitter& emitter, const Op& op) { Product(emitter, op).emit(); }

}  // namespace tegula::detail::cuda
