// The double's entry points: the calls of libibverbs that Tutti and its tests make.
#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include "dma.h"
#include "fabric.h"

using namespace verbs_double;

namespace {

constexpr int kTableLength = 16;  // Of GIDs, and of partition keys.
constexpr size_t kSizesKept = 64;

std::nullptr_t refuse(int number) {
  errno = number;
  return nullptr;
}

const Port& portOf(const Fabric::Access& fabric, ibv_context* context, unsigned port) {
  return fabric->scene.hcas.at(static_cast<Context*>(context)->hca).ports.at(port - 1);
}

int addSend(const Fabric::Access& fabric, QueuePair& pair, const ibv_send_wr& request) {
  const bool modelled = request.opcode == IBV_WR_SEND || request.opcode == IBV_WR_RDMA_READ ||
                        request.opcode == IBV_WR_RDMA_WRITE || request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  if (!modelled || request.num_sge > 1 || pair.state < IBV_QPS_RTS) return EINVAL;
  if (pair.sends.size() + pair.unsignalled == pair.attributes.cap.max_send_wr) return ENOMEM;
  const ibv_sge local = request.num_sge == 1 ? *request.sg_list : ibv_sge{};
  pair.sends.push_back({request, local});
  if (request.opcode == IBV_WR_RDMA_WRITE && fabric->scene.plainWriteSizes.size() < kSizesKept)
    fabric->scene.plainWriteSizes.push_back(local.length);
  if (request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
    ++fabric->scene.writesPosted;
    std::vector<uint32_t>& sizes = fabric->scene.writeSizes[pair.qp_num];
    if (sizes.size() < kSizesKept) sizes.push_back(local.length);
  }
  if (pair.state == IBV_QPS_ERR) fabric->breakPair(pair);
  fabric->wake();
  return 0;
}

int postSend(ibv_qp* handle, ibv_send_wr* first, ibv_send_wr** refused) {
  const Fabric::Access fabric;
  for (*refused = first; *refused != nullptr; *refused = (*refused)->next) {
    if (const int failure = addSend(fabric, *static_cast<QueuePair*>(handle), **refused)) return failure;
  }
  return 0;
}

int postReceive(ibv_qp* handle, ibv_recv_wr* request, ibv_recv_wr** refused) {
  const Fabric::Access fabric;
  auto& pair = *static_cast<QueuePair*>(handle);
  *refused = request;
  if (request->next != nullptr || request->num_sge > 1 || pair.state == IBV_QPS_RESET) return EINVAL;
  if (pair.receives.size() == pair.attributes.cap.max_recv_wr) return ENOMEM;
  pair.receives.push_back({request->wr_id, request->num_sge == 1 ? *request->sg_list : ibv_sge{}});
  if (pair.state == IBV_QPS_ERR) fabric->breakPair(pair);
  return 0;
}

int pollCompletions(ibv_cq* queue, int room, ibv_wc* out) {
  const Fabric::Access fabric;
  std::deque<ibv_wc>& entries = static_cast<CompletionQueue*>(queue)->entries;
  const int count = std::min<int>(room, entries.size());
  std::copy_n(entries.begin(), count, out);
  entries.erase(entries.begin(), entries.begin() + count);
  return count;
}

ibv_mr* addRegion(ibv_pd* domain, void* address, size_t bytes, unsigned access, bool byDmaBuf) {
  const int gpu = locate(address);
  const Fabric::Access fabric;
  Scene& scene = fabric->scene;
  const std::span<std::byte> pretend = scene.pretendGpu;
  const bool onGpu = gpu != kHost || (address >= pretend.data() && address < pretend.data() + pretend.size());
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if (onGpu && !scene.hcas.at(static_cast<Context*>(domain->context)->hca).takesGpuMemory) return refuse(EINVAL);
  if (byDmaBuf && !scene.hasDmaBuf) return refuse(EOPNOTSUPP);
  if (!byDmaBuf && onGpu && !scene.hasPeermem) return refuse(EFAULT);
  if (!onGpu && scene.limitsLockedMemory && bytes > limit.rlim_cur) return refuse(ENOMEM);

  const uint32_t key = fabric->nextNumber++;
  ++scene.registrations[address];
  scene.access[address] = access;
  return fabric->regions[key] = new Region{{domain->context, domain, address, bytes, 0, key, key}, access, gpu, onGpu};
}

// The attributes that ibv_modify_qp must be given for each state transition. Any other is refused.
int fieldsFor(ibv_qp_state state) {
  if (state == IBV_QPS_INIT) return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
  if (state == IBV_QPS_RTR) {
    return IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
           IBV_QP_MIN_RNR_TIMER;
  }
  return IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
}

bool anyPortAnswers(const Scene& scene, const ibv_ah_attr& route) {
  return std::ranges::any_of(scene.hcas, [&](const Hca& hca) {
    return std::ranges::any_of(hca.ports, [&](const Port& port) { return leadsTo(route, port); });
  });
}

}  // namespace

int ibv_fork_init() { return 0; }

// A context may outlive the list, but never looks at its device again.
ibv_device** ibv_get_device_list(int* count) {
  const Fabric::Access fabric;
  const std::vector<Hca>& hcas = fabric->scene.hcas;
  auto** list = new ibv_device* [hcas.size() + 1] {};
  for (size_t hca = 0; hca < hcas.size(); ++hca) {
    list[hca] = new Device{{.transport_type = IBV_TRANSPORT_IB}, hca};
    hcas[hca].name.copy(list[hca]->name, IBV_SYSFS_NAME_MAX - 1);
  }
  *count = static_cast<int>(hcas.size());
  return list;
}

void ibv_free_device_list(ibv_device** list) {
  for (ibv_device** device = list; *device != nullptr; ++device) delete static_cast<Device*>(*device);
  delete[] list;
}

ibv_context* ibv_open_device(ibv_device* device) {
  auto* context = new Context{{.async_fd = eventfd(0, EFD_CLOEXEC)}, static_cast<Device*>(device)->hca};
  context->ops.post_send = postSend;
  context->ops.post_recv = postReceive;
  context->ops.poll_cq = pollCompletions;
  const Fabric::Access fabric;
  fabric->contexts.insert(context);
  ++fabric->scene.openDevices;
  return context;
}

int ibv_close_device(ibv_context* context) {
  const Fabric::Access fabric;
  fabric->contexts.erase(static_cast<Context*>(context));
  --fabric->scene.openDevices;
  close(context->async_fd);
  delete static_cast<Context*>(context);
  return 0;
}

int ibv_query_device(ibv_context* context, ibv_device_attr* attributes) {
  attributes->phys_port_cnt = Fabric::Access()->scene.hcas.at(static_cast<Context*>(context)->hca).ports.size();
  return 0;
}

// The parentheses keep the header's macro of this name away.
int(ibv_query_port)(ibv_context* context, uint8_t number, _compat_ibv_port_attr* out) {
  const Fabric::Access fabric;
  const Port& port = portOf(fabric, context, number);
  ibv_port_attr& attributes = *reinterpret_cast<ibv_port_attr*>(out);
  attributes = {.state = port.state, .active_mtu = port.mtu, .gid_tbl_len = kTableLength, .pkey_tbl_len = kTableLength};
  attributes.lid = port.lid;
  attributes.link_layer = port.lid == 0 ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
  attributes.flags = port.flags;
  return 0;
}

// NOLINTNEXTLINE(bugprone-reserved-identifier): the name is libibverbs'.
int _ibv_query_gid_ex(ibv_context* context, uint32_t port, uint32_t index, ibv_gid_entry* entry, uint32_t, size_t) {
  const Fabric::Access fabric;
  const std::vector<ibv_gid_entry>& gids = portOf(fabric, context, port).gids;
  const auto found = std::ranges::find(gids, index, &ibv_gid_entry::gid_index);
  if (found == gids.end()) return ENODATA;
  *entry = *found;
  return 0;
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  const Fabric::Access fabric;
  std::deque<ibv_async_event>& events = static_cast<Context*>(context)->events;
  if (events.empty()) {
    errno = EAGAIN;
    return -1;
  }
  *event = events.front();
  events.pop_front();
  return 0;
}

void ibv_ack_async_event(ibv_async_event* /*event*/) {}

ibv_pd* ibv_alloc_pd(ibv_context* context) { return new ibv_pd{context}; }

int ibv_dealloc_pd(ibv_pd* domain) {
  delete domain;
  return 0;
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* address, size_t bytes, uint64_t iova, unsigned access) {
  if (iova != reinterpret_cast<uintptr_t>(address)) return refuse(EINVAL);
  return addRegion(domain, address, bytes, access, false);
}

// Only a driver can see into a DMA-BUF, so the double finds the memory at the address that requests will use.
ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* domain, uint64_t offset, size_t bytes, uint64_t iova, int file, int access) {
  if (offset != 0 || fcntl(file, F_GETFD) < 0) return refuse(EINVAL);
  return addRegion(domain, reinterpret_cast<void*>(iova), bytes, access, true);
}

int ibv_dereg_mr(ibv_mr* region) {
  const Fabric::Access fabric;
  fabric->regions.erase(region->lkey);
  --fabric->scene.registrations[region->addr];
  delete static_cast<Region*>(region);
  return 0;
}

ibv_cq* ibv_create_cq(ibv_context* context, int entries, void* owner, ibv_comp_channel*, int) {
  return new CompletionQueue{{.context = context, .cq_context = owner, .cqe = entries}};
}

int ibv_destroy_cq(ibv_cq* queue) {
  delete static_cast<CompletionQueue*>(queue);
  return 0;
}

ibv_qp* ibv_create_qp(ibv_pd* domain, ibv_qp_init_attr* shape) {
  if (shape->qp_type != IBV_QPT_RC || shape->sq_sig_all != 0) return refuse(EOPNOTSUPP);
  const Fabric::Access fabric;
  const uint32_t number = fabric->nextNumber++;
  return fabric->pairs[number] = new QueuePair{{.context = domain->context,
                                                .qp_context = shape->qp_context,
                                                .pd = domain,
                                                .send_cq = shape->send_cq,
                                                .recv_cq = shape->recv_cq,
                                                .qp_num = number},
                                               {.cap = shape->cap}};
}

int ibv_modify_qp(ibv_qp* handle, ibv_qp_attr* given, int fields) {
  const Fabric::Access fabric;
  ibv_qp_attr& kept = static_cast<QueuePair*>(handle)->attributes;
  if (given->qp_state != handle->state + 1 || fields != fieldsFor(given->qp_state)) return EINVAL;
  if (given->qp_state == IBV_QPS_INIT) {
    kept.pkey_index = given->pkey_index;
    kept.port_num = given->port_num;
    kept.qp_access_flags = given->qp_access_flags;
  } else if (given->qp_state == IBV_QPS_RTR) {
    const bool isRoce = portOf(fabric, handle->context, kept.port_num).lid == 0;
    if (isRoce && (fabric->scene.lookupsToFail-- > 0 || !anyPortAnswers(fabric->scene, given->ah_attr)))
      return ETIMEDOUT;
    kept.ah_attr = given->ah_attr;
    kept.path_mtu = given->path_mtu;
    kept.dest_qp_num = given->dest_qp_num;
    kept.min_rnr_timer = given->min_rnr_timer;
  } else {
    kept.timeout = given->timeout;
    kept.retry_cnt = given->retry_cnt;
    kept.rnr_retry = given->rnr_retry;
  }
  handle->state = kept.qp_state = given->qp_state;
  return 0;
}

int ibv_query_ece(ibv_qp* pair, ibv_ece* ece) {
  *ece = Fabric::Access()->scene.hcas.at(static_cast<QueuePair*>(pair)->hca()).ece;
  return ece->vendor_id == 0 ? EOPNOTSUPP : 0;
}

// The options take effect in the step to ready-to-receive, so later is too late.
int ibv_set_ece(ibv_qp* pair, ibv_ece* ece) {
  const Fabric::Access fabric;
  const ibv_ece own = fabric->scene.hcas.at(static_cast<QueuePair*>(pair)->hca()).ece;
  if (own.options == 0) return EOPNOTSUPP;
  if (ece->vendor_id != own.vendor_id || ece->comp_mask != 0 || pair->state != IBV_QPS_INIT) return EINVAL;
  fabric->scene.eceOptions[pair->qp_num] = ece->options &= own.options;
  return 0;
}

int ibv_query_qp(ibv_qp* pair, ibv_qp_attr* attributes, int /*fields*/, ibv_qp_init_attr* shape) {
  const Fabric::Access fabric;
  *attributes = static_cast<QueuePair*>(pair)->attributes;
  *shape = {.qp_type = IBV_QPT_RC};
  return 0;
}

int ibv_destroy_qp(ibv_qp* pair) {
  Fabric::Access()->forget(*static_cast<QueuePair*>(pair));
  delete static_cast<QueuePair*>(pair);
  return 0;
}

const char* ibv_wc_status_str(ibv_wc_status status) {
  return status == IBV_WC_RETRY_EXC_ERR ? "transport retry counter exceeded" : "another error";
}

const char* ibv_event_type_str(ibv_event_type type) {
  return type == IBV_EVENT_PORT_ERR ? "port error" : "another event";
}
