// The log lines that people and scripts look for, and the variables that steer them.
#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "support/check.h"
#include "support/environment.h"
#include "support/team.h"

namespace test {
namespace {

constexpr const char* kOrigin = R"([^ .]+:[0-9]+:[0-9]+ \[-?[0-9]+\] )";
constexpr const char* kTuning = "AllReduce: 4096 Bytes -> Algo ";

void runJob() { Team(2).runEach({{.count = 1024}}); }

std::string logOfJob(const char* level, const LogSettings::Value& subsystems) {
  const Log log(level, subsystems);
  runJob();
  return log.text();
}

struct Output {
  std::string out;
  std::string err;
};

Output outputOf(const std::function<void()>& body) {
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  try {
    body();
  } catch (...) {
    std::cout << testing::internal::GetCapturedStdout() << testing::internal::GetCapturedStderr();
    throw;
  }
  return {testing::internal::GetCapturedStdout(), testing::internal::GetCapturedStderr()};
}

TEST(Logging, InfoLinesHaveNcclsShapes) {
  const Variable algorithm("NCCL_ALGO", "Ring");
  const Variable protocol("NCCL_PROTO", "LL");
  const Variable channels("NCCL_MAX_NCHANNELS", "0x2");
  const std::string text = logOfJob("INFO", "ALL");
  const std::string identity = "comm 0x[0-9a-f]+ rank 1 nranks 2 cudaDev -?[0-9]+ ";
  const std::string init = "ncclCommInitRank " + identity + "nvmlDev -?[0-9]+ busId [0-9a-f]+ commId 0x[0-9a-f]+";
  for (const std::string& shape : std::vector<std::string>{
           R"(NCCL version 2\.32\.3)",
           R"(NCCL_MAX_NCHANNELS set by environment to 2\.$)",
           "NCCL_ALGO set by environment to Ring$",
           R"(Bootstrap: Using lo:127\.0\.0\.1<[0-9]+>$)",
           init + " - Init START$",
           "comm 0x[0-9a-f]+ rank 1 nRanks 2 nNodes 1 localRanks 2 localRank 1 MNNVL 0$",
           "Channel 00/0[12] : 0 1$",
           R"(Trees \[0\] -?[0-9]/-1/-1->0->-?[0-9])",
           init + " - Init COMPLETE$",
           R"(Channel 00/0 : 0\[-?[0-9]+\] -> 1\[-?[0-9]+\] via P2P/direct pointer$)",
           "Connected all rings",
           concat(kTuning, R"(RING proto LL channel\{Lo\.\.Hi\}=\{0\.\.[01]\}$)"),
           identity + "busId [0-9a-f]+ - Destroy COMPLETE$",
       }) {
    expectLine(text, concat('^', kOrigin, "NCCL INFO ", shape));
  }
  EXPECT_EQ(countLines(text, concat('^', kOrigin, "NCCL INFO ")), countLines(text, ".")) << text;
}

TEST(Logging, SaysThatItIsTuttiAndWhichBackEndItUses) {
  const std::string text = logOfJob("info", std::nullopt);
  expectLine(text, "Tutti");
  expectLine(text, onGpu() ? "(cuda|CUDA) back end" : "host back end");
}

TEST(Logging, SubsystemsFilterInfoLines) {
  const auto shown = [](const LogSettings::Value& subsystems) {
    const std::string text = logOfJob("INFO", subsystems);
    return concat(countLines(text, "Init COMPLETE") ? "init " : "", countLines(text, kTuning) ? "tuning " : "");
  };
  EXPECT_EQ(shown(std::nullopt), "init ");
  EXPECT_EQ(shown("tuning,unknown"), "tuning ");
  EXPECT_EQ(shown("INIT,TUNING"), "init tuning ");
  EXPECT_EQ(shown("^TUNING"), "init ");
}

TEST(Logging, WarnGivesTheBareVersionAndWarningsAlone) {
  const Log log("WARN");
  runJob();
  EXPECT_EQ(ncclGroupEnd(), ncclInvalidUsage);
  const std::string text = log.text();
  expectLine(text, R"(^NCCL version 2\.32\.3)");
  expectLine(text, concat(R"(^\[[0-9]{4}-[0-9]{2}-[0-9]{2} [0-9:]{8}\] )", kOrigin, "[^ ]+:[0-9]+ NCCL WARN .*Group"));
  EXPECT_EQ(countLines(text, "NCCL INFO"), 0);
}

TEST(Logging, GoesToStandardOutputWithoutAFileOrWhenItCannotBeOpened) {
  const TemporaryFolder folder;
  for (const LogSettings::Value& file : {LogSettings::Value(), LogSettings::Value(folder.file("absent/log"))}) {
    const LogSettings settings("INFO", std::nullopt, file);
    expectLine(outputOf(runJob).out, "Init COMPLETE");
  }
}

TEST(Logging, ExpandsHostAndProcessInTheFileName) {
  const TemporaryFolder folder;
  const LogSettings settings("INFO", std::nullopt, folder.file("%h-%p-%%"));
  runJob();
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  const std::string host(name.data());
  expectLine(readFile(folder.file(concat(host.substr(0, host.find('.')), '-', getpid(), "-%"))), "Init COMPLETE");
}

TEST(Logging, AddsToWhatItsFileHolds) {
  const TemporaryFolder folder;
  std::ofstream(folder.file("log")) << "before\n";
  const LogSettings settings("INFO", std::nullopt, folder.file("log"));
  runJob();
  std::ofstream(folder.file("log"), std::ios::app) << "between\n";
  runJob();
  const std::string text = readFile(folder.file("log"));
  EXPECT_EQ(countLines(text, "^(before|between)$"), 2);
  EXPECT_EQ(countLines(text, "Init COMPLETE"), 4);
}

TEST(Logging, NoCacheLetsTheLevelChangeBetweenCommunicators) {
  const Log log("WARN");
  const Variable level("NCCL_DEBUG", "INFO");
  runJob();
  EXPECT_EQ(countLines(log.text(), "Init COMPLETE"), 0);
  const Variable fresh("NCCL_NO_CACHE", "NCCL_DEBUG");
  runJob();
  EXPECT_EQ(countLines(log.text(), "Init COMPLETE"), 2);
}

TEST(Logging, UnsetIsSilentUntilAnErrorPrintsOneLineOnStandardError) {
  const LogSettings settings(std::nullopt, std::nullopt, std::nullopt);
  const Output quiet = outputOf(runJob);
  EXPECT_EQ(quiet.out + quiet.err, "");

  const Output error = outputOf(ncclGroupEnd);
  EXPECT_EQ(error.out, "");
  EXPECT_EQ(countLines(error.err, "^"), 1) << error.err;
  EXPECT_NE(error.err.find(ncclGetLastError(nullptr)), std::string::npos) << error.err;
}

}  // namespace
}  // namespace test
