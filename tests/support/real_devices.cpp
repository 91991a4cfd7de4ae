#include "tests/support/on_device.hpp"

namespace kiln::test {

std::vector<Place> gpus_under_test() { return {{"cuda"}, {"hip"}}; }
std::vector<Place> devices_under_test() { return {{"cpu"}, {"cpu:wave64"}, {"cuda"}, {"hip"}}; }

}  // namespace kiln::test
