#include "transport/net/ib/hca.h"

#include <fcntl.h>

#include "base/fork.h"

namespace tutti::ib {

const char* stateOf(const ibv_port_attr& port) {
  switch (port.state) {
    case IBV_PORT_ACTIVE: return "active";
    case IBV_PORT_INIT:
    case IBV_PORT_ARMED: return "waiting for a subnet manager";
    default: return "down";
  }
}

std::shared_ptr<Hca> Hca::open(ibv_device* device) {
  struct OpenHcas {
    std::mutex mutex;
    std::map<std::string, std::weak_ptr<Hca>> byName;
  };
  auto& all = perProcess<OpenHcas>();
  const std::scoped_lock lock(all.mutex);
  std::weak_ptr<Hca>& entry = all.byName[device->name];
  std::shared_ptr<Hca> hca = entry.lock();
  if (!hca || hca->fatalEvent() != nullptr) entry = hca = std::make_shared<Hca>(device);
  return hca;
}

Hca::Hca(ibv_device* device) : name_(device->name), context_(verbs().openDevice(device)) {
  if (!context_) throw verbsError("open " + name_, errno);
  domain_.reset(verbs().allocPd(context()));
  if (!domain_) throw verbsError("make a protection domain on " + name_, errno);
  // The thread that polls for events also moves data, so reading them must not block.
  if (fcntl(context_->async_fd, F_SETFL, O_NONBLOCK) != 0) throw systemError("watch the events of " + name_);
}

int Hca::portCount() const {
  ibv_device_attr attributes{};
  if (const int failure = verbs().queryDevice(context(), &attributes)) throw systemError("query " + name_, failure);
  return attributes.phys_port_cnt;
}

ibv_port_attr Hca::queryPort(int port) const {
  // The exported function fills the older fields of the structure, which are all that we read.
  ibv_port_attr attributes{};
  const int failure = verbs().queryPort(context(), port, reinterpret_cast<_compat_ibv_port_attr*>(&attributes));
  if (failure != 0) throw systemError(fmt::format("query {}:{}", name_, port), failure);
  return attributes;
}

// An empty entry fails, and so does one whose interface is in another network namespace.
std::optional<ibv_gid_entry> Hca::queryGid(int port, int index) const {
  ibv_gid_entry entry{};
  return verbs().queryGid(context(), port, index, &entry, 0, sizeof entry) == 0 ? std::optional(entry) : std::nullopt;
}

GidTable Hca::queryGids(int port) const {
  GidTable table;
  for (int index = 0, length = queryPort(port).gid_tbl_len; index < length; ++index) {
    if (const std::optional<ibv_gid_entry> entry = queryGid(port, index)) table.push_back(*entry);
  }
  return table;
}

Owned<ibv_mr> Hca::registerMemory(std::span<std::byte> memory, unsigned access) const {
  const auto address = reinterpret_cast<uintptr_t>(memory.data());
  if (ibv_mr* region = verbs().regMr(domain(), memory.data(), memory.size(), address, access)) {
    return Owned<ibv_mr>(region);
  }
  const int failure = errno;
  throw verbsError(fmt::format("register {} bytes with {}", memory.size(), name_), failure);
}

Owned<ibv_mr> Hca::registerDmaBuf(std::span<std::byte> memory, unsigned access, const DmaBufExporter& exporter) const {
  if (verbs().regDmaBufMr == nullptr) throw Error(ncclSystemError, "This libibverbs is too old for DMA-BUF.");
  const FileDescriptor buffer = exporter(memory);  // The registration keeps a reference of its own.
  const auto address = reinterpret_cast<uintptr_t>(memory.data());
  if (ibv_mr* region = verbs().regDmaBufMr(domain(), 0, memory.size(), address, buffer.get(), access)) {
    return Owned<ibv_mr>(region);
  }
  const int failure = errno;
  throw systemError("register a DMA-BUF with " + name_, failure);
}

std::shared_ptr<ibv_mr> Hca::shareRegistration(std::span<std::byte> memory,
                                               const std::function<Owned<ibv_mr>()>& make) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(registrations_, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<ibv_mr>& entry = registrations_[{memory.data(), memory.size()}];
  std::shared_ptr<ibv_mr> region = entry.lock();
  if (!region) entry = region = make();
  return region;
}

std::vector<ibv_async_event> Hca::takeEvents() {
  std::vector<ibv_async_event> events;
  for (ibv_async_event event{}; verbs().getAsyncEvent(context(), &event) == 0;) {
    // A queue cannot be destroyed until its event is acknowledged, so until then its context is safe to use.
    void* concerned = nullptr;
    switch (event.event_type) {
      case IBV_EVENT_DEVICE_FATAL: concerned = &fatalEvent_; break;
      case IBV_EVENT_CQ_ERR: concerned = event.element.cq->cq_context; break;
      case IBV_EVENT_QP_FATAL:
      case IBV_EVENT_QP_REQ_ERR:
      case IBV_EVENT_QP_ACCESS_ERR: concerned = event.element.qp->qp_context; break;
      default: break;
    }
    if (concerned != nullptr) *static_cast<FatalEvent*>(concerned) = verbs().eventText(event.event_type);
    verbs().ackAsyncEvent(&event);
    events.push_back(event);
  }
  return events;
}

}  // namespace tutti::ib
