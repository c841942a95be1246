// What one process of the doctor knows about its machine. Each examination receives these facts and adds to them.
#pragma once

#include <map>

#include "tutti/doctor/finding.h"

namespace tutti::doctor {

// The back end on which Tutti runs on this machine, or `none` if it cannot start.
enum class Backend : uint8_t { none, host, cuda };

struct NodeFacts {
  void add(Grade grade, std::string check, std::string text, std::string remedy = "") {
    findings.push_back({grade, std::move(check), std::move(text), std::move(remedy)});
  }
  // The grade of a problem that affects only jobs of several machines.
  Grade gradeForCluster() const { return isCluster ? Grade::fail : Grade::warn; }

  std::string name;           // The node's name in the report.
  std::string node;           // Equal for the processes of a node. NCCL_HOSTID can make several nodes of one machine.
  std::string machine;        // Equal for the processes of a machine.
  std::string sysfs;          // The mount point of sysfs.
  std::string requestedNccl;  // The NCCL that --lib names, or empty for the system's.
  bool isCluster = false;

  Findings findings;
  std::map<std::string, std::string> traits;       // Properties that should be the same on all nodes.
  std::map<std::string, std::string> jobSettings;  // Settings that must be the same, or init fails.

  Backend backend = Backend::none;
  std::string nccl;  // The file of a real NCCL that can run here.

  std::vector<int64_t> gpus;  // The PCI bus ids of the GPUs that this process may use.
  bool hasDmaBuf = false;
  double ringBandwidth = 0;  // GB/s that the topology allows for the rings among the node's GPUs.
  bool isNvlinked = false;

  std::string interface;  // The network interface of the bootstrap.
  std::string address;
  bool isReachable = false;  // False if the job has other machines, and the interface is a local one.
  bool hasCommId = false;

  // GB/s of each active RDMA port, and of each interface that TCP would use. Zero is unknown.
  std::vector<double> rdmaRates;
  std::vector<double> tcpRates;
  bool declinesRdma = false;
  std::map<std::string, uint64_t> counters;  // The RDMA counters, keyed by "PORT COUNTER".
};

}  // namespace tutti::doctor
