#include "runtime/ops/disco/psi.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <ranges>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/ops/disco/basis.hpp"
#include "runtime/ops/disco/grid.hpp"

namespace kiln::core::disco {
namespace {

using std::numbers::pi;

// So that points at exactly the cutoff do not come and go with rounding.
constexpr double kSupportOverCutoff = 1.001;

void check_size(std::string_view name, int size, int most) {
  if (size < 1 || size > most)
    fail(KILN_INVALID_ARGUMENT, "{} is {}; it must be from 1 to {}", name, size, most);
}

template <class Sizes>
void check_grids(const Sizes& sizes) {
  check_size("nlat_in", sizes.nlat_in, kMostRows);
  check_size("nlon_in", sizes.nlon_in, kMostLongitudes);
  check_size("nlat_out", sizes.nlat_out, kMostRows);
  check_size("nlon_out", sizes.nlon_out, kMostLongitudes);
  if (sizes.nlon_in % sizes.nlon_out != 0)
    fail(KILN_INVALID_ARGUMENT, "nlon_out ({}) must divide nlon_in ({})", sizes.nlon_out, sizes.nlon_in);
}

std::string_view or_else(const char* name, const char* usual) { return name != nullptr ? name : usual; }

double cutoff_of(const kiln_disco_filter& filter) {
  if (filter.theta_cutoff == nullptr && filter.nlat_out == 1)
    fail(KILN_INVALID_ARGUMENT, "with one output row, theta_cutoff has no default");
  const double cutoff = filter.theta_cutoff != nullptr ? *filter.theta_cutoff : pi / (filter.nlat_out - 1);
  if (cutoff <= 0 || !std::isfinite(cutoff))
    fail(KILN_INVALID_ARGUMENT, "theta_cutoff is {}; it must be positive and finite", cutoff);
  return cutoff;
}

// Where a point lies, as seen from a filter's centre at longitude 0.
struct Bearing {
  Bearing(double centre, double colatitude, double longitude) {
    const double in_plane = std::sin(colatitude) * std::cos(longitude);
    const double x = (std::cos(centre) * in_plane) - (std::sin(centre) * std::cos(colatitude));
    const double y = std::sin(colatitude) * std::sin(longitude);
    const double z = (std::sin(centre) * in_plane) + (std::cos(centre) * std::cos(colatitude));
    distance = std::atan2(std::hypot(x, y), z);
    angle = std::atan2(y, x);
    if (angle < 0) angle += 2 * pi;
  }

  double distance;
  double angle;
};

// One function's value at one point.
struct Sample {
  int row_out;
  int row_in;
  int longitude;
  double value;
};

class Sampler {
 public:
  explicit Sampler(const kiln_disco_filter& filter)
      : filter_(filter),
        radius_(kSupportOverCutoff * cutoff_of(filter)),
        in_(Grid::named(or_else(filter.grid_in, "equiangular"), filter.nlat_in)),
        out_(Grid::named(or_else(filter.grid_out, "equiangular"), filter.nlat_out)) {}

  // For each function, in the order of rows and longitudes.
  std::vector<std::vector<Sample>> sample(const Basis& basis) const {
    std::vector<std::vector<Sample>> samples(basis.size());
    std::vector<Basis::Term> terms;
    for (const Arc& arc : arcs(kMostEntries / basis.terms_at_most_points())) {
      const auto add = [&](int longitude) {
        const Bearing bearing = bearing_of(arc, longitude);
        terms.clear();
        basis.evaluate(bearing.distance / radius_, bearing.angle, terms);
        for (const auto& [function, value] : terms)
          samples[function].push_back({arc.row_out, arc.row_in, longitude, value});
      };
      for (int east = 0; east < arc.reach; ++east) add(east);
      for (int west = std::max(filter_.nlon_in - arc.reach + 1, arc.reach); west < filter_.nlon_in; ++west)
        add(west);
    }
    return samples;
  }

  double quadrature_of(const Sample& sample) const {
    return (filter_.transposed != 0 ? out_.weights[sample.row_out] : in_.weights[sample.row_in]) /
           (2 * filter_.nlon_in);
  }

 private:
  // The points of an input row that a filter covers: those under `reach` steps from longitude 0.
  struct Arc {
    int row_out;
    int row_in;
    int reach;
  };

  Bearing bearing_of(const Arc& arc, int longitude) const {
    return {out_.colatitudes[arc.row_out], in_.colatitudes[arc.row_in], 2 * pi * longitude / filter_.nlon_in};
  }

  std::vector<Arc> arcs(std::size_t most_points) const {
    std::vector<Arc> arcs;
    std::size_t points = 0;
    const auto eastern = std::views::iota(0, (filter_.nlon_in / 2) + 1);
    for (int row_out = 0; row_out < filter_.nlat_out; ++row_out) {
      for (Arc arc{row_out, 0, 0}; arc.row_in < filter_.nlat_in; ++arc.row_in) {
        if (std::abs(in_.colatitudes[arc.row_in] - out_.colatitudes[row_out]) > radius_) continue;
        const auto is_covered = [&](int longitude) { return bearing_of(arc, longitude).distance <= radius_; };
        arc.reach = static_cast<int>(std::ranges::partition_point(eastern, is_covered) - eastern.begin());
        arcs.push_back(arc);
        points += std::clamp((2 * arc.reach) - 1, 0, filter_.nlon_in);
        if (points > most_points)
          fail(KILN_INVALID_ARGUMENT, "psi would have over {} entries; lower theta_cutoff or kernel_shape",
               kMostEntries);
      }
    }
    return arcs;
  }

  const kiln_disco_filter& filter_;
  double radius_;
  Grid in_;
  Grid out_;
};

class Normaliser {
 public:
  explicit Normaliser(const kiln_disco_filter& filter)
      : filter_(filter), mode_(or_else(filter.norm_mode, "nodal")) {
    const std::vector<std::string> modes{"none", "nodal", "mean", "support", "geometric", "modal"};
    if (std::ranges::count(modes, mode_) == 0)
      fail(KILN_INVALID_ARGUMENT, "unknown norm_mode '{}'; {}", mode_, suggest(mode_, modes));
  }

  // Turns one function's values into psi's. Each row that the layer writes has its own mean and divisor.
  void apply(std::vector<Sample>& samples, const Sampler& sampler, bool is_isotropic) const {
    const bool is_transposed = filter_.transposed != 0;
    const auto row_of = [&](const Sample& sample) { return is_transposed ? sample.row_in : sample.row_out; };
    const auto integrals = [&](const auto& integrand) {
      std::vector<double> sums(is_transposed ? filter_.nlat_in : filter_.nlat_out);
      for (const Sample& sample : samples)
        sums[row_of(sample)] += integrand(sample.value) * sampler.quadrature_of(sample);
      return sums;
    };
    const std::vector<double> areas = integrals([](double) { return 1.0; });
    if (mode_ == "modal" && !is_isotropic) {
      const std::vector<double> totals = integrals(std::identity());
      for (Sample& sample : samples) {
        if (const int row = row_of(sample); areas[row] > kLeast) sample.value -= totals[row] / areas[row];
      }
    }
    const std::vector<double> divisors =
        divisors_from(areas, integrals([](double value) { return std::abs(value); }));
    const int gain = is_transposed ? filter_.nlon_in / filter_.nlon_out : 1;
    for (Sample& sample : samples)
      sample.value *= gain * sampler.quadrature_of(sample) / std::max(divisors[row_of(sample)], kLeast);
  }

 private:
  static constexpr double kLeast = 1e-9;

  std::vector<double> divisors_from(const std::vector<double>& areas, std::vector<double> norms) const {
    if (mode_ == "support") return areas;
    if (mode_ == "none") std::ranges::fill(norms, 1);
    if (mode_ == "geometric") std::ranges::fill(norms, (1 - std::cos(cutoff_of(filter_))) / 4);
    if (mode_ == "mean")
      std::ranges::fill(norms, std::reduce(norms.begin(), norms.end()) / static_cast<double>(norms.size()));
    return norms;
  }

  const kiln_disco_filter& filter_;
  std::string_view mode_;
};

}  // namespace

void check_psi(const kiln_disco_psi& psi) {
  check_grids(psi);
  check_size("kernel_size", psi.kernel_size, kMostFunctions);
  if (psi.count > kMostEntries)
    fail(KILN_INVALID_ARGUMENT, "psi has {} entries; the limit is {}", psi.count, kMostEntries);
  const auto check_indices = [&](std::string_view name, const std::int32_t* indices, std::string_view bound,
                                 int end) {
    if (indices == nullptr && psi.count > 0) fail(KILN_INVALID_ARGUMENT, "{} is null", name);
    for (std::size_t i = 0; i < psi.count; ++i) {
      if (indices[i] < 0 || indices[i] >= end)
        fail(KILN_INVALID_ARGUMENT, "{}[{}] is {}; it must be at least 0 and under {} ({})", name, i,
             indices[i], bound, end);
    }
  };
  check_indices("psi_ker", psi.ker, "kernel_size", psi.kernel_size);
  check_indices("psi_row", psi.row, "nlat_out", psi.nlat_out);
  check_indices("psi_col", psi.col, "nlat_in * nlon_in", psi.nlat_in * psi.nlon_in);
  if (psi.val == nullptr && psi.count > 0) fail(KILN_INVALID_ARGUMENT, "psi_val is null");
  for (std::size_t i = 0; i < psi.count; ++i) {
    if (!std::isfinite(static_cast<float>(psi.val[i])))
      fail(KILN_INVALID_ARGUMENT, "psi_val[{}] is {}; it must be finite in f32", i, psi.val[i]);
  }
}

BuiltPsi::BuiltPsi(const kiln_disco_filter& filter) : kiln_disco_psi{} {
  check_grids(filter);
  const auto basis =
      Basis::named(or_else(filter.basis, "piecewise linear"), filter.kernel_shape[0], filter.kernel_shape[1]);
  const Normaliser normaliser(filter);
  const Sampler sampler(filter);
  std::vector<std::vector<Sample>> samples = sampler.sample(*basis);
  for (int function = 0; function < basis->size(); ++function) {
    normaliser.apply(samples[function], sampler, basis->is_isotropic(function));
    for (const Sample& sample : std::exchange(samples[function], {})) {
      functions_.push_back(function);
      rows_.push_back(sample.row_out);
      columns_.push_back((sample.row_in * filter.nlon_in) + sample.longitude);
      values_.push_back(sample.value);
    }
  }
  static_cast<kiln_disco_psi&>(*this) = {sizeof(kiln_disco_psi), basis->size(),     filter.nlat_in,
                                         filter.nlon_in,         filter.nlat_out,   filter.nlon_out,
                                         values_.size(),         functions_.data(), rows_.data(),
                                         columns_.data(),        values_.data()};
}

MirroredPsi::MirroredPsi(const kiln_disco_psi& psi) : kiln_disco_psi(psi), rows_(count), columns_(count) {
  for (std::size_t i = 0; i < count; ++i) {
    rows_[i] = col[i] / nlon_in;
    columns_[i] = (row[i] * nlon_in) + ((nlon_in - (col[i] % nlon_in)) % nlon_in);
  }
  row = rows_.data();
  col = columns_.data();
}

}  // namespace kiln::core::disco
