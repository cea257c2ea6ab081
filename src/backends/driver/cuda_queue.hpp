// A queue on a CUDA stream. An event between two kernels costs time and prevents their overlap. So an event is recorded
// only where someone must wait for the earlier steps without the later ones.
#pragma once

#include "backends/driver/gpu.hpp"
#include "runtime/scheduling/queue.hpp"

namespace tegula::detail::cuda {

class CudaQueue final : public Queue {
 public:
  CudaQueue(Backend& backend, Gpu& gpu, StreamHandle stream, bool is_borrowed)
      : Queue(backend), gpu_(gpu), stream_(stream), is_borrowed_(is_borrowed) {}

  StreamHandle stream() const { return stream_; }
  /// Only for a borrowed queue with no work in flight.
  void set_stream(StreamHandle stream) { stream_ = stream; }

  bool poll(u64 step) noexcept override;
  void wait(u64 step) noexcept override;
  void throw_if_lost(std::string_view doing) const override { gpu_.driver.check(loss_, doing); }
  bool is_borrowed() const override { return is_borrowed_; }
  bool has_others_work() const override;
  void record_event() noexcept override;
  bool can_wait_separately(u64 step) override;
  void add_dependency(Fence fence) override;
  void abandon_steps() override;

 private:
  struct RecordedEvent {
    u64 step = 0;
    Event event;
  };

  /// The first event recorded at or after the step. It is null if there is none, or if the step has finished.
  RecordedEvent find_event(u64 step);
  /// Records the driver's result for the steps up to this one. Returns whether they are over.
  bool note_result(Result result, u64 step);

  Gpu& gpu_;
  std::atomic<StreamHandle> stream_;
  const bool is_borrowed_;
  std::atomic<Result> loss_{success};
  std::mutex mutex_;
  std::deque<RecordedEvent> events_;
};

}  // namespace tegula::detail::cuda
