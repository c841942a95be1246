// The interface between the proxy and a network such as TCP or InfiniBand. A network makes *connections*, each of which
// carries messages one way and in order. A message is the used part of one FIFO slot. Moving data never blocks: the
// proxy *posts* a send or a receive, and polls for its completion.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>

#include "base/settings/settings.h"
#include "bootstrap/interface.h"
#include "device/device.h"

namespace tutti {

// Any method may throw an Error, whose message names the peer. The connection is then broken, and is only destroyed.
// One thread at a time calls a connection's methods. That may be while another thread opens a new connection.
class Connection {
 public:
  // Once this has returned, the network no longer reads or writes the slots.
  virtual ~Connection() = default;

  // To set up, each end passes the other's handle() to connect(), which does not wait for the peer to call anything. It
  // then calls finish(), once it knows that the peer's connect() has returned.
  virtual std::string handle() const = 0;
  virtual void connect(const std::string& peerHandle, const std::stop_token& stop) = 0;
  virtual void finish(const std::stop_token& stop) = 0;

  // At the sender, queues a message, which is never empty. At the receiver, queues a buffer for the next message.
  // `memory` lies within the connection's slots, and at most kSlots posts are incomplete at a time. If a receiver's
  // post fails, poll() throws the error, after it has reported the messages that had already arrived.
  virtual void post(std::span<std::byte> memory) = 0;
  // The same for a send from host memory whose last bytes are still in `tail`, which lasts only until this returns. A
  // network that can send them from there at once saves the copy.
  virtual void postWithTail(std::span<std::byte> memory, std::span<const std::byte> tail) {
    std::ranges::copy(tail, memory.last(tail.size()).begin());
    post(memory);
  }

  // Makes progress, and gives the number of posts that are complete. They complete in order.
  // At the sender, complete means that the slot may be used again. At the receiver, it
  // means that the executor, on the CPU or the GPU, will see all the bytes once it is told of them.
  // What completed before a failure is reported first, and the failure is thrown by the next call.
  virtual uint64_t poll() = 0;

  // Called again and again once nothing more will be posted. At the sender, it says whether all messages have reached
  // the peer's machine, so that they survive the end of this connection. The receiver drops what nobody has asked for.
  virtual bool windDown() { return true; }
};

struct ConnectionRequest {
  bool sends;
  int nic;
  std::string peerName;  // For messages: "rank 3 on gpu07".
  // The memory of all posts. It starts on a page, may be shared by many connections, and outlives them.
  std::span<std::byte> slots;
  bool slotsAreOnGpu;
};

// A NIC that the system may not list, as its network describes it.
struct NicFacts {
  std::string pciPath;  // Its folder in /sys, or empty.
  uint64_t guid;
  int speed;  // Mb/s.
  int port;
};

// One communicator's access to a network. It outlives its connections.
class Network {
 public:
  virtual ~Network() = default;

  // As in NCCL_NET: "IB", "Socket" or a plugin's name.
  virtual const char* name() const = 0;
  virtual bool isRdma() const = 0;
  virtual int nicCount() const = 0;
  // The NIC's name in the topology, such as "mlx5_0:1" or "eth0".
  virtual std::string nicName(int nic) const = 0;
  virtual std::optional<NicFacts> describeNic(int /*nic*/) const { return std::nullopt; }

  // Whether the slots of this NIC and direction should be in GPU memory (GPUDirect RDMA). If not, they are in host
  // memory.
  virtual bool reachesGpuMemory(int /*nic*/, bool /*sends*/) const { return false; }

  // Whether open() tries to register the slots, so that memory of another GPU can be offered without risk.
  virtual bool registersAtOpen() const { return false; }

  // Whether a receive may be posted for a message that may never come.
  virtual bool takesReceivesInAdvance() const { return true; }

  virtual std::unique_ptr<Connection> open(const ConnectionRequest& request) = 0;

  // Called every few milliseconds while there is traffic, by the thread that polls, to learn of such things as a port
  // going down.
  virtual void checkEvents() {}
};

// The values that stand in for NCCL_SOCKET_NTHREADS and NCCL_NSOCKS_PERTHREAD.
struct SocketThreads {
  int threads;
  int socketsEach;
};

// Some clouds limit each TCP flow, and have NICs that one thread cannot fill. This suggests values if the interface is
// one of theirs and the user has set neither variable. They are used only if all ranks suggest the same.
std::optional<SocketThreads> suggestSocketThreads(const Settings& settings, const std::string& interface,
                                                  const std::string& sysfs = "/sys");

// These log NCCL's "NET/... : Using" line.
std::unique_ptr<Network> openSocketNetwork(const Settings& settings);
std::unique_ptr<Network> openSocketNetwork(const Settings& settings, std::vector<Interface> interfaces,
                                           std::optional<SocketThreads> suggested = {});

// Returns null if the machine has no RDMA device at all, and throws the reason if it has some but none can be used.
// `trafficClass` is that of the communicator's config.
std::unique_ptr<Network> openIbNetwork(const Device& device, const Settings& settings, std::optional<int> trafficClass);

// Whether the settings allow GPUDirect RDMA at all.
bool allowsGpuDirect(const Settings& settings);
// Whether a network sends straight from the memory of a GPU of this major compute capability, if it can.
bool wantsGpuDirectSends(const Settings& settings, int gpuGeneration);

}  // namespace tutti
