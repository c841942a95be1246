#include "transport/net/plugin/plugin_connection.h"

#include <set>
#include <utility>

#include "base/backoff.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/wire.h"
#include "transport/link.h"

namespace tutti {
namespace {

class PluginConnection;

// A plugin's connect and accept may each need the other end to be called again and again, and one thread may serve both
// ends. So a thread that waits for a connection advances all those of the process that are being set up.
struct PendingConnections {
  std::mutex mutex;  // It is taken before that of a PluginAccess.
  std::set<PluginConnection*> all;
};

class PluginConnection final : public Connection {
 public:
  PluginConnection(PluginAccess& access, ConnectionRequest request, PluginSlots slots)
      : access_(access), plugin_(access.plugin), request_(std::move(request)), slots_(std::move(slots)) {
    if (!request_.sends) setUp([&] { listener_ = plugin_.listen(request_.nic, handle_); });
  }

  ~PluginConnection() override {
    auto& pending = perProcess<PendingConnections>();
    const std::scoped_lock lock(pending.mutex, access_.mutex);
    pending.all.erase(this);
    if (isRegistered_) plugin_.deregisterMemory(comm_, region_);
    if (comm_ != nullptr) plugin_.close(comm_, request_.sends);
    if (listener_ != nullptr) plugin_.closeListener(listener_);
  }

  std::string handle() const override { return request_.sends ? std::string() : toBytes(handle_); }

  void connect(const std::string& peerHandle, const std::stop_token& /*stop*/) override {
    if (request_.sends) handle_ = fromBytes<NetPlugin::Handle>(peerHandle);
    auto& pending = perProcess<PendingConnections>();
    const std::scoped_lock lock(pending.mutex);
    pending.all.insert(this);
  }

  void finish(const std::stop_token& stop) override {
    auto warning = std::chrono::steady_clock::now() + access_.warnsAfter;
    for (Backoff backoff; !advanceAllUntilThisIsMade(); backoff.wait()) {
      if (stop.stop_requested()) throw abortedError();
      if (std::chrono::steady_clock::now() < warning) continue;
      logWarning(
          fmt::format("The net plugin has yet to connect with {}, after {} s. That rank is late, or the plugin's "
                      "network does not reach it.",
                      request_.peerName, access_.warnsAfter.count()));
      warning = std::chrono::steady_clock::time_point::max();
    }
    if (failure_) throw Error(*failure_);
    setUp([&] {
      if (listener_ != nullptr) plugin_.closeListener(std::exchange(listener_, nullptr));
      const FileDescriptor dmaBuf = slots_.exportDmaBuf ? slots_.exportDmaBuf(request_.slots) : FileDescriptor();
      region_ = plugin_.registerMemory(comm_, request_.slots, request_.slotsAreOnGpu, dmaBuf.get());
      isRegistered_ = true;
    });
  }

  // The proxy polls after it has posted.
  void post(std::span<std::byte> memory) override { posts_[posted_++ % kSlots] = {memory}; }

  uint64_t poll() override {
    const uint64_t reported = completed_;
    try {
      const std::scoped_lock lock(access_.mutex);
      while (!failure_ && started_ < posted_ && tryStart(posts_[started_ % kSlots])) ++started_;
      while (!failure_ && completed_ < started_ && tryComplete(posts_[completed_ % kSlots])) ++completed_;
    } catch (const Error& error) {
      failure_ = withPeer(error);
    }
    if (failure_ && completed_ == reported) throw Error(*failure_);
    return completed_;
  }

 private:
  struct Post {
    std::span<std::byte> memory;
    void* request = nullptr;
    bool isFlushing = false;
  };

  Error withPeer(const Error& error) const {
    return {error.code(),
            fmt::format("The connection {} {} has failed. {}", request_.sends ? "to" : "from", request_.peerName,
                        error.what()),
            error.where()};
  }

  void setUp(const std::function<void()>& step) {
    const std::scoped_lock lock(access_.mutex);
    try {
      access_.device.whileCurrent(step);
    } catch (const Error& error) {
      throw withPeer(error);
    }
  }

  bool advanceAllUntilThisIsMade() {
    auto& pending = perProcess<PendingConnections>();
    const std::scoped_lock lock(pending.mutex);
    if (pending.all.contains(this)) std::erase_if(pending.all, std::mem_fn(&PluginConnection::tryToMeet));
    return !pending.all.contains(this);
  }

  // Says whether the connection has been made, or has failed.
  bool tryToMeet() {
    try {
      setUp([&] { comm_ = request_.sends ? plugin_.connect(request_.nic, handle_) : plugin_.accept(listener_); });
    } catch (const Error& error) {
      failure_ = error;
    }
    return comm_ != nullptr || failure_;
  }

  bool tryStart(Post& post) const {
    post.request =
        request_.sends ? plugin_.send(comm_, post.memory, region_) : plugin_.receive(comm_, post.memory, region_);
    return post.request != nullptr;
  }

  bool tryComplete(Post& post) const {
    const std::optional<int> bytes = plugin_.test(post.request);
    if (!bytes || !slots_.needFlush || std::exchange(post.isFlushing, true)) return bytes.has_value();
    post.request = plugin_.flush(comm_, post.memory.first(*bytes), region_);
    return post.request == nullptr;
  }

  PluginAccess& access_;
  const NetPlugin& plugin_;
  ConnectionRequest request_;
  PluginSlots slots_;
  alignas(16) NetPlugin::Handle handle_{};
  void* listener_ = nullptr;
  void* comm_ = nullptr;
  void* region_ = nullptr;
  bool isRegistered_ = false;
  std::optional<Error> failure_;
  std::array<Post, kSlots> posts_{};
  uint64_t posted_ = 0;
  uint64_t started_ = 0;
  uint64_t completed_ = 0;
};

}  // namespace

std::unique_ptr<Connection> openPluginConnection(PluginAccess& access, const ConnectionRequest& request,
                                                 PluginSlots slots) {
  return std::make_unique<PluginConnection>(access, request, std::move(slots));
}

}  // namespace tutti
