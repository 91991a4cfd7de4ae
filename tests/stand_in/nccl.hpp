// A stand-in for libnccl.so.2 and librccl.so.1, whose ranks are threads on the stand-in drivers' GPUs. It
// records each call, and carries out a group, on f32 or on bytes, once every rank has ended it.
#pragma once

#include <string>
#include <vector>

namespace kiln::test {

// The calling thread's, such as "all_reduce 24 f32 on default". Each group ends with "end".
extern "C" std::vector<std::string>* nccl_calls();

}  // namespace kiln::test
