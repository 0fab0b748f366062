// Runs an engine on buffers that stay on its device, as a service would, and times that.
#include <octavo/octavo.h>

#include <chrono>
#include <iostream>

int main(int argc, char** argv) try {  // NOLINT(bugprone-exception-escape)
  if (argc != 2) throw octavo::Error("usage: run_engine ENGINE");
  const octavo::Engine engine = octavo::load(argv[1]);
  octavo::Context context = engine.context();

  octavo::Tensors inputs, outputs;
  for (const auto& [name, tensor] : octavo::random_inputs(engine)) inputs[name] = engine.to_device(tensor);
  const octavo::Shapes shapes = context.output_shapes(engine.usual_shapes());
  for (const octavo::TensorInfo& info : engine.outputs())
    outputs[info.name] = engine.allocate(info.dtype, shapes.at(info.name));
  context.run(inputs, outputs);
  context.synchronize();

  constexpr int kRuns = 100;
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < kRuns; ++i) context.run(inputs, outputs);
  context.synchronize();
  const std::chrono::duration<double, std::milli> spent = std::chrono::steady_clock::now() - start;
  std::cout << spent.count() / kRuns << " ms a run on " << engine.device_description() << '\n';
  return 0;
} catch (const octavo::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
