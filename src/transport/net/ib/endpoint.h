// The part of an RDMA connection that sender and receiver have in common: the queue pairs to the peer, one completion
// queue, and the handling of failures. ib_connection.h has the protocol that runs on it.
#pragma once

#include <array>
#include <chrono>
#include <optional>
#include <vector>

#include "transport/net/ib/queue_pair.h"
#include "transport/net/network.h"

namespace tutti::ib {

// What one end gives the other for connect().
struct EndpointHandle {
  PortAddress address;
  std::vector<uint32_t> queuePairs;  // Their numbers.
  int piecesPerMessage;
  Ece ece;

  friend auto wireFields(EndpointHandle& self) {
    return std::tie(self.address, self.queuePairs, self.piecesPerMessage, self.ece);
  }
};

// Posting and collecting do not throw. The first failure is stored, so that poll() can report earlier completions
// first.
class Endpoint : public Connection {
 public:
  // `options` must outlive it. With `loopback` it also has a queue pair that is connected to itself, for
  // flushes.
  Endpoint(const Nic& nic, const Options& options, std::string peerName, std::shared_ptr<ibv_mr> slots, bool loopback);

  std::string handle() const final;
  void connect(const std::string& peerHandle, const std::stop_token& stop) final;
  void finish(const std::stop_token& /*stop*/) final {}

  // The queue pairs that lead to the peer, without the loopback.
  const std::vector<QueuePair>& queuePairs() const { return pairs_; }

 protected:
  // A message normally goes as one *piece*, on the queue pairs round-robin. With NCCL_IB_SPLIT_DATA_ON_QPS it is cut
  // into one piece for each queue pair.
  int piecesPerMessage() const { return options_.splitsData ? options_.queuePairs : 1; }
  const QueuePair& pairFor(uint64_t message, int piece) const { return pairs_[(message + piece) % pairs_.size()]; }
  const std::optional<QueuePair>& loopback() const { return loopback_; }

  const ibv_mr& slots() const { return *slots_; }
  ibv_sge inSlots(std::span<std::byte> memory) const;

  // The control buffer is a page of registered host memory for the connection's own small messages.
  std::byte* controlBuffer() const { return control_.data(); }
  ibv_sge inControlBuffer(size_t offset, uint32_t bytes) const;

  void postSend(const QueuePair& pair, ibv_send_wr request, ibv_sge local);
  // Posts a write with immediate. Switches do not route those adaptively, so a long one goes as a plain write that has
  // no completion, followed by an empty write with the immediate.
  void postWrite(const QueuePair& pair, ibv_send_wr request, ibv_sge local);
  void postReceive(const QueuePair& pair, ibv_sge local = {});

  // Drains the completion queue. Successes go to onCompletion(), and a failure is stored.
  void collect();
  virtual void onCompletion(const ibv_wc& completion) = 0;

  // `what` continues "The connection between <port> and <peer> failed: ".
  void fail(ncclResult_t code, const std::string& what);
  bool hasFailed() const { return failure_.has_value(); }
  bool hasLoopbackFailed() const { return loopbackFailed_; }
  void throwIfFailed() const;

 private:
  using Clock = std::chrono::steady_clock;

  void postChain(const QueuePair& pair, ibv_send_wr& first);
  void checkFatalEvents();
  void failByRefusal(const QueuePair& pair, int number);
  void noteFailureOf(uint32_t pairNumber) { loopbackFailed_ |= loopback_ && loopback_->number() == pairNumber; }
  void failByStatus(const ibv_wc& completion);
  void checkDeadline();
  std::string explainNoAnswer() const;

  const Nic nic_;
  const Options& options_;
  std::string peerName_;
  PortAddress peer_{};
  FatalEvent fatalEvent_ = nullptr;

  // The queue pairs are declared last, so that they are destroyed before the memory and the completion queue that they
  // use.
  std::shared_ptr<ibv_mr> slots_;
  Mapping control_;
  Owned<ibv_mr> controlRegion_;
  Owned<ibv_cq> completions_;
  std::vector<QueuePair> pairs_;
  std::optional<QueuePair> loopback_;

  int unacknowledged_ = 0;  // Posted sends, writes and reads that have not completed.
  std::optional<Clock::time_point> silentSince_;
  std::optional<Error> failure_;
  bool loopbackFailed_ = false;
};

}  // namespace tutti::ib
