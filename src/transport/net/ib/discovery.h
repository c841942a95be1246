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
      const std::vector<std::string_view> fields = split(entry, ':');
      if (!fields.empty()) entries.push_back({fields[0], fields.size() > 1 ? fields[1] : ""});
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

}  // namespace tutti::ib
