#include "runtime/compile/worker_pool.hpp"

#include <csignal>

#include "tests/support/support.hpp"

namespace kiln::core {
namespace {

using namespace test;

std::string error_from_script(const std::string& body, const std::string& source = "") {
  const TempDir folder;
  const std::string worker = folder.write("worker", "#!/bin/sh\n" + body + "\n");
  fs::permissions(worker, fs::perms::owner_all);
  return error_of([&] { WorkerPool().compile({"mock", worker, {"libmock.so"}, {}}, {source, {}, {}}, 20); });
}

TEST(WorkerPool, TurnsADeathIntoAMessage) {
  EXPECT_THAT(error_from_script("echo last words >&2; kill -SEGV $$"),
              mentions("mock worker died", "signal 11", "last words"));
  // So much that the worker is gone before it has all been sent.
  EXPECT_THAT(error_from_script("exit 3", std::string(1 << 22, ' ')), mentions("exit status 3"));
}

TEST(WorkerPool, NoticesAWorkerThatIsAbsentOrSpeaksOtherwise) {
  EXPECT_THAT(error_from_script("echo this is no reply >&0; exec sleep 20"),
              mentions("not from this release"));
  EXPECT_THAT(error_of([] { WorkerPool().compile({"mock", "/no/worker", {}, {}}, {}, 1); }),
              mentions("cannot start the compile worker /no/worker", "No such file"));
}

TEST(WorkerPool, KeepsAWorkerAndReplacesOneThatDiedIdle) {
  KILN_NEEDS_CPU_COMPILER();
  const TempDir folder;
  Compiler compiler = find_compiler(Backend::kCpu, Settings());
  // The script notes its process id, and becomes the real worker, which it is given as the library.
  compiler.libraries = {compiler.worker};
  compiler.worker = folder.write("worker", "#!/bin/sh\necho $$ >> \"$0.pids\"\nexec \"$1\"\n");
  fs::permissions(compiler.worker, fs::perms::owner_all);
  WorkerPool pool;
  const auto compile = [&] { return pool.compile(compiler, {"int x;", {}, {}}, 60).binary; };
  const std::string binary = compile();
  EXPECT_EQ(compile(), binary);
  const std::string started = contents_of(folder / "worker.pids");
  ASSERT_EQ(std::ranges::count(started, '\n'), 1);
  ::kill(std::stoi(started), SIGKILL);
  EXPECT_EQ(compile(), binary);
  EXPECT_EQ(std::ranges::count(contents_of(folder / "worker.pids"), '\n'), 2);
}

}  // namespace
}  // namespace kiln::core
