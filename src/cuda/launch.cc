#include "cuda/launch.h"

#include <cmath>
#include <cstring>

#include "cuda/source.h"

namespace octavo::cuda {
namespace {

constexpr std::size_t kTensorMapBytes = 128;
// The printed struct ends with a spare size, and is padded to its alignment.
constexpr std::size_t kSpareBytes = 12;

}  // namespace

Launch::Launch(Handle function, const Tile& tile, int64_t blocks, const std::vector<void*>& addresses,
               const std::vector<int>& sizes)
    : function_(function),
      tile_(tile),
      blocks_(static_cast<unsigned>(blocks)),
      addresses_at_(tile.family == Family::Wgmma ? kTensorMapBytes : 0) {
  const std::size_t sizes_at = addresses_at_ + addresses.size() * sizeof(void*);
  parameter_.resize((sizes_at + sizes.size() * sizeof(int) + kSpareBytes) / sizeof(Line) + 1);
  for (int slot = 0; slot < count_of(addresses); ++slot) set_address(slot, addresses[slot]);
  std::ranges::copy(sizes, reinterpret_cast<int*>(parameter() + sizes_at));
}

void Launch::set_address(int slot, void* address) {
  reinterpret_cast<void**>(parameter() + addresses_at_)[slot] = address;
}

void Launch::set_tensor_map(const plan::Convolution& conv, const plan::Binding& binding, void* pixels) {
  constexpr int kBytes = 0, kNoInterleave = 0, kFetch128 = 2, kZeroFill = 0;
  const int swizzle = tile_.depth == 128 ? 3 : tile_.depth / 32;
  // FP16 pixels are copied as twice as many bytes.
  const std::uint64_t channels = int64_t{conv.all_channels()} * size_of(conv.pixels.dtype),
                      pitch = conv.pitch * size_of(conv.pixels.dtype), batch = binding(conv.batch);
  const std::uint64_t height = binding(conv.size[0]), width = binding(conv.size[1]);
  const std::array<std::uint64_t, 3> strides = {pitch, pitch * width, pitch * width * height};
  const std::array<unsigned, 2> box = {static_cast<unsigned>(tile_.depth),
                                       static_cast<unsigned>(loaded_rows(conv, tile_))};
  const std::array<unsigned, 4> steps = {1, static_cast<unsigned>(conv.stride[1]),
                                         static_cast<unsigned>(conv.stride[0]), 1};
  if (conv.is_pointwise()) {
    check(driver().cuTensorMapEncodeTiled(parameter(), kBytes, 2, pixels,
                                          std::array{channels, batch * height * width}.data(), strides.data(),
                                          box.data(), steps.data(), kNoInterleave, swizzle, kFetch128, kZeroFill),
          "describing a layer's input");
    return;
  }
  // The corners bound the windows' top left pixels, width first.
  const auto upper = [&](int axis) {
    if (axis == 1 && tile_.shifts > 1) return std::max(conv.pad_after[1] - conv.pad_before[1], 0);
    return static_cast<int>(conv.pad_after[axis] - conv.reach(axis));
  };
  check(driver().cuTensorMapEncodeIm2col(
            parameter(), kBytes, 4, pixels, std::array{channels, width, height, batch}.data(), strides.data(),
            std::array{-conv.pad_before[1], -conv.pad_before[0]}.data(), std::array{upper(1), upper(0)}.data(), box[0],
            box[1], steps.data(), kNoInterleave, swizzle, kFetch128, kZeroFill),
        "describing a layer's input");
}

void Launch::enqueue(Handle stream, bool overlap) {
  LaunchAttribute attribute{kOverlapWithPreviousLaunch, {1}};
  const LaunchConfig config{{blocks_, 1, 1},
                            {static_cast<unsigned>(tile_.threads), 1, 1},
                            static_cast<unsigned>(tile_.shared_bytes),
                            stream,
                            &attribute,
                            overlap ? 1U : 0U};
  void* parameters = parameter();
  check(driver().cuLaunchKernelEx(&config, function_, &parameters, nullptr), "launching a kernel");
}

void Launch::update(Handle graph, Handle node) {
  void* parameters = parameter();
  const KernelNode settings{function_,
                            {blocks_, 1, 1},
                            {static_cast<unsigned>(tile_.threads), 1, 1},
                            static_cast<unsigned>(tile_.shared_bytes),
                            &parameters,
                            nullptr,
                            nullptr,
                            nullptr};
  check(driver().cuGraphExecKernelNodeSetParams_v2(graph, node, &settings), "giving a graph new addresses");
}

Graph::Graph(const DeviceContext& context, const std::vector<Launch*>& launches, bool overlap,
             const plan::Order::Lists& prerequisites) {
  const Driver& api = driver();
  const Owned stream = context.make_stream();
  check(api.cuStreamBeginCapture_v2(stream.get(), kRelaxedCapture), "recording a graph");
  for (Launch* launch : launches) {
    if (!prerequisites.empty()) {
      std::vector<Handle> earlier;
      for (const int position : prerequisites[nodes_.size()]) earlier.push_back(nodes_[position]);
      check(api.cuStreamUpdateCaptureDependencies(stream.get(), earlier.data(), earlier.size(), kSetDependencies),
            "recording a graph");
    }
    launch->enqueue(stream.get(), overlap && !nodes_.empty());
    int status = 0;
    const Handle* last = nullptr;
    std::size_t count = 0;
    check(api.cuStreamGetCaptureInfo_v2(stream.get(), &status, nullptr, nullptr, &last, &count), "recording a graph");
    nodes_.push_back(*last);
  }
  Handle graph = nullptr, executable = nullptr;
  check(api.cuStreamEndCapture(stream.get(), &graph), "recording a graph");
  graph_ = context.own(graph, api.cuGraphDestroy);
  check(api.cuGraphInstantiateWithFlags(&executable, graph, 0), "preparing a graph");
  executable_ = context.own(executable, api.cuGraphExecDestroy);
}

void Graph::replay(Handle stream) const {
  check(driver().cuGraphLaunch(executable_.get(), stream), "launching a graph");
}

double Graph::milliseconds(const DeviceContext& context) const {
  const Driver& api = driver();
  const Owned stream = context.make_stream();
  constexpr int kReplays = 3;
  std::vector<Owned> marks;
  for (int i = 0; i <= kReplays; ++i) {
    Handle event = nullptr;
    check(api.cuEventCreate(&event, 0), "timing");
    marks.push_back(context.own(event, api.cuEventDestroy_v2));
  }
  for (const Owned& mark : marks) {
    replay(stream.get());
    check(api.cuEventRecord(mark.get(), stream.get()), "timing");
  }
  check(api.cuStreamSynchronize(stream.get()), "timing");
  float least = INFINITY;
  for (int i = 0; i < kReplays; ++i) {
    float elapsed = 0;
    check(api.cuEventElapsedTime(&elapsed, marks[i].get(), marks[i + 1].get()), "timing");
    least = std::min(least, elapsed);
  }
  return least;
}

}  // namespace octavo::cuda
