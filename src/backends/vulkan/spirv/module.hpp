// Writes a SPIR-V module with one compute shader.
//
// It writes the words itself. glslang would have to be installed wherever a kernel runs, and the releases in Debian 12
// and Ubuntu 24.04 lack cooperative matrices or bf16. The tests put the modules through SPIRV-Tools' validator.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <tegula/source_location.hpp>

#include "backends/vulkan/capabilities.hpp"
#include "ir/number.hpp"
#include "spirv_recent.hpp"

namespace tegula::detail::vulkan {

using Word = std::uint32_t;
using Words = std::vector<Word>;
class Module;

/// A bool, or an integer or float of 32 or 64 bits. Integers are unsigned in the module, and `dtype` picks the opcodes.
struct Value {
  Module* module = nullptr;
  Word id = 0;
  DType dtype = DType::u32;

  Value like(double number) const;
  Value with_bits(u64 bits) const;
  /// The same bits.
  Value as(DType type) const;
  /// Converts. An integer wraps, and a float must fit.
  Value to(DType type) const;
  int width() const { return 8 * size_of(dtype); }
};
using Values = std::vector<Value>;

/// A mutable local, which the driver keeps in a register.
struct Local {
  Value pointer;  // with the pointee's dtype

  Value get() const;
  void set(Value value) const;
};

class Module {
 public:
  explicit Module(const Capabilities& capabilities);

  const Capabilities& device;

  /// Ends the shader.
  Words finish(int threads, std::string_view name);

  // Declarations.
  Word fresh() { return next_id_++; }
  void need(spv::Capability capability, std::string_view extension = "");
  void set_mode(Words mode) { modes_.insert(std::move(mode)); }
  void decorate(Word id, const Words& decoration);
  /// Made once for equal operands. A new type gets that stride, unless it is 0.
  Word declare_type(spv::Op op, const Words& operands, Word stride = 0);
  /// A structure of one member, with an explicit layout.
  Word block_of(Word member, bool is_read_only = false);
  /// Narrow types are for memory and matrices only.
  Word type(DType dtype);
  Word pointer_type(spv::StorageClass storage, Word pointee) {
    return declare_type(spv::OpTypePointer, {storage, pointee});
  }
  /// In which so many bytes of memory are moved: an integer, or a vector of words.
  Word type_of_bytes(int bytes);
  Word declare_constant(spv::Op op, Word type, const Words& operands);
  Value constant(DType dtype, u64 bits);
  Value u32(u64 number) { return constant(DType::u32, number); }
  Value truth(bool holds) { return constant(DType::boolean, holds ? 1 : 0); }
  /// Made once for each `name`.
  Word global(const std::string& name, spv::StorageClass storage, Word type, const Words& decoration = {},
              Word initial = 0);

  // Instructions.
  void locate(SourceLocation where);
  void add(spv::Op op, const Words& operands);
  Word add(spv::Op op, Word type, const Words& operands);
  Value compute(spv::Op op, DType dtype, const Words& operands);
  Value glsl(GLSLstd450 function, DType dtype, const Values& operands);
  Word local_of(Word type);
  Local local(Value first);
  Local local(DType dtype) { return {{this, local_of(type(dtype)), dtype}}; }
  Value built_in(spv::BuiltIn which);
  Value push_constant(int word);
  /// A u32 that is 0, which a driver cannot know: the low bits of the workspace's address.
  Value hidden_zero();
  /// A pointer into global memory.
  Word pointer_to(Value address, Word pointee, bool is_read_only = false);

  // Control flow.
  void when(Value condition, const std::function<void()>& then, const std::function<void()>& otherwise = {});
  /// Repeats `body` until it leaves. `unroll` is 1 for never, or 0 to leave that open.
  void loop(const std::function<void()>& body, int unroll = 0);
  void leave_if(Value condition);
  bool has_loops() const { return has_loops_; }
  /// `body` is written once for each name and types of arguments.
  Value call(std::string name, const Values& arguments, const std::function<Value(const Values&)>& body);

 private:
  struct Function {
    Words locals, code;
    std::vector<Word> loop_exits;
    SourceLocation where;
  };
  void start_block(Word label);
  void write_function(Word id, Word result_type, const Values& parameters, const Function& function);

  Word next_id_ = 1;
  bool has_loops_ = false;
  Word glsl_;
  std::set<Word> capabilities_;
  std::set<std::string> extensions_;
  std::set<Words> modes_;
  Words strings_, names_, decorations_, declarations_, functions_, interface_;
  std::map<Words, Word> declared_;
  std::map<std::string, Word> globals_, files_;
  std::map<std::string, std::pair<Word, DType>> called_;
  Function current_;
};

/// Floats are never contracted. `/` is the driver's own, which for floats is not correctly rounded.
Value binary(Value a, Value b, spv::Op on_unsigned, spv::Op on_signed, spv::Op on_floats, spv::Op on_bools,
             bool compares = false);

#define TEGULA_SPIRV_OPERATOR(symbol, ...)                                                      \
  inline Value operator symbol(Value a, Value b) { return binary(a, b, __VA_ARGS__); }          \
  inline Value operator symbol(Value a, double b) { return binary(a, a.like(b), __VA_ARGS__); } \
  inline Value operator symbol(double a, Value b) { return binary(b.like(a), b, __VA_ARGS__); }
TEGULA_SPIRV_OPERATOR(+, spv::OpIAdd, spv::OpIAdd, spv::OpFAdd, spv::OpNop)
TEGULA_SPIRV_OPERATOR(-, spv::OpISub, spv::OpISub, spv::OpFSub, spv::OpNop)
TEGULA_SPIRV_OPERATOR(*, spv::OpIMul, spv::OpIMul, spv::OpFMul, spv::OpNop)
TEGULA_SPIRV_OPERATOR(/, spv::OpUDiv, spv::OpSDiv, spv::OpFDiv, spv::OpNop)
TEGULA_SPIRV_OPERATOR(&, spv::OpBitwiseAnd, spv::OpBitwiseAnd, spv::OpNop, spv::OpLogicalAnd)
TEGULA_SPIRV_OPERATOR(|, spv::OpBitwiseOr, spv::OpBitwiseOr, spv::OpNop, spv::OpLogicalOr)
TEGULA_SPIRV_OPERATOR(^, spv::OpBitwiseXor, spv::OpBitwiseXor, spv::OpNop, spv::OpLogicalNotEqual)
TEGULA_SPIRV_OPERATOR(<<, spv::OpShiftLeftLogical, spv::OpShiftLeftLogical, spv::OpNop, spv::OpNop)
TEGULA_SPIRV_OPERATOR(>>, spv::OpShiftRightLogical, spv::OpShiftRightArithmetic, spv::OpNop, spv::OpNop)
TEGULA_SPIRV_OPERATOR(<, spv::OpULessThan, spv::OpSLessThan, spv::OpFOrdLessThan, spv::OpNop, true)
TEGULA_SPIRV_OPERATOR(<=, spv::OpULessThanEqual, spv::OpSLessThanEqual, spv::OpFOrdLessThanEqual, spv::OpNop, true)
TEGULA_SPIRV_OPERATOR(==, spv::OpIEqual, spv::OpIEqual, spv::OpFOrdEqual, spv::OpLogicalEqual, true)
TEGULA_SPIRV_OPERATOR(!=, spv::OpINotEqual, spv::OpINotEqual, spv::OpFUnordNotEqual, spv::OpLogicalNotEqual, true)
#undef TEGULA_SPIRV_OPERATOR

Value operator-(Value a);
/// Of a bool, or of each bit.
Value operator!(Value a);
Value select(Value condition, Value chosen, Value otherwise);
// For a NaN, these two give `b`.
inline Value lesser(Value a, Value b) { return select(a < b, a, b); }
inline Value greater(Value a, Value b) { return select(b < a, a, b); }
inline Value clamped(Value a, double low, double high) { return lesser(greater(a, a.like(low)), a.like(high)); }
/// A u64 from two words, and back.
Value joined(Value low, Value high);
std::array<Value, 2> halves_of(Value wide);

}  // namespace tegula::detail::vulkan
