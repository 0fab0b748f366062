#include "cuda/driver.h"

#include "base/error.h"
#include "base/system.h"

namespace octavo::cuda {
namespace {

std::string explain(const Driver& api, Status status) {
  const char* text = nullptr;
  api.cuGetErrorString(status, &text);
  return text != nullptr ? text : fmt::format("error {}", status);
}

Driver start_driver() {
  Driver api;
  const auto library = SharedLibrary::open({"libcuda.so.1"});
  if (!library) {
    api.problem = "no NVIDIA driver is installed";
    return api;
  }
  bool is_whole = true;
#define OCTAVO_BIND(name, ...)                                             \
  api.name = reinterpret_cast<decltype(api.name)>(library->symbol(#name)); \
  is_whole &= api.name != nullptr;
  OCTAVO_DRIVER_FUNCTIONS(OCTAVO_BIND)
#undef OCTAVO_BIND
  constexpr int kCudaOfOldestDriver = 12000;
  if (!is_whole || (api.cuDriverGetVersion(&api.version) == 0 && api.version < kCudaOfOldestDriver)) {
    api.problem = fmt::format("the NVIDIA driver is older than version {}, and needs an upgrade", kOldestDriver);
  } else if (const Status status = api.cuInit(0); status != 0) {
    api.problem = "CUDA did not start: " + explain(api, status);
  }
  return api;
}

void leave(void* /*context*/) {
  Handle ignored = nullptr;
  driver().cuCtxPopCurrent_v2(&ignored);
}

}  // namespace

const Driver& driver() {
  // Never destroyed, since engines may outlive static objects.
  static const Driver& api = *new Driver(start_driver());
  return api;
}

void check(Status status, std::string_view doing) {
  if (status == kOutOfMemory) fail("the GPU ran out of memory while {}; use a smaller batch or free some", doing);
  if (status != 0) fail("CUDA failed while {}: {}", doing, explain(driver(), status));
}

std::optional<int> device_of_current_context() {
  Handle context = nullptr;
  int device = 0;
  const bool found = driver().problem.empty() && driver().cuCtxGetCurrent(&context) == 0 && context != nullptr &&
                     driver().cuCtxGetDevice(&device) == 0;
  return found ? std::optional(device) : std::nullopt;
}

DeviceContext::DeviceContext(int device) {
  if (device_of_current_context() == device) {
    check(driver().cuCtxGetCurrent(&context_), "finding the current context");
  } else {
    // Retained for the life of the process, as the CUDA runtime does.
    check(driver().cuDevicePrimaryCtxRetain(&context_, device), "opening the GPU");
  }
}

std::unique_ptr<void, void (*)(void*)> DeviceContext::enter() const {
  check(driver().cuCtxPushCurrent_v2(context_), "entering the context in which the engine was loaded");
  return {context_, leave};
}

Owned DeviceContext::own(Handle handle, Status (*destroy)(Handle)) const {
  return {handle, [destroy, context = context_](Handle owned) {
            // A context that its owner has destroyed took everything with it.
            if (driver().cuCtxPushCurrent_v2(context) != 0) return;
            destroy(owned);
            leave(context);
          }};
}

Owned DeviceContext::allocate(std::size_t bytes) const {
  const auto entered = enter();
  void* address = nullptr;
  check(driver().cuMemAlloc_v2(&address, std::max<std::size_t>(bytes, 1)),
        fmt::format("allocating {} MiB", bytes >> 20));
  return own(address, driver().cuMemFree_v2);
}

Owned DeviceContext::allocate_on_host(std::size_t bytes) const {
  const auto entered = enter();
  void* address = nullptr;
  check(driver().cuMemHostAlloc(&address, bytes, kMappedToDevice), "allocating host memory");
  return own(address, driver().cuMemFreeHost);
}

Owned DeviceContext::upload(std::string_view bytes) const {
  const auto entered = enter();
  Owned memory = allocate(bytes.size());
  check(driver().cuMemcpyAsync(memory.get(), bytes.data(), bytes.size(), nullptr), "copying weights");
  check(driver().cuStreamSynchronize(nullptr), "copying weights");
  return memory;
}

Owned DeviceContext::make_stream() const {
  const auto entered = enter();
  Handle stream = nullptr;
  check(driver().cuStreamCreate(&stream, kNonBlockingStream), "creating a stream");
  return own(stream, driver().cuStreamDestroy_v2);
}

}  // namespace octavo::cuda
