// tegula-llm's engine, beside the memory's speed, transformers and llama.cpp.
#pragma once

#include "bench/harness/gpu.hpp"
#include "bench/harness/session.hpp"
#include "bench/suites/cpu_suite.hpp"

namespace bench {

void decode_suite(const Gpu& gpu, const std::function<void(Row)>& add);
void decode_quantized_suite(const Gpu& gpu, const Session& session, const std::function<void(Row)>& add);
void serve_suite(const Gpu& gpu, const Session& session, const std::function<void(Row)>& add);
void vulkan_decode_suite(const Gpu& gpu, const std::function<void(Row)>& add);
void prefill_suite(const Gpu& gpu, const std::function<void(Row)>& add);
void cpu_decode_suite(const Wanted& is_wanted, const std::function<void(Row)>& add);

}  // namespace bench
