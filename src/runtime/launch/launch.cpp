#include "runtime/launch/launch.hpp"

#include "ir/op_table.hpp"
#include "ir/printer.hpp"
#include "runtime/device/backend.hpp"
#include "runtime/device/buffer.hpp"
#include "runtime/launch/specialize.hpp"
#include "runtime/tensors/tensor.hpp"
#include "support/shapes.hpp"
#include "support/text.hpp"
#include "trace/tracer.hpp"

namespace tegula {
namespace detail {
namespace {

Shape with_trailing_ones(Shape grid) {
  while (grid.rank() < max_rank) grid.push_back(1);
  return grid;
}

class Preparer {
 public:
  explicit Preparer(const Launch& launch)
      : kernel_(LaunchAccess::kernel(launch)),
        signature_(kernel_.signature()),
        settings_(LaunchAccess::settings(launch)),
        arguments_(LaunchAccess::arguments(launch).begin(), LaunchAccess::arguments(launch).end()),
        count_(count_of(arguments_)) {
    launch_.arguments = LaunchAccess::arguments(launch);
    for (Argument& argument : arguments_) argument.number = current_number(argument);
  }

  PreparedLaunch prepare() {
    if (trace::Tracer::active() != nullptr) refuse("a kernel cannot be launched from inside another's lambda");
    if (count_ > ir::max_parameters)
      refuse(text("it has {} parameters, but the limit is {}{}", count_, ir::max_parameters,
                  signature_.ragged_axis() >= 0 ? ". A ragged partition adds two" : ""));

    launch_.numbers.resize(arguments_.size());
    launch_.specialization.tensors.resize(arguments_.size());
    for (int index = 0; index < count_; ++index) {
      if (parameter(index).is_tensor()) {
        bind_tensor(index);
      } else {
        bind_number(index);
      }
    }
    if (launch_.backend == nullptr) refuse("it has no tensor, whose device it would run on");
    infer_grid();
    for (int index = 0; index < count_; ++index) {
      if (parameter(index).is_written()) refuse_overlap(index);
    }
    const TracedKernel& traced = kernel_.traced(arguments_, launch_.numbers);
    for (const ir::SameExtents& pair : traced.function().same_extents) require_same_extents(pair);
    const TracedKernel::Choice choice = traced.variant_for({launch_.grid, arguments_});
    launch_.kernel = choice.kernel;
    launch_.checked_scalars = choice.scalars;
    launch_.specialization.checks = launch_.kernel->launch_checks().remaining({launch_.grid, arguments_});
    refuse_what_is_not_allowed();
    find_even_axes();
    launch_.specialization.grid_rank =
        std::max(launch_.specialization.grid_rank, launch_.kernel->function().grid_rank());
    launch_.specialization.options =
        options_in_effect(settings_.options, launch_.grid, launch_.specialization.grid_rank);
    launch_.specialization.is_small_grid = launch_.programs < small_limit;
    launch_.specialization.has_few_programs = launch_.programs < few_programs_limit;
    return std::move(launch_);
  }

 private:
  const ir::Parameter& parameter(int index) const { return signature_.parameters[index]; }
  const TensorData& tensor(int index) const { return arguments_[index].tensor; }
  bool is_output(int index) const { return parameter(index).kind == ParameterKind::out; }
  std::string name(int index) const {
    const bool is_added = signature_.ragged_axis() >= 0 && index >= signature_.segment_table() - 1;
    return is_added ? "the offsets of the ragged partition" : ir::describe_parameter(parameter(index), index);
  }
  [[noreturn]] void refuse(const std::string& reason) const {
    fail_at(signature_.where, "cannot launch {}: {}", quote(signature_.name), reason);
  }

  Shape grid_of(int output) const {
    Shape grid = arguments_[output].piece;
    for (int axis = 0; axis < grid.rank(); ++axis) {
      grid[axis] = axis == parameter(output).ragged_axis ? tensor(signature_.segment_table()).shape[0]
                   : grid[axis] == whole                 ? 1
                                                         : divide_up(tensor(output).shape[axis], grid[axis]);
    }
    return grid;
  }

  void bind_number(int index) {
    const Literal& number = arguments_[index].number;
    const auto bits = ir::fit(number, parameter(index).dtype);
    if (!bits) refuse(text("{} does not fit in {}", ir::describe_number(number.dtype, number.bits), name(index)));
    launch_.numbers[index] = *bits;
  }

  void bind_tensor(int index) {
    const TensorData& data = tensor(index);
    if (data.buffer == nullptr) refuse(text("{} has been moved from", name(index)));
    if (data.shape.rank() != parameter(index).rank) {
      refuse(text("{} needs rank {}, but the tensor's shape is {}; reshape it", name(index), parameter(index).rank,
                  data.shape));
    }
    Backend& backend = data.buffer->backend();
    if (launch_.backend != nullptr && launch_.backend != &backend) {
      refuse(text("{} is on device {}, but the arguments before it are on {}; put them all on one device", name(index),
                  data.device().name(), launch_.backend->device(launch_.specialization.generator).name()));
    }
    if (launch_.backend == nullptr) launch_.specialization.generator = generator_of(data.device());
    launch_.backend = &backend;
    launch_.specialization.tensors[index] = specialization_of(data);
  }

  void infer_grid() {
    int first = -1;
    for (int index = 0; index < count_; ++index) {
      if (!is_output(index)) continue;
      const Shape grid = with_trailing_ones(grid_of(index));
      if (first < 0) {
        first = index;
        launch_.grid = grid;
      } else if (grid != launch_.grid) {
        refuse(text("{} is split into a grid of {}, but {} into {}; each program needs one piece of every output",
                    name(first), grid_of(first), name(index), grid_of(index)));
      }
    }
    if (settings_.grid) {
      state_grid(*settings_.grid, first);
    } else if (first < 0) {
      refuse("it has no tg::Out parameter, whose partition would give the grid; state one with .grid({...})");
    }
    launch_.programs = element_count(launch_.grid);
    std::ranges::transform(launch_.grid, launch_.reciprocals.begin(), Reciprocal::of);
  }

  /// `output` is one whose pieces the programs take, or -1.
  void state_grid(const Shape& stated, int output) {
    const Shape grid = with_trailing_ones(stated);
    if (*std::min_element(grid.begin(), grid.end()) < 0 || !element_count_within(grid, passes::max_tensor_size)) {
      refuse(text("a grid of {} is not a count of programs from 0 to 2^56", stated));
    }
    for (int axis = 0; output >= 0 && axis < max_rank; ++axis) {
      if (axis == signature_.ragged_axis())
        refuse("only the device knows how many pieces a ragged partition has; state no grid, and slice the offsets");
      if (grid[axis] == launch_.grid[axis] || (settings_.is_partial && grid[axis] < launch_.grid[axis])) continue;
      refuse(text(
          "a grid of {} does not match the {} pieces of {}; state none, or run only some with .first_pieces({{...}})",
          stated, grid_of(output), name(output)));
    }
    launch_.grid = grid;
    launch_.specialization.grid_rank = stated.rank();
  }

  void find_even_axes() {
    const ir::Function& function = launch_.kernel->function();
    for (TensorSpecialization& tensor : launch_.specialization.tensors) tensor.even_axes = UINT8_MAX;
    ir::walk(function.body, [&](const ir::Op& op) {
      if (!ir::is_tile_access(op.code) || op.addressing != Addressing::tile) return;
      const Shape& tile = function.type(ir::accessed_value(op)).shape;
      for (int axis = 0; axis < tile.rank(); ++axis) {
        const i64 piece = op.piece_of >= 0 ? function.parameters[op.piece_of].piece[axis] : whole;
        if (arguments_[op.parameter].tensor.shape[axis] % tile[axis] != 0 ||
            (piece != whole && piece % tile[axis] != 0))
          launch_.specialization.tensors[op.parameter].even_axes &= static_cast<std::uint8_t>(~(1U << axis));
      }
    });
  }

  void refuse_what_is_not_allowed() const {
    const std::string& kernel = signature_.name;
    if (const auto& unsafe = launch_.kernel->first_unsafe(); unsafe && !settings_.allows_unsafe) {
      fail_at(*unsafe,
              "cannot launch {}: it uses tg::unsafe here; if you answer for that, pass the launch through "
              "tg::unsafe::allow",
              quote(kernel));
    }
    const std::vector<ir::Check>& checks = launch_.kernel->function().checks;
    for (std::size_t index = 0; index < checks.size(); ++index) {
      const ir::Check& check = checks[index];
      if (!launch_.specialization.checks[index]) continue;
      if (check.kind == ir::CheckKind::precondition)
        fail_at(check.where, "cannot launch {}: {}", quote(kernel), check.subject);
      if (check.is_index() && settings_.forbids_kernel_checks) {
        fail_at(check.where, "cannot launch {}: kernel checks are forbidden, but {} needs one: {}", quote(kernel),
                check.subject, check.reason);
      }
    }
  }

  void refuse_overlap(int output) const {
    const Footprint written = footprint_of(tensor(output));
    const auto verb = [](Overlap found) {
      return found == Overlap::yes ? "overlaps" : "has strides too tangled to rule out that it overlaps";
    };
    if (const Overlap found = self_overlap(written); found != Overlap::no) {
      refuse(text("{} {} itself, with shape {} and strides {}; each element of an output needs memory of its own",
                  name(output), verb(found), written.shape, written.strides));
    }
    for (int other = 0; other < count_; ++other) {
      if (!parameter(other).is_tensor() || (parameter(other).is_written() && other <= output)) continue;
      if (const Overlap found = overlap(written, footprint_of(tensor(other))); found != Overlap::no) {
        refuse(
            text("{} {} {}; an output may share no memory with another argument, so to work in place pass it once "
                 "and read it with load()",
                 name(output), verb(found), name(other)));
      }
    }
  }

  void require_same_extents(const ir::SameExtents& pair) const {
    if (tensor(pair.input).shape == tensor(pair.output).shape) return;
    fail_at(pair.where, "cannot launch {}: load_like needs equal extents, but {} is {} and {} is {}",
            quote(signature_.name), name(pair.input), tensor(pair.input).shape, name(pair.output),
            tensor(pair.output).shape);
  }

  KernelState& kernel_;
  const ir::Function& signature_;
  const LaunchSettings& settings_;
  std::vector<Argument> arguments_;  // with each Variable read once
  int count_;
  PreparedLaunch launch_;
};

}  // namespace

std::exception_ptr error_of(const ir::Function& function, const Failure& failure) {
  const ir::Check& check = function.checks.at(failure.check);
  const std::string reason =
      !check.is_index() ? check.subject
                        : text("{0} index {1} is out of range for {2}, which has {3} {0}{4} there", check.unit(),
                               failure.index, check.subject, failure.count, failure.count == 1 ? "" : "s");
  const auto [name, where] = function.prepares.value_or(ir::KernelName{function.name, check.where});
  return std::make_exception_ptr(Error(text("{}: kernel {} failed: {}", describe(where), quote(name), reason)));
}

KernelState& LaunchAccess::kernel(const Launch& launch) {
  if (launch.kernel_ == nullptr) fail("this launch, or its kernel, has been moved from");
  return *launch.kernel_;
}

PreparedLaunch prepare(const Launch& launch) { return Preparer(launch).prepare(); }

}  // namespace detail

Launch Launch::grid(const Shape& extents) const {
  Launch launch = *this;
  launch.settings_.grid = extents;
  launch.settings_.is_partial = false;
  return launch;
}

Launch Launch::first_pieces(const Shape& counts) const {
  Launch launch = grid(counts);
  launch.settings_.is_partial = true;
  return launch;
}

Launch Launch::with(const LaunchOptions& options) const {
  Launch launch = *this;
  launch.settings_.options = options;
  return launch;
}

Launch Launch::forbid_kernel_checks() const {
  Launch launch = *this;
  launch.settings_.forbids_kernel_checks = true;
  return launch;
}

std::string Launch::ir() const { return detail::ir::print(detail::prepare(*this).kernel->function()); }

}  // namespace tegula
