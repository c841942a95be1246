// What the proxy needs of a network: ordered, one-way connections that carry whole slots and never wait.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>

#include "base/settings/settings.h"
#include "device/device.h"

namespace tutti {

// Any method may throw an Error, whose message names the peer. The connection is then broken, and is only destroyed.
// One thread at a time calls a connection's methods. That may be while another thread opens a new connection.
class Connection {
 public:
  // Nothing is read or written in the slots after this.
  virtual ~Connection() = default;

  // Setting up. Each end gives its handle() to the other's connect(), which waits for no call of the peer's.
  // finish() comes once the peer's connect() has returned.
  virtual std::string handle() const = 0;
  virtual void connect(const std::string& peerHandle, const std::stop_token& stop) = 0;
  virtual void finish(const std::stop_token& stop) = 0;

  // At the sender, queues a message, which is never empty. At the receiver, queues room for the next message.
  // `memory` lies within the connection's slots. At most kSlots posts are ever incomplete.
  // A receiver's post leaves its failure for poll() to throw, after the messages that had already arrived.
  virtual void post(std::span<std::byte> memory) = 0;

  // Makes progress, and gives the number of posts that are complete. They complete in order.
  // At the sender, complete means that the message will arrive even if this process now exits. At the receiver, it
  // means that the executor, on the CPU or the GPU, will see all the bytes once it is told of them.
  // What completed before a failure is reported first, and the failure is thrown by the next call.
  virtual uint64_t poll() = 0;
};

struct ConnectionRequest {
  bool sends;
  int nic;
  std::string peerName;  // For messages: "rank 3 on gpu07".
  // Many connections may have the same slots, which outlive them all. They start on a page.
  std::span<std::byte> slots;
  bool slotsAreOnGpu;
};

// One communicator's access to a network. It outlives its connections.
class Network {
 public:
  virtual ~Network() = default;

  // As in NCCL_NET: "IB" or "Socket".
  virtual const char* name() const = 0;
  virtual bool isRdma() const = 0;
  virtual int nicCount() const = 0;
  // As the topology knows it: "mlx5_0:1" or "eth0".
  virtual std::string nicName(int nic) const = 0;

  // Whether this direction's slots should be in GPU memory (GPUDirect RDMA). If not, they are in host memory.
  virtual bool reachesGpuMemory(bool /*sends*/) const { return false; }

  virtual std::unique_ptr<Connection> open(const ConnectionRequest& request) = 0;

  // Called every few milliseconds while there is traffic, by the thread that polls, to report such things as a port
  // going down.
  virtual void checkEvents() {}
};

// Each logs its "NET/... : Using" line.
std::unique_ptr<Network> openSocketNetwork(const Settings& settings);

// Null if the machine has no RDMA device at all. Throws if it has some and none can be used, saying why.
// `trafficClass` is the config's.
std::unique_ptr<Network> openIbNetwork(const Device& device, const Settings& settings, std::optional<int> trafficClass);

}  // namespace tutti
