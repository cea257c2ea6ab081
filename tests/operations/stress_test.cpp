// Many threads, and many launches.
#include <malloc.h>

#include <mutex>
#include <random>

#include "operations/fixture.hpp"

namespace tests {
namespace {

constexpr int tensor_count = 6;
constexpr int tensor_size = 32;
constexpr int part_size = 8;

struct Part {
  int tensor;
  int begin;
};

struct Action {
  enum Kind : std::uint8_t { blend, fill, copy, through_host, through_temporary, kinds } kind;
  Part to;
  Part from;
  u32 number;
};

Action random_action(std::mt19937& random) {
  const auto below = [&](int count) { return static_cast<int>(random() % count); };
  const int to = below(tensor_count);
  const auto kind = below(2) == 0 ? Action::blend : static_cast<Action::Kind>(below(Action::kinds));
  // Steps of 4 elements keep to one compiled kernel, and still make parts overlap by halves.
  const auto begin = [&] { return 4 * below((tensor_size - part_size) / 4 + 1); };
  return {
      kind, {to, begin()}, {(to + 1 + below(tensor_count - 1)) % tensor_count, begin()}, static_cast<u32>(random())};
}

void apply(const Action& action, std::vector<Words>& model) {
  for (int index = 0; index < part_size; ++index) {
    u32& z = model[action.to.tensor][action.to.begin + index];
    const u32 x = model[action.from.tensor][action.from.begin + index];
    const std::array results{3 * z + x + action.number, action.number, x, x ^ action.number,
                             3 * z + x + 2 * action.number};
    z = results.at(action.kind);
  }
}

class World {
 public:
  explicit World(tg::Device device) : device_(device), model_(tensor_count, Words(tensor_size)) {
    for (int index = 0; index < tensor_count; ++index) tensors_.push_back(WordTensor::zeros(device, {tensor_size}));
    for (int index = 0; index < 3; ++index) streams_.emplace_back(device);
  }

  void act(std::mt19937& random, std::vector<tg::Future<>>& futures) {
    std::vector<Action> actions(1 + random() % 3);
    for (Action& action : actions) action = random_action(random);
    const bool is_graph = random() % 6 == 0;
    std::vector<tg::Operation<>> steps;
    for (Action& action : actions) {
      if (is_graph && action.kind == Action::through_host) action.kind = Action::blend;
      steps.push_back(operation_of(action));
    }
    tg::Operation<> work = random() % 2 == 0 ? tg::sequence(steps) : tg::when_all(steps);
    if (is_graph) {
      const tg::Operation<> replay = work.capture().replay();
      work = replay.then(replay);
    }
    if (random() % 2 == 0) work = work.on(streams_[random() % streams_.size()]);
    const int read = random() % 8 == 0 ? actions[0].to.tensor : -1;

    // Threads that share no tensor submit concurrently. Threads that share one submit in the model's order.
    std::array<std::unique_lock<std::mutex>, tensor_count> locks;
    for (int tensor = 0; tensor < tensor_count; ++tensor) {
      const auto uses = [&](const Action& action) {
        return action.to.tensor == tensor || action.from.tensor == tensor;
      };
      if (std::any_of(actions.begin(), actions.end(), uses)) locks[tensor] = std::unique_lock(mutexes_[tensor]);
    }
    for (int time = 0; time < (is_graph ? 2 : 1); ++time) {
      for (const Action& action : actions) apply(action, model_);
    }
    tg::Future<> future = work.submit();
    if (random() % 2 == 0) futures.push_back(std::move(future));
    if (read < 0) return;
    futures.push_back(tg::ops::to_vector(tensors_[read])
                          .map([expected = model_[read]](const Words& seen) { EXPECT_EQ(seen, expected); })
                          .submit());
  }

  void expect_model() const {
    for (int index = 0; index < tensor_count; ++index) EXPECT_EQ(tensors_[index].to_vector(), model_[index]);
  }

 private:
  WordView view_of(Part part) { return tensors_[part.tensor].slice(0, part.begin, part.begin + part_size); }

  tg::Operation<> operation_of(const Action& action) {
    WordView z = view_of(action.to);
    const WordView x = view_of(action.from);
    const u32 number = action.number;
    if (action.kind == Action::blend) return blend(z, x, number);
    if (action.kind == Action::fill) return tg::ops::fill(z, number);
    if (action.kind == Action::copy) return tg::ops::copy(z, x);
    if (action.kind == Action::through_temporary) {
      return tg::ops::zeros<u32>(device_, {part_size}).then([=](WordTensor t) {
        return blend(t, x, number).then(blend(z, t, number));
      });
    }
    WordTensor host = WordTensor::pinned(device_, {part_size});
    const auto flip = [number](std::span<u32> values) {
      for (u32& value : values) value ^= number;
    };
    return tg::ops::copy(host, x).then(tg::ops::on_host(host, flip)).then(tg::ops::copy(z, host));
  }

  tg::Device device_;
  std::vector<WordTensor> tensors_;
  std::vector<tg::Stream> streams_;
  std::array<std::mutex, tensor_count> mutexes_;
  std::vector<Words> model_;
};

SUITE_ON_EVERY_DEVICE(Stress);

DEVICE_TEST(Stress, EightThreadsGetTheResultsOfASerialReplay) {
  World world(device());
  std::vector<std::jthread> threads;
  for (unsigned seed = 0; seed < 8; ++seed) {
    threads.emplace_back([&world, seed] {
      std::mt19937 random(seed);
      std::vector<tg::Future<>> futures;
      for (int step = 0; step < (GetParam() == "cuda" ? 2000 : 250); ++step) {
        world.act(random, futures);
        if (futures.size() < 6) continue;
        for (tg::Future<>& future : futures) {
          if (random() % 2 == 0) future.get();
        }
        futures.clear();
      }
    });
  }
  threads.clear();
  device().synchronize();
  world.expect_model();
}

DEVICE_TEST(Stress, ManyWaitersBehindOneSlowStepTakeAFixedNumberOfThreads) {
  // Each kind blocks its thread: when the stream is too far ahead, on a graph's lock meanwhile, or for its own result.
  enum class Kind : std::uint8_t { launch, replay, sync };
  constexpr int count = 1500;  // more than a stream may be ahead
  WordTensor z = filled(0);
  WordTensor flag = filled(0);
  const WordTensor x = filled(0);
  const tg::Graph<> graph = blend(z, x, 1).capture();
  const int most = thread_count() + 2 * std::max(2, static_cast<int>(std::thread::hardware_concurrency())) + 24;
  u32 expected = 0;
  for (const Kind kind : {Kind::launch, Kind::replay, Kind::sync}) {
    const Gate first(device());
    const Gate second(device());
    const tg::Operation<> slow = first.before({tg::unsafe::writes(flag)}).finished().share();
    second.before({tg::unsafe::writes(z)}).submit();
    std::atomic<int> begun = 0;
    const tg::Operation<> work = slow.then([&]() -> tg::Operation<> {
      ++begun;
      if (kind == Kind::sync) blend(z, x, 1).sync();
      return kind == Kind::launch ? blend(z, x, 1) : kind == Kind::replay ? graph.replay() : tg::Operation<>();
    });
    std::vector<tg::Future<>> futures;
    for (int index = 0; index < count; ++index, expected = 3 * expected + 1) futures.push_back(work.submit());
    first.open();
    // A pool with no bound gets another thread for each millisecond that the second gate stays shut.
    for (int seen = -1; begun == 0 || (begun != seen && thread_count() <= most);) {
      seen = begun;
      std::this_thread::sleep_for(std::chrono::milliseconds(30));
    }
    second.open();
    for (tg::Future<>& future : futures) future.get();
    EXPECT_LE(thread_count(), most);
    EXPECT_EQ(z.to_vector(), Words(4, expected));
  }
}

DEVICE_TEST(Stress, ContinuationsGetMoreThreadsOnlyIfTheyWaitForOneAnother) {
  const int spare = std::max(2, static_cast<int>(std::thread::hardware_concurrency())) + 12;
  const auto run_crowd = [](int count, const std::function<void()>& body) {
    WordTensor flag = filled(0);
    const Gate gate(device());
    const tg::Operation<> work = gate.before({tg::unsafe::writes(flag)}).finished().share().map(body);
    std::vector<tg::Future<>> futures;
    for (int index = 0; index < count; ++index) futures.push_back(work.submit());
    gate.open();
    for (tg::Future<>& future : futures) future.get();
  };
  run_crowd(1, [] {});  // a driver starts threads of its own
  const int before = thread_count();
  run_crowd(4 * spare, [] { std::this_thread::sleep_for(std::chrono::milliseconds(50)); });
  EXPECT_LE(thread_count(), before + spare + 4);

  std::atomic<int> begun = 0;
  run_crowd(2 * spare, [&] {
    ++begun;
    EXPECT_TRUE(eventually([&] { return begun == 2 * spare; }));
  });
}

std::size_t heap_in_use() { return mallinfo2().uordblks + mallinfo2().hblkhd; }

DEVICE_TEST(Stress, AMillionLaunchesLeaveMemoryFlat) {
  if (heap_in_use() == 0 && is_fake()) return;  // its parent takes a skip for a failure
  if (heap_in_use() == 0) GTEST_SKIP() << "a sanitizer has the heap";
  const int launches = device().is_gpu() ? 1'000'000 : 50'000;
  WordTensor z = filled(0);
  const WordTensor x = filled(0);
  const auto launch = [&](int count) {
    for (int index = 0; index < count; index += 4) {
      // Some can fail, some keep their futures, and some use a temporary.
      const tg::Future<> kept = pick(z, x, x).submit();
      blend(z, x, 1).submit();
      if (index % 64 != 0) {
        blend(z, x, 0).submit();
        blend(z, x, 0).submit();
      } else {
        tg::ops::zeros<u32>(device(), {4})
            .then([&](WordTensor t) { return blend(z, t, 0).then(blend(z, t, 0)); })
            .submit();
      }
    }
    device().synchronize();
    const tg::MemoryStats stats = device().memory_stats();
    return std::pair(heap_in_use(), stats.in_use + stats.cached);
  };
  const auto [host_before, device_before] = launch(launches / 10);
  const auto [host_after, device_after] = launch(launches);
  // Threads, queues and their backlogs reach their peak sizes at times that depend on the load.
  EXPECT_LE(host_after, host_before + 2 * 1024 * 1024);
  EXPECT_LE(device_after, device_before + 16 * 1024);
  EXPECT_EQ(z.to_vector(), Words(4, 9));
}

}  // namespace
}  // namespace tests
