// A reliable-connected queue pair, taken from reset to ready-to-send with the user's options.
#pragma once

#include <span>
#include <tuple>

#include "transport/net/ib/hca.h"
#include "transport/net/ib/options.h"

namespace tutti::ib {

// What a queue pair must know of the port at its other end.
struct PortAddress {
  static PortAddress of(const Nic& nic);
  std::string text() const;

  ibv_gid gid;
  uint16_t lid;
  uint8_t mtu;
  bool isRoce;
  bool needsGlobalRoute;

  friend auto wireFields(PortAddress& self) {
    const std::span gid(reinterpret_cast<char*>(self.gid.raw), sizeof self.gid.raw);
    return std::tuple_cat(std::tuple(gid), std::tie(self.lid, self.mtu, self.isRoce, self.needsGlobalRoute));
  }
};

// Holds up to kSlots requests in each direction. `nic` and `options` outlive it.
class QueuePair {
 public:
  QueuePair(const Nic& nic, const Options& options, ibv_cq* completions);

  ibv_qp* get() const { return pair_.get(); }
  uint32_t number() const { return pair_->qp_num; }

  // Takes the queue pair through ready-to-receive to ready-to-send. `peerName` is for error messages.
  void connect(const PortAddress& peer, uint32_t peerNumber, const std::string& peerName);

 private:
  ibv_ah_attr routeTo(const PortAddress& peer) const;

  const Nic& nic_;
  const Options& options_;
  Owned<ibv_qp> pair_;
};

// The advice for an error message about packets that do not arrive.
const char* adviceOnReaching(const Nic& nic);

}  // namespace tutti::ib
