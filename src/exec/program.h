// Ties a schedule to a rank's links, and stores the result where the executor can read it.
#pragma once

#include <map>
#include <vector>

#include "algo/schedule.h"
#include "device/arena.h"
#include "exec/host/host_lane.h"
#include "transport/link_table.h"

namespace tutti {

// The channels on which each of a rank's links exists.
using LinkChannels = std::map<LinkKey, ChannelSet>;

// Those that `variants` use, where channel c of `channels` runs variants[c % variants.size()].
LinkChannels linkChannelsOf(const std::vector<Schedule>& variants, Traffic traffic, int channels);

// Its address is fixed from the start, so works can name it before its links exist. It is never changed or freed while
// the communicator lives, which is why a captured graph needs no state of its own.
class Program {
 public:
  // `channels` is a range, and the n-th of them runs variants[n % variants.size()]. Other programs may use
  // its links on other channels, which `linkChannels` then says. If that is null, the links span the range.
  Program(std::vector<Schedule> variants, Traffic traffic, Protocol protocol, ChannelSet channels,
          const LinkChannels* linkChannels, Arena& arena);
  Program(const Program&) = delete;
  virtual ~Program() = default;

  const LaneProgram* address() const { return reinterpret_cast<const LaneProgram*>(memory_); }
  int firstChannel() const { return channels_.first(); }
  int chunks() const { return chunks_; }
  int lanes() const { return lanes_; }
  int busyLanes() const { return busyLanes_; }
  bool isStored() const { return isStored_; }

  virtual void offerLinks(LinkTable& links) const;
  virtual void store(const LinkTable& links, const Device& device);

 protected:
  Program(Traffic traffic, Protocol protocol, ChannelSet channels, std::byte* memory)
      : traffic_(traffic), protocol_(protocol), channels_(channels), memory_(memory) {}

  Traffic traffic_;
  Protocol protocol_;
  ChannelSet channels_;
  std::byte* memory_ = nullptr;
  bool isStored_ = false;

 private:
  LinkEnd endOf(const LinkTable& links, const LinkKey& key, size_t laneIndex) const;
  void storeOnGpu(const LinkTable& links, const Device& device) const;
  void storeOnHost(const LinkTable& links, const Device& device);

  std::vector<Schedule> variants_;
  const LinkChannels* linkChannels_ = nullptr;
  int chunks_ = 1;
  int lanes_ = 1;
  int busyLanes_ = 1;
  // What the host's lanes point to.
  std::vector<std::vector<NumberedStep>> hostSteps_;
  std::vector<std::vector<HostPort>> hostPorts_;
};

}  // namespace tutti
