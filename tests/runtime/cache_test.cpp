// Traces and compiled code are each made once: in memory, and on disk between processes.
#include <atomic>
#include <latch>
#include <list>
#include <set>
#include <thread>

#include "backends/cuda/compile.hpp"
#include "fakes/surroundings.hpp"
#include "runtime/launch/launch.hpp"
#include "support/disk_cache.hpp"
#include "support/hash.hpp"
#include "support/once_map.hpp"

namespace tests {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::UnorderedElementsAre;
using tg::detail::digest;
using tg::detail::DiskCache;
using tg::detail::cuda::compilation_count;

constexpr int thread_count = 8;

void on_many_threads(const std::function<void(int)>& work) {
  std::latch start(thread_count);
  std::list<std::jthread> threads;
  for (int thread = 0; thread < thread_count; ++thread) {
    threads.emplace_back([&, thread] {
      start.arrive_and_wait();
      work(thread);
    });
  }
}

TEST(OnceMap, MakesEachValueOnceUnderContention) {
  tg::detail::OnceMap<int> map;
  std::atomic<int> made = 0;
  std::array<const int*, thread_count> seen{};
  on_many_threads([&](int thread) {
    seen.at(thread) = &map.get(std::to_string(thread % 2), [&] {
      ++made;
      std::this_thread::sleep_for(20ms);
      return thread % 2;
    });
  });
  EXPECT_EQ(made, 2);
  for (int thread = 0; thread < thread_count; ++thread) {
    EXPECT_EQ(seen.at(thread), seen.at(thread % 2));
    EXPECT_EQ(*seen.at(thread), thread % 2);
  }
}

TEST(OnceMap, AnExceptionWakesEveryWaiterAndALaterCallTriesAgain) {
  tg::detail::OnceMap<int> map;
  const auto fail = []() -> int {
    std::this_thread::sleep_for(20ms);
    throw tg::Error("no luck");
  };
  on_many_threads([&](int) { EXPECT_THROW(map.get("key", fail), tg::Error); });
  EXPECT_EQ(map.get("key", [] { return 5; }), 5);
  EXPECT_EQ(map.get("key", fail), 5);
}

TEST(OnceMap, MakingOneValueDoesNotBlockAnother) {
  tg::detail::OnceMap<int> map;
  EXPECT_EQ(map.get("outer", [&] { return map.get("inner", [] { return 1; }) + 1; }), 2);
}

class DiskCacheFolder : public testing::Test {
 protected:
  static std::string name_of(const std::string& key) { return key + ".kernel"; }
  fs::path file_of(const std::string& key) const { return folder_ / name_of(key); }
  static void age(const fs::path& file, std::chrono::hours hours) {
    fs::last_write_time(file, fs::file_time_type::clock::now() - hours);
  }

  ScratchFolder scratch_;
  fs::path folder_ = scratch_.path() / "new" / "cache";
  DiskCache cache_{folder_, 3500};
  std::string a_ = digest("a"), b_ = digest("b"), c_ = digest("c"), d_ = digest("d");
  std::string kilobyte_ = std::string(1000, 'x');  // three such entries fit, and four do not
};

TEST_F(DiskCacheFolder, AnyBytesComeBackFromAPrivateFolder) {
  EXPECT_FALSE(cache_.find(a_));
  for (const std::string& payload : {std::string("\n\0\xff\n", 4), std::string(), kilobyte_}) {
    cache_.store(a_, payload);
    EXPECT_EQ(cache_.find(a_), payload);
  }
  EXPECT_THAT(names_in(folder_), ElementsAre(name_of(a_)));
  EXPECT_EQ(fs::status(folder_).permissions() & fs::perms::all, fs::perms::owner_all);
}

TEST_F(DiskCacheFolder, AnEntryCutShortOrWithAnyByteFlippedIsAbsent) {
  cache_.store(a_, "some\ncode");
  const std::string whole = contents_of(file_of(a_));
  for (std::size_t at = 0; at < whole.size(); ++at) {
    std::string flipped = whole;
    flipped[at] ^= 1;
    for (const std::string& damaged : {whole.substr(0, at), flipped, whole + whole[at]}) {
      write_file(file_of(a_), damaged);
      EXPECT_FALSE(cache_.find(a_)) << damaged;
    }
  }
  cache_.store(a_, "mended");
  EXPECT_EQ(cache_.find(a_), "mended");
}

TEST_F(DiskCacheFolder, AnEntryOfAnotherKeyOrVersionIsAbsent) {
  cache_.store(a_, "code");
  fs::copy_file(file_of(a_), file_of(b_));
  EXPECT_FALSE(cache_.find(b_));
  const std::string rest = " " + b_ + " " + digest("code") + "\ncode";
  write_file(file_of(b_), "tegula-cache 2" + rest);
  EXPECT_FALSE(cache_.find(b_));
  write_file(file_of(b_), "tegula-cache 1" + rest);
  EXPECT_EQ(cache_.find(b_), "code");
}

TEST_F(DiskCacheFolder, TheEntryUsedLongestAgoGoesFirst) {
  for (const auto& [key, hours] : {std::pair{a_, 3h}, {b_, 2h}, {c_, 1h}}) {
    cache_.store(key, kilobyte_);
    age(file_of(key), hours);
  }
  EXPECT_TRUE(cache_.find(a_));
  cache_.store(d_, kilobyte_);
  EXPECT_THAT(names_in(folder_), UnorderedElementsAre(name_of(a_), name_of(c_), name_of(d_)));
}

TEST_F(DiskCacheFolder, TheEntryJustStoredOutlivesThoseDatedAhead) {
  for (const std::string& key : {a_, b_, c_}) {
    cache_.store(key, kilobyte_);
    age(file_of(key), -1h);
  }
  cache_.store(d_, kilobyte_);
  EXPECT_TRUE(cache_.find(d_));
  EXPECT_EQ(names_in(folder_).size(), 3U);
}

TEST_F(DiskCacheFolder, AnEntryAboveTheBoundEvictsNothing) {
  cache_.store(a_, "code");
  cache_.store(b_, std::string(3500, 'x'));
  EXPECT_THAT(names_in(folder_), ElementsAre(name_of(a_)));
}

TEST_F(DiskCacheFolder, AbandonedTemporaryFilesGoAndForeignFilesStay) {
  cache_.store(a_, "code");
  const std::vector<std::string> foreign{"notes.txt", "my.kernel", b_, name_of(b_) + "s", name_of(b_) + ".bak"};
  std::vector<std::string> names = foreign;
  names.push_back(name_of(c_) + ".Ab3xYz");
  for (const std::string& name : names) {
    write_file(folder_ / name, std::string(4000, 'x'));
    age(folder_ / name, 1h);
  }
  cache_.store(a_, "code");
  names.back() = name_of(a_);
  EXPECT_THAT(names_in(folder_), testing::UnorderedElementsAreArray(names));
}

// Permissions do not stop root, but a file in a folder's place, or a folder in a file's, stops anyone.
TEST_F(DiskCacheFolder, AnUnwritablePlaceOnlyCostsAMiss) {
  write_file(scratch_.path() / "file", "");
  for (const fs::path& place : {scratch_.path() / "file", scratch_.path() / "file" / "cache"}) {
    const DiskCache cache(place, 3500);
    cache.store(a_, "code");
    EXPECT_FALSE(cache.find(a_));
  }
  cache_.store(a_, "code");
  fs::create_directory(file_of(b_));
  cache_.store(b_, "code");
  EXPECT_FALSE(cache_.find(b_));
  EXPECT_THAT(names_in(folder_), UnorderedElementsAre(name_of(a_), name_of(b_)));
}

TEST_F(DiskCacheFolder, AWorldWritableFolderIsNeitherReadNorWritten) {
  cache_.store(a_, "code");
  fs::permissions(folder_, fs::perms::all);
  EXPECT_FALSE(cache_.find(a_));
  cache_.store(b_, "code");
  EXPECT_THAT(names_in(folder_), ElementsAre(name_of(a_)));
}

TEST_F(DiskCacheFolder, AFolderThatAnotherUserOrGroupCanFillIsNotRead) {
  cache_.store(a_, "code");
  fs::permissions(folder_, fs::perms::owner_all | fs::perms::group_all);
  EXPECT_TRUE(cache_.find(a_));
  if (chown(folder_.c_str(), geteuid(), getegid() + 1) != 0) GTEST_SKIP() << "only root can give a folder away";
  EXPECT_FALSE(cache_.find(a_));
  ASSERT_EQ(chown(folder_.c_str(), geteuid() + 1, getegid()), 0);
  EXPECT_FALSE(cache_.find(a_));
}

TEST_F(DiskCacheFolder, SixteenProcessesFillOneEmptyCache) {
  constexpr int entries = 20;
  const auto payload = [](int entry) { return std::string(20'000 + entry, static_cast<char>(entry)); };
  if (is_child()) {
    const DiskCache cache(child_role(), 1 << 20);
    for (int entry = 0; entry < entries; ++entry) {
      const std::string key = digest(payload(entry));
      cache.store(key, payload(entry));
      // Others are replacing it meanwhile, and a half-written entry would be a miss.
      for (int look = 0; look < 5; ++look) EXPECT_TRUE(cache.find(key) == payload(entry)) << entry;
    }
    return;
  }
  std::list<Child> children;
  while (children.size() < 16) children.emplace_back(Variables{}, folder_);
  for (const Child& child : children) child.expect_pass();
  EXPECT_EQ(std::ssize(names_in(folder_)), entries);
}

TEST_F(DiskCacheFolder, TheEnvironmentChoosesThePlace) {
  const ScopedVariable size("TEGULA_CACHE_MB", "1");
  const ScopedVariable no_folder("TEGULA_CACHE_DIR", "");
  const ScopedVariable no_caches("XDG_CACHE_HOME", "");
  const ScopedVariable no_home("HOME", "");
  EXPECT_FALSE(DiskCache::from_environment());
  std::list<ScopedVariable> settings;
  for (const auto& [name, below] :
       {std::pair{"HOME", ".cache/tegula"}, {"XDG_CACHE_HOME", "tegula"}, {"TEGULA_CACHE_DIR", "."}}) {
    settings.emplace_back(name, folder_ / name);
    const auto cache = DiskCache::from_environment();
    if (!cache) FAIL() << name;
    cache->store(a_, std::string(1'000'000, 'x'));
    cache->store(b_, std::string(1 << 20, 'x'));
    EXPECT_THAT(names_in(folder_ / name / below), ElementsAre(name_of(a_))) << name;
  }
  const ScopedVariable off("TEGULA_CACHE_MB", "0");
  EXPECT_FALSE(DiskCache::from_environment());
}

TEST_F(DiskCacheFolder, ABadSizeIsAnError) {
  for (const std::string size : {"lots", "-1", "1.5", "10MB", " 1", "1073741825", "99999999999999999999"}) {
    const ScopedVariable setting("TEGULA_CACHE_MB", size);
    EXPECT_ERROR(DiskCache::from_environment(), "TEGULA_CACHE_MB is \"" + size + "\", but must be a number");
  }
}

class Compiling : public WithFakes {};

const tg::Kernel counted{"counted", [](tg::Out<float, 1> z, tg::Const<int> value, tg::Scalar<int> extra) {
                           std::this_thread::sleep_for(20ms);
                           z.store(tg::cast<float>(extra + value));
                         }};

TEST_F(Compiling, ManyThreadsShareOneTraceAndOneCompile) {
  if (passed_to_child({{"TEGULA_CACHE_MB", "0"}})) return;
  std::mutex mutex;
  std::set<const void*> traces;
  const auto run = [&](const tg::Launch& launch) {
    launch.sync();
    const std::scoped_lock lock(mutex);
    traces.insert(tg::detail::prepare(launch).kernel);
  };
  on_many_threads([&](int thread) {
    // Neither the tensor's length nor a Scalar is part of the key.
    auto z = tg::Tensor<float>::zeros(tg::Device::cuda(), {128 * (thread + 1)});
    run(counted(z.partition({128}), 1, thread));
  });
  EXPECT_EQ(traces.size(), 1);
  EXPECT_EQ(compilation_count(), 1);
  EXPECT_THAT(names_in(std::getenv("TEGULA_CACHE_DIR")), IsEmpty());

  auto z = tg::Tensor<float>::zeros(tg::Device::cuda(), {128});
  run(counted(z.partition({128}), 2, 0));
  run(counted(z.partition({64}), 2, 0));
  run(counted(z.partition({128}), 1, 0));
  EXPECT_EQ(traces.size(), 3);
  EXPECT_EQ(compilation_count(), 3);
}

SUITE_ON_EVERY_BACKEND(Specialising);

TEST_P(Specialising, EachConstValueGetsItsOwnCode) {
  const tg::Kernel fill{"fill", [](tg::Out<float, 1> z, tg::Const<float> value) { z.store(value); }};
  auto z = tg::Tensor<float>::zeros(device(), {1});
  for (const float value : {1.0f, 2.0f, 0.0f, -0.0f, 1.0f}) {
    run(fill(z.partition({1}), value));
    EXPECT_EQ(std::bit_cast<std::uint32_t>(z.to_vector()[0]), std::bit_cast<std::uint32_t>(value));
  }
}

/// Stands for a function that the user edits between two runs, leaving the kernel's own text as it was.
tg::Tile<float, 1> helper(const tg::Tile<float, 1>& x) { return x * (child_role() == "edited" ? 3.0f : 2.0f); }

TEST_F(DiskCacheFolder, ANewProcessCompilesOnlyWhatIsNewOrDamaged) {
  if (!has_nvrtc()) GTEST_SKIP() << "no NVRTC";
  if (is_child()) {
    const tg::Kernel kernel{"kernel", [](tg::Out<float, 1> z) { z.store(helper(z.load())); }};
    const bool has_gpu = tg::Device::best().is_gpu();
    auto z = tg::Tensor<float>::from(has_gpu ? tg::Device::best() : tg::Device::check(), {1.0f}, {1});
    const tg::Launch launch = kernel(z.partition({1}));
    launch.sync();
    EXPECT_THAT(z.to_vector(), ElementsAre(child_role() == "edited" ? 3.0f : 2.0f));
    if (!has_gpu) {
      EXPECT_GT(launch.cuda_resources("sm_90").registers, 0);
    }
    EXPECT_EQ(compilation_count(), child_role() == "warm" ? 0 : 1);
    return;
  }
  const auto run_as = [&](const char* role) { Child({{"TEGULA_CACHE_DIR", folder_}}, role).expect_pass(); };
  run_as("cold");
  run_as("warm");
  ASSERT_EQ(names_in(folder_).size(), 1U);
  const fs::path entry = folder_ / names_in(folder_)[0];
  fs::resize_file(entry, fs::file_size(entry) - 1);
  run_as("damaged");
  run_as("edited");
  run_as("warm");
  EXPECT_EQ(names_in(folder_).size(), 2U);
}

}  // namespace
}  // namespace tests
