#include "cuda/compiler.h"

#include "base/embedded.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/numbers.h"
#include "base/system.h"
#include "base/thread_pool.h"
#include "cuda/driver.h"

namespace octavo::cuda {
namespace {

struct Nvrtc {
  Status (*create)(Handle*, const char*, const char*, int, const char* const*, const char* const*);
  Status (*destroy)(Handle*);
  Status (*compile)(Handle, int, const char* const*);
  Status (*log_size)(Handle, std::size_t*);
  Status (*log)(Handle, char*);
  Status (*image_size)(Handle, std::size_t*);
  Status (*image)(Handle, char*);
};

std::vector<std::string> library_names() {
  if (std::string chosen = environment("OCTAVO_NVRTC"); !chosen.empty()) return {std::move(chosen)};
  std::vector<std::string> folders = {"", "/usr/local/cuda/lib64/"}, names;
  if (const std::string home = environment("CUDA_HOME"); !home.empty())
    folders.insert(folders.begin() + 1, home + "/lib64/");
  for (const int major : {13, 12}) {
    // A driver loads only code from its own major version or older.
    if (driver().problem.empty() && driver().version < major * 1000) continue;
    for (const std::string& folder : folders) names.push_back(fmt::format("{}libnvrtc.so.{}", folder, major));
  }
  return names;
}

const std::optional<Nvrtc>& nvrtc() {
  static const std::optional<Nvrtc> api = []() -> std::optional<Nvrtc> {
    const auto library = SharedLibrary::open(library_names());
    if (!library) return std::nullopt;
    const auto bind = [&]<class Function>(Function& function, const char* name) {
      function = reinterpret_cast<Function>(library->symbol(name));
      return function != nullptr;
    };
    Nvrtc found{};
    const bool complete = bind(found.create, "nvrtcCreateProgram") && bind(found.destroy, "nvrtcDestroyProgram") &&
                          bind(found.compile, "nvrtcCompileProgram") &&
                          bind(found.log_size, "nvrtcGetProgramLogSize") && bind(found.log, "nvrtcGetProgramLog") &&
                          bind(found.image_size, "nvrtcGetCUBINSize") && bind(found.image, "nvrtcGetCUBIN");
    return complete ? std::optional(found) : std::nullopt;
  }();
  return api;
}

// No contraction: the programs say where the FMAs are.
std::vector<std::string> options_for(const Target& target) {
  return {"-arch=" + target.name(), "-std=c++17", "-fmad=false", "-default-device",
          fmt::format("-DOCTAVO_SM={}", target.features)};
}

std::string compile(const Nvrtc& api, const std::string& source, const Target& target) {
  std::vector<const char*> names, texts, flags;
  for (const EmbeddedFile& file : kernel_files()) {
    names.push_back(file.name);
    texts.push_back(file.text);
  }
  const std::vector<std::string> options = options_for(target);
  for (const std::string& option : options) flags.push_back(option.c_str());

  Handle program = nullptr;
  if (api.create(&program, source.c_str(), "step.cu", count_of(names), texts.data(), names.data()) != 0)
    fail("NVRTC could not start");
  const std::unique_ptr<Handle, Status (*)(Handle*)> owner(&program, api.destroy);
  const bool compiled = api.compile(program, count_of(flags), flags.data()) == 0;
  std::size_t size = 0;
  (compiled ? api.image_size : api.log_size)(program, &size);
  std::string result(size, '\0');
  (compiled ? api.image : api.log)(program, result.data());
  if (!compiled)
    fail("NVRTC could not compile a kernel for {}; a newer NVRTC may be needed:\n{}", target.name(), result.c_str());
  return result;
}

}  // namespace

std::string kernel_key(const std::string& source, const Target& target) {
  static const std::string files = [] {
    std::string all;
    for (const EmbeddedFile& file : kernel_files()) all += file.text;
    return digest(all);
  }();
  return target.name() + "/" + digest(fmt::format("{} {} {}", files, fmt::join(options_for(target), " "), source));
}

// A driver loads code from any toolkit of its own major version. CUDA 13 notes its release in the image.
int oldest_driver_for(std::string_view key, std::string_view image) {
  if (image.find("tools, release 13.") != std::string_view::npos) return 580;
  return key.starts_with("sm_1") ? 570 : kOldestDriver;
}

std::string problem_with_compiler() {
  if (nvrtc()) return {};
  return "NVRTC 12 or 13, which compiles the GPU kernels, was not found; run `pip install 'octavo[cuda]'`, or "
         "set OCTAVO_NVRTC to "
         "the path of libnvrtc.so";
}

void compile_missing(const std::vector<std::string>& sources, const Target& target, KernelImages& images) {
  std::map<std::string, const std::string*> missing;
  for (const std::string& source : sources) {
    if (std::string key = kernel_key(source, target); !images.contains(key)) missing.emplace(std::move(key), &source);
  }
  if (missing.empty()) return;
  const std::optional<Nvrtc>& api = nvrtc();
  if (!api) fail("{}", problem_with_compiler());
  const std::vector<std::pair<std::string, const std::string*>> jobs(missing.begin(), missing.end());
  std::vector<std::string> compiled(jobs.size());
  ThreadPool(std::min(usable_cores(), count_of(jobs))).for_each(count_of(jobs), [&](int64_t i, int) {
    compiled[i] = compile(*api, *jobs[i].second, target);
  });
  for (int i = 0; i < count_of(jobs); ++i) images[jobs[i].first] = std::move(compiled[i]);
}

}  // namespace octavo::cuda
