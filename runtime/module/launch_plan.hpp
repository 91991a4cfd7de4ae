#pragma once

#include <vector>

#include "runtime/module/module.hpp"

namespace kiln::core {

struct CheckedGeometry : Geometry<std::uint32_t> {
  bool is_empty() const { return grid[0] == 0 || grid[1] == 0 || grid[2] == 0; }

  std::uint32_t threads;
};

// One step's launch, with whatever does not vary with the call worked out and checked beforehand.
class LaunchPlan {
 public:
  // Adds what the step computes to `program`. `known` has the values that vary with none of `open`.
  LaunchPlan(const Step& step, const Target& target, const Frame& known, unsigned open, Program& program);

  // Once the program has run. Throws if the launch is past a limit.
  void fill(const Frame& frame, CheckedGeometry& geometry) const {
    geometry = fixed_;
    for (const Field& field : varying_) {
      const std::int64_t value = field.operand.read(frame);
      if (value < field.lowest || value > field.highest) [[unlikely]]
        refuse(field, value);
      *reinterpret_cast<std::uint32_t*>(reinterpret_cast<std::byte*>(&geometry) + field.offset) =
          static_cast<std::uint32_t>(value);
    }
  }

  const std::vector<Slot>& parameters() const { return parameters_; }

  // The blocks in a cluster, leaving out any extent that varies.
  std::uint32_t fixed_cluster() const;

 private:
  struct Field {
    Operand operand;
    std::int64_t lowest;
    std::int64_t highest;
    std::ptrdiff_t offset;  // in a CheckedGeometry
    const char* name;
  };

  [[noreturn]] static void refuse(const Field& field, std::int64_t value);

  CheckedGeometry fixed_{};
  std::vector<Field> varying_;  // and any fixed one that is past its limit
  std::vector<Slot> parameters_;
};

}  // namespace kiln::core
