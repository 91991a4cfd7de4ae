#include "tests/collectives/ranks.hpp"

#include <deque>
#include <fstream>
#include <numeric>
#include <thread>

#include "runtime/base/settings.hpp"
#include "runtime/base/stopwatch.hpp"
#include "tests/support/with_driver.hpp"
#include "tools/common/rank_threads.hpp"

namespace kiln::test {
namespace {

// An all-gather through files, for processes.
class Pinboard {
 public:
  Pinboard(fs::path folder, int rank, int world) : folder_(std::move(folder)), rank_(rank), world_(world) {}
  Pinboard(const Pinboard&) = delete;
  Pinboard& operator=(const Pinboard&) = delete;
  ~Pinboard() { std::ofstream(farewell_) << '\n'; }

  void all_gather(const void* mine, void* all, std::size_t bytes) {
    const std::string round = std::to_string(rounds_++);
    std::ofstream(note("draft", rank_)) << std::string_view(static_cast<const char*>(mine), bytes);
    fs::rename(note("draft", rank_), note(round, rank_));
    for (int rank = 0; rank < world_; ++rank) {
      const core::Stopwatch stopwatch;
      for (bool is_gone = false; !fs::exists(note(round, rank)); is_gone = fs::exists(note("gone", rank))) {
        if (is_gone || stopwatch.seconds() > 300) throw std::runtime_error("another rank has failed");
        std::this_thread::sleep_for(std::chrono::microseconds(300));
      }
      contents_of(note(round, rank)).copy(static_cast<char*>(all) + (rank * bytes), bytes);
    }
  }

 private:
  fs::path note(const std::string& kind, int rank) const {
    return folder_ / fmt::format("{}-{}", kind, rank);
  }

  fs::path folder_;
  int rank_;
  int world_;
  fs::path farewell_ = note("gone", rank_);
  int rounds_ = 0;
};

std::int64_t count_of(const Dims& shape) {
  return std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

Device device_of(const World& world, int rank) {
  if (world.device.starts_with("cpu")) return Device::find(world.device);
  try {
    Device::find(fmt::format("{}:{}", world.device, world.size - 1));
    return Device::find(fmt::format("{}:{}", world.device, rank));
  } catch (const Error&) {
    return Device::find(world.device);
  }
}

// A stream gets its hardware queue with its first work, and two that start at once may get the same one.
void claim_queues_in_turn(const Rank& rank) {
  const Array x = rank.input(f32, {1}, {1, 1}), weight = rank.input(f32, {1});
  for (int turn = 0; turn < rank.world; ++turn) {
    if (turn == rank.index) rank.runtime.op("rmsnorm")({x, weight, x}, rank.stream);
    rank.meet();
  }
}

}  // namespace

void PrintTo(const World& world, std::ostream* out) {
  *out << (world.device == "cpu:wave64" ? "cpu_wave64" : world.device) << '_' << world.size
       << (world.has_processes ? "_processes" : "_streams");
}

std::vector<World> worlds_of_several() {
  return {{"cpu", 2, true},   {"cpu", 4, true},   {"cpu", 8, true},   {"cpu:wave64", 3, false},
          {"cuda", 2, false}, {"cuda", 4, false}, {"cuda", 8, false}, {"cuda", 2, true},
          {"hip", 2, false},  {"hip", 2, true}};
}

std::vector<World> every_world() {
  std::vector<World> worlds = worlds_of_several();
  for (const char* device : {"cpu", "cuda", "hip"}) worlds.push_back({device, 1, false});
  return worlds;
}

Array::Array(Matrix memory, const Dims& shape)
    : Tensor(memory.data(), memory.device(), memory.dtype(), shape), memory_(std::move(memory)) {}

CommunicatorOptions Rank::small_heap() const {
  return {.heap_bytes = 16384 + (static_cast<std::size_t>(world + 1) * 2 * 4096), .timeout_seconds = 20};
}

Communicator Rank::connect(const CommunicatorOptions& options) const {
  return {runtime, device, ranks, options};
}

void Rank::meet() const {
  std::string all(world, ' ');
  ranks.all_gather("x", all.data(), 1);
}

void Rank::finish(Communicator& comm, const std::function<void()>& calls) const {
  meet();
  std::exception_ptr thrown;
  try {
    calls();
    comm.synchronize(stream);
  } catch (const Error&) {
    thrown = std::current_exception();
  }
  meet();
  if (thrown) std::rethrow_exception(thrown);
}

std::vector<kiln_path> Rank::paths_of(const Communicator& comm) {
  std::vector<kiln_path> paths{KILN_PATH_ONE_SHOT, KILN_PATH_TWO_SHOT};
  if (comm.info().why_no_nccl == nullptr) paths.push_back(KILN_PATH_NCCL);
  return paths;
}

Numbers Rank::numbers_of(int rank, DType dtype, std::int64_t count, int draw) {
  std::mt19937_64 random((100 * draw) + rank);
  return rounded_to(dtype, normal_numbers(random, count));
}

Numbers Rank::sums(DType dtype, std::int64_t count, int draw) const {
  Numbers in_order(count), exact(count);
  for (int rank = 0; rank < world; ++rank) {
    const Numbers terms = numbers_of(rank, dtype, count, draw);
    for (std::int64_t i = 0; i < count; ++i) {
      in_order[i] = static_cast<float>(in_order[i] + terms[i]);
      exact[i] += terms[i];
    }
  }
  EXPECT_TRUE(are_near(in_order, exact, 0, 1e-5));
  return rounded_to(dtype, in_order);
}

Array Rank::input(DType dtype, const Numbers& values, const Dims& shape, int skew) const {
  return {Matrix(device, dtype, {values}, {.after_row = 32, .before_first = 32 + skew}),
          shape.size() > 0 ? shape : Dims{std::ssize(values)}};
}

Array Rank::output(DType dtype, const Dims& shape, int skew) const {
  return {Matrix(device, dtype, 1, count_of(shape), {.after_row = 32, .before_first = 32 + skew}), shape};
}

::testing::AssertionResult are_sums(const Numbers& got, const Numbers& wanted, kiln_path path) {
  return are_near(got, wanted, 0, path == KILN_PATH_NCCL ? 0.2 : 0);
}

void OnRanks::SetUp() {
  // Streams that share one of a GPU's queues would wait for each other.
  ::setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  ::setenv("GPU_MAX_HW_QUEUES", "16", 0);
  ::setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  try {
    KILN_NEEDS_COMPILER_FOR(Device::find(GetParam().device).info().target);
  } catch (const Error& error) {
    if (error.status() != KILN_UNAVAILABLE) throw;
    GTEST_SKIP() << error.what();
  }
}

void OnRanks::be_rank(const Ranks& ranks, const std::function<void(const Rank&)>& body) const {
  Rank rank{ranks.rank, ranks.world_size, device_of(GetParam(), ranks.rank), nullptr, runtime, ranks};
  if (is_cpu()) return body(rank);
  with_driver(rank.device, [&](const auto&, Stream stream) {
    rank.stream = stream;
    if (!GetParam().has_processes) claim_queues_in_turn(rank);
    body(rank);
  });
}

void OnRanks::start_processes() const {
  const TempDir folder;
  const ::testing::TestInfo& test = *::testing::UnitTest::GetInstance()->current_test_info();
  std::deque<core::Process> processes;
  for (int rank = 0; rank < GetParam().size; ++rank) {
    processes.emplace_back(
        std::vector<std::string>{fs::read_symlink("/proc/self/exe"),
                                 fmt::format("--gtest_filter={}.{}", test.test_suite_name(), test.name())},
        Environment{{"KILN_TEST_RANK", std::to_string(rank)}, {"KILN_TEST_PINBOARD", folder.path()}});
  }
  for (core::Process& process : processes) {
    const Outcome outcome = process.wait();
    EXPECT_EQ(outcome.status, 0) << outcome.out << outcome.err;
    EXPECT_THAT(outcome.out, HasSubstr("is a rank"));
  }
}

void OnRanks::on_each_rank(const std::function<void(const Rank&)>& body) {
  const int world = GetParam().size;
  if (!GetParam().has_processes) {
    core::RankThreads threads(world);
    threads.run([&](int rank) {
      be_rank({rank, world, std::bind_front(&core::RankThreads::all_gather, &threads, rank)}, body);
    });
  } else if (const std::string number = core::environment("KILN_TEST_RANK"); number.empty()) {
    start_processes();
  } else {
    std::cout << "This process is a rank" << std::endl;  // NOLINT(performance-avoid-endl): it may die
    Pinboard pinboard(core::environment("KILN_TEST_PINBOARD"), std::stoi(number), world);
    be_rank({std::stoi(number), world, std::bind_front(&Pinboard::all_gather, &pinboard)}, body);
  }
}

}  // namespace kiln::test
