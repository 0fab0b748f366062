#include <csignal>
#include <cstdio>

#include "options.h"
#include "text.h"

namespace {

constexpr int kFailure = 1, kWrongUsage = 2;

int run(int argc, char** argv) {
  using namespace octavo::cli;  // NOLINT(google-build-using-namespace)
  CLI::App app("Compiles ONNX models to FP32, FP16 and INT8 engines, and runs them on an NVIDIA GPU or the CPU.",
               "octavo");
  app.set_version_flag("--version", fmt::format("octavo {}", octavo::version()));
  app.require_subcommand(1);
  for (const auto add : {add_convert, add_run, add_bench, add_compare, add_inspect, add_export}) add(app);
  try {
    parse(app, {argv + std::min(argc, 1), argv + argc});
  } catch (const CLI::ExtrasError& error) {
    log_line(fmt::format(
        "{}\nSee --help. For Polygraphy's flags, docs/migration.md says which octavo lacks, and what to do.",
        error.what()));
    return kWrongUsage;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }
  if (std::fflush(stdout) != 0) throw octavo::Error("cannot write to standard output");
  return 0;
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): only if the error cannot be printed
  std::signal(SIGXFSZ, SIG_IGN);   // so that a limit on files' size is an error like a full disk
  try {
    return run(argc, argv);
  } catch (const std::bad_alloc&) {
    octavo::cli::log_line("error: out of memory; use a smaller batch or size");
  } catch (const std::exception& error) {
    octavo::cli::log_line(fmt::format("error: {}", error.what()));
  }
  return kFailure;
}
