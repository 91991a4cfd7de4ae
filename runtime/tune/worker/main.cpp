// kiln-worker-tune DEVICE: checks and times candidates for the tuner that started it.
#include "runtime/tune/evaluator_process.hpp"

int main(int argc, char** argv) try {
  using namespace kiln::core;
  if (argc != 2) return 2;
  Runtime runtime(options_for_tuning());
  serve_as_evaluator(runtime, device_named(argv[1]));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
