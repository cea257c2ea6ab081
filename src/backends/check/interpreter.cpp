#include "backends/check/interpreter.hpp"

#include "backends/check/tile_ops.hpp"
#include "ir/evaluate.hpp"
#include "runtime/tensor.hpp"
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
        values_(function_.types.size()),
        last_users_(function_.types.size()) {
    find_last_users(function_.body, Uses(function_));
  }

  std::optional<Failure> run() {
    program_ = filled_shape(max_rank, 0);
    do {
      run(function_.body);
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
      case OpCode::tile_count:
        return set_scalar(op, passes::tile_count(function_.parameters[op.parameter], op.axis, tensor(op).shape[op.axis],
                                                 op.tile_extent));
      case OpCode::load: return load(op);
      case OpCode::store: return store(op);
      case OpCode::check_index: return check_index(op);
      case OpCode::check: return scalar(op.operands[0]) != 0 ? void() : fail_check({op.check});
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
    const u64 trips = trip_count(scalar(op.operands[0]), scalar(op.operands[1]), scalar(op.operands[2]));
    assign(carried, std::span(op.operands).subspan(loop_bound_count));
    for (u64 trip = 0; trip < trips; ++trip) {
      values_[body.arguments[0]].assign(1, values_[op.operands[0]][0] + trip * values_[op.operands[2]][0]);
      run(body);
      assign(carried, body.yields);
    }
    assign(op.results, carried);
  }

  void fail_check(const Failure& failure) {
    if (!launch_.facts.checks[failure.check]) {
      const Check& check = function_.checks[failure.check];
      bug("{}: a check that was proved to pass has failed: {}", describe(check.where), check.subject);
    }
    if (!failure_) failure_ = failure;
  }

  void check_index(const Op& op) {
    const i64 index = scalar(op.operands[0]);
    const i64 count = scalar(op.operands[1]);
    const bool in_range = index >= 0 && index < count;
    if (!in_range) fail_check({op.check, index, count});
    set_scalar(op, in_range ? index : count);
  }

  /// Calls `visit(lane, address)` for each lane of the access that lies inside its tensor and piece.
  template <class Visit>
  void for_each_lane(const Op& op, Visit visit) const {
    const TensorData& data = tensor(op);
    const Shape& tile = function_.type(accessed_value(op)).shape;
    const auto indices = access_indices(op);
    Shape origin = tile;
    Shape inside = tile;
    for (int axis = 0; axis < tile.rank(); ++axis) {
      const i64 piece = op.piece_of >= 0 ? function_.parameters[op.piece_of].piece[axis] : whole;
      const i64 start = piece == whole ? 0 : program_[axis] * piece;
      const i64 end = piece == whole ? data.shape[axis] : std::min(data.shape[axis], start + piece);
      origin[axis] = start + (indices.empty() ? 0 : scalar(indices[axis]) * tile[axis]);
      inside[axis] = std::min(end - origin[axis], tile[axis]);
      if (inside[axis] <= 0) return;
    }
    const Shape lane_strides = row_major_strides(tile);
    const i64 size = size_of(data.dtype);
    std::byte* first = address_of(data) + dot(origin, data.strides) * size;
    Shape position = filled_shape(tile.rank(), 0);
    do {
      visit(dot(position, lane_strides), first + dot(position, data.strides) * size);
    } while (advance(position, inside));
  }

  void load(const Op& op) {
    const Type& type = function_.type(op.result());
    Elements& elements = values_[op.result()];
    elements.assign(element_count(type.shape), op.bits);
    for_each_lane(op, [&](i64 lane, const std::byte* address) { elements[lane] = read_element(type.dtype, address); });
  }

  void store(const Op& op) const {
    const Elements& elements = values_[op.operands[0]];
    for_each_lane(op, [&](i64 lane, std::byte* address) { write_element(tensor(op).dtype, address, elements[lane]); });
  }

  const PreparedLaunch& launch_;
  const Function& function_;
  std::vector<Elements> values_;
  std::vector<const Op*> last_users_;
  Shape program_;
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
