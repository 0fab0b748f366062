#include "tolerances.h"

namespace octavo::cli {
namespace {

using polygraphy::RunnerResults;
using polygraphy::Tolerance;

// Each word is "value" or "output:value". Gives the one for `output`, if any.
std::optional<std::string> value_for(const std::string& output, const Tensors& outputs,
                                     const std::vector<std::string>& words, const std::string& flag) {
  std::map<std::string, std::string> values;
  for (const std::string& word : words) {
    const std::string name = values.insert(split_name(word)).first->first;
    if (!name.empty() && !outputs.contains(name))
      throw CLI::ValidationError(flag, fmt::format("'{}' is no output", name));
  }
  const auto found = values.find(values.contains(output) ? output : "");
  return found == values.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace

void ToleranceFlags::add_to(CLI::App& command) {
  CLI::App& group = *command.add_option_group("Comparing runners");
  group.add_option("--atol,--abs-tol", absolute_, "As 1e-3 or output:1e-3; by default 1e-5");
  group.add_option("--rtol,--rel-tol", relative_, "The same; values differ only if they are past both");
  group.add_option("--check-error-stat", statistics_, "elemwise, the default; or max, mean or median");
  group.add_flag("--infinities-compare-equal", infinities_are_equal_);
}

Tolerance ToleranceFlags::tolerance_for(const std::string& output, const Tensors& outputs) const {
  Tolerance tolerance{.infinities_are_equal = infinities_are_equal_};
  for (const auto& [flag, words, number] :
       {std::tuple("--atol", &absolute_, &tolerance.absolute), {"--rtol", &relative_, &tolerance.relative}}) {
    const std::optional<std::string> text = value_for(output, outputs, *words, flag);
    if (text && !(CLI::detail::lexical_cast(*text, *number) && *number >= 0))
      throw CLI::ValidationError(flag, fmt::format("'{}' is not a tolerance", *text));
  }
  constexpr std::array<std::string_view, 4> kNames = {"elemwise", "max", "mean", "median"};
  const auto* const found =
      std::ranges::find(kNames, value_for(output, outputs, statistics_, "--check-error-stat").value_or("elemwise"));
  if (found == kNames.end()) throw CLI::ValidationError("--check-error-stat", "use elemwise, max, mean or median");
  tolerance.statistic = static_cast<Tolerance::Statistic>(found - kNames.begin());
  return tolerance;
}

Json ToleranceFlags::check_output(const std::string& name, const RunnerResults& ours,
                                  const RunnerResults& theirs) const {
  const Tolerance tolerance = tolerance_for(name, ours.outputs[0]);
  bool passed = true;
  double absolute = 0, relative = 0;
  for (std::size_t i = 0; i < ours.outputs.size(); ++i) {
    const Tensor& actual = ours.outputs[i].at(name);
    const auto expected = theirs.outputs[i].find(name);
    if (expected == theirs.outputs[i].end() || expected->second.shape() != actual.shape()) {
      throw Error(fmt::format("in batch {}, {} has no output '{}' of shape {}, as {} has", i + 1, theirs.runner, name,
                              shape_text(actual.shape()), ours.runner));
    }
    const polygraphy::Difference found = polygraphy::difference(actual, expected->second, tolerance);
    passed &= found.is_within;
    absolute = std::max(found.absolute, absolute);
    relative = std::max(found.relative, relative);
  }
  return {{"name", name},
          {"runners", {ours.runner, theirs.runner}},
          {"passed", passed},
          {"absolute", absolute},
          {"relative", relative}};
}

Json ToleranceFlags::check(const std::vector<RunnerResults>& results) const {
  Json checks = Json::array();
  for (std::size_t i = 1; i < results.size(); ++i) {
    const RunnerResults &ours = results[i - 1], &theirs = results[i];
    if (ours.outputs.size() != theirs.outputs.size() || ours.outputs.empty()) {
      throw Error(fmt::format("{} has {} batches and {} has {}; run both on the same inputs", ours.runner,
                              ours.outputs.size(), theirs.runner, theirs.outputs.size()));
    }
    for (const auto& output : ours.outputs[0]) checks.push_back(check_output(output.first, ours, theirs));
  }
  return checks;
}

}  // namespace octavo::cli
