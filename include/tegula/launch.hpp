// A kernel with its arguments, not yet run.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <tegula/detail/signature.hpp>
#include <tegula/operation.hpp>

namespace tegula {

/// The order in which a GPU takes a launch's programs.
enum class Schedule : std::uint8_t {
  automatic,  // `banded` or `folded` if the kernel has a pipeline, and else `row_major`
  row_major,
  /// The grid's last two axes go in bands of rows, so that the programs in flight share their inputs through L2.
  banded,
  /// For work that grows along the grid's last axis of several programs, as causal attention's does: the last goes
  /// with the first, and so on inwards, so that each block gets an equal share.
  folded,
};

/// Advice for NVIDIA's compiler on the `tileir` device. With 0, it chooses.
struct TileIrHints {
  /// How many blocks should fit on a multiprocessor, up to 32. A kernel is persistent only if this is given.
  int occupancy = 0;
  /// How many blocks of a cluster share each program: a power of two up to 16. It does nothing before sm_90.
  int cluster_blocks = 0;
  /// How many of a block's warps compute: 4 or 8.
  int worker_warps = 0;
  /// How slow each load of a tile is expected to be, up to 10. A slower one is fetched further ahead.
  int latency = 0;
  /// A kernel with no loop of matmuls uses TMA only if `occupancy` is given.
  bool allow_tma = true;

  friend bool operator==(const TileIrHints&, const TileIrHints&) = default;
};

/// How a launch is compiled and scheduled. None of these changes what it computes, beyond the stated tolerances.
struct LaunchOptions {
  /// On Hopper, use the cp.async and mma.sync pipeline of other GPUs, in place of TMA and wgmma.
  bool force_mma_sync = false;
  Schedule schedule = Schedule::automatic;
  /// The height of a band, in programs, from 1 to 1024.
  int band_rows = 16;
  /// In a kernel with producer warps, each block runs many programs, and fetches for the next while it finishes one.
  bool persistent = true;
  /// On Hopper, two programs, one above the other in a band, form a cluster and fetch the tiles that they share once.
  /// It needs persistence, and an even number of rows in the grid and in a band; otherwise it does nothing.
  bool clustered = false;
  /// How many warps, up to 32, run each program of a kernel that uses no tensor cores. With 0, the compiler chooses.
  int warps = 0;
  /// The most stages, up to 16, in a pipeline. With 0, the compiler chooses.
  int stages = 0;
  TileIrHints tileir{};
  /// On Hopper, warps of their own fill the pipelines. Otherwise the warps that compute also issue the copies.
  bool producer_warps = true;

  friend bool operator==(const LaunchOptions&, const LaunchOptions&) = default;
};

namespace detail {
struct LaunchAccess;

struct LaunchSettings {
  std::optional<Shape> grid;
  bool is_partial = false;
  bool allows_unsafe = false;
  bool lacks_segment_table = false;  // so each run of a ragged launch first makes one
  bool forbids_kernel_checks = false;
  LaunchOptions options;

  friend bool operator==(const LaunchSettings&, const LaunchSettings&) = default;
};
}  // namespace detail

/// What a compiled kernel takes of a GPU.
struct KernelResources {
  int threads = 0;       // in one block
  int registers = 0;     // of one thread
  int shared_bytes = 0;  // of one block
  int stack_bytes = 0;   // of one thread; above 0, values did not stay in registers
  int spill_bytes = 0;   // stored and loaded by one thread for want of registers
  std::string log;       // the assembler's own report
};

/// One index of one access, and where it is checked.
struct BoundsCheck {
  enum class Place : std::uint8_t {
    proved,    // nowhere: it is in range in every launch
    launch,    // on the host, before the kernel starts
    hoisted,   // in the kernel, once before its loop
    in_place,  // in the kernel, at the access
  };

  SourceLocation where;
  std::string subject;  // as in "axis 0 of argument 2 (In<f32, 1>)"
  Place place = Place::in_place;
  std::string reason;
};

/// One line, as in "add.cpp:12: axis 0 of argument 2 (In<f32, 1>): proved: ...".
std::string to_string(const BoundsCheck& check);

/// An operation with no result: nothing is checked, compiled or run until it is. It keeps its tensors alive.
class [[nodiscard]] Launch : public detail::Composable<Launch, void> {
 public:
  // As for any operation, but without the cost of becoming one.
  void sync() const;
  void sync(const Stream& stream) const;
  Future<> submit() const;
  Future<> submit(const Stream& stream) const;
  detail::Awaiter<void> operator co_await() const { return submit().operator co_await(); }

  /// This launch with a stated grid. A kernel with no Out needs one; with outputs, it must be their partition's.
  Launch grid(const Shape& extents) const;
  /// This launch over only the first so many pieces of its outputs along each axis.
  Launch first_pieces(const Shape& counts) const;
  Launch with(const LaunchOptions& options) const;
  /// This launch, refused if any bounds check would have to be made in the kernel.
  Launch forbid_kernel_checks() const;
  /// Where each bounds check goes for these arguments, and why.
  std::vector<BoundsCheck> bounds_report() const;

  // These describe the code for these very arguments. They need no GPU, and the tensors may be on any device.
  // `target` is an architecture such as "sm_80" or "sm_90". Only the last two need NVRTC.
  std::string ir() const;
  std::string cuda_source(std::string_view target) const;
  KernelResources cuda_resources(std::string_view target) const;
  /// How each load, store and mma is lowered; why any faster way was missed, and the remedy; and the resources. With no
  /// target, it is for the tensors' GPU, or else for sm_90.
  std::string explain(std::string_view target = "") const;

 private:
  friend struct detail::LaunchAccess;
  friend detail::NodePtr node_of(const Launch& launch);
  Launch(std::shared_ptr<detail::KernelState> kernel, std::vector<detail::Argument> arguments)
      : kernel_(std::move(kernel)), arguments_(std::move(arguments)) {}

  std::shared_ptr<detail::KernelState> kernel_;
  std::vector<detail::Argument> arguments_;
  detail::LaunchSettings settings_;
};

namespace detail {

struct LaunchAccess {
  static Launch make(std::shared_ptr<KernelState> kernel, std::vector<Argument> arguments) {
    return {std::move(kernel), std::move(arguments)};
  }
  static Launch with_arguments(Launch launch, std::vector<Argument> arguments) {
    launch.arguments_ = std::move(arguments);
    return launch;
  }
  static Launch with_kernel(Launch launch, std::shared_ptr<KernelState> kernel) {
    launch.kernel_ = std::move(kernel);
    return launch;
  }
  static const LaunchSettings& settings(const Launch& launch) { return launch.settings_; }
  static LaunchSettings& settings(Launch& launch) { return launch.settings_; }
  static KernelState& kernel(const Launch& launch);
  static const std::shared_ptr<KernelState>& shared_kernel(const Launch& launch) { return launch.kernel_; }
  static std::span<const Argument> arguments(const Launch& launch) { return launch.arguments_; }
};

/// `segments` has an entry for each argument, which is null unless that is a ragged partition.
Launch ragged_launch(const std::shared_ptr<KernelState>& kernel, std::vector<Argument> arguments,
                     std::span<const Segments* const> segments);

}  // namespace detail
}  // namespace tegula
