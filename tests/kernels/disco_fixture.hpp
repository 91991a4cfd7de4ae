// Runs DISCO on one variant, and in f64 straight from psi.
#pragma once

#include <kiln/ops/disco.hpp>

#include "tests/support/matrix.hpp"

namespace kiln::test {

using Shape = std::vector<std::int64_t>;

// For any number of channels.
Numbers contracted(const kiln_disco_psi& psi, const Numbers& x);
Numbers contracted_by_adjoint(const kiln_disco_psi& psi, const Numbers& grad_y);

// A tensor on a device, whose last `packed` axes are followed by a gap. Without values it is a poisoned
// output.
class Field {
 public:
  Field(Device device, DType dtype, const Shape& shape, const Numbers& values = {}, Gaps gaps = {},
        int packed = 1);

  const Tensor& tensor() const { return tensor_; }
  Numbers read() const;

 private:
  Matrix matrix_;
  Tensor tensor_;
};

class DiscoFixture : public OnDevice {
 protected:
  void SetUp() override;

  bool on_hopper() const { return GetParam().variant == "hopper"; }

  // The types that this variant takes.
  std::vector<DType> types() const;

  DiscoPlan plan_for(const kiln_disco_psi& psi, DType dtype, std::size_t piece_bytes = 0) const {
    return {runtime, psi, device, dtype, {piece_bytes, GetParam().variant}};
  }

  // Exact in bf16 and in f16.
  Numbers numbers_for(const Shape& shape);

  // In norm, and each element against the largest.
  static void expect_close(const Numbers& got, const Numbers& wanted, DType dtype);

  std::mt19937_64 random{9};
};

std::vector<Place> disco_places();

}  // namespace kiln::test
