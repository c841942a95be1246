// Finds the machine's RDMA ports, and picks those that are active and that NCCL_IB_HCA allows.
#pragma once

#include <vector>

#include "transport/net/ib/hca.h"
#include "transport/net/ib/options.h"

namespace tutti::ib {

// In the system's order. Empty if the machine has no RDMA device. Throws if it has some and no port can be used.
std::vector<Nic> findNics(const std::string& hcaList);

// Gives `nic` its GID, and throws if the options ask for what the port does not have.
void configure(Nic& nic, const Options& options);

}  // namespace tutti::ib
