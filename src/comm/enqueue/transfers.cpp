#include "comm/enqueue/transfers.h"

#include <algorithm>
#include <tuple>

#include "algo/transfers.h"
#include "base/error.h"

namespace tutti {
namespace {

void sortIntoRounds(std::vector<Transfer>& transfers) {
  std::ranges::sort(transfers, {},
                    [](const Transfer& each) { return std::tuple(each.round, each.index, each.call.collective); });
}

// Round 0 is sorted as send, receive, send, receive. Each such pair becomes one copy.
void joinSelfTransfers(std::vector<Transfer>& transfers, int rank) {
  size_t copies = 0;
  for (size_t at = 0; at < transfers.size() && transfers[at].round == 0; at += 2) {
    const Call& first = transfers[at].call;
    if (at + 1 == transfers.size() || !transfers[at].pairsWith(transfers[at + 1])) {
      const bool sends = first.collective == Collective::send;
      throw Error(ncclInvalidUsage,
                  fmt::format("Rank {} {} itself with no matching {} in the same group.", rank,
                              sends ? "sends to" : "receives from", sends ? "receive (ncclRecv)" : "send (ncclSend)"));
    }
    const Call& second = transfers[at + 1].call;
    if (first.blockBytes != second.blockBytes) {
      throw Error(ncclInvalidUsage, fmt::format("Rank {} sends {} bytes to itself, but receives {}.", rank,
                                                first.blockBytes, second.blockBytes));
    }
    transfers[at].call.output = second.output;
    transfers[copies++] = transfers[at];
  }
  transfers.erase(transfers.begin() + copies, transfers.begin() + 2 * copies);
}

}  // namespace

std::span<const Transfer> TransferSorter::ofGroup(std::span<const Call> calls) {
  transfers_.clear();
  counts_.resize(ranks_);
  for (const Call& call : calls) {
    if (!call.isTransfer()) continue;
    const int round =
        call.collective == Collective::send ? roundOf(rank_, call.root, ranks_) : roundOf(call.root, rank_, ranks_);
    transfers_.push_back({call, round, counts_[round][call.collective == Collective::send ? 1 : 0]++});
  }
  for (const Transfer& transfer : transfers_) counts_[transfer.round] = {};
  sortIntoRounds(transfers_);
  joinSelfTransfers(transfers_, rank_);
  return transfers_;
}

std::span<const Transfer> TransferSorter::ofCollective(const Call& call, const Schedule& schedule) {
  const CollectiveInfo& about = info(call.collective);
  transfers_.clear();
  for (const Lane& lane : schedule.lanes) {
    for (const Step& step : lane.steps) {
      const auto offset = [&](const BufferShape& shape) {
        return shape.extent == Extent::blockPerRank ? step.chunks.first * call.blockBytes : 0;
      };
      const Place& from = step.sources[0];
      const Place& to = step.destinations[0];
      Call one = call;
      one.collective = from.isPeer() ? Collective::recv : Collective::send;
      one.root = from.isPeer() ? from.index : to.index;
      one.input = from.isPeer() ? nullptr : call.input + offset(about.input);
      one.output = to.isPeer() ? nullptr : call.output + offset(about.output);
      transfers_.push_back(
          {one, roundOf(from.isPeer() ? from.index : rank_, to.isPeer() ? to.index : rank_, ranks_), 0});
    }
  }
  sortIntoRounds(transfers_);
  return transfers_;
}

void BlockShares::add(int queue, bool sends, int channels, double micros) {
  Share& share = shares_[queue];
  share.wanted = std::max(share.wanted, channels);
  share.micros[sends ? 1 : 0] += micros;
}

double BlockShares::divide(int blocks) {
  const std::span<Share> queues = std::span(shares_).first(blocks);
  const auto takenAt = [&](int level) {
    int taken = 0;
    for (const Share& share : queues) taken += std::min(share.wanted, level);
    return taken;
  };
  // No queue gets more than this.
  int level = std::ranges::max(queues, {}, &Share::wanted).wanted;
  while (takenAt(level) > blocks) --level;
  int next = 0;
  for (Share& share : queues) {
    share.first = next;
    share.count = std::min(share.wanted, level);
    next += share.count;
  }
  // A copy needs no FIFO and waits for nobody, so if too few blocks are left it is spread over those of the queues.
  Share& local = shares_[kLocalCopies];
  local.first = blocks - next >= std::min(local.wanted, level) ? next : 0;
  local.count = blocks - local.first;

  double longest = 0;
  for (const Share& share : shares_) {
    if (share.wanted == 0) continue;
    longest = std::max(longest, std::ranges::max(share.micros) * share.wanted / std::min(share.count, share.wanted));
  }
  return longest;
}

void BlockShares::assign(Work& work, int queue) const {
  work.firstBlock = static_cast<uint8_t>(shares_[queue].first);
  work.blocks = static_cast<uint8_t>(std::min<int>(shares_[queue].count, work.channels));
}

}  // namespace tutti
