// A fixture for tests that go through the public API, and run on every kind of device.
#pragma once

#include <fmt/format.h>

#include <kiln/kiln.hpp>

#include "tests/support/support.hpp"

namespace kiln::test {

struct Place {
  std::string device;
  std::string variant{};    // of the operator under test; empty lets it choose
  bool is_generic = false;  // whether that is its generic form
};

// NOLINTNEXTLINE(readability-identifier-naming): GoogleTest looks for this name
inline void PrintTo(const Place& place, std::ostream* out) { *out << place.device << ' ' << place.variant; }

inline std::string name_of(const ::testing::TestParamInfo<Place>& info) {
  std::string name = info.param.device + (info.param.variant.empty() ? "" : "_" + info.param.variant);
  std::ranges::replace(name, ':', '_');
  return name;
}

class OnDevice : public ::testing::TestWithParam<Place> {
 protected:
  void SetUp() override {
    try {
      device = Device::find(GetParam().device);
    } catch (const Error& error) {
      if (error.status() != KILN_UNAVAILABLE) throw;
      GTEST_SKIP() << error.what();
    }
    if (!can_compile_for(device.info().target)) GTEST_SKIP() << "its compiler is not installed";
  }

  // A GPU may be of a kind that the place's variant is not for.
  void skip_unless_served(const std::string& module) const;

  // The module in the place's form and variant.
  Op op_for(const std::string& module, const std::vector<kiln_param>& params = {}) const {
    return runtime.op(GetParam().is_generic ? module + ".generic" : module, {GetParam().variant, params});
  }

  bool on_gpu() const { return device.type != KILN_DEVICE_CPU; }
  bool has_hopper() const { return std::string_view(device.info().target).ends_with("sm_90a"); }

  template <class Element>
  Buffer upload(DType dtype, const std::vector<Element>& values) const {
    Buffer buffer(device, dtype, {std::ssize(values)});
    buffer.upload(values);
    return buffer;
  }

  // Every byte is 0xff: a NaN, or -1.
  Buffer poisoned(DType dtype, const Dims& shape) const {
    Buffer buffer(device, dtype, shape);
    buffer.upload(std::string(buffer.bytes(), '\xff'));
    return buffer;
  }

  std::string bytes_of(const Buffer& buffer) const {
    std::string bytes(buffer.bytes(), '\0');
    EXPECT_EQ(kiln_device_copy(device, bytes.data(), buffer.data(), bytes.size(), nullptr), KILN_OK);
    return bytes;
  }

  // A module of one variant, from its `args`, the variant's keys but for name and source, and the source.
  Op module(const std::string& args, const std::string& variant, const std::string& source) {
    const std::string name = fmt::format("test_{}", modules_++);
    runtime.add_module(
        fmt::format(R"({{"schema": 1, "name": "{}", "args": [{}], "variants": [{{"name": "only",
                                       "source": "test.cu", {}}}]}})",
                    name, args, variant),
        {{"test.cu", source.c_str()}});
    return runtime.op(name);
  }

  Device device = Device::cpu();
  Runtime runtime{{.cache_dir = shared_cache()}};

 private:
  int modules_ = 0;
};

// The machine's own devices or the stand-ins', whichever the test program is linked with.
std::vector<Place> gpus_under_test();
std::vector<Place> devices_under_test();

inline auto every_device() { return ::testing::ValuesIn(devices_under_test()); }

// The model of Hopper is worth its time only for a module that has kernels of its own there.
inline auto generic_places(bool with_hopper = false) {
  std::vector<Place> places = devices_under_test();
  if (with_hopper) places.push_back({"cpu:sm_90a"});
  for (Place& place : places) place.is_generic = true;
  return ::testing::ValuesIn(places);
}

}  // namespace kiln::test
