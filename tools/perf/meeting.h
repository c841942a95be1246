// Connects the processes of a launched job to rank 0, and keeps out those of any other job.
#pragma once

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/write.hpp>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/failure.h"
#include "perf/launch.h"

namespace tutti::perf {

namespace asio = boost::asio;
using asio::ip::tcp;
using ErrorCode = boost::system::error_code;

struct Message {
  static constexpr uint64_t kMagic = 0x32'66'70'69'74'74'75'54;  // "Tuttipf2"

  struct Header {
    uint64_t magic = kMagic;
    uint32_t bytes = 0;
    Exit status = Exit::success;  // Any other makes the body the reason why the sender gives up.
    // Nanoseconds of the sender's steady clock; see Peers::Star::release.
    int64_t sentAt = 0;
    int64_t leaveAt = 0;
  } header;
  std::string body;

  bool isFailure() const { return header.status != Exit::success; }
};

// Whoever starts a receive keeps the connection alive until its handler has run.
class Connection {
 public:
  using Handler = std::function<void(std::optional<Message>)>;

  explicit Connection(tcp::socket socket) : socket_(std::move(socket)) {
    // A machine that loses power closes nothing, so the kernel probes it, and gives up after a minute of silence.
    setOption(SOL_SOCKET, SO_KEEPALIVE, 1);
    setOption(IPPROTO_TCP, TCP_KEEPIDLE, 10);
    setOption(IPPROTO_TCP, TCP_KEEPINTVL, 10);
    setOption(IPPROTO_TCP, TCP_USER_TIMEOUT, 60'000);
    setOption(IPPROTO_TCP, TCP_NODELAY, 1);
  }

  // Errors are left for the next receive, which may first find the other end's reason for leaving.
  void send(Message::Header header, std::string_view body) {
    header.bytes = body.size();
    ErrorCode ignored;
    asio::write(socket_, std::array<asio::const_buffer, 2>{asio::buffer(&header, sizeof header), asio::buffer(body)},
                ignored);
  }

  // The handler gets nothing if the connection ends, or what arrives is not a message of at most `limit` bytes.
  void receive(size_t limit, const Handler& handler) {
    Message::Header& header = incoming_.header;
    asio::async_read(socket_, asio::buffer(&header, sizeof header), [=, this, &header](ErrorCode error, size_t) {
      if (error || header.magic != Message::kMagic || header.bytes > limit) return handler(std::nullopt);
      incoming_.body.resize(header.bytes);
      asio::async_read(socket_, asio::buffer(incoming_.body), [this, handler](ErrorCode bodyError, size_t) {
        handler(bodyError ? std::nullopt : std::optional(std::move(incoming_)));
      });
    });
  }

  void close() { socket_.close(); }

  std::string peer;  // Such as "rank 3 on gpu07".

 private:
  void setOption(int level, int name, int value) {
    setsockopt(socket_.native_handle(), level, name, &value, sizeof value);
  }

  tcp::socket socket_;
  Message incoming_;
};

using Connections = std::vector<std::shared_ptr<Connection>>;

// Fills `connections`, which on rank 0 has one for each other rank, in order, and elsewhere the one to rank 0. They
// appear as they are made, so that a failure can be told to the ranks that have arrived. Rank 0 returns when all have
// arrived, and fails unless all have the same `sweep`. The others return once they have introduced themselves.
void meet(asio::io_context& io, Launch launch, const std::string& sweep, int timeoutSeconds, Connections& connections);

// Leaves `launch` with an address and a key that all ranks know, at which nobody listens yet.
void agreeOnAddress(Launch& launch, int timeoutSeconds);

}  // namespace tutti::perf
