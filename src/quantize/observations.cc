#include "quantize/observations.h"

#include "base/hash.h"

namespace octavo::quantize {
namespace {

std::string owner_of(const model::Fingerprint& model) { return digest(model.graph + model.weights + OCTAVO_VERSION); }

Json to_binary(const onnx::TensorProto& proto) {
  const std::string bytes = proto.SerializeAsString();
  return Json::binary({bytes.begin(), bytes.end()});
}

onnx::TensorProto from_binary(const Json& json) {
  onnx::TensorProto proto;
  proto.ParseFromArray(json.get_binary().data(), count_of(json.get_binary()));
  return proto;
}

// Most counts are small, and protobuf gives those one byte.
Json to_binary(const Statistics& statistics) {
  onnx::TensorProto proto;
  proto.mutable_raw_data()->assign(reinterpret_cast<const char*>(statistics.extremes.data()),
                                   std::span(statistics.extremes).size_bytes());
  proto.mutable_uint64_data()->Add(statistics.counts.begin(), statistics.counts.end());
  return to_binary(proto);
}

Statistics to_statistics(const onnx::TensorProto& proto) {
  Statistics statistics{std::vector<tally::Extremes>(proto.uint64_data_size() / tally::kBins),
                        {proto.uint64_data().begin(), proto.uint64_data().end()}};
  proto.raw_data().copy(reinterpret_cast<char*>(statistics.extremes.data()),
                        std::span(statistics.extremes).size_bytes());
  return statistics;
}

}  // namespace

void Observations::add_input(const std::string& name, const InputSummary& seen) {
  InputSummary& summary = inputs.try_emplace(name, seen).first->second;
  summary.lowest = std::min(summary.lowest, seen.lowest);
  summary.highest = std::max(summary.highest, seen.highest);
  if (std::pair(element_count(seen.shape), seen.shape) > std::pair(element_count(summary.shape), summary.shape))
    summary.shape = seen.shape;
}

void Observations::merge(Observations other) {
  samples += other.samples;
  for (const auto& [name, seen] : other.inputs) add_input(name, seen);
  for (auto& [site, seen] : other.sites) {
    OfSite& all = sites[site];
    all.is_decisive |= seen.is_decisive;
    within(fmt::format("the tensor '{}'", site.tensor),
           [&, &seen = seen] { all.statistics.merge(std::move(seen.statistics)); });
  }
  if (other.kept.lowest_dropped()) kept.drop_from(*other.kept.lowest_dropped());
  for (const auto& [hash, sample] : other.kept.by_hash()) kept.offer(sample);
}

// The digest of what follows, whose they are, and CBOR.
std::string Observations::serialize(const model::Fingerprint& model) const {
  Json json = {{"samples", samples}, {"inputs", Json::array()}, {"sites", Json::array()}, {"kept", Json::array()}};
  for (const auto& [name, input] : inputs) json["inputs"].push_back({name, input.shape, input.lowest, input.highest});
  for (const auto& [site, seen] : sites)
    json["sites"].push_back({site.tensor, site.axis, seen.is_decisive, to_binary(seen.statistics)});
  for (const auto& [hash, sample] : kept.by_hash()) {
    Json tensors = Json::array();
    for (const Tensor& tensor : sample.tensors) tensors.push_back(to_binary(model::to_proto("", tensor)));
    json["kept"].push_back({sample.name, sample.is_row, std::move(tensors)});
  }
  if (kept.lowest_dropped()) json["dropped"] = *kept.lowest_dropped();
  std::string bytes = owner_of(model);
  Json::to_cbor(json, bytes);
  return digest(bytes) + bytes;
}

Observations Observations::parse(std::string_view bytes, const model::Fingerprint& model) {
  const std::string owner = owner_of(model);
  const std::string_view rest = bytes.substr(std::min(owner.size(), bytes.size()));
  if (!bytes.starts_with(digest(rest))) fail("the observations are cut short or damaged; make them again");
  if (!rest.starts_with(owner))
    fail("the observations are of another model or release; run the same model and octavo on every worker");
  const Json json = Json::from_cbor(rest.substr(owner.size()));
  Observations read;
  read.samples = json.at("samples");
  for (const Json& input : json.at("inputs"))
    read.add_input(input.at(0), {input.at(1).get<Shape>(), input.at(2), input.at(3)});
  for (const Json& site : json.at("sites"))
    read.sites[{site.at(0), site.at(1)}] = {to_statistics(from_binary(site.at(3))), site.at(2)};
  if (json.contains("dropped")) read.kept.drop_from(json.at("dropped"));
  for (const Json& entry : json.at("kept")) {
    Sample sample{{}, entry.at(0), entry.at(1)};
    for (const Json& tensor : entry.at(2)) sample.tensors.push_back(model::to_tensor(from_binary(tensor)));
    read.kept.offer(sample);
  }
  return read;
}

}  // namespace octavo::quantize
