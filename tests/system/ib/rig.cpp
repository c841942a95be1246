#include "rig.h"

#include <dlfcn.h>

#include <thread>

#include "base/log.h"
#include "base/settings/table.h"
#include "support/watchdog.h"

namespace test {
namespace {

template <class Function>
Function* findVerb(const char* name) {
  void* library = dlopen("libibverbs.so.1", RTLD_NOW);
  return library == nullptr ? nullptr : reinterpret_cast<Function*>(dlsym(library, name));
}

auto* sceneEditor() { return findVerb<decltype(verbs_double::editVerbsScene)>("editVerbsScene"); }

// The guest's init sets this.
bool inGuest() { return std::getenv("TUTTI_SOFTROCE_GUEST") != nullptr; }

}  // namespace

bool onDouble() { return sceneEditor() != nullptr; }

std::string hcaName(int which) { return concat(onDouble() ? "double" : "rxe", which == 0 ? "1" : "11"); }

void editScene(const std::function<void(Scene&)>& edit) { sceneEditor()(edit); }

Scene scene() {
  Scene copy;
  editScene([&](Scene& now) { copy = now; });
  return copy;
}

void setLinks(bool up) {
  if (onDouble()) {
    return editScene([&](Scene& now) {
      for (verbs_double::Hca& hca : now.hcas) hca.ports[0].state = up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
    });
  }
  // The other end of the pair loses its carrier with it.
  if (std::system(up ? "ip link set veth1 up" : "ip link set veth1 down") != 0) fail("Cannot change the guest's link");
  for (const int which : {0, 1}) {
    const std::string file = concat("/sys/class/infiniband/", hcaName(which), "/ports/1/state");
    await([&] { return (readFile(file).find("ACTIVE") != std::string::npos) == up; });
  }
}

ibv_qp_attr queryQueuePair(ibv_qp* pair) {
  const int fields = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
                     IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MIN_RNR_TIMER;
  ibv_qp_attr attributes{};
  ibv_qp_init_attr shape{};
  EXPECT_EQ(findVerb<decltype(ibv_query_qp)>("ibv_query_qp")(pair, &attributes, fields, &shape), 0);
  EXPECT_EQ(shape.qp_type, IBV_QPT_RC);
  return attributes;
}

void await(const std::function<bool()>& done, const char* file, int line) {
  const auto deadline = std::chrono::steady_clock::now() + patience() / 2;
  while (!done()) {
    if (std::chrono::steady_clock::now() > deadline) fail("This wait did not end", file, line);
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
}

void expectThrow(ncclResult_t code, const std::string& pattern, const std::function<void()>& call, const char* file,
                 int line) {
  try {
    call();
    ADD_FAILURE_AT(file, line) << "Nothing was thrown about \"" << pattern << '"';
  } catch (const tutti::Error& error) {
    if (error.code() != code) ADD_FAILURE_AT(file, line) << "Code " << error.code() << " came with: " << error.what();
    expectLine(error.what(), pattern, file, line);
  }
}

InternalLog::InternalLog(const char* level) : log_(level) { tutti::resetLog(); }

InternalLog::~InternalLog() {
  log_.reset();
  tutti::resetLog();
}

void OnRig::SetUp() {
  if (!onDouble() && !inGuest()) GTEST_SKIP() << "needs the double of libibverbs in LD_LIBRARY_PATH, or the guest";
  // Each test starts from the defaults, whatever this machine's own HCAs need.
  for (const tutti::SettingRow& row : tutti::kSettingRows) {
    if (row.name.starts_with("NCCL_IB_") || row.name.starts_with("NCCL_NET")) set(row.name.data(), std::nullopt);
  }
  if (onDouble()) editScene([](Scene& now) { now = {}; });
}

OnRig::~OnRig() {
  while (!variables_.empty()) variables_.pop_back();  // The latest first, as one may have replaced another.
}

}  // namespace test
