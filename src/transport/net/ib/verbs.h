// The calls of libibverbs, looked up at run time so that Tutti loads on a machine without it.
#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <string>

#include "base/error.h"
#include "base/log.h"

namespace tutti::ib {

// Posting and polling need no lookup: verbs.h inlines them as calls through the device's context.
struct Verbs {
  decltype(&ibv_fork_init) forkInit;
  decltype(&ibv_get_device_list) getDeviceList;
  decltype(&ibv_free_device_list) freeDeviceList;
  decltype(&ibv_open_device) openDevice;
  decltype(&ibv_close_device) closeDevice;
  decltype(&ibv_query_device) queryDevice;
  decltype(&ibv_query_port) queryPort;
  decltype(&_ibv_query_gid_ex) queryGid;
  decltype(&ibv_get_async_event) getAsyncEvent;
  decltype(&ibv_ack_async_event) ackAsyncEvent;
  decltype(&ibv_alloc_pd) allocPd;
  decltype(&ibv_dealloc_pd) deallocPd;
  decltype(&ibv_reg_mr_iova2) regMr;
  decltype(&ibv_reg_dmabuf_mr) regDmaBufMr;  // Null before rdma-core 34.
  decltype(&ibv_dereg_mr) deregMr;
  decltype(&ibv_create_cq) createCq;
  decltype(&ibv_destroy_cq) destroyCq;
  decltype(&ibv_create_qp) createQp;
  decltype(&ibv_modify_qp) modifyQp;
  decltype(&ibv_query_ece) queryEce;
  decltype(&ibv_set_ece) setEce;
  decltype(&ibv_destroy_qp) destroyQp;
  decltype(&ibv_wc_status_str) statusText;
  decltype(&ibv_event_type_str) eventText;

  std::string whyUnusable;  // Unless this is empty, nothing above may be called.
};

const Verbs& verbs();

struct DestroyVerbsObject {
  void operator()(ibv_device** list) const { verbs().freeDeviceList(list); }
  void operator()(ibv_context* context) const { verbs().closeDevice(context); }
  void operator()(ibv_pd* domain) const { verbs().deallocPd(domain); }
  void operator()(ibv_mr* region) const { verbs().deregMr(region); }
  void operator()(ibv_cq* queue) const { verbs().destroyCq(queue); }
  void operator()(ibv_qp* pair) const { verbs().destroyQp(pair); }
};
template <class T>
using Owned = std::unique_ptr<T, DestroyVerbsObject>;

// Like systemError(), but adds the locked-memory limit and how to raise it, where that may be the cause.
Error verbsError(const std::string& action, int number, SourceLine where = SourceLine::here());

// Logs an INFO line if NCCL_DEBUG_SUBSYS selects either INIT or NET.
template <class... Args>
void logIb(fmt::format_string<Args...> format, Args&&... args) {
  if (!logsInfo(Subsystem::init) && !logsInfo(Subsystem::net)) return;
  writeInfo("NET/IB : " + fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace tutti::ib
