#include "cuda/backend.h"

#include "cuda/kernel_store.h"
#include "cuda/runner.h"
#include "cuda/source.h"
#include "cuda/weights.h"

namespace octavo::cuda {
namespace {

using plan::Binding;
using plan::Step;

bool is_empty(const Step& step, const Binding& binding) { return binding(product(step.rows) * step.lanes) == 0; }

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
};

class LoadedPlan final : public plan::LoadedPlan {
 public:
  LoadedPlan(const plan::Plan& plan, Gpu& gpu) : plan_(plan), gpu_(gpu), constants_(plan.buffers.size()) {
    for (const Step& step : plan.steps) {
      sources_.emplace_back(plan, step);
      for (const int read : step.buffers_read()) {
        const plan::Buffer& buffer = plan.buffers[read];
        if (buffer.kind == plan::Buffer::Kind::Constant && !constants_[read])
          constants_[read] = gpu.context.upload(bytes_of(buffer.constant));
      }
    }
  }

  std::unique_ptr<plan::Runner> bind(const Binding& binding, void* scratch, int* fault, bool compiled_only) override {
    const auto entered = gpu_.context.enter();
    std::vector<int> numbers;
    std::vector<Tile> tiles;
    std::vector<std::string> texts;
    for (int i = 0; i < count_of(plan_.steps); ++i) {
      if (is_empty(plan_.steps[i], binding)) continue;
      numbers.push_back(i);
      tiles.push_back(choose_tile(i, binding, compiled_only));
      texts.push_back(sources_[i].with_tile(tiles.back()));
    }
    const std::vector<KernelStore::Kernel> kernels = gpu_.kernels.get(texts, tiles);
    std::vector<BoundStep> steps;
    for (int i = 0; i < count_of(numbers); ++i)
      steps.push_back(bind_step(numbers[i], tiles[i], kernels[i], binding, static_cast<char*>(scratch), fault));
    return make_runner(gpu_.context, std::move(steps), gpu_.target.overlaps_launches());
  }

 private:
  struct Weights {
    Owned filters, corrections;
  };

  Tile choose_tile(int number, const Binding& binding, bool compiled_only) {
    const std::vector<Tile> ranked = ranked_tiles(plan_, plan_.steps[number], binding, gpu_.target);
    if (gpu_.choose) return gpu_.choose(plan_.steps[number], ranked);
    const auto is_compiled = [&](const Tile& tile) { return gpu_.kernels.has(sources_[number].with_tile(tile)); };
    if (!compiled_only && problem_with_compiler().empty()) return ranked[0];
    const auto compiled = std::ranges::find_if(ranked, is_compiled);
    return compiled != ranked.end() ? *compiled : ranked[0];
  }

  const Weights& weights_for(const plan::Convolution& conv, const Tile& tile) {
    const std::scoped_lock lock(mutex_);
    Weights& weights = weights_[{&conv, packing_key(tile)}];
    if (!weights.filters) {
      if (conv.zero_point != 0) weights.corrections = gpu_.context.upload(bytes_of(pack_corrections(conv, tile)));
      weights.filters = gpu_.context.upload(bytes_of(pack_weights(conv, tile)));
    }
    return weights;
  }

  int64_t block_count(const Step& step, const Tile& tile, const KernelStore::Kernel& kernel,
                      const Binding& binding) const {
    const int64_t rows = binding(product(step.rows)), column_tiles = ceil_div(binding(step.lanes), tile.columns);
    if (is_product(step.combine))
      return binding(step.matrices()) * ceil_div(binding(step.matrix_rows()), tile.rows) * column_tiles;
    if (!step.conv) return ceil_div(rows * column_tiles, tile.rows);
    const int64_t row_tiles = ceil_div(rows, tile.rows);
    if (!tile.is_persistent()) return row_tiles * column_tiles;
    const int64_t at_once =
        std::max<int64_t>(int64_t{gpu_.target.multiprocessors} * kernel.resident_blocks / column_tiles, 1);
    return std::min(row_tiles, at_once) * column_tiles;
  }

  BoundStep bind_step(int number, const Tile& tile, const KernelStore::Kernel& kernel, const Binding& binding,
                      char* scratch, int* fault) {
    const Step& step = plan_.steps[number];
    std::vector<void*> addresses;
    std::vector<BoundStep::Open> open;
    for (const plan::Access* access : sources_[number].accesses()) {
      const int64_t offset = binding(access->offset) * size_of(access->dtype),
                    in_scratch = binding.offsets[access->buffer];
      char* base = in_scratch >= 0 ? scratch + in_scratch : static_cast<char*>(constants_[access->buffer].get());
      if (base == nullptr) open.push_back({count_of(addresses), &plan_.buffers[access->buffer], offset});
      addresses.push_back(base == nullptr ? nullptr : base + offset);
    }
    void* const pixels = addresses.back();
    const Weights weights = step.conv ? weights_for(*step.conv, tile) : Weights();
    addresses.insert(addresses.end(), {weights.filters.get(), weights.corrections.get(), fault});

    Launch launch(kernel.function, tile, block_count(step, tile, kernel, binding), addresses,
                  sources_[number].sizes(binding));
    if (step.conv && tile.family == Family::Wgmma) launch.set_tensor_map(*step.conv, binding, pixels);
    return {&step, std::move(launch), std::move(open), binding(step.multiply_adds())};
  }

  const plan::Plan& plan_;
  Gpu& gpu_;
  std::vector<StepSource> sources_;  // by step
  std::vector<Owned> constants_;     // by buffer
  std::mutex mutex_;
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
    const auto entered = gpu_.context.enter();
    void* address = nullptr;
    check(driver().cuMemHostAlloc(&address, sizeof(int), kMappedToDevice), "allocating host memory");
    *static_cast<int*>(address) = 0;
    return std::static_pointer_cast<int>(gpu_.context.own(address, driver().cuMemFreeHost));
  }

  void copy(const Tensor& to, const Tensor& from, void* stream) override {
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
};

}  // namespace

std::shared_ptr<plan::Backend> make_backend(int device, KernelImages images, TileChooser choose) {
  return std::make_shared<Backend>(device, std::move(images), std::move(choose));
}

void precompile(const plan::Plan& plan, const Binding& binding, const Target& target, KernelImages& images) {
  std::vector<std::string> sources;
  for (const Step& step : plan.steps) {
    if (!is_empty(step, binding))
      sources.push_back(StepSource(plan, step).with_tile(ranked_tiles(plan, step, binding, target)[0]));
  }
  compile_missing(sources, target, images);
}

}  // namespace octavo::cuda
