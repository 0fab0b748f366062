// One kernel launch, and lists of them as CUDA graphs.
#pragma once

#include "cuda/driver.h"
#include "cuda/tiles.h"
#include "plan/order.h"

namespace octavo::cuda {

class Launch {
 public:
  /// The kernel's parameter is laid out as `StepSource` prints it.
  Launch(Handle function, const Tile& tile, int64_t blocks, const std::vector<void*>& addresses,
         const std::vector<int>& sizes);

  /// Describes the convolution's input to the copy engine.
  void set_tensor_map(const plan::Convolution& conv, const plan::Binding& binding, void* pixels);
  void set_address(int slot, void* address);

  const Tile& tile() const { return tile_; }
  void enqueue(Handle stream, bool overlap);
  /// Gives `node` of an instantiated graph this launch's current parameter.
  void update(Handle graph, Handle node);

 private:
  struct alignas(64) Line {
    std::array<char, 64> bytes;
  };
  char* parameter() { return reinterpret_cast<char*>(parameter_.data()); }

  Handle function_;
  Tile tile_;
  unsigned blocks_;
  std::size_t addresses_at_;
  std::vector<Line> parameter_;
};

class Graph {
 public:
  Graph(const DeviceContext& context, const std::vector<Launch*>& launches, bool overlap,
        const plan::Order::Lists& prerequisites = {});

  void replay(Handle stream) const;
  /// After the launch at `position` has changed.
  void update(int position, Launch& launch) const { launch.update(executable_.get(), nodes_[position]); }
  /// The least of a few replays.
  double milliseconds(const DeviceContext& context) const;

 private:
  Owned graph_, executable_;
  std::vector<Handle> nodes_;
};

}  // namespace octavo::cuda
