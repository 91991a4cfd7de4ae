#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kiln::core {

struct MergedBundle {
  std::string describe() const;

  std::size_t entries;
  std::size_t tuned_rows;
  std::uint64_t bytes;
};

// Of tuned rows that disagree the first is kept, with a warning.
MergedBundle merge_bundles(const std::vector<std::string>& inputs, const std::string& output);

}  // namespace kiln::core
