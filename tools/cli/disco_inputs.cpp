#include "tools/cli/disco_inputs.hpp"

#include <cstring>

#include "runtime/base/error.hpp"
#include "runtime/base/host_floats.hpp"
#include "runtime/base/text.hpp"
#include "runtime/ops/disco/table.hpp"

namespace kiln::core {
namespace {

// PyTorch's indices are i64.
std::vector<std::int32_t> read_indices(const SafetensorsFile& file, const std::string& name,
                                       const Layout& values) {
  const HostTensor tensor = file.read(name);
  const DType& dtype = *tensor.layout.dtype;
  if ((dtype.name != "i32" && dtype.name != "i64") || tensor.layout.shape != values.shape)
    fail(KILN_INVALID_ARGUMENT, "'{}' must be i32 or i64, and as long as 'psi_val'", name);
  std::vector<std::int32_t> indices(values.shape.front());
  for (std::size_t i = 0; i < indices.size(); ++i) {
    std::memcpy(&indices[i], &tensor.bytes[dtype.bytes(i)], sizeof(indices[i]));
    std::int64_t whole = indices[i];
    std::memcpy(&whole, &tensor.bytes[dtype.bytes(i)], dtype.bytes(1));
    if (whole != indices[i])
      fail(KILN_INVALID_ARGUMENT, "{}[{}] is {}, which is out of range", name, i, whole);
  }
  return indices;
}

std::int32_t narrowed(std::string_view name, std::int64_t size) {
  if (!std::in_range<std::int32_t>(size))
    fail(KILN_INVALID_ARGUMENT, "{} is {}, which is too large", name, size);
  return static_cast<std::int32_t>(size);
}

}  // namespace

DerivedInputs disco_inputs(const Module& module, const SafetensorsFile& file, const Assignments& settings) {
  const bool is_adjoint = module.name == "disco_contract_adjoint";
  if ((!is_adjoint && module.name != "disco_contract") ||
      (file.contains("taps") && !file.contains("psi_val")))
    return {};
  for (const char* name : {"scale", "entries", "heavy_groups"}) {
    if (assigned(settings, name) != nullptr)
      fail(KILN_INVALID_ARGUMENT, "'{}' comes from psi, and cannot be set", name);
  }
  DerivedInputs derived;
  for (const char* size :
       is_adjoint ? std::vector{"nlat_in", "nlon_in"} : std::vector{"kernel_size", "nlat_out", "nlon_out"}) {
    if (assigned(settings, size) != nullptr) continue;
    if (!file.metadata().contains(size))
      fail(KILN_INVALID_ARGUMENT, "nothing says what {0} is; give it as --set {0}=VALUE", size);
    derived.settings.emplace_back(size, file.metadata().at(size));
  }
  Problem problem(module, overridden(derived.settings, settings));
  problem.learn(0, file.read(module.args[0].name).layout);
  problem.assume_extent(1);  // for the table's sizes, which are not known yet
  const Layout fine = problem.layout_of(is_adjoint ? 1 : 0), spread = problem.layout_of(is_adjoint ? 0 : 1);

  const HostTensor stored = file.read("psi_val");
  if (!stored.layout.dtype->is_float() || stored.layout.shape.size() != 1)
    fail(KILN_INVALID_ARGUMENT, "'psi_val' must be a vector of floats");
  const std::vector<double> values = decode_floats(stored.bytes, *stored.layout.dtype);
  const auto functions = read_indices(file, "psi_ker", stored.layout),
             rows = read_indices(file, "psi_row", stored.layout),
             columns = read_indices(file, "psi_col", stored.layout);
  disco::Table table({sizeof(kiln_disco_psi), narrowed("kernel_size", spread.shape[2]),
                      narrowed("nlat_in", fine.shape[2]), narrowed("nlon_in", fine.shape[3]),
                      narrowed("nlat_out", spread.shape[3]), narrowed("nlon_out", spread.shape[4]),
                      values.size(), functions.data(), rows.data(), columns.data(), values.data()},
                     is_adjoint ? disco::Direction::kAdjoint : disco::Direction::kForward, *fine.dtype);
  derived.sources = {"psi_val", "psi_ker", "psi_row", "psi_col"};
  derived.tensors = std::move(table.tensors);
  derived.settings.insert(derived.settings.end(), {{"scale", fmt::format("{}", table.scale)},
                                                   {"entries", std::to_string(table.entries)},
                                                   {"heavy_groups", std::to_string(table.heavy_groups)}});
  return derived;
}

}  // namespace kiln::core
