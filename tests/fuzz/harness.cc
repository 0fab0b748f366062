// libFuzzer's entry points. $OCTAVO_FUZZ_TARGET names the target.
#include "harness.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/system.h"
#include "engine/file.h"
#include "engine/inputs.h"
#include "lower/lower.h"

namespace octavo::fuzz {
namespace {

// A valid model may ask for gigabytes, and hours of work on them. With little memory it is refused instead.
constexpr std::size_t kLargestTensor = 1 << 20, kLargestBlock = 1 << 27;
constexpr double kMostWork = 1e7;

auto target() {
  static const auto chosen = std::map<std::string, void (*)(std::string_view)>{
      {"arrays", try_arrays},
      {"caches", try_cache},
      {"engines", try_engine},
      {"flags", try_flags},
      {"models", try_model}}.at(environment("OCTAVO_FUZZ_TARGET"));
  return chosen;
}

}  // namespace

fs::path as_file(std::string_view bytes) {
  static const int descriptor = memfd_create("input", 0);
  if (ftruncate(descriptor, 0) != 0 || pwrite(descriptor, bytes.data(), bytes.size(), 0) != std::ssize(bytes))
    std::abort();
  return fmt::format("/proc/self/fd/{}", descriptor);
}

BuildOptions lone_cpu() {
  BuildOptions options;
  options.device = Device::cpu();
  options.threads = 1;
  return options;
}

Tensors small_inputs(const Engine& engine) {
  Shapes shapes;
  for (const TensorInfo& input : engine.inputs()) std::ranges::replace(shapes[input.name] = input.shape, -1, 4);
  const onnx::ModelProto model = engine::parse(engine.serialize()).model;
  double work = 0;
  for (const ir::Value& value : lower::lower(model, engine::in_order(engine.inputs(), shapes)).graph.values) {
    const int64_t each = value.is<ir::Reduce>() ? product(value.as<ir::Reduce>()->window).sample()
                         : value.is<ir::Conv>()
                             ? value.as<ir::Conv>()->weights.elements() / value.as<ir::Conv>()->filters()
                             : 1;
    work += static_cast<double>(product(value.shape).sample()) * static_cast<double>(each);
  }
  if (work > kMostWork) throw std::bad_alloc();
  return random_inputs(engine, shapes);
}

void run(const Engine& engine) {
  const Tensors inputs = small_inputs(engine);
  engine.range_warning(inputs);
  engine.run(inputs);
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
extern "C" {
void* __real__Znwm(std::size_t bytes);
void* __real__ZnwmSt11align_val_t(std::size_t bytes, std::align_val_t alignment);
void* __wrap__Znwm(std::size_t bytes) { return bytes > kLargestBlock ? throw std::bad_alloc() : __real__Znwm(bytes); }
void* __wrap__ZnwmSt11align_val_t(std::size_t bytes, std::align_val_t alignment) {
  return bytes > kLargestTensor ? throw std::bad_alloc() : __real__ZnwmSt11align_val_t(bytes, alignment);
}
// NOLINTEND(bugprone-reserved-identifier)

int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  unless_refused([&] { target()({data, size}); });
  return 0;
}

std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t most);

std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t most, unsigned seed) {
  // An engine's model follows its index, which holds no zero byte.
  const std::size_t start = target() == try_engine ? std::string_view(data, size).find('\0') + 1 : 0;
  onnx::ModelProto model;
  if ((target() != try_model && start == 0) || seed % 3 == 0 ||
      !model.ParseFromArray(data + start, static_cast<int>(size - start)))
    return LLVMFuzzerMutate(data, size, most);
  mutate(model, seed);
  return start + model.SerializeAsString().copy(data + start, most - start);
}
}

}  // namespace octavo::fuzz
