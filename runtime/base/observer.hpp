#pragma once

#include <cstddef>

namespace kiln::core {

// Hears how far long work has come, from any of its threads. It must not throw.
class Observer {
 public:
  virtual ~Observer() = default;

  virtual void begin(std::size_t units) = 0;
  virtual void advance(double units) = 0;
  // For work that turned out not to be needed, and says nothing of the pace.
  virtual void skip(double units) = 0;
};

}  // namespace kiln::core
