// A clock, and flows of bytes that share links. Each flow gets its max-min fair rate: no flow could go faster except at
// the cost of a slower one. Times are in microseconds.
//
// Each link keeps a *level*, the rate that it allows to those of its flows that nothing else holds back, and a flow
// runs at the lowest level on its way. A link works its level out from those of its neighbours, so a change spreads
// only as far as it matters.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <queue>
#include <span>
#include <vector>

namespace tutti {

class FlowNetwork {
 public:
  static constexpr double kUnlimited = std::numeric_limits<double>::infinity();

  struct Use {
    int link;
    double load;  // What one byte of the flow takes of the link's capacity.
  };

  // Capacities are for one microsecond.
  explicit FlowNetwork(std::span<const double> capacities);

  double now() const { return now_; }
  // The time that the link would have needed at its full speed, for all flows so far.
  double busyMicros(int link) const { return links_[link].carried / links_[link].capacity; }

  // next() gives `token` back when the flow has ended, or at the time. A flow must have a limit, and name a link only
  // once.
  void start(double bytes, double rateLimit, std::span<const Use> uses, int token);
  void wakeAt(double time, int token) { events_.push({time, token, kNoFlow}); }

  // Goes on to the next event. Returns nothing once there is none.
  std::optional<int> next();

 private:
  static constexpr int kNoFlow = -1;

  struct Share {
    int flow;
    double load;
  };
  struct Link {
    double capacity;
    double level = kUnlimited;
    double carried = 0;
    bool isStale = false;
    std::vector<Share> shares;
  };
  struct Flow {
    double bytesLeft;  // At `since`.
    double since;
    double rate;
    double rateLimit;
    double wakesAt;  // Of its one event that counts. That may come before its end, but never after.
    int token;
    std::vector<Use> uses;
  };
  struct Event {
    double time;
    int token;
    int flow;

    bool operator>(const Event& other) const { return time > other.time; }
  };

  void markStale(int link);
  double rateWithout(const Flow& flow, int link) const;
  double levelOf(int link);
  void settle();
  void updateRate(int flow);
  bool ends(const Event& event);

  double now_ = 0;
  std::vector<Link> links_;
  std::vector<Flow> flows_;
  std::vector<int> freeFlows_;
  std::vector<int> staleLinks_;
  std::vector<int> staleFlows_;
  std::vector<double> demands_;
  std::priority_queue<Event, std::vector<Event>, std::greater<>> events_;
};

}  // namespace tutti
