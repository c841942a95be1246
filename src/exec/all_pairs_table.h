// The program of the GPU's Direct kernels: a rank's links to and from every peer, under one protocol.
#pragma once

#include "exec/program.h"

namespace tutti {

class AllPairsTable final : public Program {
 public:
  AllPairsTable(int ranks, int rank, Protocol protocol, int channels, Arena& arena);

  void offerLinks(LinkTable& links) const override;
  void store(const LinkTable& links, const Device& device) override;

 private:
  int ranks_;
  int rank_;
};

}  // namespace tutti
