// The *rig* is what the tests run on: the test double of libibverbs, or the Soft-RoCE guest. It is never the machine's
// own HCAs.
//
// Both rigs have two RoCE HCAs, at 10.77.0.1 and 10.77.0.2. The name of the first is a prefix of that of the second.
#pragma once

#include <gtest/gtest.h>

#include <deque>

#include "double/scene.h"
#include "support/check.h"
#include "support/environment.h"

#define NEEDS_THE_DOUBLE() \
  if (!::test::onDouble()) GTEST_SKIP() << "needs the double of libibverbs"
#define NEEDS_SOFT_ROCE() \
  if (::test::onDouble()) GTEST_SKIP() << "needs Soft-RoCE"

namespace test {

using verbs_double::Scene;

bool onDouble();
std::string hcaName(int which);

// Only on the double.
void editScene(const std::function<void(Scene&)>& edit);
Scene scene();

// Both HCAs lose their link, or get it back. Returns once libibverbs shows that.
void setLinks(bool up);

ibv_qp_attr queryQueuePair(ibv_qp* pair);

// Ends the test if `done` stays false.
void await(const std::function<bool()>& done, const char* file = __builtin_FILE(), int line = __builtin_LINE());

// Expects a tutti::Error with this code, whose message matches `pattern`.
void expectThrow(ncclResult_t code, const std::string& pattern, const std::function<void()>& call,
                 const char* file = __builtin_FILE(), int line = __builtin_LINE());

// A Log for the copy of Tutti's internals that is linked into the tests.
class InternalLog {
 public:
  explicit InternalLog(const char* level = "INFO");
  ~InternalLog();
  std::string text() const { return log_->text(); }

 private:
  std::optional<Log> log_;
};

class OnRig : public testing::Test {
 protected:
  void SetUp() override;
  ~OnRig() override;

  // Until the end of the test.
  void set(const char* name, const std::optional<std::string>& value) { variables_.emplace_back(name, value); }

 private:
  std::deque<Variable> variables_;
};

}  // namespace test
