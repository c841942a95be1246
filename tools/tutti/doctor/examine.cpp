// Runs an examination in a subprocess, and implements those of Tutti, of NCCL and of the topology.
#include "tutti/doctor/examine.h"

#include <algorithm>

#include "base/settings/settings.h"
#include "perf/library.h"
#include "topo/node_topology.h"
#include "tutti/doctor/encoding.h"
#include "tutti/doctor/subprocess.h"

namespace tutti::doctor {

void examine(const Examination& examination, NodeFacts& facts, int seconds) {
  const std::string check(examination.check);
  const Subprocess::Completion completion = Subprocess(check, encode(facts), seconds).finish();
  if (completion.failure.empty()) {
    facts = decode<NodeFacts>(completion.reply);
  } else {
    facts.add(Grade::fail, check, "The check did not complete: " + completion.failure, examination.remedy);
  }
}

void examineTutti(NodeFacts& facts) {
  const perf::Library tutti = perf::Library::open(perf::Library::tuttiPath());
  const bool onHost = tutti.backend() == perf::Backend::host;
  facts.backend = onHost ? Backend::host : Backend::cuda;
  const std::string text = fmt::format("{} runs on {}", tutti.title(), onHost ? "the host back end" : "GPUs");
  facts.jobSettings["Tutti"] = text;
  if (onHost && !facts.gpus.empty()) {
    return facts.add(Grade::warn, "tutti", text + ", so the GPUs are not tested.",
                     "Unset TUTTI_BACKEND, and see that `tutti --version` lists CUDA.");
  }
  facts.add(Grade::pass, "tutti", text + ".");
}

void examineNccl(NodeFacts& facts) {
  const bool isNamed = !facts.requestedNccl.empty();
  const auto doWithout = [&](const std::string& why) {
    facts.add(isNamed ? Grade::warn : Grade::skip, "nccl", fmt::format("Only Tutti is run: {}.", why),
              "Name a real NCCL with --lib, to tell a fault of the cluster from one of Tutti.");
  };
  if (facts.backend == Backend::none) return;
  if (facts.backend == Backend::host && !isNamed) return facts.add(Grade::skip, "nccl", "NCCL needs a GPU.");
  std::string whyNot;
  const auto nccl = perf::Library::tryOpen(isNamed ? facts.requestedNccl : "libnccl.so.2", whyNot);
  if (!nccl) return doWithout(whyNot);
  if (nccl->isTutti()) return doWithout(nccl->path() + " is Tutti too");
  if ((nccl->backend() == perf::Backend::host) != (facts.backend == Backend::host)) {
    return doWithout(nccl->title() + " cannot run on Tutti's back end");
  }
  facts.nccl = nccl->path();
  facts.traits["NCCL"] = nccl->title();
  facts.add(Grade::pass, "nccl", fmt::format("{} ({}) is run beside it.", nccl->title(), nccl->path()));
}

void examineTopology(NodeFacts& facts) {
  const topo::NodeTopology topology = topo::discoverTopology(
      {.options = topo::TopologyOptions::from(Settings::fromEnvironment()), .ranks = facts.gpus});
  facts.ringBandwidth = topology.trivial ? 0 : topology.ring.bandwidth();
  facts.isNvlinked = topology.ring.typeIntra <= topo::PathType::nvb;
}

}  // namespace tutti::doctor
