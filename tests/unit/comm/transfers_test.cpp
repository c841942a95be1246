// How the Sends and Recvs of a group divide the thread blocks.
#include "comm/enqueue/transfers.h"

#include <gtest/gtest.h>

#include <map>
#include <random>

namespace tutti {
namespace {

Work assigned(const BlockShares& shares, int queue, int channels) {
  Work work{.channels = static_cast<uint8_t>(channels)};
  shares.assign(work, queue);
  return work;
}

TEST(BlockShares, GiveALoneSendABlockForEachChannel) {
  BlockShares shares;
  shares.add(5, true, 12, 10);
  EXPECT_EQ(shares.divide(16), 10);
  EXPECT_EQ(assigned(shares, 5, 12).blocks, 12);
}

TEST(BlockShares, KeepQueuesApartAndEachChannelOnOneBlock) {
  std::mt19937 random(1);  // NOLINT(cert-msc51-cpp)
  const auto upTo = [&](int most) { return std::uniform_int_distribution(1, most)(random); };
  for (int trial = 0; trial < 1000; ++trial) {
    const int blocks = upTo(kMaxChannels);
    std::vector<std::pair<int, int>> transfers(upTo(40));
    BlockShares shares;
    for (auto& [queue, channels] : transfers) {
      queue = upTo(8) == 1 ? BlockShares::kLocalCopies : upTo(blocks) - 1;
      channels = upTo(blocks);
      shares.add(queue, upTo(2) == 1, channels, 1);
    }
    shares.divide(blocks);
    std::map<int, int> queueOfBlock;
    std::map<std::pair<int, int>, int> blockOfChannel;
    for (const auto& [queue, channels] : transfers) {
      const Work work = assigned(shares, queue, channels);
      ASSERT_GE(work.blocks, 1);
      ASSERT_LE(work.firstBlock + work.blocks, blocks);
      for (int channel = 0; channel < channels && queue != BlockShares::kLocalCopies; ++channel) {
        const int block = work.blockOf(channel);
        ASSERT_EQ(queueOfBlock.try_emplace(block, queue).first->second, queue);
        ASSERT_EQ(blockOfChannel.try_emplace({queue, channel}, block).first->second, block);
      }
    }
  }
}

}  // namespace
}  // namespace tutti
