// The search, on made-up times.
#include "runtime/tune/search.hpp"

#include <deque>
#include <set>

#include "tests/support/support.hpp"

namespace kiln::core {
namespace {

// 1024 points of one variant, and one of another.
std::vector<Point> grid() {
  std::vector<Point> points;
  points.reserve(1025);
  for (int i = 0; i < 1024; ++i) points.push_back({0, {i % 4, i / 4 % 4, i / 16 % 4, i / 64 % 4, i / 256}});
  points.push_back({1, {}});
  return points;
}

// With sixteen compiles in flight.
std::set<std::size_t> explore(Search& search, std::size_t count,
                              const std::function<double(std::size_t)>& us) {
  std::set<std::size_t> tried;
  std::deque<std::size_t> pending;
  for (std::size_t i = 0; i < count; ++i) {
    pending.push_back(search.propose());
    EXPECT_TRUE(tried.insert(pending.back()).second);
    if (pending.size() <= 16) continue;
    search.report(pending.front(), us(pending.front()));
    pending.pop_front();
  }
  return tried;
}

TEST(Search, FindsTheBestOfAThousandInATenthOfTheTries) {
  const std::vector<Point> points = grid();
  for (unsigned seed = 0; seed < 10; ++seed) {
    const std::size_t best = std::mt19937(seed)() % 1024;
    // A valley that lies aslant, beside a region that fails.
    const auto us = [&](std::size_t i) {
      if (points[i].variant != 0) return 50.0;
      std::array<int, 5> off{};
      std::ranges::transform(points[i].levels, points[best].levels, off.begin(), std::minus());
      if (off[2] + off[3] > 2) return 0.0;
      double time = 10 + (2.0 * std::abs(off[0] + off[1]));
      for (const int each : off) time += each * each;
      return time;
    };
    Search search(points, 2, seed);
    EXPECT_THAT(explore(search, 102, us), ::testing::IsSupersetOf({std::size_t{0}, std::size_t{1}, best}))
        << seed;
  }
}

TEST(Search, ProposesEachOnceAndNoneThatWasClaimed) {
  std::vector<Point> points = grid();
  points.erase(points.begin(), points.begin() + 768);  // Trying them all takes time that grows as the cube.
  for (const std::size_t openers : {points.size(), std::size_t{1}}) {
    Search search(points, openers, 0);
    search.claim(7);
    search.report(7, 1);
    const auto us = [](std::size_t i) { return static_cast<double>(i % 5); };
    EXPECT_FALSE(explore(search, points.size() - 1, us).contains(7));
  }
}

}  // namespace
}  // namespace kiln::core
