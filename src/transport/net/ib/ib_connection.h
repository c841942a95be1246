// How a message crosses an RDMA connection.
//
//   1. The receiver posts an empty receive, and sends an *offer*: the address, size and key of its room.
//   2. The sender writes the message there, by RDMA write with immediate. That uses up the empty receive, whose
//      completion tells the receiver that the bytes have come.
//   3. If the room is on a GPU that may still hold the write back, the receiver *flushes*: it reads a byte of the room
//      through its own card. A PCIe read does not pass earlier writes, so all have landed once it returns.
//
// Up to kSlots messages are on their way at once. Offers run ahead of them, so a message costs one trip.
#pragma once

#include "transport/net/ib/endpoint.h"

namespace tutti::ib {

// `slots` is the registration of the request's slots.
std::unique_ptr<Endpoint> openConnection(const Nic& nic, const Options& options, const ConnectionRequest& request,
                                         std::shared_ptr<ibv_mr> slots, bool flushes);

}  // namespace tutti::ib
