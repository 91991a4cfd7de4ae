#include "tools/common/time_collectives.hpp"

#include <cmath>
#include <random>

#include "runtime/base/host_floats.hpp"
#include "runtime/base/text.hpp"
#include "runtime/measure/averages.hpp"
#include "runtime/measure/timing.hpp"
#include "runtime/ops/collectives/calls.hpp"
#include "runtime/ops/collectives/operand.hpp"
#include "tools/common/rank_threads.hpp"

namespace kiln::core {
namespace {

using collectives::Communicator;
using collectives::Reshaped;

constexpr double kTimeout = 10;
constexpr std::int64_t kBytesInAReplay = std::int64_t{256} << 20, kMostLaunches = 32;

struct Route {
  std::string name;
  kiln_path path;
  bool is_apart = false;
};

struct Member {
  static int all_gather(void* context, const void* mine, void* all, std::size_t bytes) noexcept try {
    const Member& self = *static_cast<Member*>(context);
    self.threads.all_gather(self.rank, mine, all, bytes);
    return 0;
  } catch (const std::exception&) {
    return 1;
  }

  RankThreads& threads;
  int rank;
};

// One rank's part. Nothing is allocated, loaded or freed while another rank's kernels may be waiting for it.
class RankBench {
 public:
  RankBench(const CollectiveBench& bench, Runtime& runtime, Member member)
      : bench_(bench),
        member_(member),
        device_(*bench.devices[member.rank]),
        comm_(runtime, options()),
        x_(normal_numbers()),
        y_(normal_numbers()),
        residual_(is_fused() ? normal_numbers() : nullptr),
        weight_(is_fused() ? normal_numbers() : nullptr) {}

  CollectiveTimes run() {
    const kiln_comm_info info = comm_.describe();
    const auto text = [](const char* reason) { return reason != nullptr ? reason : ""; };
    const std::vector<Route> routes = routes_with(info);
    CollectiveTimes times{names_of(routes), {}, text(info.why_no_peer_memory), text(info.why_no_nccl)};
    for (const std::int64_t rows : bench_.row_counts)
      times.rows.push_back({bytes_of(rows), time(routes, rows)});
    comm_.close();
    return times;
  }

 private:
  bool is_fused() const { return bench_.module == "all_reduce_rmsnorm"; }
  std::int64_t bytes_of(std::int64_t rows) const { return bench_.dtype.bytes(rows * bench_.width); }

  kiln_comm_options options() {
    kiln_comm_options options{};
    options.device = device_.facts().id;
    options.rank = member_.rank, options.world_size = member_.threads.world;
    options.all_gather = Member::all_gather, options.context = &member_;
    options.timeout_seconds = kTimeout;
    return options;
  }

  DeviceMemory normal_numbers() {
    std::vector<double> values(std::size_t{1} << 16);
    std::ranges::generate(values, [&] { return std::normal_distribution()(random_); });
    const std::string block = encode_floats(values, bench_.dtype);
    const std::size_t bytes = bytes_of(std::ranges::max(bench_.row_counts));
    DeviceMemory memory = allocate_on(device_, bytes);
    for (std::size_t start = 0; start < bytes; start += block.size())
      device_.copy(memory.get() + start, block.data(), std::min(block.size(), bytes - start), nullptr);
    return memory;
  }

  std::vector<Route> routes_with(const kiln_comm_info& info) const {
    if (is_fused()) return {{"fused", KILN_PATH_AUTO}, {"apart", KILN_PATH_AUTO, true}};
    std::vector<Route> routes{{"peer", KILN_PATH_ONE_SHOT}};
    if (bench_.module == "all_reduce") {
      routes = {{"one_shot", KILN_PATH_ONE_SHOT},
                {"two_shot", KILN_PATH_TWO_SHOT},
                {"fp8", KILN_PATH_FP8},
                {"int6", KILN_PATH_INT6},
                {"int4", KILN_PATH_INT4}};
    }
    if (info.heap == nullptr) routes.clear();
    if (info.why_no_nccl == nullptr) routes.push_back({"nccl", KILN_PATH_NCCL});
    return routes;
  }

  Reshaped shaped(const DeviceMemory& memory, std::initializer_list<std::int64_t> shape) const {
    return {memory.get(), device_.facts().id, bench_.dtype.dlpack, shape};
  }

  // `use` gets rmsnorm's arguments.
  template <class Use>
  void with_norm_of(const DeviceMemory& input, std::int64_t rows, const Use& use) const {
    const std::initializer_list<std::int64_t> shape{rows, bench_.width};
    use(std::array<kiln_arg, 5>{shaped(input, shape), shaped(weight_, {bench_.width}), shaped(y_, shape),
                                kiln_arg{}, shaped(residual_, shape)});
  }

  void call(const Route& route, std::int64_t rows, Stream stream) {
    const kiln_comm_call how{sizeof(how), stream, route.path, 0};
    const std::int64_t count = rows * bench_.width, slice = count / comm_.world(),
                       whole = slice * comm_.world();
    if (bench_.module == "reduce_scatter")
      return reduce_scatter(comm_, &shaped(x_, {whole}).tensor(), &shaped(y_, {slice}).tensor(), how);
    if (bench_.module == "all_gather")
      return all_gather(comm_, &shaped(x_, {slice}).tensor(), &shaped(y_, {whole}).tensor(), how);
    if (is_fused() && !route.is_apart)
      return with_norm_of(x_, rows, [&](Operator::Args args) { all_reduce_rmsnorm(comm_, args, how); });
    all_reduce(comm_, &shaped(x_, {count}).tensor(), &shaped(y_, {count}).tensor(), how);
    if (route.is_apart)
      with_norm_of(y_, rows,
                   [&](Operator::Args args) { comm_.modules().rmsnorm.call(args, collectives::on(stream)); });
  }

  // NCCL connects at its first call, which a capture should not hold.
  void warm_up(const Route& route, std::int64_t rows) {
    if (is_fused())
      with_norm_of(y_, rows, [&](Operator::Args args) { comm_.modules().rmsnorm.prepare(args); });
    if (comm_.choose(bytes_of(rows), route.path, true) != KILN_PATH_NCCL) return;
    call(route, rows, nullptr);
    comm_.synchronize(nullptr);
  }

  // The routes take turns. A replay's time is its slowest rank's.
  std::vector<double> time(const std::vector<Route>& routes, std::int64_t rows) {
    RankThreads& threads = member_.threads;
    const std::int64_t launches =
        is_cpu(device_) ? 1 : std::clamp<std::int64_t>(kBytesInAReplay / bytes_of(rows), 2, kMostLaunches);
    for (const Route& route : routes) warm_up(route, rows);
    std::vector<std::unique_ptr<Recording>> recordings;
    for (const Route& route : routes) {
      threads.meet();
      recordings.push_back(device_.record([&](Stream stream) {
        for (std::int64_t i = 0; i < launches; ++i) call(route, rows, stream);
      }));
    }
    std::vector<std::vector<double>> replays(routes.size());
    for (std::size_t turn = 0; turn < routes.size() * (is_cpu(device_) ? 3 : 15); ++turn) {
      threads.meet();
      const double own = recordings[turn % routes.size()]->replay();
      std::vector<double> all(threads.world);
      threads.all_gather(member_.rank, &own, all.data(), sizeof(own));
      comm_.synchronize(nullptr);
      replays[turn % routes.size()].push_back(std::ranges::max(all) / static_cast<double>(launches));
    }
    std::vector<double> seconds(routes.size());
    std::ranges::transform(replays, seconds.begin(), median);
    return seconds;
  }

  const CollectiveBench& bench_;
  Member member_;
  Device& device_;
  Communicator comm_;
  std::mt19937 random_{static_cast<unsigned>(member_.rank)};
  DeviceMemory x_, y_, residual_, weight_;
};

}  // namespace

bool CollectiveBench::can_time(std::string_view module) {
  return module == "all_reduce" || module == "all_reduce_rmsnorm" || module == "reduce_scatter" ||
         module == "all_gather";
}

CollectiveTimes CollectiveBench::run(Runtime& runtime) const {
  RankThreads threads(static_cast<int>(devices.size()));
  CollectiveTimes result;
  threads.run([&](int rank) {
    CollectiveTimes times = RankBench(*this, runtime, {threads, rank}).run();
    if (rank == 0) result = std::move(times);
  });
  return result;
}

std::int64_t best_threshold(const std::vector<std::int64_t>& sizes, const std::vector<double>& first,
                            const std::vector<double>& second) {
  std::int64_t best = 0;
  double gain = 0, best_gain = 0;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    gain += std::log(second[i] / first[i]);
    if (gain > best_gain) best = sizes[i], best_gain = gain;
  }
  return best;
}

}  // namespace kiln::core
