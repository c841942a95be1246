// The table of every environment variable that the library reads. `tutti env` and docs/settings.md are generated from
// it.
#pragma once

#include <array>
#include <string_view>

namespace tutti {

enum class SettingType { integer, text };

enum class SettingScope {
  logging,  // Read once a process, and again by ncclResetDebugInit.
  rank,     // Read by each communicator; ranks may differ.
  job,      // Read by each communicator; init fails unless it has the same effect on all ranks.
  unused,   // Has no effect. Its fallback is the value that describes what Tutti does anyway.
};

struct SettingRow {
  std::string_view name;
  SettingType type;
  SettingScope scope;
  std::string_view fallback;  // The default value. It is empty where `help` describes the default.
  std::string_view help;
};

inline constexpr auto kSettingRows = [] {
  using enum SettingType;
  using enum SettingScope;
  // clang-format off
  return std::to_array<SettingRow>({
    {"NCCL_CONF_FILE", text, rank, "",
     "A file of settings, read in place of ~/.nccl.conf. It must be set in the environment."},

    {"NCCL_DEBUG", text, logging, "",
     "VERSION, WARN, INFO or TRACE. Below WARN, errors and warnings still print one line on stderr."},
    {"NCCL_DEBUG_SUBSYS", text, logging, "INIT,BOOTSTRAP,ENV",
     "Which INFO lines print: a list such as INIT,COLL,TUNING, or ALL. A leading ^ inverts it."},
    {"NCCL_DEBUG_FILE", text, logging, "",
     "File that the log is added to, in place of stdout. %h is the host name and %p the process id."},

    {"NCCL_NO_CACHE", text, rank, "",
     "Logging variables to read again for each communicator, with commas, or ALL. The others always are."},
    {"NCCL_PARAM_DUMP_ALL", integer, rank, "0",
     "1 makes the Param functions list the variables that have no effect too."},

    {"TUTTI_TRACE", text, rank, "",
     "File for a trace of steps, waits and proxy activity that Perfetto opens. %h and %p work as above."},

    {"TUTTI_BACKEND", text, rank, "",
     "cuda or host. Unset: cuda when a GPU is visible, else host."},
    {"TUTTI_HOST_SIMD", text, rank, "",
     "The widest instructions for host reductions: portable, avx2 or avx512. Unset: the best that the CPU has."},
    {"NCCL_CHECK_POINTERS", integer, rank, "0",
     "1 checks the kind, the length and the overlap of the buffers of every call."},
    {"NCCL_COMM_BLOCKING", integer, rank, "",
     "0 or 1, in place of the config's blocking field."},

    {"NCCL_NVLS_ENABLE", integer, unused, "0",
     "Tutti never reduces inside an NVSwitch."},
    {"NCCL_MULTI_RANK_GPU_ENABLE", integer, unused, "1",
     "Tutti always lets ranks share a GPU."},

    {"NCCL_SOCKET_IFNAME", text, rank, "",
     "Interfaces for the bootstrap and Socket, as [^][=]name,name: ^ excludes, = asks for whole names."},
    {"NCCL_SOCKET_FAMILY", text, rank, "",
     "AF_INET or AF_INET6. Unset: either."},
    {"NCCL_COMM_ID", text, rank, "",
     "Where rank 0 listens, as host:port or [ipv6]:port. Every process then gets the same unique id."},
    {"NCCL_HOSTID", text, rank, "",
     "Ranks with equal values are on one node. Unset: the host name and the boot id."},
    {"TUTTI_INIT_TIMEOUT", integer, rank, "600",
     "Seconds that init waits for the other ranks before it fails."},
    {"TUTTI_STALL_WARN", integer, rank, "60",
     "Seconds that init or a call may make no progress before a report says who is missing. 0 never reports."},
    {"TUTTI_TIMEOUT", integer, rank, "0",
     "Seconds after which such a stall of a call becomes an error. 0 waits for ever."},
    {"TUTTI_TOKEN", text, rank, "",
     "With NCCL_COMM_ID or --root-address, a secret that all ranks must know. It is never printed. Unset: the "
     "launcher's job identity."},

    {"NCCL_TOPO_FILE", text, rank, "",
     "A topology in NCCL's or hwloc's XML, which discovery completes. Host ranks stand in for its GPUs."},
    {"NCCL_GRAPH_FILE", text, rank, "",
     "Rings and trees in NCCL's XML, in place of the channel search."},
    {"NCCL_TOPO_DUMP_FILE", text, rank, "",
     "Where to write the node's topology, in NCCL's XML."},
    {"NCCL_TOPO_DUMP_FILE_RANK", integer, rank, "0",
     "The rank that writes it."},
    {"NCCL_GRAPH_DUMP_FILE", text, rank, "",
     "Where to write the node's rings and trees, in NCCL's XML."},
    {"NCCL_GRAPH_DUMP_FILE_RANK", integer, rank, "0",
     "The rank that writes them."},
    {"NCCL_CROSS_NIC", integer, rank, "2",
     "0 keeps all traffic on its rail. Otherwise a ring may enter and leave a node by different NICs: with 1 freely, "
     "and with 2 only if that is faster."},
    {"NCCL_PXN_DISABLE", integer, rank, "0",
     "1 forbids PXN, in which data for another rail goes over NVLink to the GPU that has that rail's NIC."},
    {"NCCL_P2P_PXN_LEVEL", integer, rank, "2",
     "When PXN is used: 0 never, 1 only with NCCL_CROSS_NIC=0, 2 wherever it keeps a message on one rail."},
    {"NCCL_P2P_LEVEL", text, rank, "",
     "The farthest path that uses P2P: LOC (never), NVL, PIX, PXB, PHB or SYS. Unset: PXB; SYS for 2 GPUs on AMD."},

    {"NCCL_P2P_DISABLE", integer, rank, "0",
     "1 forbids links that map a peer's own memory, even between ranks on one GPU."},
    {"NCCL_P2P_DIRECT_DISABLE", integer, job, "0",
     "1 forbids zero copy, in which a rank reads and writes its peers' own buffers."},
    {"NCCL_GRAPH_REGISTER", integer, rank, "1",
     "0 keeps the buffers of a captured call from being registered for as long as its graph lives."},
    {"NCCL_SHM_DISABLE", integer, rank, "0",
     "1 forbids links through shared host memory."},
    {"NCCL_BUFFSIZE", integer, job, "",
     "Bytes of each FIFO: a multiple of 8 KiB, up to 64 MiB. Unset: 1 MiB, but 256 KiB within a host node, and as "
     "little as that for ranks that fill one GPU."},

    {"NCCL_NET", text, rank, "",
     "IB, Socket or a plugin's name, in place of the config's netName. Unset: the first of a plugin, IB and Socket that "
     "every rank can use."},
    {"NCCL_NET_PLUGIN", text, rank, "",
     "Net plugins to try, with commas: a library, NAME for libnccl-net-NAME.so, or none. Unset: libnccl-net.so."},
    {"NCCL_NET_SHARED_BUFFERS", integer, rank, "1",
     "0 gives each pairwise link over the network its own slots, in place of a pool for all peers."},
    {"NCCL_P2P_NET_CHUNKSIZE", integer, job, "",
     "The most bytes in one network message of Send, Recv or Pairwise, from 1 KiB to 8 MiB. Unset: a slot, which is an "
     "eighth of a FIFO. FIFOs grow to suit it, unless NCCL_BUFFSIZE is set."},
    {"NCCL_SOCKET_NTHREADS", integer, job, "0",
     "Threads that move the Socket network's data, up to 16. With 0, the proxy moves it. Unset between nodes: 2 with 8 "
     "sockets each on AWS, and 4 on Google's gVNIC."},
    {"NCCL_NSOCKS_PERTHREAD", integer, job, "1",
     "Sockets of a connection for each of those threads. A connection has at most 64."},

    {"NCCL_IB_DISABLE", integer, rank, "0",
     "1 forbids InfiniBand and RoCE."},
    {"NCCL_IB_HCA", text, rank, "",
     "RDMA ports, as [^][=]name[:port],... Unset: every active port."},
    {"NCCL_IB_GID_INDEX", integer, rank, "-1",
     "The RoCE GID. With -1, the first configured one of the wanted family and RoCE version."},
    {"NCCL_IB_ADDR_FAMILY", text, rank, "AF_INET",
     "AF_INET or AF_INET6: the family of that GID."},
    {"NCCL_IB_ADDR_RANGE", text, rank, "",
     "A subnet, such as 10.1.0.0/16, that must hold that GID."},
    {"NCCL_IB_ROCE_VERSION_NUM", integer, rank, "2",
     "1 or 2: the RoCE version of that GID."},
    {"NCCL_IB_TC", integer, rank, "",
     "The traffic class byte, DSCP x 4 + ECN. Unset: the config's trafficClass, else 0."},
    {"NCCL_IB_SL", integer, rank, "",
     "The service level. Unset: the config's trafficClass, else 0."},
    {"NCCL_IB_PKEY", integer, rank, "0",
     "An index into the port's table of partition keys."},
    {"NCCL_IB_TIMEOUT", integer, rank, "20",
     "A write is sent again after 4.096 us x 2^value without an acknowledgement. 0, or 32 and up, waits for ever."},
    {"NCCL_IB_RETRY_CNT", integer, rank, "7",
     "How often it is sent again before the link fails, from 0 to 7."},
    {"NCCL_IB_QPS_PER_CONNECTION", integer, job, "1",
     "Queue pairs of a connection, from 1 to 128."},
    {"NCCL_IB_SPLIT_DATA_ON_QPS", integer, job, "0",
     "0 sends messages over those queue pairs in turn. 1 cuts each message across all of them."},
    {"NCCL_IB_ADAPTIVE_ROUTING", integer, rank, "",
     "1 sends long messages in a form that switches may route adaptively. Unset: 1 on InfiniBand, and 0 on RoCE."},
    {"NCCL_IB_AR_THRESHOLD", integer, rank, "8192",
     "The bytes above which a message is sent in that form."},
    {"NCCL_IB_ECE_ENABLE", integer, rank, "1",
     "0 forbids enhanced connection establishment, by which two HCAs agree on their vendor's options."},
    {"NCCL_IB_PCI_RELAXED_ORDERING", integer, rank, "2",
     "0 forbids relaxed PCIe ordering. 1 and 2 use it where it is available."},
    {"NCCL_IB_CUDA_SUPPORT", integer, rank, "1",
     "0 turns GPUDirect RDMA off."},
    {"NCCL_NET_GDR_LEVEL", text, rank, "",
     "The farthest path from GPU to NIC that uses GPUDirect RDMA, written like NCCL_P2P_LEVEL. Unset: P2C."},
    {"NCCL_NET_GDR_C2C", integer, rank, "1",
     "0 lowers that default to PXB, so that a NIC behind a Grace CPU gets no GPUDirect RDMA."},
    {"NCCL_NET_GDR_READ", integer, rank, "",
     "Whether the NIC also reads from GPU memory when sending. Unset: 1 from Ampere on."},
    {"NCCL_DMABUF_ENABLE", integer, rank, "1",
     "0 forbids registering GPU memory by DMA-BUF, which leaves nvidia-peermem."},
    {"NCCL_NET_FORCE_FLUSH", integer, rank, "0",
     "1 flushes each receive into GPU memory, even on a GPU that does not need it."},

    {"NCCL_ALGO", text, job, "",
     "Allowed algorithms, such as Ring, Bruck,PAT or Tree;Broadcast:^Tree. Unset: all."},
    {"NCCL_PROTO", text, job, "",
     "Allowed protocols (LL, LL128, Simple), in the same grammar. Unset: all, with LL128 only where it is safe."},
    {"TUTTI_DETERMINISTIC", integer, job, "0",
     "1 adds in rank order, so that no size, channel count, transport or back end changes a result."},
    {"TUTTI_SERIAL_COMMS", integer, rank, "0",
     "1 promises that a GPU's communicators never run at the same time, so each may have all of its registers."},
    {"TUTTI_TUNING_FILE", text, rank, "",
     "A file from `tutti tune`. Its measurements choose algorithm and protocol, in place of the cost model."},
    {"NCCL_TUNER_PLUGIN", text, rank, "",
     "A tuner plugin: a library, NAME for libnccl-tuner-NAME.so, or none. Unset: libnccl-tuner.so, or the net plugin's."},
    {"TUTTI_SCHEDULE_FILE", text, rank, "",
     "Schedules in JSON, such as a.json or a.json@-64K,b.json@1M-. Each is verified, and serves the calls that it fits."},
    {"NCCL_MIN_NCHANNELS", integer, rank, "",
     "The fewest channels. It overrides the maximum, but is cut to what fits on a shared GPU."},
    {"NCCL_MAX_NCHANNELS", integer, rank, "",
     "A cap on the channels. Unset: the fewest that fill the wires, 32 within one GPU, and 2 on the host."},
    {"NCCL_MIN_CTAS", integer, rank, "",
     "Like NCCL_MIN_NCHANNELS, in place of the config's minCTAs. A channel is one thread block."},
    {"NCCL_MAX_CTAS", integer, rank, "",
     "Like NCCL_MAX_NCHANNELS, in place of the config's maxCTAs."},
    {"NCCL_MIN_P2P_NCHANNELS", integer, rank, "",
     "The fewest blocks for Send, Recv and Pairwise. Peers get more channels until together they have that many."},
    {"NCCL_MAX_P2P_NCHANNELS", integer, rank, "",
     "A cap on those blocks, and on a peer's channels. Unset: enough to fill the wires, and no fewer than collectives have."},
    {"NCCL_NCHANNELS_PER_NET_PEER", integer, rank, "",
     "Channels to a peer over the network, in place of the config's nChannelsPerNetPeer. Unset: enough for the NIC."},
    {"NCCL_NTHREADS", integer, job, "512",
     "Threads of a GPU channel: a multiple of 32 from 96 to 512. Tree and Send/Recv take at least 192."},
    {"NCCL_MEM_SYNC_DOMAIN", integer, rank, "1",
     "From Hopper on, 1 launches kernels in the remote memory domain, so that other kernels' fences do not wait for "
     "their stores. 0 uses the default domain."},
    {"NCCL_GRAPH_MIXING_SUPPORT", integer, rank, "1",
     "0 promises that nothing else uses a communicator while one of its graphs runs. Graphs then get no event nodes."},
    {"TUTTI_TREE_NODES", integer, job, "",
     "Lays the Tree out as if the ranks were spread over this many nodes. Transports do not change."},
    {"TUTTI_LL_FLAG_BITS", integer, job, "32",
     "Width of LL's flags, from 5 to 32. A small width makes them wrap within a test."},
  });
  // clang-format on
}();

}  // namespace tutti
