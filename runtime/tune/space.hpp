#pragma once

#include "runtime/dispatch/operator.hpp"
#include "runtime/tune/search.hpp"

namespace kiln::core {

// Of all variants together, before `require` thins them.
constexpr std::size_t kMaxCombinations = 100'000;

// Throws unless some variant has each of those parameters, with that among its values.
void check_pins(const Module& module, const Overrides& pinned);

// What runs that call when no row does.
Overrides default_choice(const Module& module, const Destination& destination, const Frame& call);

// Each variant that can run that call, in order, with its default parameters.
std::vector<Overrides> eligible_variants(const Module& module, const Destination& destination,
                                         const Frame& call, VendorLibraries libraries);

// What narrows a space: one variant, some parameters' values, or Kiln's own kernels.
struct Pins : Overrides {
  bool bars_libraries = false;
};

// The candidates for one call: the untuned default first, and then every other variant and combination of its
// parameters that can run it.
class Space {
 public:
  // Whatever is `pinned`, the default stays, and so does the `holder` of the shape's row, if it has one: that
  // comes second.
  Space(const Module& module, const Pins& pinned, const Overrides* holder, const Destination& destination,
        const Frame& call);

  std::size_t size() const { return points_.size(); }
  // So many come first, and are worth a try whatever is learnt: the default, each variant as it runs untuned,
  // all that the vendors' libraries offer, and the few that a `cost` finds cheapest. The rest follow by their
  // costs.
  std::size_t openers() const { return openers_; }
  const std::vector<Point>& points() const { return points_; }
  Overrides choice(std::size_t candidate) const { return choice_at(points_[candidate]); }

 private:
  Overrides choice_at(const Point& point) const;
  void put_cheapest_first(const Destination& destination, const Frame& call);
  Point point_of(const Overrides& choice) const;
  void add_variant(std::size_t variant, const Overrides& pinned, const Destination& destination,
                   const Frame& call);

  const Module& module_;
  std::vector<std::vector<std::vector<std::int64_t>>> values_;  // by variant and parameter, ascending
  std::vector<Point> points_;
  std::size_t combinations_ = 0;
  std::size_t openers_ = 1;
};

}  // namespace kiln::core
