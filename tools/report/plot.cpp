#include "tools/report/plot.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace kiln::core {
namespace {

constexpr double kWidth = 860;
constexpr double kHeight = 320;
constexpr double kLeft = 70;
constexpr double kRight = kWidth - 20;
constexpr double kTop = 20;
constexpr double kBottom = kHeight - 46;
constexpr double kMostTicks = 9;

// 1, 2 or 5 times a power of ten.
double round_step(double at_least) {
  const double power = std::pow(10, std::floor(std::log10(at_least)));
  const double times = at_least / power;
  return power * (times <= 1 ? 1 : times <= 2 ? 2 : times <= 5 ? 5 : 10);
}

std::string text_at(double x, double y, std::string_view anchor, std::string_view text,
                    std::string_view style = "") {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}" class="{}">{}</text>)", x, y, anchor,
                     style, escaped(text));
}

// Labels lean away from the nearer edge.
std::string_view anchor_at(double x) { return x > (kLeft + kRight) / 2 ? "end" : "start"; }

}  // namespace

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char c : text) {
    const bool is_markup = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    safe += is_markup ? fmt::format("&#{};", int{c}) : std::string(1, c);
  }
  return safe;
}

PlotAxis PlotAxis::linear(std::string label, double highest) {
  return {std::move(label), 0, std::max(highest, 1.0) * 1.04, false};
}

PlotAxis PlotAxis::logarithmic(std::string label, const std::vector<double>& values) {
  const auto [low, high] = std::ranges::minmax(values);
  const double margin = std::max(std::pow(high / low, 0.08), 1.02);
  return {std::move(label), low / margin, high * margin, true};
}

double PlotAxis::share(double value) const {
  return is_logarithmic ? std::log(value / low) / std::log(high / low) : (value - low) / (high - low);
}

// A short stretch of a logarithmic axis has too few round multiples, so it takes even steps too.
std::vector<double> PlotAxis::ticks() const {
  std::vector<double> found;
  if (is_logarithmic && high / low > 5) {
    const bool is_wide = high / low > 1000;
    for (auto decade = static_cast<int>(std::floor(std::log10(low))); decade <= std::log10(high); ++decade) {
      for (const double times : is_wide ? std::vector{1.0} : std::vector{1.0, 2.0, 5.0})
        found.push_back(times * std::pow(10, decade));
    }
  } else {
    const double step = std::max(round_step((high - low) / kMostTicks), is_logarithmic ? 0.0 : 1.0);
    for (int i = 0; i <= kMostTicks; ++i) found.push_back((std::ceil(low / step) + i) * step);
  }
  std::erase_if(found, [&](double tick) { return tick < low || tick > high; });
  return found;
}

Plot::Plot(std::string_view title, PlotAxis x, PlotAxis y)
    : x_(std::move(x)),
      y_(std::move(y)),
      svg_(fmt::format(R"(<svg viewBox="0 0 {} {}" role="img" aria-label="{}">)", kWidth, kHeight,
                       escaped(title))) {
  for (const double tick : x_.ticks()) {
    const double at = on_page({tick, y_.low}).x;
    svg_ += fmt::format(R"(<path class="grid" d="M{:.1f} {}V{}"/>)", at, kTop, kBottom);
    svg_ += text_at(at, kBottom + 16, "middle", fmt::format("{:g}", tick));
  }
  for (const double tick : y_.ticks()) {
    const double at = on_page({x_.low, tick}).y;
    svg_ += fmt::format(R"(<path class="grid" d="M{} {:.1f}H{}"/>)", kLeft, at, kRight);
    svg_ += text_at(kLeft - 6, at + 4, "end", fmt::format("{:g}", tick));
  }
  svg_ += fmt::format(R"(<path class="axis" d="M{} {}V{}H{}"/>)", kLeft, kTop, kBottom, kRight);
  svg_ += text_at((kLeft + kRight) / 2, kHeight - 8, "middle", x_.label);
  svg_ += fmt::format(R"svg(<g transform="rotate(-90)">{}</g>)svg",
                      text_at(-(kTop + kBottom) / 2, 14, "middle", y_.label));
}

Plot::Place Plot::on_page(Place place) const {
  return {kLeft + (x_.share(place.x) * (kRight - kLeft)), kBottom - (y_.share(place.y) * (kBottom - kTop))};
}

void Plot::dot(Place place, std::string_view style, std::string_view note) {
  const auto [x, y] = on_page(place);
  svg_ += fmt::format(R"(<circle class="{}" cx="{:.1f}" cy="{:.1f}" r="3.5"><title>{}</title></circle>)",
                      style, x, y, escaped(note));
}

void Plot::ring(Place place, std::string_view label) {
  const auto [x, y] = on_page(place);
  svg_ += fmt::format(R"(<circle class="ring" cx="{:.1f}" cy="{:.1f}" r="7"/>)", x, y);
  svg_ += text_at(x, y - 16, anchor_at(x), label, "label");
}

void Plot::line(const std::vector<Place>& places) {
  svg_ += R"(<polyline class="roof" points=")";
  for (const Place& place : places) svg_ += fmt::format("{:.1f},{:.1f} ", on_page(place).x, on_page(place).y);
  svg_ += R"("/>)";
}

}  // namespace kiln::core
