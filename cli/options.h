// The flags that commands share.
#pragma once

#include <CLI/CLI.hpp>

#include "octavo/octavo.h"

namespace octavo::cli {

struct Common {
  std::string device;
  int threads = 0;
  bool json = false, verbose = false, quiet = false, recompile = false;

  void add_output_flags(CLI::App& command);
  void add_device_flags(CLI::App& command);
  LoadOptions load_options() const;
};

/// Parses the words of a command, and runs it.
void parse(CLI::App& app, std::vector<std::string> words);

/// Splits "name:value" at its last colon. Without one, the name is empty.
std::pair<std::string, std::string> split_name(const std::string& word);

/// Reads Polygraphy's "name:[1,3,640,640]", or "name:1x3x640x640". The name may be left out, or hold colons.
Shapes parse_shapes(const std::vector<std::string>& words, const std::string& flag);

class ProfileFlags {
 public:
  void add_to(CLI::App& command);
  std::vector<Profile> profiles() const;

 private:
  // For smallest, usual and largest: one list of words for each time that the flag is given.
  std::array<std::vector<std::vector<std::string>>, 3> corners_;
};

class PreprocessFlags {
 public:
  void add_to(CLI::App& command);
  /// Nothing if no flag was given.
  std::optional<Preprocess> recipe() const;

 private:
  CLI::App* group_ = nullptr;
  std::string name_, size_, fit_, order_;
  std::optional<float> crop_, pad_, divisor_;
  std::vector<float> mean_, std_;
};

/// The flags that say where samples come from.
class DataFlags {
 public:
  void add_to(CLI::App& command, DataOptions& options);
  /// Fills in what the flags could not set directly.
  void complete(DataOptions& options, const Common& common) const;

 private:
  PreprocessFlags preprocess_;
};

inline bool has_samples(const DataOptions& options) {
  return !options.images.empty() || !options.input_files.empty() || !options.loader_script.empty();
}

/// --max-error, which takes a number or "none".
void add_max_error(CLI::App& command, std::optional<double>& max_error, const std::string& meaning);

/// Runs `work`, and puts `place`, if there is one, before any error of ours.
template <class Work>
auto naming(const std::string& place, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    if (place.empty()) throw;
    throw Error(place + ": " + error.what());
  }
}

/// A subcommand that calls `state->run()`, and keeps `state` for its flags to write into.
template <class State>
CLI::App& add_command(CLI::App& app, const std::string& name, const std::string& meaning,
                      const std::shared_ptr<State>& state) {
  return *app.add_subcommand(name, meaning)->callback([state] { state->run(); });
}

void add_convert(CLI::App& app);
void add_run(CLI::App& app);
void add_bench(CLI::App& app);
void add_compare(CLI::App& app);
void add_inspect(CLI::App& app);
void add_export(CLI::App& app);

}  // namespace octavo::cli
