// Ends the gathers of a split, a shrink or another call on a live communicator that can never complete, on all their
// ranks.
//
// A gather runs over a tree, so a rank that waits in one hears only of its neighbours there, and of those only when
// they call. But any rank may be busy, and ranks may be in different gathers. So a rank that gives up *abandons* the
// gather by a message to all of its ranks, and one that has waited long *announces* which gather it is in.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "base/error.h"
#include "bootstrap/mailbox.h"

namespace tutti {

class ControlPlane;

// What a gather is for. A split has two: one of the colours among all ranks, and then one for each child.
enum class Occasion : uint8_t { init, split, splitChild, shrink, grow, suspend, resume };

// The API function that has such a gather.
const char* functionOf(Occasion occasion);

// The same on all ranks of a gather.
struct GatherId {
  Occasion occasion;
  std::vector<int> among;
  uint32_t index;  // How many gathers of this occasion these ranks have begun before.

  friend auto wireFields(GatherId& self) { return std::tie(self.occasion, self.among, self.index); }
  auto operator<=>(const GatherId&) const = default;
};

// Only the thread that is in a gather uses it. The messages of other ranks wait in the mailbox until then.
class GatherWatch {
 public:
  explicit GatherWatch(ControlPlane& plane) : plane_(plane) {}

  GatherId begin(Occasion occasion, const std::vector<int>& among);
  void announce(const GatherId& gather, const std::vector<int>& to);
  // Tells the ranks that a shrink has left behind as failed, since they may be waiting in a shrink of their own.
  void tellExcluded(const GatherId& shrink);
  void abandon(const GatherId& gather, const Error& why);

  // Says why `gather`, in which this rank waits, cannot complete. The other ranks have then been told.
  std::optional<Error> findObstacle(const GatherId& gather, bool hasWaitedLong);

 private:
  struct Notice;
  using Kind = std::pair<Occasion, std::vector<int>>;

  void readNotices();
  bool hasBegun(const GatherId& gather) const;
  void skip(const GatherId& gather);
  void post(const std::vector<int>& to, const Notice& notice);
  void abandon(const std::vector<GatherId>& gathers, const Error& why);
  void resolveConflict(const GatherId& own, int peer, const GatherId& theirs);

  struct Abandonment {
    Error why;
    std::vector<GatherId> rivals;  // What other ranks called in its place.
  };

  ControlPlane& plane_;
  std::map<Kind, uint32_t> counts_;
  GatherId lastSplit_{};
  std::map<GatherId, Abandonment> abandoned_;
  std::map<int, GatherId> announced_;  // By rank, the latest.
  std::set<int> excluders_;            // The ranks that have gone on without this one.
};

}  // namespace tutti
