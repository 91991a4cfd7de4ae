// Psi: a filter basis, sampled around each output row and weighted for quadrature.
#pragma once

#include <cstdint>
#include <vector>

#include "kiln/disco.h"

namespace kiln::core::disco {

// The contractions' configs have the same limits.
constexpr int kMostRows = 8192;
constexpr int kMostLongitudes = 65536;
constexpr int kMostFunctions = 1024;
constexpr std::size_t kMostEntries = std::size_t{1} << 26;

// Throws, naming the size or the entry at fault.
void check_psi(const kiln_disco_psi& psi);

// Owns its arrays, which are sorted by function, row and column.
class BuiltPsi : public kiln_disco_psi {
 public:
  explicit BuiltPsi(const kiln_disco_filter& filter);
  BuiltPsi(const BuiltPsi&) = delete;
  BuiltPsi& operator=(const BuiltPsi&) = delete;

 private:
  std::vector<std::int32_t> functions_, rows_, columns_;
  std::vector<double> values_;
};

// Of a valid psi between grids of one size, which must outlive it. Input and output rows change places, and
// longitudes run the other way. So its adjoint applies psi's function k to channel k of a field, and adds
// those up.
class MirroredPsi : public kiln_disco_psi {
 public:
  explicit MirroredPsi(const kiln_disco_psi& psi);
  MirroredPsi(const MirroredPsi&) = delete;
  MirroredPsi& operator=(const MirroredPsi&) = delete;

 private:
  std::vector<std::int32_t> rows_, columns_;
};

}  // namespace kiln::core::disco
