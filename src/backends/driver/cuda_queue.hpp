// A queue on a CUDA stream. An event between two kernels costs time and keeps them from overlapping, so one is recorded
// only where someone needs to tell the steps before it from those after.
#pragma once

#include "backends/driver/gpu.hpp"
#include "runtime/scheduling/queue.hpp"

namespace tegula::detail::cuda {

class CudaQueue final : public Queue {
 public:
  CudaQueue(Backend& backend, Gpu& gpu, StreamHandle stream, bool is_borrowed)
      : Queue(backend), gpu_(gpu), stream_(stream), is_borrowed_(is_borrowed) {}

  StreamHandle stream() const { return stream_; }
  /// For a borrowed queue that is drained.
  void set_stream(StreamHandle stream) { stream_ = stream; }

  bool poll(u64 step) noexcept override;
  void wait(u64 step) noexcept override;
  void throw_if_lost(std::string_view doing) const override { gpu_.driver.check(loss_, doing); }
  bool is_borrowed() const override { return is_borrowed_; }
  bool has_others_work() const override;
  void mark() noexcept override;
  bool is_apart_from_tail(u64 step) override;
  void follow(Fence fence) override;
  void abandon_steps() override;

 private:
  struct Mark {
    u64 step = 0;
    Event event;
  };

  /// The first at or after the step. Its event is null if there is none, or the step has finished.
  Mark find_mark(u64 step);
  /// Takes in what the driver said of the steps up to this one, and gives whether they are over.
  bool learn(Result result, u64 step);

  Gpu& gpu_;
  std::atomic<StreamHandle> stream_;
  const bool is_borrowed_;
  std::atomic<Result> loss_{success};
  std::mutex mutex_;
  std::deque<Mark> marks_;
};

}  // namespace tegula::detail::cuda
