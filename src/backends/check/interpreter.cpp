#include "backends/check/interpreter.hpp"

#include <cstdio>

#include "backends/check/memory.hpp"
#include "ir/evaluate.hpp"
#include "runtime/tensors/tensor.hpp"
#include "support/shapes.hpp"
#include "support/text.hpp"

namespace tegula::detail::check {
namespace {

using namespace ir;

class Interpreter {
 public:
  explicit Interpreter(const PreparedLaunch& launch)
      : launch_(launch),
        function_(launch.kernel->function()),
        memory_(launch, program_),
        values_(function_.types.size()),
        last_users_(function_.types.size()) {
    find_last_users(function_.body, Uses(function_));
  }

  std::optional<Failure> run() {
    program_ = filled_shape(max_rank, 0);
    do {
      has_failed_ = false;
      memory_.start_program();
      segment_ = segment_of(launch_, program_.begin());
      if (segment_ == nullptr || segment_[static_cast<int>(SegmentField::index)] >= 0) run(function_.body);
    } while (advance(program_, launch_.grid));
    return failure_;
  }

 private:
  /// A value can be dropped after its last user, if that is in its own region and no yield needs it.
  void find_last_users(const Region& region, const Uses& uses) {
    for (const Op& op : region.ops) {
      for (const Value value : op.operands) last_users_[value] = &uses.region(value) == &region ? &op : nullptr;
      for (const Region& inner : op.regions) find_last_users(inner, uses);
    }
    for (const Value value : region.yields) last_users_[value] = nullptr;
  }

  i64 scalar(Value value) const { return static_cast<i64>(values_[value][0]); }
  const TensorData& tensor(const Op& op) const { return launch_.arguments[op.parameter].tensor; }
  void set_scalar(const Op& op, i64 number) { values_[op.result()].assign(1, static_cast<Bits>(number)); }

  void run(const Region& region) {
    for (const Op& op : region.ops) {
      run(op);
      for (const Value value : op.operands) {
        if (last_users_[value] == &op && values_[value].size() > 1) values_[value] = Elements();
      }
    }
  }

  void run(const Op& op) {
    switch (op.code) {
      case OpCode::constant: return set_scalar(op, static_cast<i64>(op.bits));
      case OpCode::argument: return set_scalar(op, static_cast<i64>(launch_.numbers[op.parameter]));
      case OpCode::program_id: return set_scalar(op, program_[op.axis]);
      case OpCode::extent: return set_scalar(op, tensor(op).shape[op.axis]);
      case OpCode::tile_count: {
        const bool has_piece = function_.parameters[op.parameter].kind == ParameterKind::out;
        const auto [start, end] =
            reach_of(launch_, op.parameter, has_piece ? op.parameter : -1, op.axis, program_.begin());
        return set_scalar(op, divide_up(end - start, op.tile_extent));
      }
      case OpCode::segment: return set_scalar(op, segment_[op.axis]);
      case OpCode::grid_extent: return set_scalar(op, launch_.grid[op.axis]);
      case OpCode::address: return set_scalar(op, reinterpret_cast<std::intptr_t>(address_of(tensor(op))));
      case OpCode::stride: return set_scalar(op, tensor(op).strides[op.axis]);
      case OpCode::reduce:
      case OpCode::scan: return reduce_or_scan(op);
      case OpCode::load:
      case OpCode::store:
      case OpCode::gather:
      case OpCode::scatter:
      case OpCode::atomic: return memory_.access(op, values_);
      case OpCode::check_index: return check_index(op);
      case OpCode::check_elements: return check_elements(op);
      case OpCode::check: return scalar(op.operands[0]) != 0 ? void() : fail_check({op.check});
      case OpCode::assume:
        return scalar(op.operands[0]) != 0 ? void() : memory_.refuse(op, "makes an assumption that is false");
      case OpCode::print: return print(op);
      case OpCode::loop: return loop(op);
      case OpCode::branch: {
        const Region& arm = op.regions[scalar(op.operands[0]) != 0 ? 0 : 1];
        run(arm);
        return assign(op.results, arm.yields);
      }
      default: values_[op.result()] = compute(function_, op, values_);
    }
  }

  /// All at once, since a loop may swap its values.
  void assign(std::span<const Value> targets, std::span<const Value> sources) {
    std::vector<Elements> copies;
    for (const Value source : sources) copies.push_back(values_[source]);
    for (std::size_t i = 0; i < copies.size(); ++i) values_[targets[i]] = std::move(copies[i]);
  }

  void loop(const Op& op) {
    const Region& body = op.regions[0];
    const auto carried = std::span(body.arguments).subspan(1);
    const u64 iterations = trip_count(scalar(op.operands[0]), scalar(op.operands[1]), scalar(op.operands[2]));
    assign(carried, std::span(op.operands).subspan(loop_bound_count));
    for (u64 iteration = 0; iteration < iterations; ++iteration) {
      if (has_failed_ || (op.is_while && scalar(carried[0]) == 0)) break;
      values_[body.arguments[0]].assign(1, values_[op.operands[0]][0] + iteration * values_[op.operands[2]][0]);
      run(body);
      assign(carried, body.yields);
    }
    assign(op.results, carried);
  }

  void fail_check(const Failure& failure) {
    if (!launch_.specialization.checks[failure.check]) {
      const Check& check = function_.checks[failure.check];
      bug("{}: a check that was proved to pass has failed: {}", describe(check.where), check.subject);
    }
    has_failed_ = true;
    if (!failure_) failure_ = failure;
  }

  void check_index(const Op& op) {
    const i64 index = scalar(op.operands[0]);
    const i64 count = scalar(op.operands[1]);
    const bool in_range = index >= 0 && index < count;
    if (!in_range) fail_check({op.check, index, count});
    set_scalar(op, in_range ? index : count);
  }

  void check_elements(const Op& op) {
    const i64 count = scalar(op.operands[1]);
    Elements& mask = values_[op.result()] = values_[op.operands[2]];
    for (std::size_t element = 0; element < mask.size(); ++element) {
      const auto index = static_cast<i64>(values_[op.operands[0]][element]);
      if (mask[element] == 0 || (index >= 0 && index < count)) continue;
      fail_check({op.check, index, count});
      mask[element] = 0;
    }
  }

  void reduce_or_scan(const Op& op) {
    const std::size_t count = op.results.size();
    auto results = combine(function_, op, values_, [&](Elements& earlier, const Elements& later) {
      const Region& region = op.regions[0];
      for (std::size_t i = 0; i < 2 * count; ++i)
        values_[region.arguments[i]].assign(1, i < count ? earlier[i] : later[i - count]);
      run(region);
      for (std::size_t i = 0; i < count; ++i) earlier[i] = values_[region.yields[i]][0];
    });
    for (std::size_t i = 0; i < count; ++i) values_[op.results[i]] = std::move(results[i]);
  }

  void print(const Op& op) const {
    const auto& [dtype, shape] = function_.type(op.operands[0]);
    Shape position = filled_shape(shape.rank(), 0);
    for (const Bits bits : values_[op.operands[0]]) {
      std::string number = describe_number(dtype == DType::boolean ? DType::u8 : dtype, bits);
      if (is_float(dtype)) number = text("{:.{}g}", float_value(dtype, bits), printed_digits(dtype));
      const std::string line = text("{} {}{} = {}\n", memory_.describe_program(), op.text,
                                    shape.rank() > 0 ? to_string(position) : "", number);
      std::fputs(line.c_str(), stdout);
      advance(position, shape);
    }
    std::fflush(stdout);
  }

  const PreparedLaunch& launch_;
  const Function& function_;
  Shape program_;
  const i64* segment_ = nullptr;
  Memory memory_;
  std::vector<Elements> values_;
  std::vector<const Op*> last_users_;
  bool has_failed_ = false;  // in this program

  std::optional<Failure> failure_;
};

}  // namespace

std::optional<Failure> interpret(const PreparedLaunch& launch) {
  try {
    return Interpreter(launch).run();
  } catch (const std::bad_alloc&) {
    fail("out of memory on check while running {}; use smaller tiles", quote(launch.kernel->function().name));
  }
}

}  // namespace tegula::detail::check
