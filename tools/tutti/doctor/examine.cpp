// How an examination is run, and those of the two libraries and the topology.
#include "tutti/doctor/examine.h"

#include <algorithm>

#include "base/settings/settings.h"
#include "perf/library.h"
#include "topo/node_topology.h"
#include "tutti/doctor/encoding.h"
#include "tutti/doctor/subprocess.h"

namespace tutti::doctor {

void examine(const Examination& examination, Chart& chart, int seconds) {
  const std::string check(examination.check);
  const Errand::Ending ending = Errand(check, encode(chart), seconds).finish();
  if (ending.failure.empty()) {
    chart = decode<Chart>(ending.answer);
  } else {
    chart.add(Grade::fail, check, "The check broke off: " + ending.failure, examination.remedy);
  }
}

void examineTutti(Chart& chart) {
  const perf::Library tutti = perf::Library::open(perf::Library::tuttiPath());
  const bool onHost = tutti.backend() == perf::Backend::host;
  chart.engine = onHost ? Engine::host : Engine::cuda;
  const std::string text = fmt::format("{} runs on {}", tutti.title(), onHost ? "the host back end" : "GPUs");
  chart.jobSettings["Tutti"] = text;
  if (onHost && !chart.gpus.empty()) {
    return chart.add(Grade::warn, "tutti", text + ", so the GPUs are not put to the test.",
                     "Unset TUTTI_BACKEND, and see that `tutti --version` lists CUDA.");
  }
  chart.add(Grade::pass, "tutti", text + ".");
}

void examineNccl(Chart& chart) {
  const bool isNamed = !chart.ncclWish.empty();
  const auto doWithout = [&](const std::string& why) {
    chart.add(isNamed ? Grade::warn : Grade::skip, "nccl", fmt::format("Only Tutti is run: {}.", why),
              "Name a real NCCL with --lib, to tell a fault of the cluster from one of Tutti.");
  };
  if (chart.engine == Engine::none) return;
  if (chart.engine == Engine::host && !isNamed) return chart.add(Grade::skip, "nccl", "NCCL needs a GPU.");
  std::string whyNot;
  const auto nccl = perf::Library::tryOpen(isNamed ? chart.ncclWish : "libnccl.so.2", whyNot);
  if (!nccl) return doWithout(whyNot);
  if (nccl->isTutti()) return doWithout(nccl->path() + " is Tutti too");
  if ((nccl->backend() == perf::Backend::host) != (chart.engine == Engine::host)) {
    return doWithout(nccl->title() + " cannot run on Tutti's back end");
  }
  chart.nccl = nccl->path();
  chart.traits["NCCL"] = nccl->title();
  chart.add(Grade::pass, "nccl", fmt::format("{} ({}) is run beside it.", nccl->title(), nccl->path()));
}

void examineTopology(Chart& chart) {
  const topo::NodeSurvey survey =
      topo::surveyNode({.options = topo::SurveyOptions::from(Settings::fromEnvironment()), .ranks = chart.gpus});
  chart.promise = survey.trivial ? 0 : survey.ring.bandwidth();
  chart.isNvlinked = survey.ring.typeIntra <= topo::PathType::nvb;
}

}  // namespace tutti::doctor
