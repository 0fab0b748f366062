// Polygraphy's JSON, for inputs and for results. An array is the base64 of its .npy.
#include <google/protobuf/stubs/strutil.h>

#include "base/json.h"
#include "data/array_files.h"
#include "octavo/polygraphy.h"

namespace octavo {
namespace {

constexpr const char* kClass = "polygraphy_class";

Tensor to_tensor(const Json& value) {
  if (value.contains("values")) return to_tensor(value.at("values"));
  if (value.contains("tensor")) fail("it is a pickled PyTorch tensor; save it as a NumPy array");
  if (!value.contains("array") || !value.at("array").is_string()) fail("it is not an array as Polygraphy saves them");
  std::string bytes;
  if (!google::protobuf::Base64Unescape(value.at("array").get_ref<const std::string&>(), &bytes))
    fail("it is not base64; save it again with Polygraphy");
  const Tensors arrays = data::parse_numpy(bytes);
  if (arrays.size() != 1) fail("it holds {} arrays; save it again with Polygraphy", arrays.size());
  return arrays.begin()->second;
}

Json to_json(const Tensor& tensor) {
  std::string text;
  google::protobuf::Base64Escape(data::format_array(tensor), &text);
  return {{"array", std::move(text)}, {kClass, "ndarray"}};
}

// A batch of results has its arrays under "outputs".
std::vector<Tensors> to_batches(const Json& list) {
  std::vector<Tensors> batches;
  for (const Json& item : list) {
    const Json& batch = item.contains(kClass) && item.contains("outputs") ? item.at("outputs") : item;
    if (!batch.is_object() || batch.empty())
      fail("batch {} does not map names to arrays, as Polygraphy saves them", batches.size() + 1);
    batches.emplace_back();
    for (const auto& entry : batch.items()) {
      batches.back()[entry.key()] =
          within(fmt::format("batch {}, '{}'", batches.size(), entry.key()), [&] { return to_tensor(entry.value()); });
    }
  }
  return batches;
}

bool is_results(const Json& json) { return json.contains(kClass) && json.contains("lst"); }

}  // namespace

std::vector<Tensors> data::parse_polygraphy(std::string_view text) {
  Json json = parse_json(text, "save it again");
  if (is_results(json)) fail("it holds outputs; give a file from --save-inputs");
  if (!json.is_array()) json = Json::array({std::move(json)});
  return to_batches(json);
}

void polygraphy::save_batches(const fs::path& path, const std::vector<Tensors>& batches) {
  Json list = Json::array();
  for (const Tensors& batch : batches) {
    list.push_back(Json::object());
    for (const auto& [name, tensor] : batch) list.back()[name] = to_json(tensor);
  }
  write_file(path, to_text(list, 4));
}

std::vector<polygraphy::RunnerResults> polygraphy::load_results(const fs::path& path) {
  const std::string bytes = read_file(path);
  const Json json =
      data::is_numpy(path, bytes) ? Json() : within(path.string(), [&] { return parse_json(bytes, "save it again"); });
  if (!is_results(json)) return {{path.filename().string(), data::load_batches(path)}};
  std::vector<RunnerResults> results;
  for (const Json& runner : json.at("lst")) {
    if (!runner.is_array() || runner.size() != 2 || !runner[0].is_string())
      fail("{}: its results are not as Polygraphy saves them; save them again", path.string());
    results.push_back({runner[0], within(path.string(), [&] { return to_batches(runner[1]); })});
  }
  return results;
}

void polygraphy::save_results(const fs::path& path, const std::vector<RunnerResults>& results) {
  Json runners = Json::array();
  for (const auto& [runner, batches] : results) {
    Json list = Json::array();
    for (const Tensors& batch : batches) {
      list.push_back(
          {{"outputs", Json::object()}, {"runtime", nullptr}, {"runner_name", runner}, {kClass, "IterationResult"}});
      for (const auto& [name, tensor] : batch)
        list.back()["outputs"][name] = {{"values", to_json(tensor)}, {kClass, "LazyArray"}};
    }
    runners.push_back(Json::array({runner, std::move(list)}));
  }
  write_file(path, to_text(Json{{"lst", std::move(runners)}, {kClass, "RunResults"}}, 4));
}

}  // namespace octavo
