#include "tools/report/page.hpp"

#include <cmath>

#include "runtime/measure/averages.hpp"
#include "tools/report/plot.hpp"

namespace kiln::core {
namespace {

using OfShape = Findings::OfShape;

constexpr std::size_t kColours = 5;
constexpr std::size_t kShapesShownOpen = 4;
constexpr std::size_t kFastestListed = 5;

constexpr std::string_view kStyle = R"css(
:root { color-scheme: light dark; --ink: #1c2430; --faint: #667085; --rule: #e2e6ec; --paper: #fff; }
@media (prefers-color-scheme: dark) { :root { --ink: #e6e9ee; --faint: #9aa4b2; --rule: #323a46; --paper: #161a20; } }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 900px; margin: 2em auto; padding: 0 1em; }
h2 { margin-top: 1.6em; } h3 { margin: 1.6em 0 .3em; } p { color: var(--faint); margin: .3em 0; }
table { border-collapse: collapse; width: 100%; font-size: 13px; margin: .6em 0; }
th, td { text-align: left; padding: 4px 8px; border-bottom: 1px solid var(--rule); vertical-align: top; overflow-wrap: anywhere; }
th, .number, .word { white-space: nowrap; } .number { text-align: right; font-variant-numeric: tabular-nums; }
.track { position: relative; width: 150px; height: 16px; }
.bar { height: 100%; background: #2f7ed8; } .one { position: absolute; top: -3px; height: 22px; border-left: 2px solid var(--ink); }
summary { cursor: pointer; margin: .7em 0; font-weight: 600; } details details summary { font-weight: 400; }
svg { width: 100%; font-size: 12px; } svg text { fill: var(--faint); }
svg .label { fill: var(--ink); paint-order: stroke; stroke: var(--paper); stroke-width: 3px; }
.grid { stroke: var(--rule); } .axis { stroke: var(--faint); fill: none; }
.roof { stroke: var(--ink); stroke-width: 1.5; fill: none; } .ring { stroke: var(--ink); fill: none; pointer-events: none; }
.c0 { color: #2f7ed8; } .c1 { color: #e07b1a; } .c2 { color: #2a9d6f; } .c3 { color: #b45ac4; } .c4 { color: #c9484d; }
.untuned { color: #98a2b3; } circle:not(.ring) { fill: currentColor; }
)css";

std::string cell(std::string_view text, std::string_view style = "") {
  return fmt::format(R"(<td class="{}">{}</td>)", style, escaped(text));
}

std::string number_cell(double number) {
  return cell(number > 0 ? fmt::format("{:.{}f}", number, number < 1000 ? 2 : 0) : "", "number");
}

std::string key_entry(std::string_view style, std::string_view name) {
  return fmt::format(R"(<span class="{}">&#9679;</span> {} &nbsp; )", style, escaped(name));
}

double gain_of(const OfShape& shape) { return shape.chosen.us > 0 ? shape.untuned.us / shape.chosen.us : 0; }

std::string gains(const std::vector<OfShape>& shapes) {
  std::vector<double> known;
  for (const OfShape& shape : shapes) {
    if (gain_of(shape) > 0) known.push_back(gain_of(shape));
  }
  const double longest = known.empty() ? 1 : std::max(std::ranges::max(known), 1.0);
  std::string html = "<h3>Gain over the default</h3>";
  if (!known.empty())
    html += fmt::format("<p>The geometric mean is {:.2f}x. The upright line marks no gain.</p>",
                        geometric_mean(known));
  html +=
      R"(<table><tr><th>shape<th>choice<th class="number">default, us<th class="number">chosen, us<th class="number">gain<th>)";
  for (const OfShape& shape : shapes) {
    const double gain = gain_of(shape);
    html += "<tr>" + cell(shape.shape) +
            cell(shape.chosen.detail.empty() ? shape.chosen.choice.describe() : shape.chosen.detail) +
            number_cell(shape.untuned.us) + number_cell(shape.chosen.us) +
            cell(gain > 0 ? fmt::format("{:.2f}x", gain) : "", "number");
    html +=
        fmt::format(
            R"(<td><div class="track"><div class="bar" style="width:{:.1f}%"></div><div class="one" style="left:{:.1f}%"></div></div>)",
            100 * gain / longest, 100 / longest) +
        '\n';
  }
  return html + "</table>\n";
}

// With a count of operations, the usual roofline. Without one, bandwidth against size, under the roof that a
// launch's own time and the memory set.
class RooflinePlot {
 public:
  explicit RooflinePlot(const Findings& findings)
      : findings_(findings),
        roofline_(findings.roofline),
        has_flops_(
            std::ranges::any_of(findings.shapes, [](const OfShape& shape) { return shape.flops > 0; })) {}

  std::string html() const {
    std::vector<double> xs{ridge() / 4, ridge() * 4};
    std::vector<double> ys;
    for_each_point([&](const OfShape&, const Trial&, Plot::Place place) {
      xs.push_back(place.x), ys.push_back(place.y);
    });
    if (ys.empty()) return {};
    const PlotAxis x_axis = PlotAxis::logarithmic(has_flops_ ? "operations a byte" : "megabytes a call", xs);
    ys.insert(ys.end(), {roof_at(x_axis.low), roof_at(x_axis.high)});
    Plot plot("Roofline", x_axis, PlotAxis::logarithmic(has_flops_ ? "TFLOP/s" : "GB/s", ys));
    plot.line({{x_axis.low, roof_at(x_axis.low)},
               {ridge(), roof_at(ridge())},
               {x_axis.high, roof_at(x_axis.high)}});
    for_each_point([&](const OfShape& shape, const Trial& trial, Plot::Place place) {
      plot.dot(place, &trial == &shape.chosen ? "c0" : "untuned",
               fmt::format("{}: {}, {:.2f} us", shape.shape, trial.choice.describe(), trial.us));
    });
    const std::string memory = fmt::format("reads at {:.4g} GB/s", roofline_.bytes_per_second / 1e9);
    const std::string roof =
        has_flops_
            ? fmt::format("{}, and f32 multiply-adds at {:.3g} TFLOP/s; matrix instructions can pass that",
                          memory, roofline_.flops_per_second / 1e12)
            : fmt::format("{:.2f} us for a launch, and {}", roofline_.launch_seconds * 1e6, memory);
    return fmt::format("<h3>Roofline</h3><p>The roof was measured here: {}.</p><p>{}{}</p>{}", roof,
                       key_entry("c0", "chosen"), key_entry("untuned", "default"), plot.svg());
  }

 private:
  template <class Visit>
  void for_each_point(const Visit& visit) const {
    for (const OfShape& shape : findings_.shapes) {
      for (const Trial* trial : {&shape.untuned, &shape.chosen}) {
        if (trial->us <= 0 || shape.bytes <= 0 || (has_flops_ && shape.flops <= 0)) continue;
        visit(shape, *trial,
              has_flops_ ? Plot::Place{shape.flops / shape.bytes, shape.flops / trial->us / 1e6}
                         : Plot::Place{shape.bytes / 1e6, shape.bytes / trial->us / 1e3});
      }
    }
  }

  double ridge() const {
    return has_flops_ ? roofline_.flops_per_second / roofline_.bytes_per_second
                      : roofline_.launch_seconds * roofline_.bytes_per_second / 1e6;
  }

  double roof_at(double x) const {
    return std::min(x / ridge(), 1.0) *
           (has_flops_ ? roofline_.flops_per_second / 1e12 : roofline_.bytes_per_second / 1e9);
  }

  const Findings& findings_;
  const Roofline& roofline_;
  bool has_flops_;
};

std::string plot_of_times(const OfShape& shape, const std::vector<const Trial*>& ranked) {
  std::vector<double> times(ranked.size());
  std::ranges::transform(ranked, times.begin(), &Trial::us);
  Plot plot("Candidates by time", PlotAxis::linear("rank", static_cast<double>(ranked.size())),
            PlotAxis::logarithmic("microseconds", times));
  std::map<std::string, std::string> colours;
  for (const Trial* trial : ranked) colours.try_emplace(trial->choice.variant);
  std::string key;
  for (std::size_t i = 0; auto& [variant, colour] : colours)
    key += key_entry(colour = fmt::format("c{}", i++ % kColours), variant);
  for (double rank = 0; const Trial* trial : ranked)
    plot.dot({++rank, trial->us}, colours[trial->choice.variant],
             fmt::format("{}: {:.2f} us", trial->choice.describe(), trial->us));
  for (double rank = 0; const Trial* trial : ranked) {
    const bool is_default = trial->choice == shape.untuned.choice;
    ++rank;
    if (trial->choice == shape.chosen.choice) {
      plot.ring({rank, trial->us}, is_default ? "default, chosen" : "chosen");
    } else if (is_default) {
      plot.ring({rank, trial->us}, "default");
    }
  }
  return "<p>" + key + "</p>" + plot.svg();
}

std::string candidates(const OfShape& shape, bool is_open) {
  std::vector<const Trial*> ranked;
  std::string dropped;
  for (const Trial& trial : shape.trials) {
    if (trial.is_timed()) {
      ranked.push_back(&trial);
    } else {
      dropped += "<tr>" + cell(trial.choice.describe()) + cell(trial.outcome_name(), "word") +
                 cell(trial.detail) + '\n';
    }
  }
  std::ranges::sort(ranked, {}, &Trial::us);
  std::string html = fmt::format("<details{}><summary>{}: {} timed</summary>", is_open ? " open" : "",
                                 escaped(shape.shape), ranked.size());
  if (!ranked.empty()) {
    html += plot_of_times(shape, ranked) + R"(<table><tr><th>the fastest<th class="number">us)";
    for (const Trial* trial : std::span(ranked).first(std::min(ranked.size(), kFastestListed)))
      html += "<tr>" + cell(trial->choice.describe()) + number_cell(trial->us);
    html += "</table>";
  }
  if (!dropped.empty())
    html += fmt::format("<details><summary>{} dropped</summary><table>{}</table></details>",
                        shape.trials.size() - ranked.size(), dropped);
  return html + "</details>\n";
}

}  // namespace

std::string describe_kind(const DeviceFacts& device) {
  return fmt::format("{} ({}, {} multiprocessors)", device.model, device.target.name, device.multiprocessors);
}

std::string report_page(const std::string& title, const std::vector<Findings>& devices) {
  std::string html = fmt::format(
      R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>{0}</title><style>{1}</style></head><body><h1>{0}</h1>
)",
      escaped(title), kStyle);
  for (const Findings& findings : devices) {
    html += "<h2>" + escaped(findings.device) + "</h2>" + gains(findings.shapes) +
            RooflinePlot(findings).html() + "<h3>Candidates by time</h3>";
    for (std::size_t shown = 0; const OfShape& shape : findings.shapes) {
      if (!shape.trials.empty()) html += candidates(shape, shown++ < kShapesShownOpen);
    }
  }
  return html + "</body></html>\n";
}

}  // namespace kiln::core
