// Plots as inline SVG, coloured by the page's style sheet.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kiln::core {

// As text in HTML or SVG, in an element or a quoted attribute.
std::string escaped(std::string_view text);

struct PlotAxis {
  // Both cover the values, with a margin. A linear one starts at 0.
  static PlotAxis linear(std::string label, double highest);
  static PlotAxis logarithmic(std::string label, const std::vector<double>& values);

  double share(double value) const;  // of the way along it
  std::vector<double> ticks() const;

  std::string label;
  double low;
  double high;
  bool is_logarithmic;
};

class Plot {
 public:
  struct Place {
    double x;
    double y;
  };

  Plot(std::string_view title, PlotAxis x, PlotAxis y);

  // `style` is a class in the style sheet. A dot's `note` shows when it is pointed at.
  void dot(Place place, std::string_view style, std::string_view note);
  void ring(Place place, std::string_view label);
  void line(const std::vector<Place>& places);

  std::string svg() const { return svg_ + "</svg>\n"; }

 private:
  Place on_page(Place place) const;

  PlotAxis x_;
  PlotAxis y_;
  std::string svg_;
};

}  // namespace kiln::core
