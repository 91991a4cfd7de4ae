#include "runtime/compile/worker_pool.hpp"

#include <csignal>

#include "runtime/base/interrupt.hpp"
#include "runtime/base/stopwatch.hpp"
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

TEST(WorkerPool, SaysHowToMendAWorkerThatCannotRun) {
  const TempDir folder;
  const std::string worker = folder.write("worker", "no program");
  const auto error = [&] { return error_of([&] { WorkerPool().compile({"mock", worker, {}, {}}, {}, 1); }); };
  EXPECT_THAT(error(), AllOf(mentions(worker, "chmod a+x"), Not(HasSubstr("beside"))));
  fs::permissions(worker, fs::perms::owner_all);
  EXPECT_THAT(error(), mentions("damaged"));
}

TEST(WorkerPool, StopsWaitingWhenTheHostProgramSays) {
  static int asked;
  asked = 0;
  set_interrupt_check([] { return ++asked > 3 ? 1 : 0; });
  const Stopwatch stopwatch;
  EXPECT_THAT(error_from_script("exec sleep 20"), mentions("interrupted"));
  set_interrupt_check(nullptr);
  EXPECT_LT(stopwatch.seconds(), 10);
}

TEST(WorkerPool, BlamesNoKernelForCtrlC) {
  // A shell's background job starts with it ignored, and so would the worker.
  const auto before = std::signal(SIGINT, SIG_DFL);
  EXPECT_THAT(error_from_script(R"([ -e "$0.again" ] && exit 3; : >"$0.again"; kill -INT $$)"),
              mentions("exit status 3"));
  EXPECT_THAT(error_from_script("kill -INT $$"), AllOf(mentions("interrupted"), Not(HasSubstr("simplify"))));
  std::signal(SIGINT, before);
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
