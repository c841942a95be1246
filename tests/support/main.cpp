// Runs the black-box tests on the back end that the library chooses, over loopback and under a watchdog.
#include <gtest/gtest.h>
#include <sys/prctl.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "support/check.h"
#include "support/process_team.h"
#include "support/watchdog.h"

namespace test {
namespace {

class Workspaces : public testing::Environment {
  // Made together and before the library's own, the ranks' streams each get a hardware queue to themselves.
  void SetUp() override {
    if (isChildProcess()) return;
    std::printf("Back end: %s\n", onGpu() ? "cuda" : "host");
    for (int index = 0; index < kMaxRanks; ++index) Workspace::of(index);
  }

  void TearDown() override { Workspace::releaseAll(); }
};

class TestNames : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo& test) override {
    Watchdog::noteTest(concat(test.test_suite_name(), '.', test.name()));
  }
};

// A child shares its parent's output, and adds only its failures.
class FailurePrinter : public testing::EmptyTestEventListener {
  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (result.failed()) std::cout << "In a child process: " << result << std::endl;
  }
};

}  // namespace
}  // namespace test

int main(int argc, char** argv) {
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  unsetenv("NCCL_COMM_ID");
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);

  testing::InitGoogleTest(&argc, argv);
  testing::AddGlobalTestEnvironment(new test::Workspaces);
  testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
  listeners.Append(new test::TestNames);
  if (test::isChildProcess()) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);  // a parent that the watchdog ends leaves no child behind
    delete listeners.Release(listeners.default_result_printer());
    listeners.Append(new test::FailurePrinter);
  }
  const test::Watchdog watchdog;
  return RUN_ALL_TESTS();
}
