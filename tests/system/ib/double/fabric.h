// The objects behind the double's handles, and the thread that plays every NIC of the process.
//
// The thread keeps only the order that verbs promise. It serves the queue pairs at random, with pauses, and delivers a
// request and acknowledges it in separate steps. It is stricter than an HCA: it never retries.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <random>
#include <set>

#include "scene.h"

namespace verbs_double {

struct Device : ibv_device {
  size_t hca;
};

struct Context : ibv_context {
  size_t hca;
  std::deque<ibv_async_event> events;
};

struct Region : ibv_mr {
  unsigned access;
  int gpu;
  bool countsAsGpu;
};

struct CompletionQueue : ibv_cq {
  std::deque<ibv_wc> entries;
};

struct SendRequest {
  ibv_send_wr request;
  ibv_sge local;
};

struct ReceiveRequest {
  uint64_t id;
  ibv_sge local;
};

struct QueuePair : ibv_qp {
  size_t hca() const { return static_cast<Context*>(context)->hca; }

  ibv_qp_attr attributes;
  std::deque<SendRequest> sends;
  size_t delivered;  // How many of the sends only lack their acknowledgement.
  std::deque<ReceiveRequest> receives;
  size_t unsignalled;  // Finished sends that keep their places in the queue until a later one has a completion.
};

class Fabric {
 public:
  // The one fabric, locked until the end of the expression, or of the variable.
  class Access {
   public:
    Access();
    Fabric* operator->() const { return &fabric_; }

   private:
    Fabric& fabric_;
    std::scoped_lock<std::mutex> lock_;
  };

  void wake() { work_.notify_one(); }
  // Completes all the requests of a queue pair, which is broken from then on, as flushed.
  void breakPair(QueuePair& pair);
  void forget(QueuePair& pair);

  Scene scene;
  std::set<Context*> contexts;
  std::map<uint32_t, Region*> regions;
  std::map<uint32_t, QueuePair*> pairs;
  uint32_t nextNumber = 100;

 private:
  struct HeldWrite {
    QueuePair* pair;
    std::byte* address;
    int gpu;
    std::vector<std::byte> data;
  };

  Fabric();
  [[noreturn]] void run();
  void step(QueuePair& pair);
  ibv_wc_status deliver(QueuePair& pair, const SendRequest& send);
  ibv_wc_status deliverRead(QueuePair& peer, const SendRequest& send, const Region& local);
  QueuePair* findPeer(const QueuePair& pair);
  const Region* findRegion(const QueuePair& pair, const ibv_sge& range, unsigned access);

  std::mutex mutex_;
  std::condition_variable work_;
  std::minstd_rand random_;
  std::deque<HeldWrite> held_;
};

// Whether packets on `route` arrive at `port`.
bool leadsTo(const ibv_ah_attr& route, const Port& port);

}  // namespace verbs_double
