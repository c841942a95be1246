#include "tutti/compare/isolated_runs.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "base/posix.h"
#include "base/text.h"
#include "common/provenance.h"
#include "common/wording.h"
#include "perf/children.h"
#include "perf/progress.h"
#include "perf/table_text.h"
#include "tutti/compare/compare.h"

namespace tutti::cli {
namespace {

using namespace perf;

std::atomic<bool> wasInterrupted = false;

// Runs in the child. After each row it writes a JSON document with only the new samples to the pipe, followed by a NUL.
Exit sweepInChild(CompareOptions options, const Variables& variables, int pipe, int errors) {
  std::signal(SIGINT, SIG_DFL);
  dup2(errors, STDERR_FILENO);
  setVariables(variables);
  options.onRow = [pipe, sent = size_t{0}](Results update) mutable {
    update.samples.erase(update.samples.begin(), update.samples.begin() + std::exchange(sent, update.samples.size()));
    if (dprintf(pipe, "%s%c", resultsAsJson(update).c_str(), '\0') < 0) throw systemError("write to a pipe");
  };
  return compare(options);
}

std::string textWrittenTo(const FileDescriptor& file) {
  std::string text(lseek(file.get(), 0, SEEK_END), '\0');
  if (pread(file.get(), text.data(), text.size(), 0) < 0) throw systemError("read a process's errors");
  return text;
}

// Finds the message that failWith printed in the standard error of a child.
std::string causeOfFailure(std::string_view errors, Exit code) {
  const std::string prefix = fmt::format("{}: ", program_invocation_short_name);
  std::string cause = fmt::format("it ended with exit code {}.", static_cast<int>(code));
  for (const std::string_view line : split(errors, '\n')) {
    if (line.starts_with(prefix)) cause = line.substr(prefix.size());
  }
  return cause;
}

}  // namespace

IsolatedRuns::IsolatedRuns(const CompareOptions& options, size_t total)
    : options_(options), total_(total), results_{timeNow(), options.arguments} {
  options_.sweep.launch = withKnownAddress(options.sweep.launch, options.sweep.timeoutSeconds);
  reserveHardwareQueues();
  results_.environment = recordedEnvironment();
  sigaction(SIGINT, nullptr, &oldAction_);
  if (oldAction_.sa_handler != SIG_IGN) std::signal(SIGINT, [](int) { wasInterrupted = true; });
}

IsolatedRuns::~IsolatedRuns() {
  sigaction(SIGINT, &oldAction_, nullptr);
  if (wasInterrupted) std::raise(SIGINT);
}

void IsolatedRuns::run(const char* library, const Variables& variables, const perf::Collective& collective) {
  ++begun_;
  if (wasInterrupted || (skipsNccl_ && std::string_view(library) == kNccl)) return;
  CompareOptions alone = options_;
  alone.only = library;
  alone.collectives = {&collective};
  alone.files = {};
  const std::string settings = textOf(variables);

  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw systemError("make a pipe");
  const FileDescriptor reader(ends[0]);
  FileDescriptor writer(ends[1]);
  const FileDescriptor errors(memfd_create("errors", MFD_CLOEXEC));
  if (!errors) throw systemError("make a file in memory");
  Children child;
  child.start([&] { return sweepInChild(alone, variables, writer.get(), errors.get()); });
  writer = FileDescriptor();
  collect(reader.get(), library, settings);
  if (wasInterrupted) return;

  std::string death;
  const Exit code = child.wait(&death);
  const std::string text = textWrittenTo(errors);
  const std::string cause = death.empty() ? causeOfFailure(text, code) : death;
  const bool lacksNccl = code == Exit::unsupported && alone.only == kNccl;
  if (lacksNccl && options_.only.empty() && options_.sweep.library.empty()) {
    if (isLeader()) printLine("# Tutti runs alone, because NCCL cannot: {}", printable(cause));
    skipsNccl_ = true;
    return;
  }
  if (lacksNccl || code == Exit::usage || code == Exit::badSizes) failWith(code, cause);
  std::fputs(text.c_str(), stderr);
  if (code != Exit::success && code != Exit::wrongResult) {
    const bool isOneOfSeveral = options_.collectives.size() > 1;
    results_.refusals.push_back(
        {library, settings, isOneOfSeveral ? fmt::format("in {}, {}", collective.name, cause) : cause});
  }
  exits_.push_back(code);
}

// Reads the child's results until it closes the pipe or Ctrl-C arrives. The poll has a timeout, because a signal that
// arrives just before it would not interrupt it.
void IsolatedRuns::collect(int pipe, const std::string& library, const std::string& settings) {
  constexpr int kPollMilliseconds = 200;
  std::optional<ProgressLine> progress;
  if (isLeader()) progress.emplace(begun_ - 1, total_, library + " " + settings);
  std::string pending;
  for (std::array<char, 16384> piece{};;) {
    pollfd readable{pipe, POLLIN, 0};
    if (poll(&readable, 1, wasInterrupted ? 0 : kPollMilliseconds) <= 0) {
      if (wasInterrupted) return;
      continue;
    }
    const ssize_t count = read(pipe, piece.data(), piece.size());
    if (count <= 0) return;
    pending.append(piece.data(), count);
    for (size_t end = 0; (end = pending.find('\0')) != std::string::npos; pending.erase(0, end + 1)) {
      merge(resultsOfJson(pending.substr(0, end)), settings);
      const std::string size = sizeText(results_.samples.back().bytes);
      progress.emplace(begun_ - 1, total_, fmt::format("{}, past {}: {}", library, size, settings));
    }
    if (wasInterrupted) return;
  }
}

void IsolatedRuns::merge(Results update, const std::string& settings) {
  results_.placement = update.placement;
  results_.devices = update.devices;
  const LibraryRecord& library = update.libraries.at(0);
  if (std::ranges::count(results_.libraries, library.name, &LibraryRecord::name) == 0)
    results_.libraries.push_back({library.name, library.title, library.path});
  // The variables that the child set for a shared GPU are recorded for the whole run. The varied ones are not, since
  // each sample has its own.
  for (const std::string& variable : update.environment) {
    const bool isVaried = (" " + settings).find(" " + variable) != std::string::npos;
    if (!isVaried && std::ranges::count(results_.environment, variable) == 0) results_.environment.push_back(variable);
  }
  for (Sample& sample : update.samples) {
    sample.settings = settings;
    results_.samples.push_back(std::move(sample));
  }
  options_.files.save(results_);
}

Exit IsolatedRuns::finish() {
  results_.finished = !wasInterrupted;
  if (!results_.samples.empty()) options_.files.save(results_);
  if (std::ranges::count(exits_, Exit::wrongResult) > 0) return Exit::wrongResult;
  return exits_.empty() || std::ranges::count(exits_, Exit::success) > 0 ? Exit::success : exits_.front();
}

}  // namespace tutti::cli
