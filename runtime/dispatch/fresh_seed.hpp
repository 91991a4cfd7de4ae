// Seeds for calls that give none.
#pragma once

#include <cstdint>
#include <string_view>

namespace kiln::core {

// Each differs from all the others of this thread, and from those of any other thread or process but by
// chance. It takes no lock.
std::uint64_t draw_seed();

// A graph keeps its scalars, so it would draw the same noise at each replay.
[[noreturn]] void refuse_capture_without(std::string_view seed);

}  // namespace kiln::core
