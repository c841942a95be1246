// Finds the machine's RDMA ports, and picks those that are active and that NCCL_IB_HCA allows.
#pragma once

#include <algorithm>
#include <vector>

#include "base/text.h"
#include "transport/net/ib/hca.h"
#include "transport/net/ib/options.h"

namespace tutti::ib {

// A parsed NCCL_IB_HCA. Its grammar is that of a NameList whose entries may end in ":port".
// It points into the text that it was made from, which must outlive it.
struct PortList {
  struct Entry {
    std::string_view name;
    std::string_view port;
  };

  explicit PortList(std::string_view text) : excludes(consume(text, '^')), exact(consume(text, '=')) {
    for (const std::string_view entry : split(text, ',')) {
      // The port may be empty, and followed by further fields that only NCCL reads.
      const size_t colon = entry.find(':');
      const std::string_view rest = colon == std::string_view::npos ? "" : entry.substr(colon + 1);
      if (colon != 0) entries.push_back({trim(entry.substr(0, colon)), trim(rest.substr(0, rest.find(':')))});
    }
  }

  bool matches(const Entry& entry, std::string_view hca, int port) const {
    return (exact ? hca == entry.name : hca.starts_with(entry.name)) &&
           (entry.port.empty() || entry.port == std::to_string(port));
  }
  bool selects(std::string_view hca, int port) const {
    const auto matchesIt = [&](const Entry& entry) { return matches(entry, hca, port); };
    return entries.empty() || std::ranges::any_of(entries, matchesIt) != excludes;
  }
  bool spellsOut(std::string_view hca) const { return std::ranges::count(entries, hca, &Entry::name) != 0; }

  bool excludes;
  bool exact;
  std::vector<Entry> entries;
};

// Returns the usable ports in the system's order, or nothing if the machine has no RDMA device. Throws if it has
// devices but no port can be used. `hcaList` is NCCL_IB_HCA.
std::vector<Nic> findNics(const std::string& hcaList);

// Chooses the GID of `nic`. Throws if the options ask for a GID or a partition key that the port does not have.
void configure(Nic& nic, const Options& options);

// Configures the ports, and returns those that can be used. A GID index or partition key that no port has is taken out
// of `options`, with a correction. It throws only if no port is left even then.
std::vector<Nic> configureAll(const std::vector<Nic>& nics, Options& options, const std::string& hcaList);

// Returns the port as it is now, since its LID or its addresses may have changed since init.
Nic refreshed(Nic nic, const Options& options);

}  // namespace tutti::ib
