#pragma once

#include <memory>
#include <optional>
#include <random>
#include <vector>

#include "runtime/tune/surrogate.hpp"

namespace kiln::core {

// Decides which candidate to try next. It starts with a spread of them; after that it takes the one that
// could be fastest, by a model of those timed so far.
class Search {
 public:
  // The first `openers` points are taken in order. The points must outlive it.
  Search(const std::vector<Point>& points, std::size_t openers, unsigned seed);

  // Several may be proposed before one is reported. One must be left.
  std::size_t propose();

  // For one that need not be proposed, since an earlier run tried it.
  void claim(std::size_t candidate);

  // With 0 for one that could not be timed.
  void report(std::size_t candidate, double us);

 private:
  std::vector<double> promise();
  void keep_the_faster_half();

  const std::vector<Point>& points_;
  std::size_t openers_;
  std::unique_ptr<Surrogate> model_;  // null if all are openers
  std::mt19937 random_;
  std::vector<bool> is_claimed_;
  std::vector<std::optional<double>> speeds_;  // of those reported
  std::size_t first_unclaimed_ = 0;
  std::size_t timed_ = 0;
  double lowest_speed_ = 0;
};

}  // namespace kiln::core
