// An open host channel adapter (HCA), which is an RDMA device: its ports, the memory registered with it, and its
// events.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <span>

#include "base/posix.h"
#include "transport/net/ib/gid.h"
#include "transport/net/ib/verbs.h"

namespace tutti::ib {

// Gives a DMA-BUF for some GPU memory, or throws.
using DmaBufExporter = std::function<FileDescriptor(std::span<std::byte>)>;

// "active", "down" and so on.
const char* stateOf(const ibv_port_attr& port);

// The event that has ended the work of an HCA, or of some of its queues, if one has. A queue pair or completion queue
// has one of these as its context pointer.
using FatalEvent = std::atomic<const char*>;

class Hca {
 public:
  // All communicators of a process share one Hca for each device, since it takes two descriptors.
  static std::shared_ptr<Hca> open(ibv_device* device);
  explicit Hca(ibv_device* device);

  const std::string& name() const { return name_; }
  ibv_context* context() const { return context_.get(); }
  ibv_pd* domain() const { return domain_.get(); }

  // Ports are numbered from 1.
  int portCount() const;
  ibv_port_attr queryPort(int port) const;
  std::optional<ibv_gid_entry> queryGid(int port, int index) const;
  GidTable queryGids(int port) const;

  // registerMemory() takes host memory, and GPU memory too where nvidia-peermem is loaded.
  Owned<ibv_mr> registerMemory(std::span<std::byte> memory, unsigned access) const;
  Owned<ibv_mr> registerDmaBuf(std::span<std::byte> memory, unsigned access, const DmaBufExporter& exporter) const;

  // Returns the existing registration of `memory`, or else calls `make`. The cache holds only weak pointers, so an
  // entry ends with its last user and cannot be mistaken for a later allocation at the same address.
  std::shared_ptr<ibv_mr> shareRegistration(std::span<std::byte> memory, const std::function<Owned<ibv_mr>()>& make);

  // The events since the last call from any communicator, already acknowledged. A fatal one has also been stored for
  // those whom it concerns.
  std::vector<ibv_async_event> takeEvents();
  const char* fatalEvent() const { return fatalEvent_; }

 private:
  std::string name_;
  Owned<ibv_context> context_;
  Owned<ibv_pd> domain_;
  FatalEvent fatalEvent_ = nullptr;
  std::mutex mutex_;
  std::map<std::pair<std::byte*, size_t>, std::weak_ptr<ibv_mr>> registrations_;
};

// One port that the network uses.
struct Nic {
  bool isRoce() const { return attributes.link_layer == IBV_LINK_LAYER_ETHERNET; }
  std::string name() const { return fmt::format("{}:{}", hca->name(), port); }

  std::shared_ptr<Hca> hca;
  uint8_t port;
  ibv_port_attr attributes;
  ibv_gid_entry gid;
};

}  // namespace tutti::ib
