#include "bench/suites/tileir_suite.hpp"

#include <iostream>

#include "backends/bundles/registry.hpp"
#include "bench/harness/cases.hpp"
#include "bench/harness/device_data.hpp"
#include "bench/suites/tileir_cases.hpp"
#include "support/system.hpp"
#include "support/text.hpp"

namespace bench {
namespace {

/// A peer whose candidates fail is not a fair one, so each failure is shown.
std::string tally(const tg::TuningReport& report) {
  int timed = 0;
  std::string failures;
  for (const tg::Trial& trial : report.trials) {
    timed += trial.seconds > 0 ? 1 : 0;
    if (trial.outcome == tg::Trial::Outcome::failed)
      failures += tg::detail::text("\n    {} failed: {}", to_string(trial.candidate), trial.reason);
  }
  return tg::detail::text("{} candidates were timed{}", timed, failures);
}

}  // namespace

bool can_run_tile_ir() {
  return tg::detail::environment("TEGULA_BUNDLES") || !tg::detail::why_no_compiler(tg::detail::Generator::tile_ir);
}

void tileir_suite(const Gpu& gpu, const std::function<void(Row)>& add) {
  using tg::detail::Generator;
  constexpr int timed_pairs = 60;
  for (const TunedCase& test : tileir_cases()) {
    std::vector<TunedCase::Input> inputs;
    for (const tg::Shape& shape : test.inputs)
      inputs.push_back(normal_tensor<tg::bf16>(gpu, shape, 9 + static_cast<int>(inputs.size())).view());
    std::vector<tg::Tensor<tg::bf16>> outputs;
    std::vector<Work> sides;
    for (const Generator generator : {Generator::own, Generator::tile_ir}) {
      const tg::Device device = tg::detail::Backend::of(gpu.device()).device(generator);
      auto& output = outputs.emplace_back(tg::Tensor<tg::bf16>::zeros(device, test.output));
      const int fallbacks = tg::detail::bundles::fallback_count();
      const auto [report, operation] = test.tuned(output.view(), inputs);
      std::cout << tg::detail::text("  {} chose {}; {}\n", device.name(), to_string(report.winner), tally(report));
      if (const int count = tg::detail::bundles::fallback_count() - fallbacks; count > 0)
        std::cout << tg::detail::text("    {} got slower code than a compiler's: build the bundle again\n", count);
      gpu.poison(address_of(output), output.size() * i64{sizeof(tg::bf16)});
      sides.emplace_back(gpu.work(operation))();
    }
    // Two compilers that share nothing below the IR check each other. Each rounds to bf16.
    check_elements(gpu, test.name, outputs[0], outputs[1], test.slack, 2);
    add(row_of(test.name, "Tile IR", test.unit, gpu.compare(sides[0], sides[1], timed_pairs), test.amount,
               test.amount));
  }
}

}  // namespace bench
