#include "transport/net/ib/ib_connection.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cstring>

#include "transport/link.h"

namespace tutti::ib {
namespace {

struct ClearToSend {
  uint64_t address;
  uint32_t bytes;
  uint32_t key;
};

// The control buffer holds a ring of CTS messages, and after it the byte that a flush reads into.
constexpr size_t ctsOffset(uint64_t message) { return message % kSlots * sizeof(ClearToSend); }
constexpr size_t kFlushOffset = kSlots * sizeof(ClearToSend);

// Tracks the posts that are in flight. Different queue pairs complete in any order, so it counts the pieces of each
// post, and reports posts as completed only in order.
class Posts {
 public:
  void add(std::span<std::byte> memory, int pieces) { ring_[posted_++ % kSlots] = {memory, pieces}; }

  void finishPiece(uint64_t message) {
    --ring_[message % kSlots].piecesLeft;
    while (completed_ < posted_ && ring_[completed_ % kSlots].piecesLeft == 0) ++completed_;
  }

  std::span<std::byte> memoryOf(uint64_t message) const { return ring_[message % kSlots].memory; }
  uint64_t posted() const { return posted_; }
  uint64_t completed() const { return completed_; }

 private:
  struct Post {
    std::span<std::byte> memory;
    int piecesLeft;
  };

  std::array<Post, kSlots> ring_{};
  uint64_t posted_ = 0;
  uint64_t completed_ = 0;
};

class Sender final : public Endpoint {
 public:
  Sender(const Nic& nic, const Options& options, const std::string& peerName, std::shared_ptr<ibv_mr> region)
      : Endpoint(nic, options, peerName, std::move(region), false) {
    for (int message = 0; message < kSlots; ++message) postCtsReceive(message);
  }

  void post(std::span<std::byte> memory) override {
    posts_.add(memory, piecesPerMessage());
    writeWhatHasRoom();
  }

  uint64_t poll() override {
    collect();
    writeWhatHasRoom();
    if (posts_.completed() == reported_) throwIfFailed();
    return reported_ = posts_.completed();
  }

 private:
  void onCompletion(const ibv_wc& completion) override {
    if (completion.opcode == IBV_WC_RECV) {
      ++ctsReceived_;
    } else {
      posts_.finishPiece(completion.wr_id);  // The peer's HCA has acknowledged the write.
    }
  }

  void postCtsReceive(uint64_t message) {
    postReceive(queuePairs().front(), inControlBuffer(ctsOffset(message), sizeof(ClearToSend)));
  }

  void writeWhatHasRoom() {
    for (; written_ < std::min(posts_.posted(), ctsReceived_) && !hasFailed(); ++written_) {
      ClearToSend cts{};
      std::memcpy(&cts, controlBuffer() + ctsOffset(written_), sizeof cts);
      // The receive for this slot's next CTS is posted before the write, because the write's arrival is what lets the
      // receiver send that CTS.
      postCtsReceive(written_ + kSlots);
      write(written_, cts);
    }
  }

  void write(uint64_t message, const ClearToSend& cts) {
    const std::span<std::byte> data = posts_.memoryOf(message);
    if (data.size() > cts.bytes) {
      return fail(ncclInternalError, fmt::format("a message of {} bytes met room for {}.", data.size(), cts.bytes));
    }
    // Pieces are cut at multiples of an LL128 line, so that a line arrives whole. An empty piece is still sent, because
    // the receiver counts the pieces.
    const size_t share = roundUp(divideUp(data.size(), piecesPerMessage()), kLl128LineBytes);
    for (int piece = 0; piece < piecesPerMessage(); ++piece) {
      const size_t start = std::min(piece * share, data.size());
      const size_t bytes = std::min(share, data.size() - start);
      ibv_send_wr request{.wr_id = message, .opcode = IBV_WR_RDMA_WRITE_WITH_IMM};
      request.imm_data = htonl(static_cast<uint32_t>(message));
      request.wr.rdma = {cts.address + (bytes > 0 ? start : 0), cts.key};
      postWrite(pairFor(message, piece), request, inSlots(data.subspan(start, bytes)));
    }
  }

  Posts posts_;
  uint64_t ctsReceived_ = 0;
  uint64_t written_ = 0;
  uint64_t reported_ = 0;
};

class Receiver final : public Endpoint {
 public:
  using Endpoint::Endpoint;

  void post(std::span<std::byte> memory) override {
    posts_.add(memory, piecesPerMessage());
    sendCts();
  }

  uint64_t poll() override {
    collect();
    sendCts();
    // The loopback does not need the peer, so what a sender wrote before it exited is still flushed and reported.
    const bool flushDue = loopback() && !hasLoopbackFailed() && flushed_ < posts_.completed();
    if (flushDue && !flushing_) flush();
    const uint64_t complete = loopback() ? flushed_ : posts_.completed();
    if (complete == reported_ && !flushDue) throwIfFailed();
    return reported_ = complete;
  }

 private:
  void onCompletion(const ibv_wc& completion) override {
    if (completion.opcode == IBV_WC_SEND) {
      ++ctsAcknowledged_;
    } else if (completion.opcode == IBV_WC_RDMA_READ) {
      flushed_ = completion.wr_id;
      flushing_ = false;
    } else {
      posts_.finishPiece(ntohl(completion.imm_data));
    }
  }

  // Sends a CTS for each posted slot. A CTS keeps its place in the send queue until it is acknowledged, and the data
  // that answers it can arrive before that, so the unacknowledged ones are limited to the queue's size.
  void sendCts() {
    for (; ctsSent_ < std::min(posts_.posted(), ctsAcknowledged_ + kSlots) && !hasFailed(); ++ctsSent_) {
      for (int piece = 0; piece < piecesPerMessage(); ++piece) postReceive(pairFor(ctsSent_, piece));
      const ibv_sge room = inSlots(posts_.memoryOf(ctsSent_));
      const ClearToSend cts{room.addr, room.length, slots().rkey};
      std::memcpy(controlBuffer() + ctsOffset(ctsSent_), &cts, sizeof cts);
      postSend(queuePairs().front(), {.opcode = IBV_WR_SEND}, inControlBuffer(ctsOffset(ctsSent_), sizeof cts));
    }
  }

  // One read covers every message that has arrived so far.
  void flush() {
    ibv_send_wr request{.wr_id = posts_.completed(), .opcode = IBV_WR_RDMA_READ};
    request.wr.rdma = {inSlots(posts_.memoryOf(posts_.completed() - 1)).addr, slots().rkey};
    postSend(*loopback(), request, inControlBuffer(kFlushOffset, 1));
    flushing_ = true;
  }

  Posts posts_;
  uint64_t ctsSent_ = 0;
  uint64_t ctsAcknowledged_ = 0;
  uint64_t flushed_ = 0;
  uint64_t reported_ = 0;
  bool flushing_ = false;
};

}  // namespace

std::unique_ptr<Endpoint> openConnection(const Nic& nic, const Options& options, const ConnectionRequest& request,
                                         std::shared_ptr<ibv_mr> slots, bool flushes) {
  if (request.sends) return std::make_unique<Sender>(nic, options, request.peerName, std::move(slots));
  return std::make_unique<Receiver>(nic, options, request.peerName, std::move(slots), flushes && request.slotsAreOnGpu);
}

}  // namespace tutti::ib
