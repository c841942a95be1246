// A reliable-connected queue pair, taken from reset to ready-to-send with the user's options.
#pragma once

#include <span>
#include <stop_token>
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
    const std::span raw(reinterpret_cast<char*>(self.gid.raw), sizeof self.gid.raw);
    return std::tuple_cat(std::tuple(raw), std::tie(self.lid, self.mtu, self.isRoce, self.needsGlobalRoute));
  }
};

// The vendor's options that a queue pair offers by enhanced connection establishment (ECE), such as congestion control
// or selective repeat. Each end asks for the other's, and gets those of them that it has too.
struct Ece {
  uint32_t vendor = 0;
  uint32_t options = 0;  // Zero if there is no offer.

  friend auto wireFields(Ece& self) { return std::tie(self.vendor, self.options); }
};

// Holds the requests of up to kSlots messages in each direction. `nic` and `options` outlive it. Its context is that of
// the completion queue.
class QueuePair {
 public:
  QueuePair(const Nic& nic, const Options& options, ibv_cq* completions);

  ibv_qp* get() const { return pair_.get(); }
  uint32_t number() const { return pair_->qp_num; }

  Ece offeredEce() const;
  // Call it before connect().
  void acceptEce(const Ece& peer);

  // Takes the queue pair through ready-to-receive to ready-to-send. `peerName` is for error messages.
  void connect(const PortAddress& peer, uint32_t peerNumber, const std::string& peerName, const std::stop_token& stop);

 private:
  ibv_ah_attr routeTo(const PortAddress& peer) const;

  const Nic& nic_;
  const Options& options_;
  Owned<ibv_qp> pair_;
};

// The advice for an error message about packets that do not arrive.
const char* adviceOnReaching(const Nic& nic);

}  // namespace tutti::ib
