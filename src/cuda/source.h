// Prints a step as CUDA C++. No name or other text from the model enters the source.
#pragma once

#include "cuda/tiles.h"

namespace octavo::cuda {

/// The part of a kernel that is the same for every tile. Sizes that the model fixes are baked in; others are passed.
class StepSource {
 public:
  /// With `before`, it is the second layer of a pair, and adds to that one's addresses and sizes.
  StepSource(const plan::Plan& plan, const plan::Step& step, const StepSource* before = nullptr);

  std::string with_tile(const Tile& tile) const;
  std::string after(const StepSource& first, const Tile& first_tile, const Tile& tile, bool stores_first) const;

  /// The kernel's one parameter holds a tensor map (for wgmma), then addresses, then these.
  std::vector<int> sizes(const plan::Binding& binding, bool is_backwards) const;
  /// The accesses whose addresses it takes. A convolution's packed weights and corrections follow, and then
  /// the place to report a fault.
  const std::vector<const plan::Access*>& accesses() const { return accesses_; }

 private:
  struct Parameter {
    ir::Dim dim;
    bool is_divisor;
  };

  std::string address(std::size_t slot) const;
  std::string print_arguments(const Tile& tile) const;
  std::string print_tile(const Tile& tile) const;
  std::string size(const ir::Dim& dim);
  std::string parameter(const ir::Dim& dim);
  std::string divisor(const ir::Dim& dim);
  std::string pointer(const plan::Access& access);
  std::string row_address(const plan::Access& access, int axes, const std::string& extra = {});
  std::string fault_address() const;
  std::string granule(const plan::Access& access) const;
  std::string expression(const ir::Program& program, int number, bool saturated_later);
  std::string print_program(std::string_view name, const ir::Program& program, int last_line);
  std::string print_coordinates(bool with_window);
  std::string print_convolution(const plan::Convolution& conv);
  std::string print_loop(int lanes);
  std::string print_product();
  std::string print_rows();
  std::string print_passes();
  std::string print_routine(const ir::Routine& routine);

  const plan::Step& step_;
  std::vector<int> constants_;
  std::vector<const plan::Access*> accesses_;
  std::size_t first_address_ = 0;
  std::vector<Parameter> parameters_;
  std::string text_;
};

/// The most taps that padding can cut from one side of a window.
int most_cut_taps(const plan::Convolution& conv, int axis);

}  // namespace octavo::cuda
