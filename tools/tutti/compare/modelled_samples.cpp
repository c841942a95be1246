#include "tutti/compare/modelled_samples.h"

#include "comm/config.h"

namespace tutti::cli {

std::unique_ptr<Simulator> makeSimulator(const SimulationOptions& options, const perf::Collective& collective) {
  const Settings settings = Settings::fromEnvironment();
  return std::make_unique<Simulator>(options, collectiveNamed(collective.function).value(),
                                     defaultChannelBounds(settings), settings);
}

Sample sampleOf(const Prediction& prediction, const perf::Operation& operation, bool isNccl,
                const std::string& settings) {
  const double micros = prediction.timing.micros;
  const Case what{std::string(operation.collective->name), std::string(operation.type->name),
                  std::string(operation.op->name), operation.root, operation.ranks};
  Sample sample{.what = what,
                .library = std::string(isNccl ? kNccl : kTutti).append(kModelledMark),
                .settings = settings,
                .bytes = operation.bytes(),
                .times = {micros},
                .busBandwidth = operation.busBandwidth(micros),
                .algorithm = prediction.algorithm,
                .protocol = nameOf(prediction.protocol),
                .channels = prediction.channels,
                .modelledMicros = micros,
                .bottleneck = prediction.bottleneck()};
  for (size_t kind = 0; kind < kResourceNames.size(); ++kind) {
    if (prediction.load(kind) > 0) sample.loads.emplace_back(kResourceNames[kind], prediction.load(kind));
  }
  return sample;
}

}  // namespace tutti::cli
