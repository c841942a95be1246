#include "tutti/doctor/subprocess.h"

#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <thread>

#include "base/text.h"

namespace tutti::doctor {
namespace {

using namespace std::chrono_literals;

constexpr int kReplyDescriptor = 3;
constexpr size_t kMostBytesRead = 64 << 20;
constexpr std::string_view kFailureMark = "tutti: ";  // failWith begins its message with this.

// A file in memory is used in place of a pipe, because a write to it never blocks for lack of a reader.
FileDescriptor makeMemoryFile() {
  FileDescriptor file(memfd_create("tutti-doctor", MFD_CLOEXEC));
  if (!file) throw systemError("make a file in memory");
  return file;
}

void fill(int file, std::string_view bytes) {
  if (pwrite(file, bytes.data(), bytes.size(), 0) != std::ssize(bytes)) throw systemError("write a file in memory");
}

std::string contentsOf(int file) {
  std::string contents;
  for (std::array<char, 16384> piece{}; contents.size() < kMostBytesRead;) {
    const ssize_t count = pread(file, piece.data(), piece.size(), static_cast<off_t>(contents.size()));
    if (count <= 0) break;
    contents.append(piece.data(), count);
  }
  return contents;
}

std::string describeCrash(std::string_view errors, int status) {
  const std::vector<std::string_view> lines = split(errors, '\n');
  return fmt::format("its process ended with {}.{}{}",
                     WIFSIGNALED(status) ? fmt::format("signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)))
                                         : fmt::format("exit code {}", WEXITSTATUS(status)),
                     lines.empty() ? "" : " ", lines.empty() ? "" : lines.back());
}

}  // namespace

Subprocess::Subprocess(const std::string& task, std::string_view request, int seconds)
    : log_(makeMemoryFile()),
      errors_(makeMemoryFile()),
      reply_(makeMemoryFile()),
      seconds_(seconds),
      deadline_(Clock::now() + std::chrono::seconds(seconds)) {
  // If whoever started us ignores SIGCHLD, the kernel would discard the exit code.
  std::signal(SIGCHLD, SIG_DFL);
  const FileDescriptor input = makeMemoryFile();
  fill(input.get(), request);
  const std::string program = std::filesystem::read_symlink("/proc/self/exe");
  const std::array<const char*, 4> words = {"tutti", kSubprocessWord.data(), task.c_str(), nullptr};

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  int next = 0;
  for (const int file : {input.get(), log_.get(), errors_.get(), reply_.get()}) {
    posix_spawn_file_actions_adddup2(&actions, file, next++);
  }
  posix_spawn_file_actions_addclosefrom_np(&actions, next);
  const int error = posix_spawn(&pid_, program.c_str(), &actions, nullptr, const_cast<char**>(words.data()), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw systemError("start " + program, error);
}

// The wait is bounded, because a process that is stuck in a driver survives SIGKILL. Such a process is left behind.
Subprocess::~Subprocess() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  int status = 0;
  reap(Clock::now() + 5s, status);
}

bool Subprocess::reap(Clock::time_point deadline, int& status) {
  for (; waitpid(pid_, &status, WNOHANG) != pid_; std::this_thread::sleep_for(5ms)) {
    if (Clock::now() > deadline) return false;
  }
  pid_ = 0;
  return true;
}

Subprocess::Completion Subprocess::finish() {
  int status = 0;
  const bool hasEnded = reap(deadline_, status);
  Completion completion{.reply = contentsOf(reply_.get()), .log = contentsOf(log_.get())};
  if (hasEnded && status == 0 && !completion.reply.empty()) return completion;
  const std::string errors = contentsOf(errors_.get());
  const size_t mark = errors.rfind(kFailureMark);
  if (hasEnded && WIFEXITED(status) && mark != std::string::npos) {
    completion.code = static_cast<perf::Exit>(WEXITSTATUS(status));
    completion.failure = trim(std::string_view(errors).substr(mark + kFailureMark.size()));
  } else {
    completion.isCrash = true;
    completion.failure =
        hasEnded ? describeCrash(errors, status) : fmt::format("its process did not finish within {} s.", seconds_);
  }
  return completion;
}

void serveSubprocess(const std::function<std::string(std::string_view)>& work) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const std::string request = contentsOf(STDIN_FILENO);
  if (request.empty()) perf::fail(perf::Exit::usage, "{} is for `tutti doctor` to start.", kSubprocessWord);
  fill(kReplyDescriptor, work(request));
}

}  // namespace tutti::doctor
