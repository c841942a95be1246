// A *program* is a schedule tied to a rank's links and scratch, stored where the executor can read it.
#pragma once

#include <map>
#include <vector>

#include "device/arena.h"
#include "exec/host/host_lane.h"
#include "transport/link_table.h"

namespace tutti {

// The most bytes of each chunk that one slice of a schedule may have: few enough for the widest message to fit a slot,
// and for the scratch to stay within a few FIFOs' worth. Zero if the widest message can never fit.
size_t sliceCapacity(const LinkFormat& format, Protocol protocol, const ScheduleForm& form);

// The channels on which each link of one group exists, by its peer and whether it sends.
using LinkChannels = std::map<std::pair<int, bool>, ChannelSet>;

// Adds the links that `variants` use, where channel c of `channels` runs variants[c % variants.size()].
void addLinkChannels(LinkChannels& found, const std::vector<Schedule>& variants, int channels);

// Its address is fixed from the start, so works can name it before its links exist. It is never changed or freed while
// the communicator lives, which is why a captured graph needs no state of its own.
class Program {
 public:
  Program(const Program&) = delete;
  virtual ~Program() = default;

  // Its own fields of a work: the address, the protocol and the lanes.
  const Work& blankWork() const { return blank_; }
  bool isStored() const { return isStored_; }

  virtual void requestLinks(LinkTable& links) const = 0;
  // Call it once the links are open.
  void store(const LinkTable& links, const Device& device) {
    write(links, device);
    isStored_ = true;
  }

 protected:
  Program(const LinkGroup& group, Protocol protocol, ChannelSet channels)
      : group_(group), channels_(channels), blank_{.lanes = 1, .protocol = protocol} {}

  virtual void write(const LinkTable& links, const Device& device) = 0;
  std::byte* memory() const { return static_cast<std::byte*>(blank_.program); }

  LinkGroup group_;
  ChannelSet channels_;
  Work blank_;

 private:
  bool isStored_ = false;
};

// The program of the host executor and of the GPU's general kernel, which go through the steps one by one.
class StepProgram final : public Program {
 public:
  struct Setup {
    const std::vector<Schedule>& variants;  // The n-th of the channels runs variants[n % variants.size()].
    MemoryCells cells;                      // In place, if the collective can be.
    LinkGroup group;
    Protocol protocol;
    ChannelSet channels;               // A range.
    const LinkChannels* linkChannels;  // Other programs may use a link on other channels. Null if none does.
  };

  StepProgram(const Setup& setup, Backend backend, Arena& arena);

  void requestLinks(LinkTable& links) const override;

 private:
  // A FIFO from one lane to another. Both of its ends are in this rank's memory.
  struct HandOver {
    LinkEnd sender;
    LinkEnd receiver;
  };

  void write(const LinkTable& links, const Device& device) override;
  void writeForGpu(const LinkTable& links, const Device& device) const;
  void writeForHost(const LinkTable& links, const Device& device);

  void allocateHandOvers(Arena& arena);
  // Lanes are numbered channel * lanes + lane, with the channels counted from the program's first.
  size_t laneCount() const { return size_t{blank_.lanes} * channels_.size(); }
  const BoundLane& boundLane(size_t number) const { return lanes_[number % lanes_.size()]; }
  std::pair<size_t, size_t> handOverKey(size_t number, const LanePort& port) const;
  LinkEnd endOf(const LinkTable& links, size_t number, const LanePort& port) const;
  Scratch scratchOf(size_t number) const;

  const LinkChannels* linkChannels_;
  std::vector<BoundLane> lanes_;  // Of each variant in turn.
  std::vector<std::vector<bool>> barriers_;
  Scratch scratch_;  // The first channel's.
  size_t scratchChannelBytes_ = 0;
  std::map<std::pair<size_t, size_t>, HandOver> handOvers_;  // By the numbers of the sending and receiving lanes.
  std::vector<std::vector<HostPort>> hostPorts_;
};

// The program of the GPU's all-pairs kernels: a rank's links to and from every peer, under one protocol.
class AllPairsProgram final : public Program {
 public:
  AllPairsProgram(const LinkGroup& group, Protocol protocol, int channels, int ranks, int rank, Arena& arena);

  void requestLinks(LinkTable& links) const override;

 private:
  void write(const LinkTable& links, const Device& device) override;

  int ranks_;
  int rank_;
};

}  // namespace tutti
