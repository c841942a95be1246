#include "fabric.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <utility>

#include "dma.h"

namespace verbs_double {
namespace {

std::byte* pointerTo(const ibv_sge& range) { return reinterpret_cast<std::byte*>(range.addr); }

void complete(ibv_cq* queue, const ibv_wc& completion) {
  std::deque<ibv_wc>& entries = static_cast<CompletionQueue*>(queue)->entries;
  if (std::ssize(entries) == queue->cqe) {
    std::fputs("The double of libibverbs: a completion queue overflowed.\n", stderr);
    std::abort();
  }
  entries.push_back(completion);
}

void completeOldestSend(QueuePair& pair, ibv_wc_status status) {
  const ibv_send_wr& request = pair.sends.front().request;
  const ibv_wc_opcode opcode = request.opcode == IBV_WR_SEND        ? IBV_WC_SEND
                               : request.opcode == IBV_WR_RDMA_READ ? IBV_WC_RDMA_READ
                                                                    : IBV_WC_RDMA_WRITE;
  if (status == IBV_WC_SUCCESS && (request.send_flags & IBV_SEND_SIGNALED) == 0) {
    ++pair.unsignalled;
  } else {
    complete(pair.send_cq, {.wr_id = request.wr_id, .status = status, .opcode = opcode, .qp_num = pair.qp_num});
    pair.unsignalled = 0;
  }
  pair.sends.pop_front();
}

ibv_sge remoteRange(const SendRequest& send) {
  return {send.request.wr.rdma.remote_addr, send.local.length, send.request.wr.rdma.rkey};
}

}  // namespace

bool leadsTo(const ibv_ah_attr& route, const Port& port) {
  if (port.state != IBV_PORT_ACTIVE || route.dlid != port.lid) return false;
  if (route.is_global == 0) return port.lid != 0 && (port.flags & IBV_QPF_GRH_REQUIRED) == 0;
  return std::ranges::any_of(port.gids, [&](const ibv_gid_entry& entry) {
    return std::memcmp(entry.gid.raw, route.grh.dgid.raw, sizeof entry.gid) == 0;
  });
}

// Never destroyed, as its thread never ends.
Fabric::Access::Access()
    : fabric_([]() -> Fabric& {
        static auto* const fabric = new Fabric;
        return *fabric;
      }()),
      lock_(fabric_.mutex_) {}

Fabric::Fabric() {
  const char* flush = std::getenv("NCCL_NET_FORCE_FLUSH");
  scene.holdsGpuWrites = flush != nullptr && std::string_view(flush) == "1";
  if (std::getenv("VERBS_DOUBLE_SMALL_MTU") != nullptr) scene.hcas.back().ports[0].mtu = IBV_MTU_1024;
  std::thread([this] { run(); }).detach();
}

void Fabric::run() {
  std::vector<QueuePair*> busy;
  for (;;) {
    std::unique_lock lock(mutex_);
    work_.wait(lock, [&] {
      busy.clear();
      for (const auto& [number, pair] : pairs) {
        if (!pair->sends.empty()) busy.push_back(pair);
      }
      return !busy.empty() && !scene.paused;
    });
    step(*busy[random_() % busy.size()]);
    const bool dawdles = random_() % 32 == 0;
    lock.unlock();
    if (dawdles) std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
}

void Fabric::step(QueuePair& pair) {
  if (pair.delivered == pair.sends.size() || (pair.delivered > 0 && random_() % 3 == 0)) {
    --pair.delivered;
    return completeOldestSend(pair, IBV_WC_SUCCESS);
  }
  const ibv_wc_status status = deliver(pair, pair.sends[pair.delivered]);
  if (status == IBV_WC_SUCCESS) {
    ++pair.delivered;
    return;
  }
  for (; pair.delivered > 0; --pair.delivered) completeOldestSend(pair, IBV_WC_SUCCESS);
  completeOldestSend(pair, status);
  breakPair(pair);
}

ibv_wc_status Fabric::deliver(QueuePair& pair, const SendRequest& send) {
  QueuePair* peer = findPeer(pair);
  if (peer == nullptr) return IBV_WC_RETRY_EXC_ERR;
  const uint32_t bytes = send.local.length;
  const bool reads = send.request.opcode == IBV_WR_RDMA_READ;
  const Region* local = findRegion(pair, send.local, reads ? IBV_ACCESS_LOCAL_WRITE : 0);
  if (local == nullptr) return IBV_WC_LOC_PROT_ERR;
  if (reads) return deliverRead(*peer, send, *local);

  const bool isPlain = send.request.opcode == IBV_WR_RDMA_WRITE;
  if (!isPlain && peer->receives.empty()) return IBV_WC_RNR_RETRY_EXC_ERR;
  const ReceiveRequest receive = isPlain ? ReceiveRequest{} : peer->receives.front();
  const bool writes = send.request.opcode != IBV_WR_SEND;
  const ibv_sge target = writes ? remoteRange(send) : receive.local;
  const Region* remote = findRegion(*peer, target, writes ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_LOCAL_WRITE);
  if (remote == nullptr || target.length < bytes) return IBV_WC_REM_ACCESS_ERR;

  std::vector<std::byte> data(bytes);
  copy(data.data(), pointerTo(send.local), bytes, local->gpu, false);
  scene.bytesFromGpu += local->countsAsGpu ? bytes : 0;
  scene.bytesToGpu += remote->countsAsGpu ? bytes : 0;
  if (remote->countsAsGpu && scene.holdsGpuWrites) {
    held_.push_back({peer, pointerTo(target), remote->gpu, std::move(data)});
  } else {
    copy(pointerTo(target), data.data(), bytes, remote->gpu, true);
  }
  if (isPlain) return IBV_WC_SUCCESS;
  scene.sendsDelivered += writes ? 0 : 1;
  peer->receives.pop_front();
  complete(peer->recv_cq, {.wr_id = receive.id,
                           .opcode = writes ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV,
                           .byte_len = bytes,
                           .imm_data = send.request.imm_data,
                           .qp_num = peer->qp_num});
  return IBV_WC_SUCCESS;
}

ibv_wc_status Fabric::deliverRead(QueuePair& peer, const SendRequest& send, const Region& local) {
  const ibv_sge source = remoteRange(send);
  const Region* remote = findRegion(peer, source, IBV_ACCESS_REMOTE_READ);
  if (remote == nullptr) return IBV_WC_REM_ACCESS_ERR;
  if (local.countsAsGpu) return IBV_WC_LOC_QP_OP_ERR;  // Not modelled.
  ++scene.reads;
  // A read does not pass the writes that took the same path.
  std::erase_if(held_, [&](const HeldWrite& write) {
    if (!remote->countsAsGpu || write.gpu != remote->gpu || write.pair->hca() != peer.hca()) return false;
    copy(write.address, write.data.data(), write.data.size(), write.gpu, true);
    return true;
  });
  copy(pointerTo(send.local), pointerTo(source), source.length, remote->gpu, false);
  return IBV_WC_SUCCESS;
}

QueuePair* Fabric::findPeer(const QueuePair& pair) {
  const auto found = pairs.find(pair.attributes.dest_qp_num);
  if (found == pairs.end()) return nullptr;
  QueuePair& peer = *found->second;
  const auto reaches = [&](const QueuePair& from, const QueuePair& to) {
    const Port& port = scene.hcas[to.hca()].ports[to.attributes.port_num - 1];
    return (to.state == IBV_QPS_RTR || to.state == IBV_QPS_RTS) && from.attributes.dest_qp_num == to.qp_num &&
           leadsTo(from.attributes.ah_attr, port);
  };
  return reaches(pair, peer) && reaches(peer, pair) ? &peer : nullptr;
}

const Region* Fabric::findRegion(const QueuePair& pair, const ibv_sge& range, unsigned access) {
  static constexpr Region kNothing{{}, 0, kHost, false};
  if (range.length == 0) return &kNothing;
  const auto found = regions.find(range.lkey);
  if (found == regions.end()) return nullptr;
  const Region& region = *found->second;
  const auto start = reinterpret_cast<uintptr_t>(region.addr);
  const unsigned allowed = region.access & (pair.attributes.qp_access_flags | IBV_ACCESS_LOCAL_WRITE);
  const bool holds = range.addr >= start && range.addr + range.length <= start + region.length;
  return region.pd == pair.pd && holds && (allowed & access) == access ? &region : nullptr;
}

void Fabric::breakPair(QueuePair& pair) {
  pair.state = pair.attributes.qp_state = IBV_QPS_ERR;
  while (!pair.sends.empty()) completeOldestSend(pair, IBV_WC_WR_FLUSH_ERR);
  for (const ReceiveRequest& receive : pair.receives) {
    complete(pair.recv_cq, {.wr_id = receive.id, .status = IBV_WC_WR_FLUSH_ERR, .qp_num = pair.qp_num});
  }
  pair.receives.clear();
}

void Fabric::forget(QueuePair& pair) {
  std::erase_if(held_, [&](const HeldWrite& write) { return write.pair == &pair; });
  pairs.erase(pair.qp_num);
}

void editVerbsScene(const std::function<void(Scene&)>& edit) {
  const Fabric::Access fabric;
  const std::vector<Hca> before = fabric->scene.hcas;
  edit(fabric->scene);
  for (Context* context : fabric->contexts) {
    const std::vector<Port>& ports = fabric->scene.hcas.at(context->hca).ports;
    for (int port = 0; port < std::ssize(ports); ++port) {
      if (ports[port].state == before[context->hca].ports[port].state) continue;
      const bool active = ports[port].state == IBV_PORT_ACTIVE;
      context->events.push_back({{.port_num = port + 1}, active ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR});
    }
  }
  for (const auto& [number, type] : std::exchange(fabric->scene.eventsToRaise, {})) {
    QueuePair* pair = fabric->pairs.at(number);
    ibv_async_event event{{.qp = pair}, type};
    if (type == IBV_EVENT_CQ_ERR) event.element.cq = pair->send_cq;
    static_cast<Context*>(pair->context)->events.push_back(event);
  }
  fabric->wake();
}

}  // namespace verbs_double
