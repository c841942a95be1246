#include "transport/net/ib/verbs.h"

#include <dlfcn.h>
#include <sys/resource.h>

#include "base/arithmetic.h"
#include "base/fork.h"

namespace tutti::ib {
namespace {

struct LoadedVerbs : Verbs {
  LoadedVerbs() : Verbs{}, library(dlopen("libibverbs.so.1", RTLD_NOW)) {
    if (library == nullptr) {
      whyUnusable = fmt::format("libibverbs cannot be loaded ({})", dlerror());
      return;
    }
    require(forkInit, "ibv_fork_init");
    require(getDeviceList, "ibv_get_device_list");
    require(freeDeviceList, "ibv_free_device_list");
    require(openDevice, "ibv_open_device");
    require(closeDevice, "ibv_close_device");
    require(queryDevice, "ibv_query_device");
    require(queryPort, "ibv_query_port");
    require(queryGid, "_ibv_query_gid_ex");
    require(getAsyncEvent, "ibv_get_async_event");
    require(ackAsyncEvent, "ibv_ack_async_event");
    require(allocPd, "ibv_alloc_pd");
    require(deallocPd, "ibv_dealloc_pd");
    require(regMr, "ibv_reg_mr_iova2");
    find(regDmaBufMr, "ibv_reg_dmabuf_mr");
    require(deregMr, "ibv_dereg_mr");
    require(createCq, "ibv_create_cq");
    require(destroyCq, "ibv_destroy_cq");
    require(createQp, "ibv_create_qp");
    require(modifyQp, "ibv_modify_qp");
    require(queryEce, "ibv_query_ece");
    require(setEce, "ibv_set_ece");
    require(destroyQp, "ibv_destroy_qp");
    require(statusText, "ibv_wc_status_str");
    require(eventText, "ibv_event_type_str");
    // Before Linux 5.12, a fork could otherwise leave the HCA writing to the child's copy of a page.
    if (whyUnusable.empty()) forkInit();
  }

  template <class Function>
  void find(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
  }

  template <class Function>
  void require(Function& function, const char* name) {
    find(function, name);
    if (function == nullptr) whyUnusable = fmt::format("libibverbs is too old to have {}", name);
  }

  void* library;
};

}  // namespace

const Verbs& verbs() { return processWide<LoadedVerbs>(); }

Error verbsError(const std::string& action, int number, SourceLine where) {
  Error plain = systemError(action, number, where);
  rlimit limit{};
  // The kernel gives EPERM when the limit is zero.
  const bool ranOut = number == ENOMEM || number == EPERM;
  if (!ranOut || getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return plain;
  return {ncclSystemError,
          fmt::format("{} RDMA locks its memory, and this process may lock only {} KiB. Raise the limit with "
                      "`ulimit -l unlimited`, Docker's --ulimit memlock=-1 or systemd's LimitMEMLOCK=infinity.",
                      plain.what(), limit.rlim_cur / kKiB),
          where};
}

}  // namespace tutti::ib
