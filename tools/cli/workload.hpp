#pragma once

#include <set>

#include "tools/cli/commands.hpp"

namespace kiln::core {

// The distinct kernels that some calls need on some targets, whatever GPU of each target they meet.
class Workload {
 public:
  struct Kernel {
    KernelRequest request;
    std::string call;  // the first that needs it
  };

  // From the command line's traces, and from the cases and tuned shapes of `modules`. The rows of a bundle
  // that is being added to count as well.
  Workload(Runtime& runtime, const Invocation& invocation, const std::vector<std::string>& modules);

  // In an order that depends on the kernels alone.
  std::vector<const Kernel*> kernels() const;

  // Calls that no variant takes on a target.
  const std::set<std::string>& problems() const { return problems_; }

  // Of the traces: each stood for a call that is not known.
  std::size_t torn_lines() const { return torn_lines_; }

  // The tuned rows of those modules for those targets, but for the ones that every Kiln has.
  std::vector<TunedRow> tuned_rows() const;

 private:
  void add_module(const std::string& name, const Invocation& invocation);
  Selection add_call(Operator& op, const Assignments& call, const Target& target);
  // Those of the modules that it calls too.
  void add_kernels(Operator& op, Operator::Args args, const std::string& call, const Target& target,
                   Selection& selection);
  const std::vector<Destination>& destinations_for(const Operator& op, const Target& target);

  Runtime& runtime_;
  std::vector<Target> targets_;
  std::set<const Module*> modules_;
  std::map<std::pair<const Operator*, std::string>, std::vector<Destination>> destinations_;
  std::set<const Plan*> plans_;
  std::map<std::tuple<std::string, std::string, Digest>, Kernel> kernels_;
  std::set<std::string> problems_;
  std::size_t torn_lines_ = 0;
};

}  // namespace kiln::core
