#include "base/settings/names.h"

#include <fnmatch.h>

#include <algorithm>
#include <numeric>
#include <string>
#include <vector>

#include "base/settings/table.h"
#include "base/text.h"

namespace tutti {
namespace {

constexpr auto kFormerNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"NCCL_MIN_NRINGS", "NCCL_MIN_NCHANNELS"},
    {"NCCL_MAX_NRINGS", "NCCL_MAX_NCHANNELS"},
    {"NCCL_IB_GDR_LEVEL", "NCCL_NET_GDR_LEVEL"},
});

// clang-format off
// The variables that only real NCCL reads. The list need not be complete: a name that it lacks is still reported as
// having no effect, though perhaps with a needless "Did you mean".
constexpr auto kOnlyNccls = std::to_array<std::string_view>({
  "NCCL_ALLOC_P2P_NET_LL_BUFFERS", "NCCL_CGA_CLUSTER_SIZE", "NCCL_CHECKS_DISABLE", "NCCL_COLLNET_ENABLE",
  "NCCL_COLLNET_NODE_THRESHOLD", "NCCL_COMM_SHRINK_SHARE_RESOURCES", "NCCL_COMM_SPLIT_SHARE_RESOURCES",
  "NCCL_CTA_POLICY", "NCCL_CUMEM_ENABLE", "NCCL_CUMEM_HOST_ENABLE", "NCCL_DEBUG_TIMESTAMP_FORMAT",
  "NCCL_DEBUG_TIMESTAMP_LEVELS", "NCCL_ENV_PLUGIN", "NCCL_GDRCOPY_ENABLE", "NCCL_GDR_FLUSH_DISABLE",
  "NCCL_IB_FIFO_TC", "NCCL_IB_MERGE_NICS", "NCCL_IB_MERGE_VFS", "NCCL_IB_RETURN_ASYNC_EVENTS",
  "NCCL_IB_ROUTABLE_FLID_GID_INDEX", "NCCL_IB_USE_INLINE", "NCCL_IGNORE_CPU_AFFINITY", "NCCL_IGNORE_DISABLED_P2P",
  "NCCL_LAUNCH_MODE", "NCCL_LAUNCH_ORDER_IMPLICIT", "NCCL_LAUNCH_RACE_FATAL", "NCCL_LEGACY_CUDA_REGISTER",
  "NCCL_LL128_BUFFSIZE", "NCCL_LL128_NTHREADS", "NCCL_LL_BUFFSIZE", "NCCL_LL_THRESHOLD", "NCCL_LOCAL_REGISTER",
  "NCCL_MNNVL_ENABLE", "NCCL_NETDEVS_POLICY", "NCCL_NET_MERGE_LEVEL",
  "NCCL_NET_SHARED_COMMS", "NCCL_NVB_DISABLE", "NCCL_NVLS_CHUNKSIZE", "NCCL_NVLS_NCHANNELS", "NCCL_OOB_NET_ENABLE",
  "NCCL_OOB_NET_IFNAME", "NCCL_P2P_LL_THRESHOLD",
  "NCCL_P2P_NVL_CHUNKSIZE", "NCCL_P2P_PCI_CHUNKSIZE", "NCCL_P2P_PXN_LEVEL", "NCCL_P2P_READ_ENABLE",
  "NCCL_P2P_USE_CUDA_MEMCPY", "NCCL_PAT_ENABLE", "NCCL_PROFILER_PLUGIN", "NCCL_PXN_C2C", "NCCL_RAS_ADDR",
  "NCCL_RAS_ENABLE", "NCCL_RAS_TIMEOUT_FACTOR", "NCCL_RINGS", "NCCL_RUNTIME_CONNECT", "NCCL_SET_STACK_SIZE",
  "NCCL_SET_THREAD_NAME", "NCCL_SHM_USE_CUDA_MEMCPY", "NCCL_SINGLE_RING_THRESHOLD", "NCCL_SOCKET_RETRY_CNT",
  "NCCL_SOCKET_RETRY_SLEEP_MSEC", "NCCL_THREAD_THRESHOLDS", "NCCL_TREE_THRESHOLD", "NCCL_UID_STAGGER_RATE",
  "NCCL_UID_STAGGER_THRESHOLD", "NCCL_WIN_ENABLE",
});

// The variables of other programs, as fnmatch patterns.
constexpr std::array kOthers = {
  // Builds and container images
  "NCCL_*VERSION", "NCCL_*HOME", "NCCL_ROOT*", "NCCL_*DIR", "NCCL_*DIRS", "NCCL_*PATH", "NCCL_INC*", "NCCL_LIB*",
  "NCCL_PREFIX", "NCCL_INSTALL*", "NCCL_PACKAGE*", "NCCL_BUILD*",
  // PyTorch, before it renamed them TORCH_NCCL_*
  "NCCL_ASYNC_ERROR_HANDLING", "NCCL_BLOCKING_WAIT", "NCCL_DESYNC_DEBUG", "NCCL_ENABLE_TIMING",
  "NCCL_AVOID_RECORD_STREAMS", "NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK",
  // nccl-tests, and Tutti's own tools and tests
  "NCCL_TESTS_*", "TUTTI_*DIR", "TUTTI_TEST*", "TUTTI_SOAK_ROUNDS", "TUTTI_JOB_TOKEN",
};
// clang-format on

// The edit distance in which an insertion, a deletion, a substitution and a swap of neighbours each count as one.
size_t editDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> older(b.size() + 1);
  std::vector<size_t> previous(b.size() + 1);
  std::vector<size_t> current(b.size() + 1);
  std::iota(current.begin(), current.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    older.swap(previous);
    previous.swap(current);
    current[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      current[j] = std::min({previous[j] + 1, current[j - 1] + 1, previous[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      const bool swapped = i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1];
      if (swapped) current[j] = std::min(current[j], older[j - 2] + 1);
    }
  }
  return current.back();
}

// A name without its prefix, so that writing NCCL_ for TUTTI_ does not count as a difference. `letters` is the rest
// without underscores, and `words` holds its words in sorted order.
struct Stem {
  explicit Stem(std::string_view name) {
    const std::string text = upperCase(name.substr(name.find('_') + 1));
    for (const std::string_view word : split(text, '_')) letters += words.emplace_back(word);
    std::ranges::sort(words);
  }

  std::string letters;
  std::vector<std::string> words;
};

constexpr size_t kUnrelated = 5;

size_t typosAllowed(size_t letters) {
  if (letters < 5) return 1;
  return letters < 12 ? 2 : 3;
}

// Scores how unlikely it is that `given` is a misspelling of `known`, from 0 up to kUnrelated.
size_t nameDistance(const Stem& given, const Stem& known) {
  if (given.words == known.words) return 0;  // As in DISABLE_P2P for P2P_DISABLE.
  const size_t shorter = std::min(given.letters.size(), known.letters.size());
  const size_t gap = std::max(given.letters.size(), known.letters.size()) - shorter;
  if (gap > 6) return kUnrelated;
  const size_t distance = editDistance(given.letters, known.letters);
  if (distance <= typosAllowed(shorter)) return distance;
  const bool isLonger = given.letters.starts_with(known.letters);  // As in ALGORITHM for ALGO.
  const bool lacksWord = known.letters.ends_with(given.letters);   // As in IFNAME for SOCKET_IFNAME.
  return shorter > 3 && (isLonger || lacksWord) ? kUnrelated - 1 : kUnrelated;
}

}  // namespace

bool hasOurPrefix(std::string_view name) {
  return equalsIgnoringCase(name.substr(0, 5), "NCCL_") || equalsIgnoringCase(name.substr(0, 6), "TUTTI_");
}

std::optional<size_t> rowNamed(std::string_view name) {
  for (const auto& [former, present] : kFormerNames) {
    if (name == former) name = present;
  }
  const auto row = std::ranges::find(kSettingRows, name, &SettingRow::name);
  return row == kSettingRows.end() ? std::nullopt : std::optional<size_t>(row - kSettingRows.begin());
}

bool isOnlyNccls(std::string_view name) { return std::ranges::find(kOnlyNccls, name) != kOnlyNccls.end(); }

bool belongsToOthers(std::string_view name) {
  const std::string text = upperCase(name);
  return std::ranges::any_of(kOthers, [&](const char* pattern) { return fnmatch(pattern, text.c_str(), 0) == 0; });
}

std::string_view nearestName(std::string_view name) {
  const Stem given(name);
  std::string_view nearest;
  size_t least = kUnrelated;
  const auto consider = [&](std::string_view known) {
    const size_t score = nameDistance(given, Stem(known));
    if (score < least) nearest = known;
    least = std::min(least, score);
  };
  for (const SettingRow& row : kSettingRows) consider(row.name);
  for (const std::string_view known : kOnlyNccls) consider(known);
  return nearest;
}

}  // namespace tutti
