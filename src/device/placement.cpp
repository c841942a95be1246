#include "device/placement.h"

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <bitset>

namespace tutti {

void Placement::bindThisThread() const {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t near;
  CPU_ZERO(&near);
  for (const int core : cores) {
    if (core < CPU_SETSIZE && CPU_ISSET(core, &allowed)) CPU_SET(core, &near);
  }
  if (CPU_COUNT(&near) > 0) sched_setaffinity(0, sizeof near, &near);
}

void Placement::prefer(std::byte* memory, size_t bytes) const {
  std::bitset<1024> nodes;
  if (numaNode < 0 || numaNode >= static_cast<int>(nodes.size()) - 1) return;
  nodes.set(numaNode);
  syscall(SYS_mbind, memory, bytes, MPOL_PREFERRED, &nodes, nodes.size(), 0);
}

}  // namespace tutti
