// Where an operation's steps go: to their devices, or into a graph that is being captured.
#pragma once

#include "runtime/device/step.hpp"
#include "runtime/scheduling/progress.hpp"

namespace tegula::detail {

class Recorder;

/// The streams that `on` has chosen, one at most for each device.
using Streams = std::vector<Stream>;

struct Dispatch {
  Recorder* recorder;  // null outside a capture
  const Streams& streams;
  Progress& progress;
  bool& starts_branch;
  bool runs_inline;

  void launch(const Launch& launch) const;
  /// The fence is empty in a capture.
  Fence perform(const Task& task) const;
  /// The placement of the next step on that device.
  Placement place(Backend& backend) const;
  bool has_stream_on(const Backend& backend) const;
};

/// For one call by a borrowed stream's owner. This thread's steps for the stream's device go to that stream, unless
/// `on` has chosen another. Its kernels are chained, and one event follows them all.
class LentStream {
 public:
  explicit LentStream(const Stream& stream);
  LentStream(const LentStream&) = delete;
  LentStream& operator=(const LentStream&) = delete;
  ~LentStream();

 private:
  Queue* outer_;
};

/// An operation whose only step is the task.
Operation<> operation_of(Task task);

}  // namespace tegula::detail
