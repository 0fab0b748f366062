#pragma once

#include "options.h"

namespace octavo::cli {

/// The flags that make up inputs, when no samples are given.
class RandomFlags {
 public:
  void add_to(CLI::App& command);
  Shapes shapes() const { return parse_shapes(shapes_, "--input-shapes"); }
  bool has_ranges() const { return !ranges_.empty(); }
  /// `shapes` holds those of inputs that the flags leave out.
  std::vector<Tensors> batches(const Engine& engine, Shapes shapes = {}) const;

 private:
  std::vector<std::string> shapes_, ranges_;
  unsigned seed_ = 1;
  int iterations_ = 1;
};

/// The flags that say how to build an engine: ours, and Polygraphy's.
class BuildFlags {
 public:
  void add_to(CLI::App& command);
  /// The flags must outlive the result.
  BuildOptions options_for(const std::filesystem::path& model, const Common& common);
  /// Whether any was given that an engine file could not honour.
  bool asks_for_a_build() const { return group_->count_all() > 0 || !shapes_.profiles().empty(); }

  BuildOptions options;
  RandomFlags random;

 private:
  void add_polygraphys(CLI::App& command);
  std::optional<RangeMethod> method() const;

  CLI::App* group_ = nullptr;
  std::vector<const CLI::Option*> without_effect_;
  ProfileFlags shapes_;
  DataFlags data_;
  bool int8_ = false, fp16_ = false;
  std::string method_, base_class_;
  std::optional<double> percentile_, quantile_;
  std::vector<std::string> layer_precisions_;
};

}  // namespace octavo::cli
