// The engine file: a model, its settings and compiled kernels. docs/formats.md describes the bytes.
#pragma once

#include <set>

#include "base/json.h"
#include "cuda/compiler.h"
#include "model/model.h"
#include "octavo/build.h"

namespace octavo::engine {

constexpr std::uint32_t kFormatVersion = 1;

/// Which products take FP16 operands on a GPU.
enum class HalfUse : std::uint8_t { None, Attention, Products };

struct EngineFile {
  onnx::ModelProto model;  ///< normalised; with Q/DQ if quantized
  bool built_for_gpu = false;
  HalfUse half = HalfUse::None;
  std::set<std::string> fp32_tensors;  ///< that calibration saw outside the range of FP16
  std::vector<Profile> profiles;
  Shapes usual_shapes;
  Json report = Json::object();
  std::map<std::string, float> scales;  ///< of the float model's tensors, for export to TensorRT
  cuda::KernelImages kernels;
};

bool is_engine(std::string_view first_bytes);
std::string serialize(const EngineFile& file);
EngineFile parse(std::string_view bytes);

Json to_json(const std::vector<Profile>& profiles);

}  // namespace octavo::engine
