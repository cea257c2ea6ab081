#include "backends/vulkan/spirv/probes.hpp"

#include <cmath>

#include "backends/vulkan/spirv/printer.hpp"

namespace tegula::detail::vulkan {
namespace {

Value probe_memory(Module& module) {
  const Value low = module.push_constant(0);
  return joined(low, module.push_constant(1));
}

void put(Value address, Value value) {
  Module& module = *value.module;
  module.add(spv::OpStore, {module.pointer_to(address, module.type(value.dtype)), value.id,
                            spv::MemoryAccessAlignedMask, static_cast<Word>(size_of(value.dtype))});
}

void probe_floats(const Capabilities& device, DType dtype, FloatControls& controls, const RunProbe& run) {
  const double step = std::ldexp(1, -ir::mantissa_bits(dtype)), least = std::ldexp(1, ir::least_exponent(dtype));
  // They are loaded, so that the driver cannot fold them.
  const std::array inputs{1 + step, 1 - step, -1.0, least, 0.5, least / 4, 0.0, -0.0};
  Module module(device);
  const Value memory = probe_memory(module);
  Values x;
  for (int index = 0; index < count_of(inputs); ++index)
    x.push_back(
        module.compute(spv::OpLoad, dtype,
                       {module.pointer_to(memory + 8 * index, module.type(dtype)), spv::MemoryAccessAlignedMask, 8}));
  const Values results{module.glsl(GLSLstd450Fma, dtype, {x[0], x[1], x[2]}),
                       x[3] * x[4],
                       x[5] + x[3],
                       module.glsl(GLSLstd450FMax, dtype, {x[6], x[7]}),
                       module.glsl(GLSLstd450FMin, dtype, {x[7], x[6]}),
                       module.glsl(GLSLstd450FMin, dtype, {x[6], x[7]}),
                       module.glsl(GLSLstd450FMax, dtype, {x[7], x[6]})};
  module.when(module.built_in(spv::BuiltInSubgroupLocalInvocationId) == 0, [&] {
    for (int index = 0; index < count_of(results); ++index)
      put(memory + 8 * (count_of(inputs) + index), results[index]);
  });
  Words words(2 * (inputs.size() + results.size()));
  for (std::size_t index = 0; index < inputs.size(); ++index)
    ir::write_element(dtype, &words[2 * index], ir::float_bits(dtype, inputs.at(index)));
  run(module.finish(device.subgroup_size, "probe_arithmetic"), words);
  const auto is = [&](std::size_t result, double expected) {
    return ir::read_element(dtype, &words[2 * (inputs.size() + result)]) == ir::float_bits(dtype, expected);
  };
  controls.is_fused = is(0, -step * step);
  // Without the execution mode any operation may flush. NVIDIA's driver keeps them in these two, but not in FMin.
  controls.keeps_subnormals = controls.can_keep_subnormals && is(1, least / 2) && is(2, 1.25 * least);
  controls.orders_zeros = is(3, 0.0) && is(4, -0.0) && is(5, -0.0) && is(6, 0.0);
}

}  // namespace

void probe_arithmetic(Capabilities& device, const RunProbe& run) {
  probe_floats(device, DType::f32, device.f32, run);
  if (device.has_f64) probe_floats(device, DType::f64, device.f64, run);
}

bool probe_bf16(const Capabilities& device, const RunProbe& run) {
  // Ties either way, a number just past one, an overflow, -0, a subnormal tie, and a NaN that truncating would lose.
  const Words inputs{0x3f808000, 0x3f818000, 0xbf808001, 0x7f7fffff, 0x80000000, 0x00018000, 0x7f800001, 0x3f807fff};
  Module module(device);
  const Value memory = probe_memory(module);
  const auto input = [&](int index) {
    return module.compute(
        spv::OpLoad, DType::f32,
        {module.pointer_to(memory + 4 * index, module.type(DType::f32)), spv::MemoryAccessAlignedMask, 4});
  };
  module.when(module.built_in(spv::BuiltInSubgroupLocalInvocationId) == 0, [&] {
    for (int index = 0; index < count_of(inputs); index += 2)
      put(memory + (4 * count_of(inputs) + 2 * index), natively_narrowed(input(index), input(index + 1), DType::bf16));
  });
  Words words = inputs;
  words.resize(inputs.size() * 3 / 2);
  run(module.finish(device.subgroup_size, "probe_bf16"), words);
  const Word* const results = &words[inputs.size()];
  const bool is_tiny_right = results[2] == 0x00028000 || (!device.f32.keeps_subnormals && results[2] == 0x00008000);
  return results[0] == 0x3f823f80 && results[1] == 0x7f80bf81 && is_tiny_right && (results[3] & 0x7fff) > 0x7f80 &&
         results[3] >> 16 == 0x3f80;
}

/// It loads matrices whose elements are their own rows, and their own columns. Each lane writes out its components.
std::optional<gpu::MatrixInstruction> probe_matrices(const Capabilities& device, const MatrixShape& shape,
                                                     const RunProbe& run) {
  // In words: each matrix, and each lane's count of components followed by those.
  constexpr int matrix_words = 1024, lane_words = 128;
  const auto output_of = [&](int matrix) { return 6 * matrix_words + matrix * device.subgroup_size * lane_words; };
  const auto dtype_of_use = [&](int use) { return use == 2 ? shape.accumulator() : shape.dtype; };
  Module module(device);
  const Value memory = probe_memory(module),
              lane = module.built_in(spv::BuiltInSubgroupLocalInvocationId).to(DType::u64);
  Words words(output_of(6));
  for (int matrix = 0; matrix < 6; ++matrix) {
    const DType dtype = dtype_of_use(matrix / 2);
    const auto [rows, columns] = shape.extents(matrix / 2);
    if (rows * columns > matrix_words || columns * size_of(dtype) % 4 != 0) return std::nullopt;
    for (int index = 0; index < rows * columns; ++index)
      ir::write_element(dtype, reinterpret_cast<char*>(&words[matrix * matrix_words]) + index * size_of(dtype),
                        ir::convert(DType::i32, dtype, matrix % 2 == 0 ? index / columns : index % columns));
    const Word type = matrix_type(module, shape, matrix / 2), local = module.local_of(type);
    const Words load{array_at(module, memory + 4 * matrix * matrix_words, 4), module.u32(0).id,
                     module.u32(columns * size_of(dtype) / 4).id, spv::MemoryAccessAlignedMask, 16};
    module.add(spv::OpStore, {local, module.add(spv::recent::OpCooperativeMatrixLoad, type, load)});
    const Value count = module.compute(spv::recent::OpCooperativeMatrixLength, DType::u32, {type}),
                own = memory + 4 * output_of(matrix) + lane * (4 * lane_words);
    put(own, count);
    const Local next = module.local(module.u32(0));
    module.loop([&] {
      const Value index = next.get();
      module.leave_if(lesser(count, count.like(lane_words - 1)) <= index);
      put(own + (index.to(DType::u64) + 1) * 4,
          load_component(module, component_pointer(module, local, dtype, index), dtype));
      next.set(index + 1);
    });
  }
  run(module.finish(device.subgroup_size, "probe_matrices"), words);

  std::array<MatrixHolding, 3> holdings;
  for (int use = 0; use < 3; ++use) {
    const Word count = words[output_of(2 * use)];
    if (count >= lane_words) return std::nullopt;
    holdings.at(use).resize(device.subgroup_size);
    for (int own = 0; own < device.subgroup_size; ++own) {
      const auto position = [&](int side, Word index) {
        return static_cast<int>(ir::convert(dtype_of_use(use), DType::i32,
                                            words[output_of(2 * use + side) + own * lane_words + 1 + index]));
      };
      for (Word index = 0; index < count; ++index)
        holdings.at(use)[own].push_back({position(0, index), position(1, index)});
    }
  }
  return instruction_of(shape, holdings);
}

}  // namespace tegula::detail::vulkan
