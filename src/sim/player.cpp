#include "sim/player.h"

#include <algorithm>

namespace tutti {
namespace {

// Over a network each end has slots of its own.
constexpr int kMostInFlight = 2 * kSlots;

class Player {
 public:
  Player(const SimulatedProgram& program, const ClusterLinks& links, const KernelCost& cost, const Playing& playing,
         const SliceObserver& observer)
      : program_(program),
        links_(links),
        cost_(cost),
        playing_(playing),
        observer_(observer),
        firstBlock_(static_cast<int>(links.capacities().size())),
        flows_(withBlocks(links.capacities(), program.blocks)),
        lanes_(std::ranges::lower_bound(program.lanes, playing.channels, {}, &SimulatedProgram::Lane::channel) -
               program.lanes.begin()),
        fifos_(program.fifos.size()),
        blockMicros_(program.blocks) {}

  // A token is a lane's number, or that of a FIFO with its bits inverted.
  Timing run() {
    for (int lane = 0; lane < std::ssize(lanes_); ++lane)
      flows_.wakeAt(program_.lanes[lane].rank == playing_.lateRank ? playing_.lateMicros : 0, lane);
    while (const std::optional<int> token = flows_.next()) {
      if (*token < 0) {
        endTransmission(~*token);
        continue;
      }
      if (lanes_[*token].state == State::running) endSlice(*token);
      trySlice(*token);
    }
    if (std::ranges::count(lanes_, State::done, &LaneState::state) != std::ssize(lanes_))
      throw Error(ncclInternalError, "The simulated call is stuck.");
    Timing timing{cost_.launch + flows_.now()};
    timing.busyMicros[static_cast<int>(Resource::blocks)] = std::ranges::max(blockMicros_);
    for (int link = 0; link < firstBlock_; ++link) {
      double& busiest = timing.busyMicros[static_cast<int>(links_.kindOf(link))];
      busiest = std::max(busiest, flows_.busyMicros(link));
    }
    return timing;
  }

 private:
  enum class State { sleeping, blocked, running, done };

  struct LaneState {
    State state = State::sleeping;
    int step = 0;
    int64_t pass = 0;  // Its first slice.
    int64_t slice = 0;
    double begin = 0;
  };
  struct FifoState {
    int64_t written = 0;
    int64_t delivered = 0;  // Those whose time of arrival is known.
    int64_t read = 0;
    // By a message's number: its bytes until it is delivered, then its arrival, and then when its slot is known to be
    // free.
    std::array<double, kMostInFlight> slots{};
  };

  static std::vector<double> withBlocks(std::vector<double> capacities, int blocks) {
    capacities.resize(capacities.size() + blocks, 1);
    return capacities;
  }

  const SimulatedProgram::Step& stepOf(int lane) const {
    return program_.steps[program_.lanes[lane].firstStep + lanes_[lane].step];
  }
  std::span<const int> sourcesOf(const SimulatedProgram::Step& step) const {
    return std::span(program_.ports).subspan(step.firstFifo, step.sources);
  }
  std::span<const int> destinationsOf(const SimulatedProgram::Step& step) const {
    return std::span(program_.ports).subspan(step.firstFifo + step.sources, step.destinations);
  }
  const Wiring& wiringOf(int fifo) const { return program_.fifos[fifo].wiring; }
  bool crossesNetwork(int fifo) const { return wiringOf(fifo).path == Wiring::Path::network; }
  double latencyOf(int fifo) const {
    return cost_.latency[static_cast<int>(wiringOf(fifo).path)] + wiringOf(fifo).extraLatency;
  }
  double& slotOf(int fifo, int64_t message) { return fifos_[fifo].slots[message % kMostInFlight]; }

  void addUses(const std::vector<FlowNetwork::Use>& uses, int lane) {
    const double load = program_.copiesOf(program_.lanes[lane], playing_.channels) / cost_.payloadShare;
    for (const FlowNetwork::Use& use : uses) addUse(uses_, {use.link, use.load * load});
  }

  // Nothing if that depends on what another lane has yet to do.
  std::optional<double> earliestStart(const SimulatedProgram::Step& step) {
    double start = 0;
    for (const int fifo : sourcesOf(step)) {
      if (fifos_[fifo].delivered == fifos_[fifo].read) return std::nullopt;
      start = std::max(start, slotOf(fifo, fifos_[fifo].read));
    }
    for (const int fifo : destinationsOf(step)) {
      const int64_t previous = fifos_[fifo].written - (crossesNetwork(fifo) ? 2 * cost_.slots : cost_.slots);
      if (previous >= fifos_[fifo].read) return std::nullopt;
      if (previous >= 0) start = std::max(start, slotOf(fifo, previous));
    }
    return start;
  }

  double blockMicrosOf(const SimulatedProgram::Step& step, bool sharesBlock) const {
    const double chunks = step.chunks;
    const double moving = step.loads * cost_.bufferLoad + step.stores * cost_.bufferStore +
                          chunks * (step.sources * cost_.slotLoad + step.destinations * cost_.slotStore);
    return cost_.perStep + (chunks - 1) * cost_.perChunk + step.destinations * cost_.perPeer +
           playing_.sliceBytes * (cost_.perByte + moving * (sharesBlock ? cost_.withLanes : 1));
  }

  void trySlice(int lane) {
    LaneState& at = lanes_[lane];
    if (at.state == State::done) return;
    const SimulatedProgram::Step& step = stepOf(lane);
    const std::optional<double> start = earliestStart(step);
    at.state = !start ? State::blocked : *start > flows_.now() ? State::sleeping : State::running;
    if (start && at.state == State::sleeping) flows_.wakeAt(*start, lane);
    if (at.state != State::running) return;

    const SimulatedProgram::Lane& about = program_.lanes[lane];
    const double bytes = playing_.sliceBytes * step.chunks;
    const double micros = blockMicrosOf(step, about.sharesBlock);
    // The lanes of a block wait side by side, but share its loads and stores.
    const double shared = about.sharesBlock ? micros - cost_.perStep : micros;
    blockMicros_[about.block] += shared;
    uses_.clear();
    if (about.sharesBlock) uses_.push_back({firstBlock_ + about.block, shared / bytes});
    for (const int fifo : destinationsOf(step)) addUses(wiringOf(fifo).byStores, lane);
    at.begin = flows_.now();
    flows_.start(bytes, bytes / micros, uses_, lane);
  }

  void wake(int lane) {
    if (lanes_[lane].state == State::blocked) trySlice(lane);
  }

  void endSlice(int lane) {
    const SimulatedProgram::Step& step = stepOf(lane);
    if (observer_) report(lane, step);
    for (const int fifo : sourcesOf(step)) {
      slotOf(fifo, fifos_[fifo].read++) = flows_.now() + latencyOf(fifo);
      wake(program_.fifos[fifo].senderLane);
    }
    for (const int fifo : destinationsOf(step)) {
      slotOf(fifo, fifos_[fifo].written++) = playing_.sliceBytes * step.chunks;
      if (!crossesNetwork(fifo)) {
        deliver(fifo);
      } else if (fifos_[fifo].written == fifos_[fifo].delivered + 1) {
        transmit(fifo);
      }
    }
    advance(lanes_[lane], program_.lanes[lane].stepCount);
  }

  // In the order of SliceCursor.
  void advance(LaneState& at, int stepCount) const {
    const int64_t passEnd = std::min(at.pass + cost_.slicesPerStep, playing_.slices);
    if (++at.slice < passEnd) return;
    if (++at.step == stepCount) {
      at.step = 0;
      at.pass = passEnd;
    }
    at.slice = at.pass;
    if (at.pass == playing_.slices) at.state = State::done;
  }

  // A connection carries one message at a time.
  void transmit(int fifo) {
    const double bytes = slotOf(fifo, fifos_[fifo].delivered);
    uses_.clear();
    addUses(wiringOf(fifo).byNetwork, program_.fifos[fifo].senderLane);
    flows_.start(bytes, bytes / cost_.perNetworkMessage, uses_, ~fifo);
  }

  void endTransmission(int fifo) {
    deliver(fifo);
    if (fifos_[fifo].written > fifos_[fifo].delivered) transmit(fifo);
  }

  void deliver(int fifo) {
    slotOf(fifo, fifos_[fifo].delivered++) = flows_.now() + latencyOf(fifo);
    wake(program_.fifos[fifo].receiverLane);
  }

  void report(int lane, const SimulatedProgram::Step& step) const {
    PlayedSlice slice{program_.lanes[lane], lanes_[lane].step, cost_.launch + lanes_[lane].begin,
                      cost_.launch + flows_.now()};
    for (const int fifo : sourcesOf(step)) slice.received.push_back(fifos_[fifo].read * std::ssize(fifos_) + fifo);
    for (const int fifo : destinationsOf(step)) slice.sent.push_back(fifos_[fifo].written * std::ssize(fifos_) + fifo);
    observer_(slice);
  }

  const SimulatedProgram& program_;
  const ClusterLinks& links_;
  const KernelCost& cost_;
  const Playing& playing_;
  const SliceObserver& observer_;
  int firstBlock_;  // Among the flow network's links. A block's capacity is one microsecond in each.
  FlowNetwork flows_;
  std::vector<LaneState> lanes_;
  std::vector<FifoState> fifos_;
  std::vector<double> blockMicros_;
  std::vector<FlowNetwork::Use> uses_;
};

}  // namespace

Timing play(const SimulatedProgram& program, const ClusterLinks& links, const KernelCost& cost, const Playing& playing,
            const SliceObserver& observer) {
  return Player(program, links, cost, playing, observer).run();
}

}  // namespace tutti
