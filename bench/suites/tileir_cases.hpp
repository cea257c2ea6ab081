// The cases of suite `tileir`, each with the choices that the tuner gets on either device.
#pragma once

#include <tegula/tegula.hpp>

namespace bench {

struct TunedCase {
  using Input = tegula::TensorView<const tegula::bf16>;
  using Output = tegula::TensorView<tegula::bf16>;

  std::string name;
  std::string unit;
  double amount;  // of the work, in `unit` times seconds
  float slack;    // by which the two devices' results may differ, beyond bf16's rounding
  tegula::Shape output;
  std::vector<tegula::Shape> inputs;
  std::vector<tegula::Tunable> tiles;  // for both devices
  std::vector<tegula::Tunable> own_options;
  std::vector<tegula::Tunable> tile_ir_options;
  std::function<tegula::Operation<>(Output, const std::vector<Input>&, const tegula::Candidate&,
                                    const tegula::LaunchOptions&)>
      make;
  tegula::Tuner::Keep keep = {};

  /// Searches on the output's device, and gives the winner's work.
  std::pair<tegula::TuningReport, tegula::Operation<>> tuned(const Output& out, const std::vector<Input>& in) const;
};

std::vector<TunedCase> tileir_cases();

}  // namespace bench
