// tegula-bench: times Tegula's kernels beside their peers.
#include <CLI/CLI.hpp>
#include <fstream>
#include <iostream>

#include "bench/general/suites.hpp"
#include "bench/harness/cases.hpp"
#include "bench/suites/block_scaled_cases.hpp"
#include "bench/suites/cpu_suite.hpp"
#include "bench/suites/launch_suite.hpp"
#include "bench/suites/llm_suites.hpp"
#include "bench/suites/matmul_suites.hpp"
#include "bench/suites/memory_suite.hpp"
#include "bench/suites/python_suite.hpp"
#include "bench/suites/tileir_suite.hpp"
#include "commit.hpp"
#include "support/text.hpp"

namespace bench {
namespace {

using Add = std::function<void(Row)>;

void safety_suite(const Gpu& gpu, const Add& add) {
  add(time_add(gpu, i64{1} << 28, 1024, Peer::unchecked_twin));
  add(time_softmax(gpu, 65536, 4096, 1, Peer::unchecked_twin));
  add(time_matmul(gpu, {4096, 4096, 4096}, Peer::unchecked_twin));
  add(time_attention_against_twin(gpu));
}

/// Further cases: odd shapes, dependent launch and block-scaled formats.
void extra_suite(const Gpu& gpu, const Add& add) {
  add(time_softmax(gpu, 262144, 1000, 4));
  add(time_matmul(gpu, {4095, 4095, 4095, false, {128, 128, 64}}));  // rows that TMA cannot address
  for (const int width : {1024, 4096, 8192}) add(time_dependent_launch(gpu, width, true));
  add(time_dependent_launch(gpu, 4096, false));
  add_block_scaled_cases(gpu, add);
}

struct Suite {
  std::string name;
  std::function<void(const Gpu&, const Add&)> on_gpu;
  std::function<void(const Wanted&, const Add&)> on_cpu{};
};

int run(int argc, char** argv) {
  Session session;
  const auto in_session = [&](auto suite) {
    return [&session, suite](const Gpu& gpu, const Add& add) { suite(gpu, session, add); };
  };
  std::vector<Suite> suites{
      {"memory", memory_suite},     {"gemm", gemm_suite},        {"attention", attention_suite},
      {"products", products_suite}, {"safety", safety_suite},    {"launch", launch_suite},
      {"library", library_suite},   {"extra", extra_suite},      {"tileir", tileir_suite},
      {"python", python_suite},     {"cpu", nullptr, cpu_suite}, {"cpu-library", nullptr, cpu_library_suite}};
  suites.insert(suites.end(), {{"general", in_session(general_suite)},
                               {"spellings", in_session(spellings_suite)},
                               {"mma-sync", in_session(mma_sync_suite)},
                               {"vulkan-memory", memory_suite},
                               {"vulkan-products", in_session(vulkan_products_suite)}});
  const std::array<std::string, 9> in_python{"backward",  "paged",  "experts",   "quantized", "recurrent",
                                             "selection", "shapes", "gradients", "training"};
  for (const std::string& name : in_python) {
    suites.push_back({name, [&](const Gpu& gpu, const Add& add) {
                        python_library_suite(name, "cuda:" + gpu.ordinal(), session, add);
                      }});
  }
  suites.push_back({"cpu-torch", nullptr,
                    [&](const Wanted&, const Add& add) { python_library_suite("cpu-torch", "cpu", session, add); }});
#ifdef TEGULA_HAS_LLM
  suites.insert(suites.end(), {{"decode", decode_suite},
                               {"decode-quantized", in_session(decode_quantized_suite)},
                               {"serve", in_session(serve_suite)},
                               {"prefill", prefill_suite},
                               {"vulkan-decode", vulkan_decode_suite},
                               {"cpu-decode", nullptr, cpu_decode_suite}});
#endif
  std::vector<std::string> names;
  for (const Suite& suite : suites) names.push_back(suite.name);

  CLI::App app("Times Tegula's kernels beside their peers, on the device that TEGULA_DEVICE names or else the best.");
  std::vector<std::string> chosen;
  std::string json_path;
  app.add_option("--suite", chosen, "A suite to run; repeat it for several. By default, all that are for the device")
      ->check(CLI::IsMember(names));
  app.add_option("--json", json_path, "Also write the results to this file");
  std::vector<std::string>& kernels = session.kernels;
  app.add_option(
      "--kernel", kernels,
      "Time only this kernel of cpu, cpu-library and cpu-decode, or the cases whose names contain this in general, "
      "spellings, mma-sync, decode-quantized, serve, vulkan-products and the suites that Python runs; repeat it for "
      "several");
  app.add_option("--seed", session.seed, "Draws other cases for the suite shapes");
  app.add_flag_callback(
      "--without-peer", [&] { session.has_peer = false; },
      "In general, mma-sync and the suites that Python runs, only check Tegula's results and print its times. In "
      "serve, time one run of the full load. In vulkan-products, leave out cuDNN");
  bool first_launch = false;
  app.add_flag("--first-launch", first_launch,
               "Only time first calls, with their compilation: a process's first matmul, and each kernel of general");
  CLI11_PARSE(app, argc, argv);

  const auto is_for_cpu = [](const std::string& name) { return name.starts_with("cpu"); };
  const auto needs_gpu = [&] { return !std::ranges::all_of(chosen, is_for_cpu); };
  const auto is_for_vulkan = [](const std::string& name) { return name.starts_with("vulkan"); };
  tg::Device device = !chosen.empty() && !needs_gpu() ? tg::Device::cpu() : tg::Device::best();
  if (std::ranges::any_of(chosen, is_for_vulkan) && !is_for_vulkan(device.name())) device = tg::Device::vulkan();
  const auto suits_device = [&](const std::string& name) {
    return is_for_vulkan(name) == is_for_vulkan(device.name());
  };
  for (const std::string& name : chosen) {
    if (!is_for_cpu(name) && !suits_device(name)) tg::detail::fail("suite {} is not for {}", name, device.name());
  }
  if (first_launch) {
    const Gpu gpu(device);
    std::cout << tg::detail::text("first matmul: {:.1f} ms\n", 1e3 * seconds_for_a_first_matmul(gpu));
    const std::vector<double> seconds = seconds_for_first_calls(gpu);
    std::cout << tg::detail::text("first calls of {} kernels: median {:.1f} ms, longest {:.1f} ms\n", seconds.size(),
                                  1e3 * median(seconds), 1e3 * std::ranges::max(seconds));
    return 0;
  }
  if (chosen.empty()) {
    chosen = names;
    std::erase_if(chosen,
                  [&](const std::string& name) { return is_for_cpu(name) == device.is_gpu() || !suits_device(name); });
    const auto leave_out = [&](const std::string& name, const char* need) {
      std::erase(chosen, name);
      std::cerr << "tegula-bench: suite " << name << " is left out, since it needs " << need << '\n';
    };
    if (tg::detail::contains(chosen, "tileir") && !can_run_tile_ir()) leave_out("tileir", "tileiras or a bundle");
    if (!has_python_package()) {
      for (const std::string& name : std::vector(chosen)) {
        if (name == "python" || name == "cpu-torch" || tg::detail::contains(in_python, name))
          leave_out(name, "the tegula package");
      }
    }
  }
  std::unique_ptr<const Gpu> gpu;
  if (needs_gpu()) gpu = std::make_unique<const Gpu>(device);
  const auto refuse_file = [&] { tg::detail::fail("cannot write {}", tg::detail::quote(json_path)); };
  // Appending tries the path before the long run, and spoils no earlier results.
  if (!json_path.empty() && !std::ofstream(json_path, std::ios::app)) refuse_file();
  std::cout << device.description() << ", commit " << commit << '\n' << table_header() << std::endl;
  std::vector<Row> rows;
  const Wanted is_wanted = [&](const std::string& name) {
    return kernels.empty() || tg::detail::contains(kernels, name);
  };
  for (const Suite& suite : suites) {
    if (!tg::detail::contains(chosen, suite.name)) continue;
    const auto first = std::ssize(rows);
    const Add add = [&](Row row) {
      row.suite = suite.name;
      std::cout << table_line(row) << std::endl;
      rows.push_back(std::move(row));
    };
    suite.on_gpu != nullptr ? suite.on_gpu(*gpu, add) : suite.on_cpu(is_wanted, add);
    if (std::ssize(rows) == first) continue;
    std::cout << table_summary({rows.begin() + first, rows.end()}) << std::endl;
  }
  if (rows.empty() && session.lines_shown == 0 && session.failed.empty())
    tg::detail::fail("these suites time no kernel of such a name: {}", tg::detail::join(kernels, ", "));
  if (!json_path.empty() && !(std::ofstream(json_path) << to_json(commit, device.description(), rows) << std::flush)) {
    refuse_file();
  }
  if (!session.failed.empty()) tg::detail::fail("these failed: {}", tg::detail::join(session.failed, "; "));
  return 0;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try { return bench::run(argc, argv); } catch (const std::exception& error) {
  std::cerr << "tegula-bench: " << error.what() << '\n';
  return 1;
}
