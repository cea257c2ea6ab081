// With pieces of `tile`, those of segment s take the table's rows from offsets[s] / tile + s on. If the offsets never
// decrease, that leaves room for them all before the next segment's, so no prefix sum is needed, and the host knows the
// number of rows. The rows that are left over have no program.
#include "runtime/launch/segments.hpp"

#include <bit>
#include <tegula/tegula.hpp>

#include "ir/printer.hpp"
#include "runtime/device/buffer.hpp"
#include "runtime/tensors/tensor.hpp"
#include "support/text.hpp"

namespace tegula::detail {
namespace {

constexpr i64 offsets_at_once = 2048, rows_at_once = 256;
/// Up to here, every program that writes the table checks all the offsets itself, which saves a launch.
constexpr i64 few_offsets = 2 * offsets_at_once;

// What is wrong with some offsets.
constexpr int offsets_decrease = 1, offsets_leave = 2;

template <class Offset>
Scalar<int> fault_in(const In<Offset, 1>& offsets, const Scalar<i64>& first, i64 count, const Scalar<i64>& extent) {
  const auto tiles = offsets.tiled({count}, 0);
  const auto own = cast<i64>(tiles.load_at(first)), next = cast<i64>(tiles.load_at(first + 1));
  return max(where((own < 0) | (own > extent), offsets_leave,
                   where(tiles.valid_at(first + 1) & (next < own), offsets_decrease, 0)));
}

/// With `is_whole`, a piece is a whole segment, and `tile` is longer than any.
template <class Offset>
void write_table(const Out<i64, 2>& table, const In<Offset, 1>& offsets, const Scalar<int>& fault,
                 const Scalar<i64>& extent, const Scalar<i64>& tile, const Scalar<bool>& is_whole) {
  const Scalar<i64> segments = offsets.extent(0) - 1;
  const auto row = table.offset(0) + iota(rows_at_once);
  // A binary search for the last segment whose rows start no later.
  auto segment = zeros_like(row);
  for (auto bit : range(63 - countl_zero(segments), -1, -1)) {
    const auto candidate = segment + (i64{1} << bit);
    const auto limit = minimum(row - candidate + 1, extent / tile + 1) * tile;
    const auto exists = (candidate < segments) & (candidate <= row);
    segment = where(exists & (cast<i64>(offsets.gather(candidate, exists, 0)) < limit), candidate, segment);
  }
  const auto begin = cast<i64>(offsets.gather(segment)),
             end = cast<i64>(offsets.gather(minimum(segment + 1, segments)));
  const auto piece = row - segment - begin / tile, start = begin + piece * tile;
  const auto runs = (fault == 0) & (piece >= 0) & ((start < end) | is_whole);
  // The table is whole before any check fails, since a GPU runs the launch that reads it regardless.
  table.store(stack({where(runs, segment, -1), start, begin, end}, 1));
  assert_that(fault != offsets_decrease, "the offsets of a ragged partition decrease");
  assert_that(fault != offsets_leave, "an offset of a ragged partition is negative, or past the end of its tensor");
}

/// `count` covers the offsets.
template <class Offset>
void table_of_few(Out<i64, 2> table, In<Offset, 1> offsets, Const<i64> count, Scalar<i64> extent, Scalar<i64> tile,
                  Scalar<bool> is_whole) {
  write_table(table, offsets, fault_in(offsets, 0, count, extent), extent, tile, is_whole);
}

/// The copy is what was checked, whatever another thread writes before the next launch.
template <class Offset>
void check_offsets(Out<i64, 1> copy, Out<int, 1> faults, In<Offset, 1> offsets, Scalar<i64> extent) {
  copy.store(cast<i64>(offsets.load_like(copy)));
  faults.store(fault_in(offsets, copy.offset(0), offsets_at_once, extent));
}

void table_of_many(Out<i64, 2> table, In<i64, 1> offsets, In<int, 1> faults, Scalar<i64> extent, Scalar<i64> tile,
                   Scalar<bool> is_whole) {
  const auto tiles = faults.tiled({1024}, 0);
  Scalar<int> fault = 0;
  for (auto index : range(tiles.tiles(0))) fault = maximum(fault, max(tiles.load(index)));
  write_table(table, offsets, fault, extent, tile, is_whole);
}

template <class Offset>
Operation<> make_table(const std::shared_ptr<KernelState>& kernel, const Partition<i64>& table, const TensorData& data,
                       i64 extent, i64 piece) {
  static const Kernel of_few{"ragged partition", &table_of_few<Offset>};
  static const Kernel check{"ragged partition", &check_offsets<Offset>};
  static const Kernel of_many{"ragged partition", &table_of_many};
  const auto for_kernel = [kernel](const Launch& launch) {
    return LaunchAccess::with_kernel(launch, kernel->own_copy_of(LaunchAccess::kernel(launch)));
  };
  const auto offsets = TensorAccess::make<TensorView<const Offset>>(data);
  const bool is_whole = piece == whole;
  const i64 tile = is_whole ? extent + 1 : piece;
  // The launch waits for this one, whose time is that of one thread's instructions.
  const i64 count = offsets.size() <= rows_at_once ? rows_at_once : few_offsets;
  if (offsets.size() <= few_offsets)
    return for_kernel(of_few(table, offsets, count, extent, tile, is_whole).with({.warps = 8}));
  return ops::empty<i64>(data.device(), data.shape).then([=](Tensor<i64> owner) {
    return ops::empty<int>(offsets.device(), {divide_up(offsets.size(), offsets_at_once)})
        .then([=, copy = owner.view()](Tensor<int> faults) mutable {
          return check(copy.partition({offsets_at_once}), faults.partition({1}), offsets, extent)
              .then(for_kernel(of_many(table, copy, faults, extent, tile, is_whole)));
        });
  });
}

}  // namespace

Segments::Segments(const TensorData& tensor, const Shape& tile, int given_axis, const TensorData& given_offsets)
    : axis(given_axis < 0 ? given_axis + tile.rank() : given_axis), offsets(given_offsets) {
  tensor.check_partition(tile);
  if (axis < 0 || axis >= tile.rank()) fail("partition: axis {} does not exist at rank {}", given_axis, tile.rank());
  if (offsets.device() != tensor.device())
    fail("partition: the offsets are on device {}, but the tensor is on {}", offsets.device().name(),
         tensor.device().name());
  if (offsets.shape.rank() != 1 || offsets.size() == 0)
    fail(
        "partition: the offsets have shape {}, but must be [segments + 1]: each segment's start, and the last one's "
        "end",
        offsets.shape);
}

Launch ragged_launch(const std::shared_ptr<KernelState>& kernel, std::vector<Argument> arguments,
                     std::span<const Segments* const> segments) {
  const Launch plain = LaunchAccess::make(kernel, {});
  const ir::Function& signature = LaunchAccess::kernel(plain).signature();
  const auto first =
      std::ranges::find_if(segments, [](const Segments* own) { return own != nullptr; }) - segments.begin();
  const auto& [axis, offsets] = *segments[first];
  const i64 extent = arguments[first].tensor.shape[axis], piece = arguments[first].piece[axis];
  std::uint32_t outputs = 0;
  for (int index = 0; index < count_of(segments) && index < ir::max_parameters; ++index) {
    if (segments[index] == nullptr) continue;
    outputs |= 1U << index;
    const TensorData& own = segments[index]->offsets;
    if (segments[index]->axis != axis || own.address() != offsets.address() || own.dtype != offsets.dtype ||
        own.shape != offsets.shape || own.strides != offsets.strides || arguments[index].tensor.shape[axis] != extent ||
        arguments[index].piece[axis] != piece) {
      fail_at(signature.where,
              "cannot launch {}: {} is ragged in another way than argument {}; give them one axis and one tensor of "
              "offsets, and equal extents and pieces along that axis",
              quote(signature.name), ir::describe_parameter(signature.parameters[index], index), first + 1);
    }
  }
  // Until a run makes the table, a view of the right shape stands for it. Nothing reads that.
  TensorData table = offsets;
  table.dtype = DType::i64, table.offset = offsets.offset * size_of(offsets.dtype) / size_of(DType::i64);
  table.shape = {(piece == whole ? 0 : extent / piece) + offsets.size() - 1, ir::segment_fields},
  table.strides = {0, 0};
  arguments.push_back({offsets, {}, {}});
  arguments.push_back({table, {}, {}});
  Launch launch = LaunchAccess::make(kernel->with_ragged(outputs, axis, offsets.dtype), std::move(arguments));
  LaunchAccess::settings(launch).lacks_segment_table = true;
  return launch;
}

Operation<> with_segment_table(const Launch& launch) {
  const TensorData& stand_in = LaunchAccess::arguments(launch).back().tensor;
  return ops::empty<i64>(stand_in.device(), stand_in.shape).then([launch](Tensor<i64> table) {
    std::vector arguments(LaunchAccess::arguments(launch).begin(), LaunchAccess::arguments(launch).end());
    const ir::Function& signature = LaunchAccess::kernel(launch).signature();
    const int axis = signature.ragged_axis();
    const Argument& output = arguments[std::ranges::find(signature.parameters, axis, &ir::Parameter::ragged_axis) -
                                       signature.parameters.begin()];
    const TensorData& offsets = arguments[signature.segment_table() - 1].tensor;
    const auto make = offsets.dtype == DType::i32 ? make_table<std::int32_t> : make_table<i64>;
    const Operation<> first =
        make(LaunchAccess::shared_kernel(launch), table.partition({rows_at_once, ir::segment_fields}), offsets,
             output.tensor.shape[axis], output.piece[axis]);
    arguments.back().tensor = TensorAccess::data(table);
    Launch second = LaunchAccess::with_arguments(launch, std::move(arguments));
    LaunchAccess::settings(second).lacks_segment_table = false;
    return first.then(second);
  });
}

const i64* segment_of(const PreparedLaunch& launch, const i64* program) {
  const int axis = launch.kernel->function().ragged_axis();
  if (axis < 0) return nullptr;
  return reinterpret_cast<const i64*>(address_of(launch.arguments.back().tensor)) + program[axis] * ir::segment_fields;
}

Reach reach_of(const PreparedLaunch& launch, int parameter, int piece_of, int axis, const i64* program) {
  const i64 extent = launch.arguments[parameter].tensor.shape[axis];
  if (piece_of < 0) return {0, extent};
  const ir::Parameter& output = launch.kernel->function().parameters[piece_of];
  const i64 piece = output.piece[axis];
  if (axis != output.ragged_axis)
    return piece == whole ? Reach{0, extent}
                          : Reach{program[axis] * piece, std::min(extent, (program[axis] + 1) * piece)};
  const i64* segment = segment_of(launch, program);
  const i64 start = segment[static_cast<int>(SegmentField::start)], end = segment[static_cast<int>(SegmentField::end)];
  return {start, piece == whole ? end : std::min(end, start + piece)};
}

}  // namespace tegula::detail
