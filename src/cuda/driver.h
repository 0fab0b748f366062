// The part of the CUDA driver that octavo uses, declared here so that building needs no toolkit.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace octavo::cuda {

constexpr int kOldestDriver = 525;

using Status = int;
using Handle = void*;  ///< a context, module, function, stream, event, graph or node

struct LaunchAttribute {
  int id;
  alignas(8) std::array<int, 16> value;
};

struct LaunchConfig {
  std::array<unsigned, 3> grid, block;
  unsigned shared_bytes;
  Handle stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct KernelNode {
  Handle function;
  std::array<unsigned, 3> grid, block;
  unsigned shared_bytes;
  void** parameters;
  void** extra;
  Handle kernel, context;
};

enum : std::uint8_t {
  kMultiprocessorCount = 16,
  kMajorVersion = 75,
  kMinorVersion = 76,
  kSharedBytesPerMultiprocessor = 81,
  kMaxDynamicSharedBytes = 8,
  kOverlapWithPreviousLaunch = 6,
  kNonBlockingStream = 1,
  kRelaxedCapture = 2,
  kOutOfMemory = 2,
  kMappedToDevice = 2,
  kSetDependencies = 1,
};

// Exported name and parameters. Device addresses are 64 bits wide, and so are passed as pointers.
#define OCTAVO_DRIVER_FUNCTIONS(X)                                                                                    \
  X(cuInit, unsigned)                                                                                                 \
  X(cuDriverGetVersion, int*)                                                                                         \
  X(cuGetErrorString, Status, const char**)                                                                           \
  X(cuDeviceGetCount, int*)                                                                                           \
  X(cuDeviceGetName, char*, int, int)                                                                                 \
  X(cuDeviceGetAttribute, int*, int, int)                                                                             \
  X(cuDevicePrimaryCtxRetain, Handle*, int)                                                                           \
  X(cuCtxGetCurrent, Handle*)                                                                                         \
  X(cuCtxGetDevice, int*)                                                                                             \
  X(cuCtxPushCurrent_v2, Handle)                                                                                      \
  X(cuCtxPopCurrent_v2, Handle*)                                                                                      \
  X(cuMemAlloc_v2, void**, std::size_t)                                                                               \
  X(cuMemFree_v2, void*)                                                                                              \
  X(cuMemHostAlloc, void**, std::size_t, unsigned)                                                                    \
  X(cuMemFreeHost, void*)                                                                                             \
  X(cuMemcpyAsync, void*, const void*, std::size_t, Handle)                                                           \
  X(cuModuleLoadData, Handle*, const void*)                                                                           \
  X(cuModuleUnload, Handle)                                                                                           \
  X(cuModuleGetFunction, Handle*, Handle, const char*)                                                                \
  X(cuFuncSetAttribute, Handle, int, int)                                                                             \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor, int*, Handle, int, std::size_t)                                      \
  X(cuLaunchKernelEx, const LaunchConfig*, Handle, void**, void**)                                                    \
  X(cuStreamCreate, Handle*, unsigned)                                                                                \
  X(cuStreamDestroy_v2, Handle)                                                                                       \
  X(cuStreamSynchronize, Handle)                                                                                      \
  X(cuStreamIsCapturing, Handle, int*)                                                                                \
  X(cuStreamBeginCapture_v2, Handle, int)                                                                             \
  X(cuStreamGetCaptureInfo_v2, Handle, int*, std::uint64_t*, Handle*, const Handle**, std::size_t*)                   \
  X(cuStreamUpdateCaptureDependencies, Handle, Handle*, std::size_t, unsigned)                                        \
  X(cuStreamEndCapture, Handle, Handle*)                                                                              \
  X(cuGraphInstantiateWithFlags, Handle*, Handle, std::uint64_t)                                                      \
  X(cuGraphExecKernelNodeSetParams_v2, Handle, Handle, const KernelNode*)                                             \
  X(cuGraphLaunch, Handle, Handle)                                                                                    \
  X(cuGraphDestroy, Handle)                                                                                           \
  X(cuGraphExecDestroy, Handle)                                                                                       \
  X(cuEventCreate, Handle*, unsigned)                                                                                 \
  X(cuEventDestroy_v2, Handle)                                                                                        \
  X(cuEventRecord, Handle, Handle)                                                                                    \
  X(cuEventElapsedTime, float*, Handle, Handle)                                                                       \
  X(cuTensorMapEncodeTiled, void*, int, unsigned, void*, const std::uint64_t*, const std::uint64_t*, const unsigned*, \
    const unsigned*, int, int, int, int)                                                                              \
  X(cuTensorMapEncodeIm2col, void*, int, unsigned, void*, const std::uint64_t*, const std::uint64_t*, const int*,     \
    const int*, unsigned, unsigned, const unsigned*, int, int, int, int)

struct Driver {
#define OCTAVO_DECLARE(name, ...) Status (*name)(__VA_ARGS__) = nullptr;  // NOLINT(bugprone-macro-parentheses)
  OCTAVO_DRIVER_FUNCTIONS(OCTAVO_DECLARE)
#undef OCTAVO_DECLARE
  int version = 0;
  /// Why CUDA cannot be used here; empty if it can.
  std::string problem;
};

/// Loads and starts the driver on first use.
const Driver& driver();

/// Throws unless `status` is success. `doing` completes "while ...".
void check(Status status, std::string_view doing);

std::optional<int> device_of_current_context();

/// Owns a handle or device memory.
using Owned = std::shared_ptr<void>;

/// The caller's current context if it is on that GPU, and otherwise the GPU's primary one; never a new one.
class DeviceContext {
 public:
  explicit DeviceContext(int device);

  /// Makes the context current until the result is destroyed.
  [[nodiscard]] std::unique_ptr<void, void (*)(void*)> enter() const;

  /// Has `destroy` called in this context.
  Owned own(Handle handle, Status (*destroy)(Handle)) const;
  Owned allocate(std::size_t bytes) const;
  /// Pinned, and mapped to the device.
  Owned allocate_on_host(std::size_t bytes) const;
  /// The bytes are on the device when this returns.
  Owned upload(std::string_view bytes) const;
  Owned make_stream() const;

 private:
  Handle context_ = nullptr;
};

}  // namespace octavo::cuda
