#pragma once

#include "runtime/measure/probes.hpp"
#include "runtime/tune/trial.hpp"

namespace kiln::core {

// What `kiln tune` or `kiln bench` found on one kind of device.
struct Findings {
  struct OfShape {
    std::string shape;
    double bytes = 0;
    double flops = 0;
    Trial chosen{};   // with a time of 0 if there is none, and then the reason for a detail
    Trial untuned{};  // likewise
    std::vector<Trial> trials{};
  };

  std::string device;
  Roofline roofline;
  std::vector<OfShape> shapes{};
};

// "NVIDIA H200 (sm_90a, 132 multiprocessors)"
std::string describe_kind(const DeviceFacts& device);

// One HTML page that needs no other file, and runs no script.
std::string report_page(const std::string& title, const std::vector<Findings>& devices);

}  // namespace kiln::core
