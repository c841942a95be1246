// The protocol by which a message crosses an RDMA connection.
//
//   1. The receiver posts an empty receive, and sends a *clear-to-send* (CTS) with a slot's address, size and key.
//   2. The sender writes the message there, by RDMA write with immediate. That consumes the empty receive, whose
//      completion tells the receiver that the data has arrived.
//   3. If the slot is on a GPU whose kernels may not yet see the write, the receiver *flushes*: it reads a byte of the
//      slot through its own HCA. A PCIe read cannot overtake earlier writes, so all have landed once it completes.
//
// Up to kSlots messages are in flight at once. The CTS messages run ahead of the data, so a message costs one trip.
#pragma once

#include "transport/net/ib/endpoint.h"

namespace tutti::ib {

// `slots` is the registration of the request's slots.
std::unique_ptr<Endpoint> openConnection(const Nic& nic, const Options& options, const ConnectionRequest& request,
                                         std::shared_ptr<ibv_mr> slots, bool flushes);

}  // namespace tutti::ib
