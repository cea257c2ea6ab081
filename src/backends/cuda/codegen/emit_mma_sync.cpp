// The path to the tensor cores of every GPU but Hopper: cp.async fills the rings, and ldmatrix feeds mma.sync. Tiles
// lie in shared memory and in registers just as they do for wgmma.
#include "backends/cuda/codegen/product.hpp"

namespace tegula::detail::cuda {
namespace {

using namespace ir;

class MmaSync : Product {
 public:
  using Product::Product;

  void emit() {
    SourceWriter& out = emitter_.out;
    const Fragment sums = emitter_.define(op_.result(), layout_, emitter_.get(op_.operands[2], layout_).at("i"));
    prepare_operands();
    const bool in_registers = operands_[0].in_registers;
    const std::string multiply = instruction();
    out.open("UNROLL for (int step = 0; step < {}; ++step)", steps_);
    out.line("u32 a[{}][4], b[4];", blocks_);
    if (!in_registers) {
      out.line("UNROLL for (int i = 0; i < {}; ++i) {}.load(a[i], i * {} + warp * 16, step);", blocks_,
               in_shared_memory(0), emitter_.plan.threads / warp_size * 16);
    }
    out.open("UNROLL for (int column = 0; column < {}; column += 16)", columns_);
    out.line("{}.load(b, column, step);", in_shared_memory(1));
    out.line("UNROLL for (int i = 0; i < {}; ++i) {}(&{}[i * {} + column / 2], {}, b);", blocks_, multiply, sums.name,
             columns_ / 2, in_registers ? text("&{}[(i * {} + step) * 4]", operands_[0].address, steps_) : "a[i]");
    out.close();
    out.close();
    emitter_.bind(op_.result(), sums);
  }

 private:
  std::string in_shared_memory(int index) const {
    const Operand& operand = operands_[index];
    return text("SharedOperand<{}, {}, {}, {}>{{{}}}", index, operand.is_transposed, operand.tile.swizzle_bytes(),
                operand.tile.slab_bytes(), operand.address);
  }

  /// The name of a function that adds to 16 x 16 sums, with two instructions.
  std::string instruction() {
    std::string name = text("mma_sync_{}_{}", ptx_type(0), ptx_type(1));
    emitter_.needs.helpers[name] = text(
        "DEVICE void {0}({1}* d, const u32* a, const u32* b) {{\n"
        "  UNROLL for (int half = 0; half < 2; ++half, d += 4, b += 2) {{\n"
        "    asm(\"mma.sync.aligned.m16n8k{2}.row.col.{3}.{4}.{5}.{3} \"\n"
        "        \"{{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};\"\n"
        "        : \"+{6}\"(d[0]), \"+{6}\"(d[1]), \"+{6}\"(d[2]), \"+{6}\"(d[3])\n"
        "        : \"r\"(a[0]), \"r\"(a[1]), \"r\"(a[2]), \"r\"(a[3]), \"r\"(b[0]), \"r\"(b[1]));\n"
        "  }}\n"
        "}}\n",
        name, result_.dtype, instruction_depth(dtype_), is_float(dtype_) ? "f32" : "s32", ptx_type(0), ptx_type(1),
        is_float(dtype_) ? 'f' : 'r');
    if (is_float(dtype_) && size_of(dtype_) == 1) {
      emitter_.needs.helpers[name] = text(
          "#if NVRTC_VERSION >= 1204\n{0}#else\n"
          "DEVICE void {1}(f32* d, const u32* a, const u32* b) {{\n"
          "  UNROLL for (int half = 0; half < 2; ++half) mma_sync_by_f16<{2}, {3}>(d + 4 * half, a, b + 2 * half);\n"
          "}}\n#endif\n",
          emitter_.needs.helpers[name], name, ptx_type(0), ptx_type(1));
    }
    return name;
  }
};

}  // namespace

void emit_mma_sync(Emitter& emitter, const Op& op) { MmaSync(emitter, op).emit(); }

void emit_async_copy(Emitter& emitter, const Stream& stream, const std::string& slot) {
  const Op& op = *stream.load;
  const Shape& shape = emitter.type(op.result()).shape;
  const std::string tensor = parameter_name(op.parameter);
  std::vector<std::string> start{tensor + ".data"};
  std::vector<std::string> row_factors;  // past the end of any other axis, no row is inside
  std::string columns;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const std::string origin = access_origin(emitter, op, axis);
    const std::string lanes = text("lanes_before({}, {}, {})", access_end(emitter, op, axis), origin, shape[axis]);
    if (axis == stream.column_axis) {
      columns = lanes;
      start.push_back(origin);
    } else {
      row_factors.push_back(lanes);
      start.push_back(product_of(origin, text("{}.stride[{}]", tensor, axis)));
    }
  }
  const SharedTile& tile = stream.tile;
  emitter.out.line("copy_tile<{}, {}, {}>({}.data() + {}, {}, {}.stride[{}], {}, {});",
                   tile.columns / tile.slab_columns(), tile.rows, tile.swizzle_bytes(), slot, stream.offset,
                   sum_of(start), tensor, stream.row_axis, join(row_factors, " * "), columns);
}

}  // namespace tegula::detail::cuda
