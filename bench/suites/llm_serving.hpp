// A server for an engine with random weights, and the load that it is given.
#pragma once

#include "bench/harness/gpu.hpp"
#include "engine/engine.hpp"

namespace bench {

/// Serves the engine on the loopback address, for as long as `use` takes. `use` gets the server's URL.
void while_serving(tg::llm::Engine& engine, i64 context, const std::function<void(const std::string&)>& use);

/// Tokens in and out for each request, each uniform from 100 to 1,024.
std::vector<std::array<i64, 2>> serving_lengths(int requests);

}  // namespace bench
