// The public interface, on whichever device is the default; CTest runs it on the GPU's twin too.
#include <gtest/gtest.h>

#include "stored.h"

namespace octavo {
namespace {

TEST(Interface, BuildsFromACallback) {
  BuildOptions options;
  options.precision = Precision::INT8;
  options.profiles = {{{"x", {{1, 3, 4, 4}, {1, 3, 8, 8}, {4, 3, 16, 8}}}}};
  options.calibration = [left = 3](const std::vector<std::string>& names) mutable -> std::optional<Tensors> {
    EXPECT_EQ(names, std::vector<std::string>{"x"});
    return left-- > 0 ? std::optional(load_tensors(stored("1.npz"))) : std::nullopt;
  };
  const Engine engine = build(stored("1.onnx"), options);
  EXPECT_NE(engine.report().find("\"samples\":6"), std::string::npos);
  EXPECT_EQ(engine.largest_output_shapes().begin()->second, (Shape{4, 5, 8, 4}));
}

TEST(Interface, ObservationsInPartsGiveTheEngineOfTheWhole) {
  const Engine floats = build(stored("1.onnx"));
  const auto batches = [&](unsigned first, unsigned end) -> Batches {
    return [&, first, end](const std::vector<std::string>&) mutable {
      const unsigned seed = first++;
      return seed < end ? std::optional(random_inputs(floats, {{"x", {3, 3, 8, 8}}}, {{"", {-1, seed}}}, seed))
                        : std::nullopt;
    };
  };
  BuildOptions whole;
  whole.precision = Precision::INT8;
  BuildOptions in_parts = whole;
  whole.calibration = batches(1, 5);
  Observer observer(floats);
  std::vector parts = {observer.observe(batches(1, 2)), observer.observe(batches(2, 5))};
  in_parts.observations = [&, left = parts.size()]() mutable {
    return left > 0 ? std::optional(parts[--left]) : std::nullopt;
  };
  const BuildOptions damaged = in_parts;
  EXPECT_TRUE(build(stored("1.onnx"), in_parts).serialize() == build(stored("1.onnx"), whole).serialize());
  parts[0].pop_back();
  EXPECT_THROW(build(stored("1.onnx"), damaged), Error);
}

TEST(Interface, AContextTakesNewBuffersOnEachCall) {
  const Engine engine = load(stored("1.engine"));
  const std::string& name = engine.outputs()[0].name;
  Context context = engine.context();
  std::vector<Tensor> earlier;
  for (const int64_t batch : {2, 2, 1, 4, 2}) {
    const Tensor x = random_inputs(engine, {{"x", {batch, 3, 8, 8}}}).at("x");
    x.data<float>()[0] = static_cast<float>(earlier.size());
    const Tensor input = engine.to_device(x),
                 y = engine.allocate(DType::Float32, context.output_shapes({{"x", x.shape()}}).at(name));
    earlier.insert(earlier.end(), {input, y});
    context.run({{"x", input}}, {{name, y}});
    context.synchronize();
    EXPECT_EQ(values(engine.to_host(y)), values(engine.run({{"x", x}}).at(name)));
  }
}

TEST(Interface, RefusesAnOutputOverItsInput) {
  const Engine engine = load(stored("1.engine"));
  const Tensor x = random_inputs(engine).at("x");
  const auto [name, shape] = *engine.context().output_shapes({{"x", x.shape()}}).begin();
  EXPECT_THROW(engine.context().run({{"x", x}}, {{name, Tensor(DType::Float32, shape, x.data())}}), Error);
}

}  // namespace
}  // namespace octavo
