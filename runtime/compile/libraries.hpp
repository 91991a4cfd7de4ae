// Where each compiler is installed. Nothing is loaded to find out.
#pragma once

#include <vector>

#include "runtime/base/files.hpp"
#include "runtime/base/settings.hpp"

namespace kiln::core {

using Libraries = std::vector<fs::path>;

// Holds the workers, and any compiler that was installed for Kiln alone.
fs::path private_folder();

// Each throws, saying how to get that compiler, if there is none.
Libraries find_clang(const Settings& settings, int driver_major);
Libraries find_nvrtc(const Settings& settings, int driver_major);
Libraries find_hiprtc(const Settings& settings, int driver_major);  // and the Comgr beside it

// Where the headers that go with a compiler would be.
std::vector<std::string> vendor_header_folders(Backend backend, const fs::path& library);

}  // namespace kiln::core
