// What a device provides to run plans.
#pragma once

#include "octavo/engine.h"
#include "plan/binding.h"

namespace octavo::plan {

/// The addresses of one run's inputs and outputs.
struct Io {
  std::vector<void*> inputs, outputs;

  /// Null for buffers of other kinds.
  void* address(const Buffer& buffer) const {
    if (buffer.kind == Buffer::Kind::Input) return inputs[buffer.index];
    return buffer.kind == Buffer::Kind::Output ? outputs[buffer.index] : nullptr;
  }
  bool operator==(const Io&) const = default;
};

/// A plan at one set of sizes on one block of scratch memory. One thread uses it at a time.
class Runner {
 public:
  virtual ~Runner() = default;
  /// Runs the setup steps. They must run again after anything else has used the scratch memory.
  virtual void set_up(void* stream) = 0;
  virtual void run(const Io& io, void* stream) = 0;
  /// Times each step alone, on the tensors of the last run.
  virtual std::vector<StepTime> profile() = 0;
  /// Whether a run has joined a graph of the caller's, which may be replayed at any time.
  virtual bool was_captured() const { return false; }
};

/// A plan's weights, packed for the device. Threads may share it.
class LoadedPlan {
 public:
  virtual ~LoadedPlan() = default;
  /// With `compiled_only`, kernels at hand are preferred to better ones that would have to be compiled. A step
  /// that meets one of ir/faults.h either throws, or writes its code to `fault`, from `allocate_fault`.
  virtual std::unique_ptr<Runner> bind(const Binding& binding, void* scratch, int* fault, bool compiled_only) = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;
  virtual Device device() const = 0;
  virtual std::string description() const = 0;
  virtual Options plan_options() const = 0;

  /// The plan must outlive the result, and the result its runners.
  virtual std::unique_ptr<LoadedPlan> load(const Plan& plan) = 0;

  virtual std::shared_ptr<void> allocate(std::size_t bytes) = 0;
  /// An integer, at first 0, that both the host and the device can reach.
  virtual std::shared_ptr<int> allocate_fault() = 0;
  /// One whose work waits for no other's; null if the device has no streams.
  virtual std::shared_ptr<void> make_stream() { return {}; }
  /// Either side may be on the host or on this device.
  virtual void copy(const Tensor& to, const Tensor& from, void* stream) = 0;
  virtual void synchronize(void* stream) = 0;

  /// The tensor itself if it is on the host, or else a copy once the stream is done.
  Tensor on_host(const Tensor& tensor, void* stream) {
    if (!tensor.device().is_cuda()) return tensor;
    Tensor host(tensor.dtype(), tensor.shape());
    copy(host, tensor, stream);
    synchronize(stream);
    return host;
  }
};

}  // namespace octavo::plan
