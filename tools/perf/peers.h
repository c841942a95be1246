// Barriers and all-gathers among the processes of a benchmark that a launcher started. If one fails or dies, all exit.
#pragma once

#include <cstring>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "common/failure.h"
#include "perf/launch.h"

namespace tutti::perf {

// An MPI launcher's key-value exchange can be used only once. This uses it to agree on an address, at which the
// processes can then meet any number of times.
Launch withKnownAddress(Launch launch, int timeoutSeconds);

// Every process must make the same calls in the same order, from one thread at a time. Without a launcher there is one
// process, which opens no socket and starts no thread, and so may still fork.
class Peers {
 public:
  // Returns when all have arrived, each with the same `sweep`. A timeout of zero stands for the default.
  Peers(const Launch& launch, const std::string& sweep, int timeoutSeconds);
  ~Peers();

  int rank() const { return rank_; }
  int size() const { return size_; }

  // Returns the bytes of every process, in rank order. All must give the same number of bytes. It is also a barrier.
  std::string concatenate(std::string_view mine);

  template <class Value>
  std::vector<Value> allGather(const Value& mine) {
    static_assert(std::is_trivially_copyable_v<Value>);
    const std::string bytes = concatenate({reinterpret_cast<const char*>(&mine), sizeof mine});
    std::vector<Value> all(size_);
    std::memcpy(all.data(), bytes.data(), bytes.size());
    return all;
  }

  // The last call. After it, a process may exit without making the others fail. Returns the result of rank 0.
  Exit leave(Exit result);

 private:
  class Star;

  int rank_;
  int size_;
  std::unique_ptr<Star> star_;
};

}  // namespace tutti::perf
