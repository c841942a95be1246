#include "exec/all_pairs_table.h"

namespace tutti {

AllPairsTable::AllPairsTable(int ranks, int rank, Protocol protocol, int channels, Arena& arena)
    : Program(Traffic::direct, protocol, ChannelSet::range(0, channels),
              arena.take(sizeof(AllPairsPort) * channels * 2 * ranks)),
      ranks_(ranks),
      rank_(rank) {}

void AllPairsTable::offerLinks(LinkTable& links) const {
  for (int peer = 0; peer < ranks_; ++peer) {
    if (peer == rank_) continue;
    for (const bool sends : {true, false}) links.offer({traffic_, peer, sends}, channels_);
  }
}

void AllPairsTable::store(const LinkTable& links, const Device& device) {
  std::vector<AllPairsPort> ports;
  for (const int channel : channels_.list()) {
    for (const bool sends : {true, false}) {
      for (int peer = 0; peer < ranks_; ++peer)
        ports.push_back({peer == rank_ ? LinkEnd{} : links.end({traffic_, peer, sends}, channel, protocol_)});
    }
  }
  device.write(memory_, std::as_bytes(std::span(ports)));
  isStored_ = true;
}

}  // namespace tutti
