// A survey as bytes, for the rank that made it to send to the others.
#include <nlohmann/json.hpp>

#include "topo/node_topology.h"

namespace tutti::topo {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Channel, entry, order, exit)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Graph, shape, channels, speedIntra, speedInter, latencyInter, typeIntra, typeInter)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NodeTopology::Reach, type, bandwidth, direct)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NodeTopology::Rank, gpu, sm, numa, cores, peers, nics, nearestNics)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NodeTopology, trivial, standIns, nics, ring, tree, topologyXml, graphXml)

std::string encode(const NodeTopology& topology) {
  nlohmann::json fields = topology;
  // A rank just like the one before goes as null, so that hundreds of host ranks do not cost their number squared.
  nlohmann::json& ranks = fields["ranks"] = nlohmann::json::array();
  for (size_t rank = 0; rank < topology.ranks.size(); ++rank) {
    const bool repeats = rank > 0 && topology.ranks[rank] == topology.ranks[rank - 1];
    ranks.push_back(repeats ? nlohmann::json() : nlohmann::json(topology.ranks[rank]));
  }
  std::string bytes;
  nlohmann::json::to_cbor(fields, bytes);
  return bytes;
}

NodeTopology decodeTopology(std::string_view bytes) {
  const nlohmann::json fields = nlohmann::json::from_cbor(bytes);
  auto topology = fields.get<NodeTopology>();
  for (const nlohmann::json& rank : fields.at("ranks")) {
    topology.ranks.push_back(rank.is_null() ? topology.ranks.at(topology.ranks.size() - 1)
                                            : rank.get<NodeTopology::Rank>());
  }
  return topology;
}

}  // namespace tutti::topo
