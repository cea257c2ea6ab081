// A kernel's C++ runs on the host. What it seems to say is what runs, or it is an error, on every device.
#include <thread>

#include "harness/array.hpp"

namespace tests {
namespace {

SUITE_ON_EVERY_BACKEND(HostState);

using Flagged = void (*)(tg::Out<float, 1>, tg::Scalar<int>);
using Piece = tg::Out<float, 1>;
using Flag = tg::Scalar<int>;

std::string refusal_of(tg::Device device, Flagged body) {
  return error_of([&] { tg::Kernel("kernel", body)(Array<float>(device, {4}).partition({1}), 0).sync(); });
}

TEST_P(HostState, AHostVariableAssignedInAnArmIsRefused) {
  const auto after = [](Piece z, Flag f) {
    float s = 1;
    auto tile = z.load();
    tg::when(f > 0, [&] { s = 2, tile += 1; });
    z.store(tile * s);
  };
  const auto in_the_other_arm = [](Piece z, Flag f) {
    float s = 1;
    const auto then = [&] { s = 2, z.store(0); };
    tg::when(f > 0, then, [&] { z.store(s); });
  };
  const auto nested = [](Piece z, Flag f) {
    tg::when(f >= 0, [&] {
      bool is_large = false;
      tg::when(f > 9, [&] { is_large = true, z.store(0); });
      if (is_large) z.store(1);
    });
  };
  const auto by_either_of_two = [](Piece z, Flag f) {
    float s = 1;
    const auto assign = [&] { s = 2, z.store(0); };
    const auto store = [&] { z.store(0); };
    tg::when(f > 0, assign, store);
    tg::when(f < 1, store, assign);
    z.store(s);
  };
  const auto choosing_a_tile = [](Piece z, Flag f) {
    const auto first = z.load(), second = first + 1;
    const auto* chosen = &first;
    tg::when(f > 0, [&] { chosen = &second, z.store(0); });
    z.store(*chosen);
  };
  for (const Flagged body : {+after, +in_the_other_arm, +nested, +by_either_of_two, +choosing_a_tile}) {
    EXPECT_THAT(refusal_of(device(), body), testing::AllOf(testing::StartsWith("host_state_test.cpp:"),
                                                           testing::HasSubstr("keep such a value in a tg::Scalar")));
  }
}

TEST_P(HostState, AnArmThatDoesNothingToATileIsRefused) {
  const auto assigns = [](Piece z, Flag f) {
    float s = 1;
    tg::when(f > 0, [&] { s = 2; });
    z.store(s);
  };
  const auto returns = [](Piece z, Flag) {
    tg::when(z.index(0) >= 2, [&] { return; });
    z.store(7);
  };
  for (const Flagged body : {+assigns, +returns})
    EXPECT_THAT(refusal_of(device(), body), testing::HasSubstr("when: neither arm does anything to a tile"));
}

TEST_P(HostState, AHostVariableChangedInALoopIsRefused) {
  const auto counts = [](Piece z, Flag) {
    int n = 0;
    tg::Scalar<float> sum = 0;
    for (auto i : tg::range(1, 5)) sum += tg::cast<float>(i), ++n;
    z.store(sum / n);
  };
  const auto slowly = [](Piece z, Flag) {
    int j = 0;
    tg::Scalar<float> sum = 0;
    for ([[maybe_unused]] auto i : tg::range(1200)) sum += j++ / 1000;
    z.store(sum);
  };
  const auto slowly_in_a_nest = [](Piece z, Flag f) {
    int j = 0;
    for ([[maybe_unused]] auto row : tg::range(f)) {
      for ([[maybe_unused]] auto column : tg::range(3)) z.store(j++ / 20);
    }
  };
  const auto if_it_runs = [](Piece z, Flag f) {
    float s = 1;
    for (auto i : tg::range(f)) z.store(tg::cast<float>(i)), s = 2;
    z.store(s);
  };
  const auto in_a_while_loop = [](Piece z, Flag f) {
    int n = 0;
    tg::while_loop([&] { return f < 4; }, [&] { f += 1, ++n; });
    z.store(n);
  };
  const auto in_a_reduction = [](Piece z, Flag) {
    int n = 0;
    z.store(tg::reduce(tg::iota<float>(4), 0, 0, [&](auto a, auto b) { return a + b + n++; }));
  };
  for (const Flagged body : {+counts, +slowly, +slowly_in_a_nest, +if_it_runs, +in_a_while_loop, +in_a_reduction})
    EXPECT_THAT(refusal_of(device(), body), testing::HasSubstr("must not change a host variable inside tg::range"));
}

TEST_P(HostState, HostVariablesThatChangeNoMeaningAreAccepted) {
  const tg::Kernel kernel{"kernel", [](Piece z, Flag f) {
                            float scale = 0;
                            tg::Scalar<float> sum = 0;
                            for ([[maybe_unused]] auto i : tg::range(3)) {
                              scale = 2;  // the loop is known to run
                              for (int own = 0; own < 3; ++own) sum += own;
                            }
                            float shift = 0;
                            const auto then = [&] { shift = 1, sum += 100; };
                            tg::when(f > 0, then, [&] { shift = 1; });
                            z.store(sum * scale + shift);
                          }};
  const Array<float> z(device(), {1});
  run(kernel(z.partition({1}), 0));
  EXPECT_EQ(z.values(), Numbers{19});
}

float gain = 0;

TEST_P(HostState, AGlobalUsedAsANumberIsComparedAtEveryLaunch) {
  const tg::Kernel kernel{"kernel", [](Piece z) { z.store(gain); }};
  const Array<float> z(device(), {1});
  gain = 2;
  for (int launch = 0; launch < (GetParam() == "cpu" ? 5000 : 2); ++launch) kernel(z.partition({1})).sync();
  gain = 3;
  EXPECT_ERROR(kernel(z.partition({1})).sync(), "must not read a global that changes");
  gain = 2;
  kernel(z.partition({1})).sync();
  EXPECT_EQ(z.values(), Numbers{2});
}

TEST_P(HostState, AGlobalThatOnlySteersTheHostIsFoundByTracingAgain) {
  const tg::Kernel kernel{"kernel", [](Piece z) { z.store(gain > 2 ? 1 : 0); }};
  const Array<float> z(device(), {1});
  gain = 2;
  kernel(z.partition({1})).sync();
  gain = 3;
  EXPECT_ERROR(kernel(z.partition({1})).sync(), "must not read a global that changes");

  gain = 2;
  for (int launch = 0; launch < (GetParam() == "cpu" ? 5000 : 2); ++launch) kernel(z.partition({1})).sync();
  gain = 3;
  const auto launch_for_a_while = [&] {
    for (int launch = 0; launch < 3000; ++launch, std::this_thread::sleep_for(std::chrono::milliseconds(10)))
      kernel(z.partition({1})).sync();
  };
  EXPECT_ERROR(launch_for_a_while(), "must not read a global that changes");
}

}  // namespace
}  // namespace tests
