// What one process of the doctor knows of its machine. It goes from examination to examination, and each adds to it.
#pragma once

#include <map>

#include "tutti/doctor/finding.h"

namespace tutti::doctor {

// Where Tutti runs here, if it does.
enum class Backend : uint8_t { none, host, cuda };

struct NodeFacts {
  void add(Grade grade, std::string check, std::string text, std::string remedy = "") {
    findings.push_back({grade, std::move(check), std::move(text), std::move(remedy)});
  }
  // The grade of what harms only a job of several machines.
  Grade gradeForCluster() const { return isCluster ? Grade::fail : Grade::warn; }

  std::string name;           // Of its node, for people.
  std::string node;           // Equal for the processes of a node. NCCL_HOSTID can make several nodes of one machine.
  std::string machine;        // Equal for the processes of a machine.
  std::string sysfs;          // Where that is mounted.
  std::string requestedNccl;  // A file, or empty for the system's.
  bool isCluster = false;

  Findings findings;
  std::map<std::string, std::string> traits;       // What should be the same on all nodes,
  std::map<std::string, std::string> jobSettings;  // and what must be.

  Backend backend = Backend::none;
  std::string nccl;  // The file of a real NCCL that can run here.

  std::vector<int64_t> gpus;  // The bus ids of those that this process may use.
  bool hasDmaBuf = false;
  double ringBandwidth = 0;  // The GB/s of the rings among the node's GPUs, by the topology.
  bool isNvlinked = false;

  std::string interface;  // The bootstrap's.
  std::string address;
  bool isReachable = false;  // As far as this machine can tell.
  bool hasCommId = false;

  // GB/s of each active RDMA port, and of each interface that TCP would use. Zero is unknown.
  std::vector<double> rdmaRates;
  std::vector<double> tcpRates;
  bool declinesRdma = false;
  std::map<std::string, uint64_t> counters;  // By "PORT COUNTER".
};

}  // namespace tutti::doctor
