#pragma once

#include <set>

#include "runtime/dispatch/calls.hpp"

namespace kiln::core {

// The distinct kernels that some calls need on some targets, whatever GPU of each target they meet.
class Workload {
 public:
  struct Kernel {
    KernelRequest request;  // with the first call that needs it
    SweptValues sizes{};    // of the ranges and lists, those that need it
  };

  // A module that has no settings also stands for the shapes in KILN_TUNED, and `with_bundled_rows` for those
  // of the runtime's bundles.
  Workload(Runtime& runtime, const CallSet& calls, std::vector<Target> targets,
           bool with_bundled_rows = false);

  // In an order that depends on the kernels alone.
  std::vector<const Kernel*> kernels() const;

  // Calls that no variant takes on a target.
  std::set<std::string> problems() const;

  // Of the traces: each stood for a call that is not known.
  std::size_t torn_lines() const { return torn_lines_; }

  // The tuned rows of those modules for those targets, but for the ones that every Kiln has.
  std::vector<TunedRow> tuned_rows() const;

 private:
  struct Call {
    const Assignments& whole;
    const Assignments& swept;
  };

  struct Refusal {
    std::string call;  // the first
    SweptValues sizes{};
  };

  void add_module(Operator& op, const CallSet& calls, bool with_bundled_rows);
  Selection add_call(Operator& op, const Call& call, std::span<const Target> targets);
  // Those of the modules that it calls too.
  void add_kernels(Operator& op, Operator::Args args, const Call& call, const Target& target,
                   Selection& selection);
  const std::vector<Destination>& destinations_for(const Operator& op, const Target& target);

  Runtime& runtime_;
  std::vector<Target> targets_;
  bool is_generic_;
  std::set<const Module*> modules_;
  std::map<std::pair<const Operator*, std::string>, std::vector<Destination>> destinations_;
  std::map<const Plan*, Kernel*> plans_;
  std::map<std::tuple<std::string, std::string, Digest>, Kernel> kernels_;
  std::map<std::string, Refusal> refusals_;
  std::size_t torn_lines_ = 0;
};

// From their names; "native" is the device's, and so is the only one if there are no names.
std::vector<Target> targets_named(const std::vector<std::string>& names, const std::string& device);

}  // namespace kiln::core
