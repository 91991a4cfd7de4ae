#include "runtime/tune/evaluator_process.hpp"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "runtime/base/json_text.hpp"
#include "runtime/base/messages.hpp"
#include "runtime/base/stopwatch.hpp"
#include "runtime/base/text.hpp"
#include "runtime/compile/libraries.hpp"
#include "runtime/tune/evaluator.hpp"

namespace kiln::core {
namespace {

constexpr double kPreparationSeconds = 900;
constexpr std::size_t kMostOfAnEnd = 500;  // characters of what a lost process printed
constexpr double kLeastPatience = 10;
constexpr double kPatienceOverReference = 200;
constexpr double kTrialsInARace = 10;  // for each finalist, as a measure of time
// A process never unloads a kernel.
constexpr std::size_t kMostKernelsAProcess = 2000;

class Server {
 public:
  Server(Runtime& runtime, Device& device) : runtime_(runtime), device_(device) {}

  TrialJson answer(const TrialJson& question, std::string attachment) {
    if (!probes_) probes_ = std::make_unique<Probes>(runtime_, device_);
    const std::string task = question.at("task");
    if (task == "open") {
      evaluator_.reset();
      evaluator_ =
          std::make_unique<Evaluator>(runtime_, device_, *probes_, inputs_,
                                      runtime_.modules().find(question.at("module")), question.at("calls"));
      evaluator_->load_references();
      return TrialJson::object();
    }
    if (task == "roofline") {
      evaluator_.reset();
      const auto [launch, bytes, flops] = probes_->roofline();
      return {{"launch", launch}, {"bytes", bytes}, {"flops", flops}};
    }
    if (!evaluator_) fail(KILN_INTERNAL_ERROR, "no shape is open");
    if (task == "reference") {
      evaluator_->run_references();
      return TrialJson::object();
    }
    if (task == "race") return {{"us", evaluator_->race(question.at("finalists"))}};
    if (!attachment.empty()) runtime_.store().preload(decode_entry(std::move(attachment)), device_);
    const auto [trial, may_go_on] =
        evaluator_->evaluate(question.at("choice"), question.at("best_us"), question.at("is_finalist"));
    return {{"trial", trial}, {"may_go_on", may_go_on}};
  }

 private:
  Runtime& runtime_;
  Device& device_;
  RandomInputs inputs_{device_};
  std::unique_ptr<Probes> probes_;
  std::unique_ptr<Evaluator> evaluator_;
};

}  // namespace

class EvaluatorProcess::Lost : public Error {
 public:
  Lost(Trial::Outcome outcome, const std::string& message, bool may_be_an_accident = false)
      : Error(KILN_DEVICE_ERROR, message), outcome(outcome), may_be_an_accident(may_be_an_accident) {}

  Trial::Outcome outcome;
  bool may_be_an_accident;  // such as a process that someone suspended or killed
};

// A crash gets no second try: a kernel that crashes only sometimes must not pass by luck.
template <class Attempt>
auto EvaluatorProcess::with_a_second_try(const Attempt& attempt) {
  try {
    return attempt();
  } catch (const Lost& lost) {
    if (!lost.may_be_an_accident) throw;
  }
  return attempt();
}

void EvaluatorProcess::start() {
  Environment settings;
  for (const Setting* setting : settings_.all()) {
    if (!setting->is_default()) settings.emplace(setting->variable, setting->value);
  }
  process_ =
      std::make_unique<Process>(std::vector<std::string>{private_folder() / "kiln-worker-tune", device_.name},
                                settings, Process::Input::kSocket);
  kernels_loaded_ = 0;
}

TrialJson EvaluatorProcess::ask(const TrialJson& question, double seconds, std::string_view attachment) {
  if (!process_) start();
  const Deadline deadline = deadline_in(seconds);
  Fields reply;
  Transmission outcome = send_fields(process_->socket(), {json_text(question), attachment}, deadline);
  if (outcome == Transmission::kDone) outcome = receive_fields(process_->socket(), reply, deadline);
  std::unique_ptr<Process> process = std::move(process_);  // which ends unless it is put back
  if (outcome == Transmission::kTimedOut)
    throw Lost(Trial::Outcome::kHung,
               fmt::format("it was stopped after {:.3g} s; --retune with a --timeout allows longer", seconds),
               true);
  if (outcome == Transmission::kClosed) {
    const Process::Outcome end = process->wait();
    throw Lost(Trial::Outcome::kFaulted, "the process ended with " + end.describe(kMostOfAnEnd),
               end.signal == SIGKILL);
  }
  TrialJson answer = TrialJson::parse(reply.size() == 1 ? reply.front() : "", nullptr, false);
  if (!answer.is_object()) throw Lost(Trial::Outcome::kFaulted, "the process's answer is garbled");
  if (answer.contains("error"))
    throw Lost(Trial::Outcome::kFaulted, answer["error"], answer.value("in_compiling", false));
  if (answer.value("may_go_on", true)) process_ = std::move(process);
  return answer;
}

// What goes wrong here is no candidate's fault.
void EvaluatorProcess::prepare() {
  std::string_view subject;
  try {
    with_a_second_try([&] {
      subject = "cannot prepare the shape";
      ask(opening_, kPreparationSeconds);
      subject = "the reference failed";
      const Stopwatch stopwatch;
      ask({{"task", "reference"}}, timeout_ > 0 ? timeout_ : kPreparationSeconds);
      patience_ =
          timeout_ > 0 ? timeout_ : std::max(kLeastPatience, kPatienceOverReference * stopwatch.seconds());
    });
  } catch (const Lost& lost) {
    fail_in(subject, lost);
  }
}

void EvaluatorProcess::open(const Module& module, const std::vector<Assignments>& calls) {
  opening_ = {{"task", "open"}, {"module", module.name}, {"calls", calls}};
  prepare();
}

Trial EvaluatorProcess::evaluate(const Overrides& choice, const Entry& kernel, double best_us,
                                 bool is_finalist) try {
  if (++kernels_loaded_ > kMostKernelsAProcess) process_.reset();
  return with_a_second_try([&]() -> Trial {
    if (!process_) prepare();
    return ask({{"task", "evaluate"}, {"choice", choice}, {"best_us", best_us}, {"is_finalist", is_finalist}},
               patience_, kernel.binary.empty() ? "" : encode_entry(kernel))
        .at("trial");
  });
} catch (const Lost& lost) {
  return {choice, lost.outcome, 0, lost.what()};
}

std::vector<Trial> EvaluatorProcess::race(const std::vector<Overrides>& finalists) {
  std::vector<Trial> trials(finalists.size());
  try {
    const TrialJson answer = with_a_second_try([&] {
      if (!process_) prepare();
      return ask({{"task", "race"}, {"finalists", finalists}},
                 patience_ * kTrialsInARace * static_cast<double>(finalists.size()));
    });
    for (std::size_t i = 0; i < trials.size(); ++i)
      trials[i] = {finalists[i], Trial::Outcome::kTimed, answer.at("us").at(i)};
  } catch (const Lost& lost) {
    if (finalists.size() == 1)
      return {{finalists.front(), lost.outcome, 0, fmt::format("after many calls, {}", lost.what())}};
    for (std::size_t i = 0; i < trials.size(); ++i) trials[i] = race({finalists[i]}).front();
  }
  return trials;
}

Roofline EvaluatorProcess::roofline() {
  const TrialJson answer = ask({{"task", "roofline"}}, kPreparationSeconds);
  return {answer.at("launch"), answer.at("bytes"), answer.at("flops")};
}

void serve_as_evaluator(Runtime& runtime, Device& device) {
  // A hung kernel would never notice that the socket has closed.
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  Server server(runtime, device);
  for (Fields question; true;) {
    const Transmission heard = receive_fields(STDIN_FILENO, question, deadline_in(kPreparationSeconds));
    if (heard == Transmission::kTimedOut) continue;
    if (heard != Transmission::kDone || question.size() != 2) return;
    TrialJson answer;
    try {
      answer = server.answer(TrialJson::parse(question[0]), std::move(question[1]));
    } catch (const Error& error) {
      answer = {{"error", error.what()}, {"in_compiling", error.status() == KILN_COMPILE_FAILED}};
    } catch (const std::exception& error) {
      answer = {{"error", error.what()}};
    }
    send_fields(STDIN_FILENO, {json_text(answer)}, deadline_in(kPreparationSeconds));
  }
}

}  // namespace kiln::core
