// What NCCL_BUFFSIZE does to a running communicator, on either back end.
#include <gtest/gtest.h>

#include <future>

#include "support/check.h"
#include "support/environment.h"
#include "support/team.h"

namespace test {
namespace {

using namespace std::chrono_literals;

// Whether a Send of 512 KiB ends within `patience` although its Recv has not been issued.
bool sendEndsAlone(const char* fifoBytes, std::chrono::milliseconds patience) {
  const Variable size("NCCL_BUFFSIZE", fifoBytes);
  const Variable protocol("NCCL_PROTO", "Simple");
  const Variable channels("NCCL_MAX_NCHANNELS", "1");
  const Variable staged("NCCL_P2P_DIRECT_DISABLE", "1");
  std::promise<void> sent;
  bool alone = false;
  Team(2).run([&](Rank& rank) {
    const Call call{.kind = rank.index == 0 ? Kind::Send : Kind::Recv,
                    .count = 128 << 10,
                    .root = 1 - rank.index,
                    .keepsCount = true};
    runEach(rank, {call});  // This makes the link.
    Operation operation(rank, call);
    if (rank.index == 1) alone = sent.get_future().wait_for(patience) == std::future_status::ready;
    REQUIRE(operation.issue());
    operation.check();
    if (rank.index == 0) sent.set_value();
  });
  return alone;
}

TEST(BufferSize, IsHowFarASenderCanRunAhead) {
  EXPECT_TRUE(sendEndsAlone("1M", 20s));
  EXPECT_FALSE(sendEndsAlone("128K", 300ms));
}

TEST(BufferSize, OddValuesAreRoundedWithAWarningAndGiveRightResults) {
  for (const auto& [asked, used] :
       {std::pair{"1000000", "999424"}, {"1", "8192"}, {"-5", "8192"}, {"24577", "24576"}}) {
    const Variable size("NCCL_BUFFSIZE", asked);
    const Variable channels("NCCL_MAX_NCHANNELS", "2");
    const Log log("WARN");
    for (const char* name : {"LL", "LL128", "Simple"}) {
      const Variable protocol("NCCL_PROTO", name);
      Team(3).runEach(oneOfEach(3, 300'007));
    }
    expectLine(log.text(), concat("NCCL_BUFFSIZE=", asked, " .* so ", used, " is used"));
  }
}

}  // namespace
}  // namespace test
