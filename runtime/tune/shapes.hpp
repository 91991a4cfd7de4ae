#pragma once

#include <set>
#include <unordered_map>

#include "runtime/module/sweep.hpp"
#include "runtime/tables/call_shape.hpp"

namespace kiln::core {

// What one tuned row will be for.
struct Shape {
  // A row serves calls that differ in other scalars alike, so it is chosen for their mean time.
  std::vector<Assignments> calls() const;

  Assignments facts;                 // types, dimensions, and whatever else could decide between kernels
  std::vector<Assignments> scalars;  // the rest of each call
  std::size_t bytes = 0;             // of its tensors
  double flops = 0;
};

// The same for calls that one row serves alike: their facts, less the dimensions in `tuned_for_any`.
std::string served_calls(const Module& module, Assignments facts, const Frame& call);

// Distinct shapes, in the order they were met; of those that one row serves alike, the largest. Scalars
// that a source leaves open come from the module's first case, as do a list's types. An optional tensor that
// it does not mention is absent.
class ShapeList {
 public:
  // `settings` win over every source. A list or a range makes many shapes of each, but of a range in the
  // module's `bucket` dimension only the sizes whose rows serve the others.
  ShapeList(const Module& module, const Assignments& settings);
  ShapeList(const ShapeList&) = delete;
  ShapeList& operator=(const ShapeList&) = delete;
  ~ShapeList() = default;

  // Each throws, naming the place, on a call that the module does not take.
  void add_cases();
  void add_trace(const std::string& path);
  void add_csv(std::string bytes, const std::string& origin);

  const std::vector<Shape>& shapes() const { return shapes_; }

  // Whether any source or setting gave that name a value.
  bool was_stated(const std::string& name) const { return stated_.contains(name); }

  // Messages on what files had that was left out, and lacked that was assumed.
  const std::vector<std::string>& notes() const { return notes_; }

 private:
  // Returns the call's facts.
  Assignments add(const Assignments& stated, const Assignments& otherwise);
  Assignments add_one(const Assignments& call);
  Assignments rounded_up(const Assignments& call) const;

  const Module& module_;
  CallShape facts_;
  std::vector<Sweep> sweeps_;
  std::vector<const Sweep*> varied_;
  Assignments settings_;  // with the first value of each that varies
  Assignments usual_;
  std::vector<Shape> shapes_;
  std::unordered_map<std::string, std::size_t> places_;
  std::set<std::string> stated_;
  std::vector<std::string> notes_;
};

}  // namespace kiln::core
