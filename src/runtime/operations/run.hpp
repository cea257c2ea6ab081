// Interprets an operation's nodes.
#pragma once

#include <tegula/detail/node.hpp>

namespace tegula::detail {

class Recorder;

/// No operation can be run inside a step or a capture.
bool can_run_here();
void refuse_running_here();

/// Gives the operation's steps to the recorder, and returns its result.
Box record(const NodePtr& node, Recorder& recorder);

}  // namespace tegula::detail
