// One rank of the collective suite. test_namespaces.py starts these, and sets RANK, WORLD_SIZE and NCCL_COMM_ID.
#include "support/watchdog.h"
#include "system/network/suite.h"

namespace test {
namespace {

int numberIn(const char* variable) {
  const char* value = std::getenv(variable);
  if (value == nullptr) fail(concat(variable, " is not set"));
  return std::stoi(value);
}

using Collectives = MethodTest;
INSTANTIATE_TEST_SUITE_P(Namespaces, Collectives, everyMethod(), nameOfMethod);

TEST_P(Collectives, AreExact) {
  const Watchdog watchdog;
  Rank rank{.index = numberIn("RANK"), .size = numberIn("WORLD_SIZE"), .workspace = &Workspace::of(0)};
  ncclUniqueId id;
  REQUIRE(ncclGetUniqueId(&id));
  REQUIRE(ncclCommInitRank(&rank.comm, rank.size, id, rank.index));
  runSuite(rank, 1'000'000);
  REQUIRE(ncclCommDestroy(rank.comm));
}

}  // namespace
}  // namespace test
