// A step of a plan, made ready for the CPU at one set of sizes.
#pragma once

#include "base/thread_pool.h"
#include "cpu/block_program.h"

namespace octavo::cpu {

struct RunState {
  ThreadPool& pool;
  const Buffers& buffers;
  std::span<const Tensor> workspaces;  ///< one per worker
};

class Operation {
 public:
  virtual ~Operation() = default;
  virtual void run(const RunState& state) const = 0;
  virtual std::string_view kernel_name() const = 0;
  int64_t workspace_bytes() const { return workspace_.size(); }

 protected:
  Workspace workspace_;
};

/// Any step but a convolution.
std::unique_ptr<Operation> make_loop(const Kernels& kernels, const plan::Step& step, const plan::Binding& binding);

/// A Reduce whose `combine` is a tally.
std::unique_ptr<Operation> make_tally(const Kernels& kernels, const plan::Step& step, const ir::Program& term,
                                      const plan::Binding& binding);

/// A Reduce whose `combine` is Op::Dot.
std::unique_ptr<Operation> make_product(const Kernels& kernels, const plan::Step& step, const plan::Binding& binding);

std::unique_ptr<Operation> make_routine(const plan::Step& step, const ir::Routine& routine,
                                        const plan::Binding& binding);

struct PackedFilters;
/// Null unless the layer suits Winograd's method, and gains from it at these sizes.
std::unique_ptr<Operation> make_winograd(const Kernels& kernels, const plan::Step& step, const plan::Convolution& conv,
                                         const plan::Binding& binding, const PackedFilters& filters, int threads);

std::unique_ptr<Operation> make_convolution(const Kernels& kernels, const plan::Step& step,
                                            const plan::Binding& binding, const PackedFilters& filters, int threads);

}  // namespace octavo::cpu
