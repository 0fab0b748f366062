// A stand-in for libcuda.so.1 that runs kernels from the twin's NVRTC on the host, at once and in order.
// It poses as an H100 with three multiprocessors, so that small layers give persistent blocks several tiles.
#include "cuda/driver.h"

#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "threads.h"

using octavo::cuda::Handle;
using octavo::cuda::KernelNode;
using octavo::cuda::LaunchConfig;
using octavo::cuda::Status;

namespace {

constexpr Status kInvalid = 1, kBadImage = 200, kNoContext = 201, kForeignHandle = 400;
constexpr int kMostSharedBytes = 227 << 10;

// Tests set these to pose as an old driver or a full GPU.
int setting(const char* name, int otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::stoi(value) : otherwise;
}

struct Module {
  void* library;
  unsigned shared_limit = 48 << 10;

  unsigned number(const char* name) const { return *static_cast<const unsigned*>(dlsym(library, name)); }
};

struct Launch {
  struct alignas(64) Parameter {
    std::array<char, 4096> bytes;
  };
  const Module* module;
  unsigned blocks, threads, shared_bytes;
  Parameter parameter{};

  void set_parameter(const void* given) {
    std::memcpy(parameter.bytes.data(), given, module->number("parameter_bytes"));
  }
  void run() const {
    twin::run_grid(reinterpret_cast<void (*)(const void*)>(dlsym(module->library, "octavo_step")), &parameter, blocks,
                   threads, shared_bytes);
  }
};

using Graph = std::vector<Launch>;
using Event = std::chrono::steady_clock::time_point;

struct Allocation {
  std::size_t bytes;
  Handle context;
};

int primary_context = 0;
thread_local std::vector<Handle> contexts;
std::mutex allocations_mutex;
std::map<std::uintptr_t, Allocation> allocations;

struct Stream {
  Handle context = contexts.empty() ? nullptr : contexts.back();
  Graph* recording = nullptr;
  Handle last_node = nullptr;  // a node's handle is its position plus one
};

template <class T>
Status create(Handle* handle, T value) {
  if (contexts.empty()) return kNoContext;
  *handle = new T(std::move(value));
  return 0;
}

template <class T>
Status destroy(Handle handle) {
  delete static_cast<T*>(handle);
  return 0;
}

template <class T, class Value>
Status give(T* result, Value value) {
  *result = value;
  return 0;
}

Status encode(void* map, const twin::TensorLayout& layout, int swizzle) {
  const bool aligned = reinterpret_cast<std::uintptr_t>(map) % 64 == 0 &&
                       reinterpret_cast<std::uintptr_t>(layout.base) % 16 == 0 && layout.pitch % 16 == 0;
  if (!aligned || layout.rows > 1024 || layout.depth != 16 << swizzle || layout.step_x > 8 || layout.step_y > 8)
    return kInvalid;
  std::memcpy(map, &layout, sizeof layout);
  return 0;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// Holds the definitions below to the signatures that octavo calls.
#define TWIN_DECLARE(name, ...) Status name(__VA_ARGS__);
OCTAVO_DRIVER_FUNCTIONS(TWIN_DECLARE)

Status cuInit(unsigned) { return 0; }
Status cuDriverGetVersion(int* version) { return give(version, setting("TWIN_CUDA_VERSION", 13000)); }
Status cuGetErrorString(Status status, const char** text) {
  return give(text, status == kNoContext ? "no context" : "refused by the twin");
}
Status cuDeviceGetCount(int* count) { return give(count, 1); }
Status cuDeviceGetName(char* name, int size, int) { return std::snprintf(name, size, "host twin") > 0 ? 0 : kInvalid; }

Status cuDeviceGetAttribute(int* value, int which, int) {
  switch (which) {
    case octavo::cuda::kMultiprocessorCount: return give(value, 3);
    case octavo::cuda::kMajorVersion: return give(value, 9);
    case octavo::cuda::kMinorVersion: return give(value, 0);
    case octavo::cuda::kSharedBytesPerMultiprocessor: return give(value, kMostSharedBytes + 1024);
    default: return kInvalid;
  }
}

Status cuDevicePrimaryCtxRetain(Handle* context, int) { return give(context, &primary_context); }
Status cuCtxGetCurrent(Handle* context) { return give(context, contexts.empty() ? nullptr : contexts.back()); }
Status cuCtxGetDevice(int* device) { return contexts.empty() ? kNoContext : give(device, 0); }
Status cuCtxPushCurrent_v2(Handle context) { return give(&contexts.emplace_back(), context); }

Status cuCtxPopCurrent_v2(Handle* context) {
  *context = contexts.back();
  contexts.pop_back();
  return 0;
}

Status cuMemAlloc_v2(void** address, std::size_t bytes) {
  if (contexts.empty()) return kNoContext;
  if (bytes > static_cast<std::size_t>(setting("TWIN_LARGEST_ALLOCATION", INT_MAX))) return octavo::cuda::kOutOfMemory;
  const std::scoped_lock lock(allocations_mutex);
  allocations[reinterpret_cast<std::uintptr_t>(*address = twin::allocate_guarded(bytes, 16))] = {bytes,
                                                                                                 contexts.back()};
  return 0;
}

Status cuMemFree_v2(void* address) {
  const std::scoped_lock lock(allocations_mutex);
  allocations.erase(reinterpret_cast<std::uintptr_t>(address));
  twin::free_guarded(address);
  return 0;
}

Status cuMemHostAlloc(void** address, std::size_t bytes, unsigned) { return cuMemAlloc_v2(address, bytes); }
Status cuMemFreeHost(void* address) { return cuMemFree_v2(address); }

Status cuMemcpyAsync(void* to, const void* from, std::size_t bytes, Handle) {
  std::memcpy(to, from, bytes);
  return contexts.empty() ? kNoContext : 0;
}

// The twin's "machine code" is the path of a shared library.
Status cuModuleLoadData(Handle* module, const void* image) {
  void* library = dlopen(static_cast<const char*>(image), RTLD_NOW | RTLD_LOCAL);
  return library == nullptr ? kBadImage : create(module, Module{library});
}

Status cuModuleUnload(Handle module) { return destroy<Module>(module); }
Status cuModuleGetFunction(Handle* function, Handle module, const char*) { return give(function, module); }
Status cuFuncSetAttribute(Handle function, int, int bytes) {
  return bytes > kMostSharedBytes ? kInvalid : give(&static_cast<Module*>(function)->shared_limit, bytes);
}
Status cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Handle, int, std::size_t) { return give(blocks, 1); }

Status cuLaunchKernelEx(const LaunchConfig* config, Handle function, void** parameters, void**) {
  Launch launch{static_cast<Module*>(function), config->grid[0], config->block[0], config->shared_bytes};
  if (contexts.empty()) return kNoContext;
  if (launch.blocks == 0 || launch.threads != launch.module->number("most_threads") ||
      launch.shared_bytes > launch.module->shared_limit)
    return kInvalid;
  launch.set_parameter(parameters[0]);
  auto* stream = static_cast<Stream*>(config->stream);
  if (stream != nullptr && stream->context != contexts.back()) return kForeignHandle;
  if (stream == nullptr || stream->recording == nullptr) {
    launch.run();
    return 0;
  }
  stream->recording->push_back(launch);
  return give(&stream->last_node,
              reinterpret_cast<Handle>(stream->recording->size()));  // NOLINT(performance-no-int-to-ptr)
}

Status cuStreamCreate(Handle* stream, unsigned) { return create(stream, Stream{}); }
Status cuStreamDestroy_v2(Handle stream) { return destroy<Stream>(stream); }
Status cuStreamSynchronize(Handle) { return contexts.empty() ? kNoContext : 0; }
Status cuStreamIsCapturing(Handle stream, int* status) {
  return give(status, stream != nullptr && static_cast<Stream*>(stream)->recording != nullptr ? 1 : 0);
}
Status cuStreamBeginCapture_v2(Handle stream, int) { return give(&static_cast<Stream*>(stream)->recording, new Graph); }
Status cuStreamEndCapture(Handle stream, Handle* graph) {
  return give(graph, std::exchange(static_cast<Stream*>(stream)->recording, nullptr));
}

Status cuStreamGetCaptureInfo_v2(Handle stream, int*, std::uint64_t*, Handle*, const Handle** nodes,
                                 std::size_t* count) {
  *count = 1;
  return give(nodes, &static_cast<Stream*>(stream)->last_node);
}

Status cuStreamUpdateCaptureDependencies(Handle, Handle*, std::size_t, unsigned) { return 0; }

Status cuGraphInstantiateWithFlags(Handle* executable, Handle graph, std::uint64_t) {
  return create(executable, *static_cast<Graph*>(graph));
}

Status cuGraphExecKernelNodeSetParams_v2(Handle executable, Handle node, const KernelNode* settings) {
  Launch& launch = static_cast<Graph*>(executable)->at(reinterpret_cast<std::size_t>(node) - 1);
  launch.set_parameter(settings->parameters[0]);
  return launch.module == settings->function && launch.blocks == settings->grid[0] ? 0 : kInvalid;
}

Status cuGraphLaunch(Handle executable, Handle) {
  std::ranges::for_each(*static_cast<Graph*>(executable), &Launch::run);
  return 0;
}

Status cuGraphDestroy(Handle graph) { return destroy<Graph>(graph); }
Status cuGraphExecDestroy(Handle executable) { return destroy<Graph>(executable); }
Status cuEventCreate(Handle* event, unsigned) { return create(event, Event{}); }
Status cuEventDestroy_v2(Handle event) { return destroy<Event>(event); }
Status cuEventRecord(Handle event, Handle) { return give(static_cast<Event*>(event), Event::clock::now()); }

Status cuEventElapsedTime(float* milliseconds, Handle start, Handle end) {
  return give(
      milliseconds,
      std::chrono::duration<float, std::milli>(*static_cast<Event*>(end) - *static_cast<Event*>(start)).count());
}

Status cuTensorMapEncodeTiled(void* map, int, unsigned, void* base, const std::uint64_t* sizes,
                              const std::uint64_t* strides, const unsigned* box, const unsigned*, int, int swizzle, int,
                              int) {
  if (box[1] > 256) return kInvalid;
  const auto wide = [](std::uint64_t value) { return static_cast<long long>(value); };
  return encode(map,
                {static_cast<char*>(base), wide(sizes[0]), wide(sizes[1]), 1, 1, wide(strides[0]), 0, 0, 0, 0, 1, 1,
                 static_cast<int>(box[0]), static_cast<int>(box[1])},
                swizzle);
}

Status cuTensorMapEncodeIm2col(void* map, int, unsigned, void* base, const std::uint64_t* sizes,
                               const std::uint64_t* strides, const int* lower, const int* upper, unsigned depth,
                               unsigned rows, const unsigned* steps, int, int swizzle, int, int) {
  if (strides[1] != strides[0] * sizes[1] || strides[2] != strides[1] * sizes[2]) return kInvalid;
  const auto wide = [](std::uint64_t value) { return static_cast<long long>(value); };
  return encode(map,
                {static_cast<char*>(base), wide(sizes[0]), wide(sizes[1]), wide(sizes[2]), wide(sizes[3]),
                 wide(strides[0]), lower[0], lower[1], upper[0], upper[1], static_cast<int>(steps[1]),
                 static_cast<int>(steps[2]), static_cast<int>(depth), static_cast<int>(rows)},
                swizzle);
}

// What the TensorRT front end and its tests call besides.

Status cuCtxCreate_v2(Handle* context, unsigned, int) { return cuCtxPushCurrent_v2(*context = new int); }
Status cuCtxSynchronize() { return cuStreamSynchronize(nullptr); }
Status cuStreamGetCtx(Handle stream, Handle* context) { return give(context, static_cast<Stream*>(stream)->context); }
Status cuMemcpy(void* to, const void* from, std::size_t bytes) { return cuMemcpyAsync(to, from, bytes, nullptr); }

Status cuPointerGetAttribute(std::uint64_t* value, int which, std::uintptr_t address) {
  const std::scoped_lock lock(allocations_mutex);
  auto found = allocations.upper_bound(address);
  if (found == allocations.begin()) return kInvalid;
  --found;
  if (address - found->first >= found->second.bytes) return kInvalid;
  const std::map<int, std::uint64_t> known = {{1, reinterpret_cast<std::uintptr_t>(found->second.context)},
                                              {9, 0},
                                              {11, found->first},
                                              {12, found->second.bytes}};
  return known.contains(which) ? give(value, known.at(which)) : kInvalid;
}

}  // extern "C"
#pragma GCC visibility pop
