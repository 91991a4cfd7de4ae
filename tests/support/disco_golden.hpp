// torch-harmonics' results, where KILN_REFERENCE_DATA has them.
#pragma once

#include <cstring>
#include <kiln/ops/disco.hpp>

#include "runtime/base/host_floats.hpp"
#include "tests/support/support.hpp"
#include "tools/common/safetensors.hpp"

namespace kiln::test {

class DiscoGolden {
 public:
  explicit DiscoGolden(const fs::path& path) : file_(path) {}

  const std::string& word(const std::string& key) const { return file_.metadata().at(key); }
  int integer(const std::string& key) const { return std::stoi(word(key)); }

  DiscoFilter filter() const {
    const std::string& shape = word("kernel_shape");
    const std::size_t comma = shape.find(',');
    return {{integer("nlat_in"), integer("nlon_in"), word("grid_in")},
            {integer("nlat_out"), integer("nlon_out"), word("grid_out")},
            word("basis"),
            {std::stoi(shape), comma != std::string::npos ? std::stoi(shape.substr(comma + 1)) : 0},
            word("norm_mode"),
            std::stod(word("theta_cutoff")),
            integer("transpose") == 1};
  }

  std::vector<double> floats(const std::string& name) const {
    const core::HostTensor tensor = file_.read(name);
    return core::decode_floats(tensor.bytes, *tensor.layout.dtype);
  }

  std::vector<std::int32_t> indices(const std::string& name) const {
    const std::string bytes = file_.read(name).bytes;
    std::vector<std::int32_t> values(bytes.size() / sizeof(std::int32_t));
    std::memcpy(values.data(), bytes.data(), bytes.size());
    return values;
  }

  std::vector<std::int64_t> shape(const std::string& name) const { return file_.read(name).layout.shape; }

 private:
  core::SafetensorsFile file_;
};

}  // namespace kiln::test
