// Which sizes of a call the cache or a bundle has kernels for.
#pragma once

#include "tools/cli/cache/stored.hpp"

namespace kiln::core {

struct CoveredSizes {
  // Over the ranges and lists of --set. If there are none, a bundle is asked about 1 to 8192 in the module's
  // `bucket`.
  CoveredSizes(Operator& op, const Invocation& invocation,
               const std::function<bool(const KernelRequest&)>& is_stored);

  SweptValues covered;
  SweptValues missing;
  Assignments call;  // the one to explain: of a range that was given, the first that misses
};

}  // namespace kiln::core
