#pragma once

#include "runtime/base/json_text.hpp"
#include "runtime/base/observer.hpp"
#include "runtime/base/shard.hpp"
#include "runtime/tune/devices.hpp"

namespace kiln::core {

struct TuningOptions {
  std::string module;
  Assignments settings{};
  std::vector<std::string> shape_lists{};
  std::vector<std::string> traces{};
  Pins pins{};
  std::vector<std::string> devices{};  // with none, every GPU, else the CPU
  std::string budget{};
  double timeout_seconds = 0;
  unsigned seed = 0;
  bool retune = false;
  std::string table{};
  std::string whole_table{};  // for a shard of a cluster's job, the table that its own will be merged into
  Shard shard{};
  unsigned jobs = cores();
  bool measures_roofline = false;
};

// All of `kiln tune` but its printing. It takes a runtime with options_for_tuning.
class TuningJob {
 public:
  // Reads the shapes, and touches no device.
  TuningJob(Runtime& runtime, TuningOptions options);

  const Module& module() const { return module_; }
  const ShapeList& list() const { return list_; }
  std::vector<WorkItem> work() const;        // whatever the shard
  std::vector<const Shape*> shapes() const;  // the shard's

  // Finds the devices, and reads what the table has. The results may be saved at any time after that.
  Results& open();
  void run(Observer& observer);

  const std::deque<KindOfDevice>& kinds() const { return kinds_; }
  std::vector<std::string> failures() const;
  Report report(bool with_trials) const;

 private:
  Runtime& runtime_;
  TuningOptions options_;
  const Module& module_;
  Budget budget_;
  ShapeList list_;
  std::deque<KindOfDevice> kinds_;
  std::optional<Results> results_;
};

// A fact of a shape, as the JSON number, boolean or string that it is.
Report typed(const std::string& text);

}  // namespace kiln::core
