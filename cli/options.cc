#include "options.h"

#include <fmt/format.h>

#include <charconv>

#include "text.h"

namespace octavo::cli {
namespace {

constexpr std::array<const char*, 3> kCorners = {"min", "opt", "max"};

// "[1, 3]", "(1,3)", "1,3" or "1x3"
std::optional<Shape> parse_sizes(std::string_view text) {
  if (text.size() >= 2 &&
      ((text.front() == '[' && text.back() == ']') || (text.front() == '(' && text.back() == ')'))) {
    text = text.substr(1, text.size() - 2);
  }
  Shape shape;
  const auto skip_spaces = [&] { text.remove_prefix(std::min(text.find_first_not_of(' '), text.size())); };
  for (skip_spaces(); !text.empty(); skip_spaces()) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), shape.emplace_back());
    if (error != std::errc() || shape.back() < 0) return std::nullopt;
    text.remove_prefix(end - text.data());
    skip_spaces();
    if (!text.empty() && text.front() != ',' && text.front() != 'x' && text.front() != 'X') return std::nullopt;
    text.remove_prefix(text.empty() ? 0 : 1);
  }
  return shape;
}

}  // namespace

void parse(CLI::App& app, std::vector<std::string> words) {
  // CLI11 would take it for the name of a group of options, and loop forever.
  if (const auto empty = std::ranges::find(words, ""); empty != words.end())
    throw CLI::ValidationError(
        fmt::format("argument {} is empty; is a shell variable unset?", empty - words.begin() + 1));
  std::ranges::reverse(words);
  app.parse(words);
}

void Common::add_output_flags(CLI::App& command) {
  command.add_flag("--json", json, "Print the result as JSON");
  command.add_flag("-q,--quiet,--silent", quiet, "Print only errors and what was asked for")
      ->excludes(command.add_flag("-v,--verbose", verbose, "List every layer"));
}

void Common::add_device_flags(CLI::App& command) {
  const auto check = [](const std::string& text) {
    try {
      Device::parse(text);
      return std::string();
    } catch (const Error& error) {
      return std::string(error.what());
    }
  };
  command.add_option("--device", device, "cpu, cuda or cuda:N; by default the GPU if one is usable")->check(check);
  command.add_option("--threads", threads, "CPU threads; by default all")->check(CLI::Range(1, 1024));
  command.add_flag("--recompile", recompile, "Ignore the GPU code in an engine, and compile it afresh");
}

LoadOptions Common::load_options() const {
  return {device.empty() ? std::nullopt : std::optional(Device::parse(device)), threads, quiet ? Log() : Log(log_line),
          recompile};
}

std::pair<std::string, std::string> split_name(const std::string& word) {
  const std::size_t colon = word.rfind(':');
  return {colon == std::string::npos ? "" : word.substr(0, colon), word.substr(colon + 1)};
}

Shapes parse_shapes(const std::vector<std::string>& words, const std::string& flag) {
  Shapes shapes;
  for (const std::string& word : words) {
    const auto [name, sizes] = split_name(word);
    const std::optional<Shape> shape = parse_sizes(sizes);
    if (!shape) throw CLI::ValidationError(flag, fmt::format("'{}' is not a shape; write name:[1,3,640,640]", word));
    if (!shapes.emplace(name, *shape).second)
      throw CLI::ValidationError(flag, fmt::format("'{}' is given twice", name));
  }
  return shapes;
}

void ProfileFlags::add_to(CLI::App& command) {
  const std::array<const char*, 3> meanings = {"Smallest", "Usual", "Largest"};
  for (std::size_t i = 0; i < kCorners.size(); ++i) {
    command
        .add_option(fmt::format("--{0}-shapes,--trt-{0}-shapes", kCorners[i]), corners_[i],
                    fmt::format("{} input shapes, as name:[1,3,640,640]; repeat for more profiles", meanings[i]))
        ->type_name("NAME:SHAPE")
        ->group("Shapes");
  }
}

std::vector<Profile> ProfileFlags::profiles() const {
  std::vector<Profile> profiles(std::max({corners_[0].size(), corners_[1].size(), corners_[2].size()}));
  for (std::size_t number = 0; number < profiles.size(); ++number) {
    std::array<Shapes, 3> given;
    for (std::size_t i = 0; i < kCorners.size(); ++i) {
      const std::string flag = fmt::format("--{}-shapes", kCorners[i]);
      if (!corners_[i].empty() && corners_[i].size() != profiles.size())
        throw CLI::ValidationError(flag, "give it once for each profile");
      if (!corners_[i].empty()) given[i] = parse_shapes(corners_[i][number], flag);
    }
    // A corner that is left out takes the usual shape, and that in turn the largest or the smallest.
    auto& [smallest, usual, largest] = given;
    usual.insert(largest.begin(), largest.end());
    usual.insert(smallest.begin(), smallest.end());
    smallest.insert(usual.begin(), usual.end());
    largest.insert(usual.begin(), usual.end());
    for (const auto& [name, shape] : usual) profiles[number][name] = {smallest.at(name), shape, largest.at(name)};
  }
  return profiles;
}

void PreprocessFlags::add_to(CLI::App& command) {
  group_ =
      command.add_option_group("Preprocessing", "(pixel / divisor - mean) / std; the parts override the named recipe");
  group_->add_option("--preprocess", name_, "A named recipe")->check(CLI::IsMember({"imagenet", "yolo", "yolox"}));
  group_->add_option("--size", size_, "N or HEIGHTxWIDTH, if the model takes any");
  group_->add_option("--resize", fit_, "How a photo is fitted")
      ->check(CLI::IsMember({"crop", "stretch", "letterbox", "corner"}));
  group_->add_option("--crop", crop_, "The share of the photo that crop keeps");
  group_->add_option("--pad", pad_, "The pixel value around a letterboxed photo");
  group_->add_option("--divisor", divisor_, "255 gives 0 to 1")->check(CLI::PositiveNumber);
  group_->add_option("--mean", mean_, "One value, or one per channel")->delimiter(',')->expected(1, 3);
  group_->add_option("--std", std_, "One value, or one per channel")->delimiter(',')->expected(1, 3);
  group_->add_option("--color-order", order_, "The model's")->check(CLI::IsMember({"rgb", "bgr"}));
}

std::optional<Preprocess> PreprocessFlags::recipe() const {
  if (group_->count_all() == 0) return std::nullopt;
  if (name_.empty() && !divisor_) {
    throw CLI::ValidationError(
        "--divisor", "without --preprocess, say what pixels are divided by: 255 for 0 to 1, or 1 for 0 to 255");
  }
  Preprocess recipe = name_.empty() ? Preprocess() : Preprocess::named(name_);
  if (!size_.empty()) {
    const Shape size = parse_sizes(size_).value_or(Shape());
    if (size.empty() || size.size() > 2 || std::ranges::min(size) < 1 || std::ranges::max(size) > 1 << 20) {
      throw CLI::ValidationError("--size", "write N or HEIGHTxWIDTH");
    }
    recipe.height = static_cast<int>(size.front());
    recipe.width = static_cast<int>(size.back());
  }
  if (!fit_.empty()) recipe.fit = Preprocess::fit_named(fit_);
  if (!order_.empty()) recipe.bgr = order_ == "bgr";
  if (divisor_) recipe.scale = 1 / *divisor_;
  if (!mean_.empty()) recipe.mean = mean_;
  if (!std_.empty()) recipe.std = std_;
  recipe.crop = crop_.value_or(recipe.crop);
  recipe.pad = pad_.value_or(recipe.pad);
  return recipe;
}

void DataFlags::add_to(CLI::App& command, DataOptions& options) {
  command.add_option("--images", options.images, "The JPEG and PNG photos under this folder")->group("Samples");
  command
      .add_option("--load-inputs,--load-input-data", options.input_files, "These .npz, .npy or Polygraphy JSON files")
      ->group("Samples");
  command.add_option("--data-loader-script", options.loader_script, "What FILE.py[:load_data] yields")
      ->group("Samples");
  command.add_option("--max-samples", options.max_samples, "Use no more than this many")
      ->check(CLI::PositiveNumber)
      ->group("Samples");
  preprocess_.add_to(command);
}

void DataFlags::complete(DataOptions& options, const Common& common) const {
  static_cast<LoadOptions&>(options) = common.load_options();
  options.preprocess = preprocess_.recipe();
  if (!common.quiet) options.progress = terminal_progress();
}

void add_max_error(CLI::App& command, std::optional<double>& max_error, const std::string& meaning) {
  const auto read = [&max_error](const std::string& text) {
    max_error.reset();
    if (CLI::ignore_case(text) != "none" && !(CLI::detail::lexical_cast(text, max_error.emplace()) && *max_error > 0))
      throw CLI::ValidationError("--max-error", "give a number above 0, such as 0.05, or none");
  };
  command
      .add_option_function<std::string>("--max-error", read,
                                        fmt::format("{}; by default {}", meaning, kDefaultMaxError))
      ->type_name("X|none");
}

}  // namespace octavo::cli
