#include "bench/suites/launch_suite.hpp"

#include <chrono>
#include <cmath>
#include <tegula/kernels/matvec.hpp>

#include "backends/driver/arguments.hpp"
#include "bench/harness/cases.hpp"
#include "support/text.hpp"

namespace bench {
namespace {

using namespace tg::detail;

const tg::Kernel tiny_add{"tiny_add", [](tg::Out<int, 1> z, tg::In<int, 1> x, tg::In<int, 1> y) {
                            z.store(x.load_like(z) + y.load_like(z));
                          }};
constexpr i64 tiny_size = 128;

/// It holds four whole rows in registers, so its early loads are all its loads.
const tg::Kernel whole_rows{
    "whole_rows", [](tg::Out<float, 1> y, tg::In<tg::bf16, 2> weights, tg::In<float, 1> x, tg::Const<int> width) {
      auto rows = tg::cast<float>(weights.tiled({y.tile_extent(0), width}).load(y.index(0), 0));
      y.store(tg::sum(rows * x.tiled({width}).load(0), 1));
    }};

/// Times on the host's clock, in ABBA order, after one warm-up run each. Each run must end with the GPU idle.
Timings compare_on_host(const Work& ours, const Work& theirs, int pairs) {
  ours();
  theirs();
  Timings timings;
  for (int run = 0; run < 2 * pairs; ++run) {
    const bool is_ours = (run + 1) / 2 % 2 == 0;
    const auto start = std::chrono::steady_clock::now();
    (is_ours ? ours : theirs)();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    (is_ours ? timings.ours : timings.theirs).push_back(taken.count());
  }
  return timings;
}

/// A launch's own code, with its arguments packed once, as a user of the driver would have them.
class RawLaunch {
 public:
  RawLaunch(const Gpu& gpu, tg::Launch launch, bool is_chained)
      : backend_(cuda::cuda_backend_of(gpu.device(), "the launch suite")),
        launch_(std::move(launch)),
        bound_(launch_),
        kernel_(backend_.loader().load(bound_.in_full(), 0)),
        arguments_(backend_.gpu().driver, bound_, kernel_, nullptr),
        config_{{},        {static_cast<unsigned>(kernel_.generated.threads)},
                0,         static_cast<cuda::StreamHandle>(gpu.stream()),
                &chained_, is_chained ? 1U : 0U} {}

  void operator()() {
    const cuda::Driver& driver = backend_.gpu().driver;
    if (const cuda::Result result = driver.launch(&config_, kernel_.entry, arguments_.pointers(), nullptr))
      driver.check(result, "launch");
  }

 private:
  cuda::CudaBackend& backend_;
  tg::Launch launch_;
  BoundLaunch bound_;
  const cuda::LoadedKernel& kernel_;
  cuda::KernelArguments arguments_;
  cuda::LaunchAttribute chained_{cuda::launch_attribute_programmatic, {1}};
  cuda::LaunchConfig config_;
};

class LaunchCases {
 public:
  explicit LaunchCases(const Gpu& gpu) : gpu_(gpu), stream_(static_cast<cuda::StreamHandle>(gpu.stream())) {}

  Row back_to_back(bool is_built_once) {
    constexpr int count = 5000;
    const tg::Launch built = add(a_, b_);
    RawLaunch raw(gpu_, built, can_chain());
    const auto ours = [&] {
      for (int index = 0; index < count; ++index) is_built_once ? built.submit() : add(a_, b_).submit();
      gpu_.device().synchronize();
    };
    const auto theirs = [&] {
      for (int index = 0; index < count; ++index) raw();
      wait();
    };
    return time(is_built_once ? "back to back, one Launch" : "back to back, a new Launch each", "raw launch", count,
                ours, theirs, 1);
  }

  Row launch_and_wait(bool by_coroutine) {
    constexpr int count = 1000;
    RawLaunch raw(gpu_, add(a_, b_), can_chain());
    const auto ours = [&] {
      if (by_coroutine) return await_each(count).get();
      for (int index = 0; index < count; ++index) add(a_, b_).sync();
    };
    const auto theirs = [&] {
      for (int index = 0; index < count; ++index) {
        raw();
        wait();
      }
    };
    return time(by_coroutine ? "launch and co_await" : "launch and sync()", "launch + sync", count, ours, theirs, 1);
  }

  Row replay() {
    constexpr int count = 1000;
    std::vector<tg::Operation<>> steps;
    for (int index = 0; index < count; ++index) steps.emplace_back(index % 2 == 0 ? add(b_, a_) : add(a_, b_));
    const tg::Operation<> replay = tg::sequence(steps).capture().replay();

    RawLaunch there(gpu_, add(b_, a_), false);
    RawLaunch back(gpu_, add(a_, b_), false);
    cuda::GraphHandle graph = nullptr;
    cuda::GraphExec exec = nullptr;
    check(driver_.capture_begin(stream_, cuda::capture_relaxed));
    for (int index = 0; index < count; ++index) (index % 2 == 0 ? there : back)();
    check(driver_.capture_end(stream_, &graph));
    check(driver_.graph_instantiate(&exec, graph, 0));
    const auto theirs = [&] {
      check(driver_.graph_launch(exec, stream_));
      wait();
    };
    Row row = time(
        "replay of 1000 dependent kernels", "captured graph", count, [&] { replay.sync(); }, theirs, count);
    check(driver_.graph_exec_destroy(exec));
    check(driver_.graph_destroy(graph));
    return row;
  }

 private:
  /// The peer launches as Tegula does, which is the faster way.
  bool can_chain() const { return gpu_.target().sm >= 90; }
  void check(cuda::Result result) const { driver_.check(result, "run the peer"); }
  void wait() const { check(driver_.stream_synchronize(stream_)); }
  tg::Launch add(tg::Tensor<int>& to, const tg::Tensor<int>& from) const {
    return tiny_add(to.partition({tiny_size}), from, ones_);
  }

  tg::Future<> await_each(int count) {
    for (int index = 0; index < count; ++index) co_await add(a_, b_);
  }

  /// Starting from zeros, one run of either side must leave `expected` in `a_`.
  Row time(const std::string& name, const std::string& peer, int count, const Work& ours, const Work& theirs,
           int expected) {
    for (const Work* side : {&ours, &theirs}) {
      tg::when_all(tg::ops::fill(a_, 0), tg::ops::fill(b_, 0)).sync();
      (*side)();
      if (a_.to_vector() != std::vector<int>(tiny_size, expected)) fail("{}: the result is wrong", name);
    }
    return row_of(name, peer, "1000/s", compare_on_host(ours, theirs, 60), count / 1e3, count / 1e3);
  }

  const Gpu& gpu_;
  const cuda::Driver& driver_ = *cuda::Driver::find();
  cuda::StreamHandle stream_;
  tg::Tensor<int> a_ = tg::Tensor<int>::zeros(gpu_.device(), {tiny_size});
  tg::Tensor<int> b_ = tg::Tensor<int>::zeros(gpu_.device(), {tiny_size});
  tg::Tensor<int> ones_ = tg::ops::ones<int>(gpu_.device(), {tiny_size}).sync();
};

}  // namespace

void launch_suite(const Gpu& gpu, const std::function<void(Row)>& add) {
  gpu.share_stream(false);
  LaunchCases cases(gpu);
  add(cases.back_to_back(true));
  add(cases.back_to_back(false));
  add(cases.launch_and_wait(false));
  add(cases.launch_and_wait(true));
  add(cases.replay());
  gpu.share_stream(true);
}

Row time_dependent_launch(const Gpu& gpu, int width, bool is_librarys) {
  constexpr int layers = 64;
  const tg::Device device = gpu.device();
  const auto weights = tg::ops::normal<tg::bf16>(device, {layers * width, width}, 1, 0, 1 / std::sqrt(width)).sync();
  std::array vectors{tg::Tensor<float>::zeros(device, {width}), tg::Tensor<float>::zeros(device, {width})};
  std::vector<tg::Operation<>> steps{tg::ops::fill(vectors[0], 1)};
  for (int layer = 0; layer < layers; ++layer) {
    auto& y = vectors[1 - layer % 2];
    const auto& x = vectors[layer % 2];
    const auto matrix = weights.slice(0, layer * width, (layer + 1) * width);
    steps.push_back(is_librarys ? tg::kernels::matvec(y, matrix, x)
                                : tg::Operation<>(whole_rows(y.partition({4}), matrix, x, width)));
  }
  const tg::Operation<> plain = tg::sequence(steps).capture().replay();
  device.set_dependent_launch(true);
  const tg::Operation<> chained = tg::sequence(steps).capture().replay();
  device.set_dependent_launch(false);
  const auto result_of_run = [&](const tg::Operation<>& run) {
    for (auto& vector : vectors) tg::ops::fill(vector, NAN).sync();  // or the last run's result would pass
    return run.then(tg::ops::to_vector(vectors[0])).sync();
  };
  const std::vector<float> expected = result_of_run(plain);
  if (expected.front() == expected.back()) fail("the layers left their vector constant");
  if (result_of_run(chained) != expected) fail("dependent launch changed a result");
  const double gigabytes = static_cast<double>(weights.size()) * 2e-9;
  return row_of(text("{} x {} bf16 {}x{}", layers, is_librarys ? "matvec" : "whole rows", width, width), "not chained",
                "GB/s", gpu.compare(gpu.work(chained), gpu.work(plain), 30), gigabytes, gigabytes);
}

}  // namespace bench
