// Every candidate of suite `tileir`, for a GPU whose machine has no assembler.
#include <iostream>
#include <tegula/bundle.hpp>

#include "bench/suites/tileir_cases.hpp"

void tegula_bundle(tegula::Device device) {
  using Tensor = tegula::Tensor<tegula::bf16>;
  for (const bench::TunedCase& test : bench::tileir_cases()) {
    std::vector<bench::TunedCase::Input> inputs;
    for (const tegula::Shape& shape : test.inputs) inputs.push_back(Tensor::zeros(device, shape).view());
    const auto [report, winner] = test.tuned(Tensor::zeros(device, test.output).view(), inputs);
    winner.sync();
    for (const tegula::Trial& trial : report.trials) {
      if (trial.outcome == tegula::Trial::Outcome::failed)
        std::cerr << test.name << ": " << to_string(trial.candidate) << " failed: " << trial.reason << '\n';
    }
  }
}
