#include "transport/net/ib/endpoint.h"

#include <algorithm>

#include "base/wire.h"
#include "transport/link.h"

namespace tutti::ib {
namespace {

using Seconds = std::chrono::duration<double>;

}  // namespace

Endpoint::Endpoint(const Nic& nic, const Options& options, std::string peerName, std::shared_ptr<ibv_mr> slots,
                   bool loopback)
    : nic_(nic),
      options_(options),
      peerName_(std::move(peerName)),
      slots_(std::move(slots)),
      control_(getpagesize()),
      controlRegion_(nic.hca->registerMemory({control_.data(), control_.size()}, IBV_ACCESS_LOCAL_WRITE)),
      // Each slot can have a completion for every piece (two if it fails), one for its clear-to-send, and one for a
      // flush.
      completions_(
          verbs().createCq(nic.hca->context(), (2 * piecesPerMessage() + 2) * kSlots, &fatalEvent_, nullptr, 0)) {
  if (const int failure = errno; !completions_) throw verbsError("make a completion queue on " + nic.name(), failure);
  for (int index = 0; index < options.queuePairs; ++index) pairs_.emplace_back(nic_, options, completions_.get());
  if (!loopback) return;
  QueuePair& pair = loopback_.emplace(nic_, options, completions_.get());
  pair.connect(PortAddress::of(nic), pair.number(), "this same port", {});
}

std::string Endpoint::handle() const {
  EndpointHandle own{
      .address = PortAddress::of(nic_), .piecesPerMessage = piecesPerMessage(), .ece = pairs_[0].offeredEce()};
  for (const QueuePair& pair : pairs_) own.queuePairs.push_back(pair.number());
  return wire::encode(own);
}

void Endpoint::connect(const std::string& peerHandle, const std::stop_token& stop) {
  const auto peer = wire::decode<EndpointHandle>(peerHandle);
  if (peer.queuePairs.size() != pairs_.size() || peer.piecesPerMessage != piecesPerMessage()) {
    throw Error(ncclInvalidUsage, fmt::format("This rank and {} differ in NCCL_IB_QPS_PER_CONNECTION ({} and {}) or in "
                                              "NCCL_IB_SPLIT_DATA_ON_QPS. Give every rank the same values.",
                                              peerName_, options_.queuePairs, peer.queuePairs.size()));
  }
  peer_ = peer.address;
  for (size_t index = 0; index < pairs_.size(); ++index) {
    if (stop.stop_requested()) throw abortedError();
    pairs_[index].acceptEce(peer.ece);
    pairs_[index].connect(peer_, peer.queuePairs[index], peerName_, stop);
  }
}

ibv_sge Endpoint::inSlots(std::span<std::byte> memory) const {
  return {reinterpret_cast<uintptr_t>(memory.data()), static_cast<uint32_t>(memory.size()), slots_->lkey};
}

ibv_sge Endpoint::inControlBuffer(size_t offset, uint32_t bytes) const {
  return {reinterpret_cast<uintptr_t>(controlBuffer() + offset), bytes, controlRegion_->lkey};
}

void Endpoint::postSend(const QueuePair& pair, ibv_send_wr request, ibv_sge local) {
  request.sg_list = &local;
  request.num_sge = local.length > 0 ? 1 : 0;  // Some HCAs take a length of zero for 2 GiB.
  request.send_flags = IBV_SEND_SIGNALED;
  postChain(pair, request);
}

void Endpoint::postWrite(const QueuePair& pair, ibv_send_wr request, ibv_sge local) {
  if (!options_.routesAdaptively.value_or(!nic_.isRoce()) || local.length <= options_.adaptiveThreshold)
    return postSend(pair, request, local);
  ibv_send_wr plain{
      .wr_id = request.wr_id, .next = &request, .sg_list = &local, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE};
  plain.wr.rdma = request.wr.rdma;
  request.send_flags = IBV_SEND_SIGNALED;
  postChain(pair, plain);
}

// Only the last request of a chain is signalled.
void Endpoint::postChain(const QueuePair& pair, ibv_send_wr& first) {
  ibv_send_wr* refused = nullptr;
  if (const int failure = ibv_post_send(pair.get(), &first, &refused)) return failByRefusal(pair, failure);
  ++unacknowledged_;
}

void Endpoint::postReceive(const QueuePair& pair, ibv_sge local) {
  ibv_recv_wr request{.sg_list = &local, .num_sge = local.length > 0 ? 1 : 0};
  ibv_recv_wr* refused = nullptr;
  if (const int failure = ibv_post_recv(pair.get(), &request, &refused)) failByRefusal(pair, failure);
}

void Endpoint::collect() {
  std::array<ibv_wc, 16> batch;
  std::optional<ibv_wc> cause;
  int count = 0;
  do {
    count = ibv_poll_cq(completions_.get(), batch.size(), batch.data());
    for (const ibv_wc& completion : std::span(batch.data(), std::max(count, 0))) {
      if (completion.status == IBV_WC_SUCCESS) {
        if ((completion.opcode & IBV_WC_RECV) == 0) --unacknowledged_;
        silentSince_.reset();
        onCompletion(completion);
      } else {
        noteFailureOf(completion.qp_num);
        // When one request fails, the rest of its queue complete with a flush error, which says nothing of the cause.
        if (!cause || cause->status == IBV_WC_WR_FLUSH_ERR) cause = completion;
      }
    }
  } while (count == std::ssize(batch));
  if (cause) failByStatus(*cause);
  if (count < 0) {
    loopbackFailed_ = true;
    fail(ncclSystemError, "its completion queue cannot be read. See the kernel's log.");
  }
  checkFatalEvents();
  if (unacknowledged_ > 0) checkDeadline();
}

// After such an event the outstanding requests may never complete.
void Endpoint::checkFatalEvents() {
  const char* event = fatalEvent_ != nullptr ? fatalEvent_.load() : nic_.hca->fatalEvent();
  if (event == nullptr) return;
  loopbackFailed_ = true;
  fail(ncclSystemError, fmt::format("the HCA reports a fatal event ({}). See the kernel's log.", event));
}

void Endpoint::fail(ncclResult_t code, const std::string& what) {
  if (failure_) return;
  failure_.emplace(code, fmt::format("The connection between {} ({}) and {} ({}) failed: {}", nic_.name(),
                                     PortAddress::of(nic_).text(), peerName_, peer_.text(), what));
}

void Endpoint::throwIfFailed() const {
  if (failure_) throw Error(*failure_);
}

void Endpoint::failByRefusal(const QueuePair& pair, int number) {
  collect();  // A broken queue pair may refuse work, and then its completions hold the real cause.
  noteFailureOf(pair.number());
  fail(ncclSystemError, systemError("post a request", number).what());
}

void Endpoint::failByStatus(const ibv_wc& completion) {
  if (failure_) return;
  const ibv_port_attr port = nic_.hca->queryPort(nic_.port);
  std::string advice = "See the peer's log, and the kernel's log on both hosts.";
  if (port.state != IBV_PORT_ACTIVE) {
    advice = fmt::format("{} is now {}. Check its cable and its switch.", nic_.name(), stateOf(port));
  } else if (completion.status == IBV_WC_RETRY_EXC_ERR) {
    advice = explainNoAnswer();
  }
  fail(ncclRemoteError,
       fmt::format("a request completed with status {} ({}), vendor error {:#x}. {}", int{completion.status},
                   verbs().statusText(completion.status), completion.vendor_err, advice));
}

// Soft-RoCE takes a retry count of 7 to mean "never give up", so it would wait for a dead peer for ever. This fails the
// connection once real hardware would have: an HCA makes 8 tries, and may wait four times the timeout for each.
void Endpoint::checkDeadline() {
  if (options_.timeout == 0 || options_.retryCount < 7) return;
  const Clock::time_point now = Clock::now();
  if (!silentSince_) silentSince_ = now;
  const Seconds limit(std::max(10.0, 8 * 4 * 4.096e-6 * (1U << options_.timeout)));
  if (now - *silentSince_ < limit) return;
  loopbackFailed_ = true;
  fail(ncclRemoteError, fmt::format("nothing was acknowledged for {:.0f} s. {}", limit.count(), explainNoAnswer()));
}

std::string Endpoint::explainNoAnswer() const {
  return fmt::format("The peer did not answer within NCCL_IB_TIMEOUT={} and NCCL_IB_RETRY_CNT={}. {}", options_.timeout,
                     options_.retryCount, adviceOnReaching(nic_));
}

}  // namespace tutti::ib
