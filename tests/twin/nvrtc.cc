// A stand-in for NVRTC: the host compiler builds the real kernel source against the twin's ptx.cuh.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <vector>

namespace {

namespace fs = std::filesystem;

struct Program {
  std::map<std::string, std::string> files;
  std::string image;
};

std::string contents(const fs::path& path) { return (std::ostringstream() << std::ifstream(path).rdbuf()).str(); }

bool run(std::vector<std::string> command) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  pid_t child = 0;
  int status = 1;
  return posix_spawn(&child, arguments[0], nullptr, nullptr, arguments.data(), environ) == 0 &&
         waitpid(child, &status, 0) == child && status == 0;
}

int copy_out(const std::string& text, char* to) {
  std::copy_n(text.c_str(), text.size() + 1, to);
  return 0;
}

// Reading those in <math.h> would be a third of a small kernel's time.
constexpr const char* kWithoutSpecialFunctions = "-D_GLIBCXX_BITS_SPECFUN_H";
constexpr const char* kLog = "see the host compiler's errors above";

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int nvrtcCreateProgram(Program** program, const char* source, const char*, int count, const char* const* texts,
                       const char* const* names) {
  *program = new Program{{{"step.cc", source}}, {}};
  for (int i = 0; i < count; ++i) (*program)->files[names[i]] = texts[i];
  for (const char* name : {"ptx.cuh", "threads.h"}) (*program)->files[name] = contents(fs::path(TWIN_SOURCES) / name);
  return 0;
}

// Libraries are kept by the hash of their source, so later test runs compile nothing.
int nvrtcCompileProgram(Program* program, int, const char* const*) {
  std::string everything;
  for (const auto& [name, text] : program->files) everything += text;
  program->image = fs::path(TWIN_KERNELS) / (std::to_string(std::hash<std::string>{}(everything)) + ".so");
  if (fs::exists(program->image)) return 0;

  const fs::path folder = fs::path(TWIN_KERNELS) / std::to_string(gettid());
  fs::create_directories(folder);
  for (const auto& [name, text] : program->files) std::ofstream(folder / name) << text;
  const bool built = run({TWIN_COMPILER, "-std=c++17", "-O1", "-w", "-shared", "-fPIC", "-fwrapv", "-ffp-contract=off",
                          "-fno-strict-aliasing", "-march=native", "-fno-gnu-unique", "-fsanitize=alignment",
                          "-fsanitize-undefined-trap-on-error", kWithoutSpecialFunctions, folder / "step.cc",
                          TWIN_DRIVER, "-o", folder / "step.so"});
  if (built) fs::rename(folder / "step.so", program->image);
  fs::remove_all(folder);
  return built ? 0 : 1;
}

int nvrtcDestroyProgram(Program** program) {
  delete *program;
  return 0;
}

int nvrtcGetProgramLogSize(Program*, std::size_t* size) {
  *size = std::string_view(kLog).size() + 1;
  return 0;
}

int nvrtcGetCUBINSize(Program* program, std::size_t* size) {
  *size = program->image.size() + 1;
  return 0;
}

int nvrtcGetProgramLog(Program*, char* log) { return copy_out(kLog, log); }
int nvrtcGetCUBIN(Program* program, char* image) { return copy_out(program->image, image); }

}  // extern "C"
#pragma GCC visibility pop
