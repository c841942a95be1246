// Barrier and all-gather among the workers of a job, without the library that they are measuring.
//
// A worker is a thread that drives one or more ranks, and the team is all workers of the job. The peers are the
// processes that a launcher started. The local workers of one peer, which are its threads and forked processes,
// exchange values through shared memory. The first of them then exchanges those with the other peers, over TCP.
#pragma once

#include <cstddef>
#include <memory>
#include <type_traits>
#include <vector>

#include "perf/peers.h"

namespace tutti::perf {

// One worker's handle on the team. Every worker must make the same calls in the same order.
class Team {
 public:
  // Returns a handle for each of the `locals` local workers. The handles stay valid in processes that are forked
  // afterwards.
  static std::vector<Team> make(int locals, Peers& peers);

  int index() const { return peers_->rank() * locals_ + local_; }
  // The leader drives rank 0, and does the printing.
  bool isLeader() const { return index() == 0; }

  void barrier();

  // Returns every worker's value, in the order of the workers. It also acts as a barrier.
  template <class Value>
  std::vector<Value> allGather(const Value& mine) {
    static_assert(std::is_trivially_copyable_v<Value> && sizeof(Value) <= kMaxValueBytes);
    std::vector<Value> all(peers_->size() * locals_);
    exchange(&mine, all.data(), sizeof(Value));
    return all;
  }

 private:
  static constexpr size_t kMaxValueBytes = 512;
  struct SharedState;

  Team(std::shared_ptr<SharedState> state, Peers& peers, int local, int locals)
      : state_(std::move(state)), peers_(&peers), local_(local), locals_(locals) {}
  void localBarrier();
  void exchangeWithPeers(size_t bytes);
  void exchange(const void* mine, void* all, size_t bytes);

  std::shared_ptr<SharedState> state_;
  Peers* peers_;
  int local_;
  int locals_;
};

}  // namespace tutti::perf
