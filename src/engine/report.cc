#include "engine/report.h"

namespace octavo::engine {

void describe_layers(Json& report, const std::vector<lower::Layer>& layers,
                     const std::map<std::string, std::string>& reasons) {
  int64_t total = 0, in_int8 = 0;
  Json list = Json::array();
  for (const lower::Layer& layer : layers) {
    const int64_t work = layer.multiply_adds.sample();
    total += work;
    in_int8 += layer.precision == DType::Int8 ? work : 0;
    const char* precision = layer.precision == DType::Int8      ? "int8"
                            : layer.precision == DType::Float16 ? "fp16"
                                                                : "fp32";
    list.push_back({{"name", layer.name}, {"op", layer.op}, {"precision", precision}, {"multiply_adds", work}});
    if (const auto reason = reasons.find(layer.output); reason != reasons.end() && layer.precision == DType::Float32)
      list.back()["reason"] = reason->second;
    if (layer.is_in_later_stage)
      list.back().update(
          {{"precision", "as written"}, {"reason", "it follows a size, branch or loop that depends on data"}});
  }
  if (in_int8 > 0) report["precision"] = "int8";
  report["int8_share"] = total > 0 ? static_cast<double>(in_int8) / static_cast<double>(total) : 0.0;
  report["multiply_adds"] = total;
  report["layers"] = std::move(list);
}

}  // namespace octavo::engine
