#include "engine/file.h"

#include <bit>
#include <cstring>

#include "base/hash.h"

namespace octavo::engine {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x89OCTAVO\n";

constexpr std::array<std::string_view, 3> kHalfUses = {"none", "attention", "products"};

struct Header {
  std::array<char, 8> magic;
  std::uint32_t version;
  std::uint32_t index_bytes;
  std::uint64_t payload_bytes;
  std::array<char, 32> checksum;
};

[[noreturn]] void fail_damaged() { fail("the engine is damaged; copy or build it again"); }

// Ultralytics puts the length of some JSON, and that JSON, before an engine.
bool has_json_prefix(std::string_view bytes) {
  return bytes.size() > 6 && bytes[3] == 0 && bytes.substr(4, 2) == "{\"";
}

void refuse_foreign(std::string_view bytes) {
  if (bytes.starts_with("ftrt") || bytes.starts_with("ptrt")) {
    fail(
        "this is a TensorRT engine, which only TensorRT reads; build an engine from its ONNX model with `octavo "
        "convert`");
  }
  fail("this is not an octavo engine; build one with `octavo convert`");
}

EngineFile from_payload(const Json& index, std::string_view blobs) {
  const auto take = [&](const Json& size) {
    const auto bytes = size.get<std::size_t>();
    if (bytes > blobs.size()) fail_damaged();
    return std::exchange(blobs, blobs.substr(bytes)).substr(0, bytes);
  };
  EngineFile file;
  file.model = model::parse(take(index.at("model")));
  const Json& weights = index.at("weights");
  if (count_of(weights) > file.model.graph().initializer_size()) fail_damaged();
  for (int i = 0; i < count_of(weights); ++i) {
    if (!weights[i].is_null())
      file.model.mutable_graph()->mutable_initializer(i)->mutable_raw_data()->assign(take(weights[i]));
  }
  for (const auto& [key, size] : index.at("kernels").items()) file.kernels[key] = take(size);
  file.built_for_gpu = index.at("device") == "cuda";
  file.half =
      static_cast<HalfUse>(std::ranges::find(kHalfUses, index.at("half").get<std::string>()) - kHalfUses.begin());
  if (static_cast<std::size_t>(file.half) == kHalfUses.size() || !index.at("report").is_object()) fail_damaged();
  file.fp32_tensors = index.at("fp32_tensors").get<std::set<std::string>>();
  file.usual_shapes = index.at("usual_shapes").get<Shapes>();
  file.report = index.at("report");
  file.scales = index.at("scales").get<std::map<std::string, float>>();
  for (const Json& profile : index.at("profiles")) {
    file.profiles.emplace_back();
    for (const auto& [name, range] : profile.items()) {
      file.profiles.back()[name] = {range.at("smallest").get<Shape>(), range.at("usual").get<Shape>(),
                                    range.at("largest").get<Shape>()};
    }
  }
  return file;
}

}  // namespace

Json to_json(const std::vector<Profile>& profiles) {
  Json list = Json::array();
  for (const Profile& profile : profiles) {
    list.push_back(Json::object());
    for (const auto& [name, range] : profile) {
      list.back()[name] = {{"smallest", range.smallest}, {"usual", range.usual}, {"largest", range.largest}};
    }
  }
  return list;
}

bool is_engine(std::string_view first_bytes) {
  return first_bytes.starts_with(kMagic.substr(0, 4)) || first_bytes.starts_with("ftrt") ||
         first_bytes.starts_with("ptrt") || has_json_prefix(first_bytes);
}

std::string serialize(const EngineFile& file) {
  const bool is_large = model::is_too_large_for_one_file(file.model);
  const std::string model =
      is_large ? model::serialize(model::without_raw_weights(file.model)) : model::serialize(file.model);
  Json index = {{"device", file.built_for_gpu ? "cuda" : "cpu"},
                {"half", kHalfUses.at(static_cast<std::size_t>(file.half))},
                {"fp32_tensors", file.fp32_tensors},
                {"profiles", to_json(file.profiles)},
                {"usual_shapes", file.usual_shapes},
                {"report", file.report},
                {"scales", file.scales},
                {"model", model.size()},
                {"weights", Json::array()},
                {"kernels", Json::object()}};
  std::vector<std::string_view> blobs = {model};
  for (const onnx::TensorProto& tensor : file.model.graph().initializer()) {
    if (is_large)
      index["weights"].push_back(tensor.has_raw_data() ? Json(blobs.emplace_back(tensor.raw_data()).size()) : Json());
  }
  for (const auto& [key, image] : file.kernels) index["kernels"][key] = blobs.emplace_back(image).size();
  const std::string text = to_text(index);

  std::string bytes(sizeof(Header), '\0');
  bytes.reserve(
      std::transform_reduce(blobs.begin(), blobs.end(), bytes.size() + text.size(), std::plus{}, std::ranges::size));
  bytes += text;
  for (const std::string_view blob : blobs) bytes += blob;
  Header header{{}, kFormatVersion, static_cast<std::uint32_t>(text.size()), bytes.size() - sizeof(Header), {}};
  std::ranges::copy(kMagic, header.magic.begin());
  std::ranges::copy(digest(std::string_view(bytes).substr(sizeof header)), header.checksum.begin());
  std::memcpy(bytes.data(), &header, sizeof header);
  return bytes;
}

EngineFile parse(std::string_view bytes) {
  if (std::uint32_t length = 0; has_json_prefix(bytes)) {
    std::memcpy(&length, bytes.data(), sizeof length);
    bytes.remove_prefix(std::min(sizeof length + length, bytes.size()));
  }
  if (!kMagic.starts_with(bytes.substr(0, kMagic.size()))) refuse_foreign(bytes);
  Header header{};
  std::memcpy(&header, bytes.data(), std::min(sizeof header, bytes.size()));
  if (header.version > kFormatVersion) {
    fail("the engine has format {}, from a newer octavo than this one (format {}); upgrade octavo or build it again",
         header.version, kFormatVersion);
  }
  if (bytes.size() < sizeof header || bytes.size() - sizeof header < header.payload_bytes) {
    fail("the engine is cut short at {} bytes; copy or build it again", bytes.size());
  }
  const std::string_view payload = bytes.substr(sizeof header);
  if (header.version == 0 || payload.size() != header.payload_bytes || header.index_bytes > payload.size() ||
      !std::ranges::equal(digest(payload), header.checksum)) {
    fail_damaged();
  }
  try {
    return from_payload(parse_json(payload.substr(0, header.index_bytes), "copy or build the engine again"),
                        payload.substr(header.index_bytes));
  } catch (const Json::exception&) {
    fail_damaged();
  }
}

}  // namespace octavo::engine
