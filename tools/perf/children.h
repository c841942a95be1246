// Forks child processes and waits for them. A child is killed when its parent dies.
#pragma once

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <vector>

#include "common/failure.h"

namespace tutti::perf {

// The destructor kills the children that are still running.
class Children {
 public:
  // If whoever started us ignores SIGCHLD, the kernel would discard the children's exit codes.
  Children() { std::signal(SIGCHLD, SIG_DFL); }
  Children(const Children&) = delete;
  Children& operator=(const Children&) = delete;
  ~Children() {
    for (const pid_t pid : running_) kill(pid, SIGKILL);
    for (const pid_t pid : running_) waitpid(pid, nullptr, 0);
  }

  // Forks a child that runs `body` and exits with its result.
  void start(const std::function<Exit()>& body) {
    const pid_t parent = getpid();
    std::fflush(nullptr);
    const pid_t pid = fork();
    if (pid < 0) fail(Exit::internal, "cannot start a process: {}", std::strerror(errno));
    if (pid > 0) return running_.push_back(pid);

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) fail(Exit::internal, "the parent process has ended.");
    std::exit(static_cast<int>(guarded(body)));
  }

  // Waits until all children have succeeded, or until the first fails, since the others might wait for that one for
  // ever. If a signal killed a child, the cause is stored in `*death`. If `death` is null, this process fails with that
  // cause.
  Exit wait(std::string* death = nullptr) {
    while (!running_.empty()) {
      int status = 0;
      const pid_t pid = waitpid(-1, &status, 0);
      if (pid < 0 && errno != EINTR) fail(Exit::internal, "cannot wait for a process: {}", std::strerror(errno));
      if (std::erase(running_, pid) == 0) continue;
      if (WIFSIGNALED(status)) {
        const std::string cause =
            fmt::format("process {} was ended by signal {} ({}).", pid, WTERMSIG(status), strsignal(WTERMSIG(status)));
        if (death == nullptr) failWith(Exit::internal, cause);
        *death = cause;
        return Exit::internal;
      }
      if (WEXITSTATUS(status) != 0) return static_cast<Exit>(WEXITSTATUS(status));
    }
    return Exit::success;
  }

 private:
  std::vector<pid_t> running_;
};

}  // namespace tutti::perf
