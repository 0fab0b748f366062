#include "cuda/backend.h"

#include <mutex>
#include <ranges>

#include "cuda/kernel_store.h"
#include "cuda/runner.h"
#include "cuda/step_kernels.h"
#include "cuda/uploader.h"
#include "cuda/weights.h"

namespace octavo::cuda {
namespace {

using plan::Binding;
using plan::Step;

bool is_empty(const Step& step, const Binding& binding) {
  return element_count(binding(step.rows)) * binding(step.lanes) == 0;
}

struct Gpu {
  Gpu(int index, KernelImages images, TileChooser choose)
      : index(index),
        target(Target::of_device(index)),
        context(index),
        kernels(context, target, std::move(images)),
        choose(std::move(choose)) {}

  int index;
  Target target;
  DeviceContext context;
  KernelStore kernels;
  TileChooser choose;
  std::mutex binding;  // guards the kernels, and what plans keep of them
};

class LoadedPlan final : public plan::LoadedPlan {
 public:
  LoadedPlan(const plan::Plan& plan, Gpu& gpu) : plan_(plan), gpu_(gpu), constants_(plan.buffers.size()) {
    for (const Step& step : plan.steps) {
      pairs_.push_back(PairKernel::of(plan, count_of(kernels_), gpu.target));
      kernels_.emplace_back(plan, step, gpu.target);
      for (const int read : step.buffers_read()) {
        const plan::Buffer& buffer = plan.buffers[read];
        if (buffer.kind == plan::Buffer::Kind::Constant && !constants_[read])
          constants_[read] = gpu.context.upload(bytes_of(buffer.constant));
      }
    }
  }

  std::unique_ptr<plan::Runner> bind(const Binding& binding, void* scratch, int* fault, bool compiled_only) override {
    const auto entered = gpu_.context.enter();
    const std::scoped_lock lock(gpu_.binding);
    // By then the kernels at hand span the sizes in use, and each new one would stall every thread and repack weights.
    constexpr int kBindsThatCompile = 64;
    binds_ = std::min(binds_ + 1, kBindsThatCompile);
    compiled_only |= binds_ == kBindsThatCompile || !problem_with_compiler().empty();
    std::vector<int> numbers;
    std::vector<KernelStore::Request> requests;
    for (int i = 0; i < count_of(plan_.steps); ++i) {
      if (is_empty(plan_.steps[i], binding)) continue;
      StepKernels& kernels = kernels_[numbers.emplace_back(i)];
      if (const std::optional<PairKernel>& pair = pairs_[i];
          pair && !gpu_.choose && pair->suits(binding, gpu_.target) &&
          (!compiled_only || gpu_.kernels.images().contains(pair->key))) {
        requests.push_back({pair->key, pair->tiles[0], [&pair] { return pair->source; }});
        ++i;
        continue;
      }
      const int tile = choose_tile(plan_.steps[i], kernels, binding, compiled_only);
      requests.push_back({kernels.key(tile), kernels.tiles[tile],
                          [&kernels, tile] { return kernels.source.with_tile(kernels.tiles[tile]); }});
    }
    const std::vector<KernelStore::Kernel> kernels = gpu_.kernels.get(requests);
    std::vector<BoundStep> steps;
    for (int i = 0; i < count_of(numbers); ++i) {
      modules_.insert(kernels[i].module);
      const Memory memory{binding, static_cast<char*>(scratch), fault};
      steps.push_back(bind_step(numbers[i], requests[i].tile, kernels[i], memory, /*is_backwards=*/i % 2 != 0));
    }
    return make_runner(gpu_.context, std::move(steps), binding, gpu_.target.overlaps_launches());
  }

 private:
  struct Memory {
    const Binding& binding;
    char* scratch;
    int* fault;
  };

  struct Weights {
    Owned filters, corrections;
  };

  int choose_tile(const Step& step, StepKernels& kernels, const Binding& binding, bool compiled_only) {
    const KernelImages& images = gpu_.kernels.images();
    const Workload workload(step, binding, gpu_.target);
    const std::vector<int> order = kernels.rank(workload, binding, images);
    if (gpu_.choose) {
      Choice choice{step, workload, {}, kernels.choice_key(binding)};
      for (const int tile : order) choice.ranked.push_back(kernels.tiles[tile]);
      return static_cast<int>(std::ranges::find(kernels.tiles, gpu_.choose(choice)) - kernels.tiles.begin());
    }
    if (!compiled_only) return order[0];
    const auto compiled = std::ranges::find_if(order, [&](int tile) { return images.contains(kernels.key(tile)); });
    return compiled != order.end() ? *compiled : order[0];
  }

  const Weights& weights_for(const plan::Convolution& conv, const Tile& tile) {
    Weights& weights = weights_[{&conv, packing_key(tile)}];
    if (!weights.filters) {
      if (conv.zero_point != 0) weights.corrections = gpu_.context.upload(bytes_of(pack_corrections(conv, tile)));
      weights.filters = gpu_.context.upload(bytes_of(pack_weights(conv, tile)));
    }
    return weights;
  }

  int64_t block_count(const Step& step, const Tile& tile, const KernelStore::Kernel& kernel,
                      const Binding& binding) const {
    const Workload workload(step, binding, gpu_.target);
    const int64_t row_tiles = workload.row_tiles(tile),
                  column_tiles = tile.family == Family::Pair ? 1 : workload.column_tiles(tile);
    if (!step.conv && !is_product(step.combine))
      return ceil_div(element_count(binding(step.rows)) * column_tiles, tile.rows);
    if (!tile.is_persistent()) return row_tiles * column_tiles;
    const int64_t at_once =
        std::max<int64_t>(int64_t{gpu_.target.multiprocessors} * kernel.resident_blocks / column_tiles, 1);
    return std::min(row_tiles, at_once) * column_tiles;
  }

  BoundStep bind_step(int number, const Tile& tile, const KernelStore::Kernel& kernel, const Memory& memory,
                      bool is_backwards) {
    const Binding& binding = memory.binding;
    std::vector<void*> addresses;
    std::vector<BoundStep::Open> open;
    int64_t multiply_adds = 0;
    const StepSource* last = nullptr;
    const auto add = [&](const Step& step, const StepSource& source, const Tile& its_tile) {
      for (const plan::Access* access : source.accesses()) {
        const int64_t offset = binding(access->offset) * size_of(access->dtype),
                      in_scratch = binding.offsets[access->buffer];
        char* base =
            in_scratch >= 0 ? memory.scratch + in_scratch : static_cast<char*>(constants_[access->buffer].get());
        if (base == nullptr) open.push_back({count_of(addresses), &plan_.buffers[access->buffer], offset});
        addresses.push_back(base == nullptr ? nullptr : base + offset);
      }
      const Weights weights = step.conv ? weights_for(*step.conv, its_tile) : Weights();
      addresses.insert(addresses.end(), {weights.filters.get(), weights.corrections.get(), memory.fault});
      multiply_adds += binding(step.multiply_adds());
      last = &source;
    };
    const Step& step = plan_.steps[number];
    std::span<const Step> steps(&step, 1);
    add(step, kernels_[number].source, tile);
    if (const std::optional<PairKernel>& pair = pairs_[number]; pair && tile.family == Family::Pair) {
      steps = pair->steps;
      add(steps[1], pair->second, pair->tiles[1]);
    }

    Launch launch(kernel.function, tile, block_count(step, tile, kernel, binding), addresses,
                  last->sizes(binding, is_backwards));
    if (step.conv && tile.family == Family::Wgmma)
      launch.set_tensor_map(*step.conv, binding, addresses[last->accesses().size() - 1]);
    return {steps, std::move(launch), std::move(open), multiply_adds};
  }

  const plan::Plan& plan_;
  Gpu& gpu_;
  std::vector<StepKernels> kernels_;  // by step
  std::vector<std::optional<PairKernel>> pairs_;
  std::set<Owned> modules_;
  int binds_ = 0;
  std::vector<Owned> constants_;  // by buffer
  std::map<std::pair<const plan::Convolution*, std::array<int, 4>>, Weights> weights_;
};

class Backend final : public plan::Backend {
 public:
  Backend(int index, KernelImages images, TileChooser choose) : gpu_(index, std::move(images), std::move(choose)) {}

  Device device() const override { return Device::cuda(gpu_.index); }
  std::string description() const override {
    return fmt::format("{}, sm_{} kernels", device_name(gpu_.index), gpu_.target.features);
  }
  plan::Options plan_options() const override { return kPlanOptions; }

  std::unique_ptr<plan::LoadedPlan> load(const plan::Plan& plan) override {
    return std::make_unique<LoadedPlan>(plan, gpu_);
  }
  std::shared_ptr<void> allocate(std::size_t bytes) override { return gpu_.context.allocate(bytes); }

  std::shared_ptr<int> allocate_fault() override {
    auto fault = std::static_pointer_cast<int>(gpu_.context.allocate_on_host(sizeof(int)));
    *fault = 0;
    return fault;
  }
  std::shared_ptr<void> make_stream() override { return gpu_.context.make_stream(); }

  void copy(const Tensor& to, const Tensor& from, void* stream) override {
    if (to.device().is_cuda() && !from.device().is_cuda() && from.bytes() >= Uploader::kLeastBytes) {
      synchronize(stream);
      return uploader_.upload(to, from);
    }
    const auto entered = gpu_.context.enter();
    if (from.bytes() > 0)
      check(driver().cuMemcpyAsync(to.data(), from.data(), from.bytes(), stream), "copying a tensor");
  }

  void synchronize(void* stream) override {
    const auto entered = gpu_.context.enter();
    check(driver().cuStreamSynchronize(stream), "running the engine");
  }

 private:
  Gpu gpu_;
  Uploader uploader_{gpu_.context};
};

}  // namespace

std::shared_ptr<plan::Backend> make_backend(int device, KernelImages images, TileChooser choose) {
  return std::make_shared<Backend>(device, std::move(images), std::move(choose));
}

void precompile(const plan::Plan& plan, const Binding& binding, const Target& target, KernelImages& images, int ranks) {
  std::vector<std::string> sources;
  for (const Step& step : plan.steps) {
    if (is_empty(step, binding)) continue;
    if (const auto pair = PairKernel::of(plan, static_cast<int>(&step - plan.steps.data()), target);
        pair && pair->suits(binding, target))
      sources.push_back(pair->source);
    StepKernels kernels(plan, step, target);
    for (const int tile : kernels.rank({step, binding, target}, binding, images) | std::views::take(ranks))
      sources.push_back(kernels.source.with_tile(kernels.tiles[tile]));
  }
  compile_missing(sources, target, images);
}

}  // namespace octavo::cuda
