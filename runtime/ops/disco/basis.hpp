#pragma once

#include <memory>
#include <string_view>
#include <vector>

namespace kiln::core::disco {

// The functions on the unit disc that filters are made from.
class Basis {
 public:
  struct Term {
    int function;
    double value;
  };

  // A `second` of 0 is left out. Throws for an unknown name, or a shape that it cannot have.
  static std::unique_ptr<const Basis> named(std::string_view name, int first, int second);

  virtual ~Basis() = default;

  virtual int size() const = 0;
  virtual int terms_at_most_points() const { return size(); }
  virtual bool is_isotropic(int function) const = 0;

  // Appends the functions whose support holds that point. The angle is from 0 to 2 pi.
  virtual void evaluate(double radius, double angle, std::vector<Term>& terms) const = 0;
};

}  // namespace kiln::core::disco
