#include "backends/cpu/execute.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "backends/cpu/edges.hpp"
#include "runtime/tensors/tensor.hpp"
#include "support/shapes.hpp"
#include "support/text.hpp"

namespace tegula::detail::cpu {
namespace {

/// About the last cache that one group of cores shares. Systems report a whole socket's, which no thread can use.
constexpr i64 cache_bytes = i64{32} << 20;

/// This thread's scratch memory, which grows to the most that any kernel has needed. Null if there is not enough.
char* scratch_of(i64 bytes) {
  thread_local std::unique_ptr<char, decltype(&std::free)> memory(nullptr, &std::free);
  thread_local i64 size = 0;
  if (memory == nullptr || size < bytes) {
    size = std::max<i64>(bytes, scratch_alignment);
    memory.reset();
    memory.reset(static_cast<char*>(std::aligned_alloc(scratch_alignment, size)));
  }
  return memory.get();
}

Shape position_in(Shape shape, i64 index) {
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    const i64 extent = shape[axis];
    shape[axis] = index % extent;
    index /= extent;
  }
  return shape;
}

class Execution {
 public:
  Execution(const LoadedKernel& kernel, const PreparedLaunch& launch) : kernel_(kernel), launch_(launch) {
    const std::vector<ir::Parameter>& parameters = launch.kernel->function().parameters;
    for (int index = 0; index < count_of(parameters); ++index) {
      const TensorData& tensor = launch.arguments[index].tensor;
      operands_[index] = parameters[index].is_tensor()
                             ? Operand{address_of(tensor), tensor.shape.begin(), tensor.strides.begin(), 0,
                                       tensor.size() > cache_bytes / size_of(tensor.dtype)}
                             : Operand{nullptr, nullptr, nullptr, launch.numbers[index], false};
    }
  }

  void run(i64 begin, i64 end) {
    Shape position = position_in(launch_.grid, begin);
    Running call{{operands_.data(), launch_.grid.begin(), position.begin(), scratch_of(kernel_.generated.scratch_bytes),
                  kernel_.matmuls.data(), move_edge, note_failure, print, sort},
                 *this,
                 begin};
    if (call.scratch == nullptr) return void(lacks_memory_ = true);
    for (; call.program < end; ++call.program, advance(position, launch_.grid)) kernel_.program(&call);
    std::copy_n(call.backlog.from, call.backlog.bytes, call.backlog.to);
#ifdef __x86_64__
    __builtin_ia32_sfence();  // nothing else orders the stores that passed the cache
#endif
  }

  std::optional<Failure> result() const {
    if (lacks_memory_) {
      fail("out of memory on cpu while running {}, which needs {} bytes a thread; use smaller tiles",
           quote(launch_.kernel->function().name), kernel_.generated.scratch_bytes);
    }
    if (!kernel_.generated.prints.empty()) std::fflush(stdout);
    return failure_;
  }

 private:
  struct Running : Call {
    Execution& execution;
    i64 program;
  };

  static void move_edge(Call* call, int access, const Index* indices, void* tile) {
    const Execution& self = static_cast<Running*>(call)->execution;
    move_tile(self.launch_, self.kernel_.generated.accesses[access], call->position, indices,
              static_cast<std::byte*>(tile));
  }

  static void note_failure(Call* call, int check, Index index, Index count) {
    const Running& running = *static_cast<Running*>(call);
    Execution& self = running.execution;
    const std::lock_guard lock(self.mutex_);
    if (self.failure_ && self.failed_program_ <= running.program) return;
    self.failure_ = {check, index, count};
    self.failed_program_ = running.program;
  }

  static void sort(void* keys, int bytes, Index length, Index count) {
    const auto sort_as = [&](auto* first) {
      std::nth_element(first, first + count, first + length);
      std::sort(first, first + count);
    };
    bytes == 4 ? sort_as(static_cast<std::uint32_t*>(keys)) : sort_as(static_cast<u64*>(keys));
  }

  static void print(Call* call, int statement, Index lane, Word bits) {
    const Execution& self = static_cast<Running*>(call)->execution;
    const auto& [label, type] = self.kernel_.generated.prints[statement];
    const DType dtype = type.dtype;
    bits = ir::wrap(dtype, bits);
    const std::string number = ir::is_float(dtype)
                                   ? text("{:.{}g}", ir::float_value(dtype, bits), ir::printed_digits(dtype))
                                   : ir::describe_number(dtype == DType::boolean ? DType::u8 : dtype, bits);
    const std::string line =
        text("({}) {}{} = {}\n", join(std::span(call->position, self.launch_.specialization.grid_rank), ", "), label,
             type.is_scalar() ? "" : to_string(position_in(type.shape, lane)), number);
    std::fputs(line.c_str(), stdout);
  }

  const LoadedKernel& kernel_;
  const PreparedLaunch& launch_;
  std::array<Operand, ir::max_parameters> operands_;
  std::atomic<bool> lacks_memory_{false};
  std::mutex mutex_;
  std::optional<Failure> failure_;
  i64 failed_program_ = 0;
};

}  // namespace

std::optional<Failure> execute(const LoadedKernel& kernel, const PreparedLaunch& launch, ThreadPool& pool) {
  Execution execution(kernel, launch);
  const ThreadPool::Work work = [&](i64 begin, i64 end) { execution.run(begin, end); };
  // One thread keeps each program's printed lines together.
  kernel.generated.prints.empty() ? pool.run(launch.programs, *kernel.pace, work) : work(0, launch.programs);
  return execution.result();
}

}  // namespace tegula::detail::cpu
