// A scope guard for handles of C interfaces, each of which is released by a call of its own.
#pragma once

#include <functional>
#include <utility>
#include <vector>

namespace tutti::perf {

// Runs the actions that it was given, last first, when it is destroyed.
class Cleanup {
 public:
  Cleanup() = default;
  Cleanup(const Cleanup&) = delete;
  Cleanup& operator=(const Cleanup&) = delete;
  ~Cleanup() {
    for (; !actions_.empty(); actions_.pop_back()) actions_.back()();
  }

  void add(std::function<void()> action) { actions_.push_back(std::move(action)); }

 private:
  std::vector<std::function<void()>> actions_;
};

}  // namespace tutti::perf
