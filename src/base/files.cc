#include "base/files.h"

#include "base/system.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <random>
#include <system_error>

#include "base/error.h"

namespace octavo {
namespace {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

[[noreturn]] void fail_to(std::string_view verb, const fs::path& path, int error = errno) {
  fail("cannot {} {}: {}", verb, path.string(), std::generic_category().message(error));
}

fs::path resolved(const fs::path& path) {
  std::error_code error;
  const fs::path result = fs::weakly_canonical(fs::absolute(path, error), error);
  return error ? path : result;
}

// They need not exist yet.
bool same_file(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  return !a.empty() && !b.empty() && (resolved(a) == resolved(b) || fs::equivalent(a, b, ignored));
}

// A device or pipe cannot be replaced, only written to.
bool is_stream(const fs::path& path) {
  std::error_code ignored;
  return fs::is_other(path, ignored);
}

void check_writable(const fs::path& path) {
  if (is_stream(path)) return;
  const fs::path target = resolved(path);
  std::error_code ignored;
  if (fs::is_directory(target, ignored)) fail_to("write", path, EISDIR);
  if (access((target.parent_path() / ".").c_str(), W_OK) != 0) fail_to("write", path);
}

bool write_all(const File& file, std::string_view bytes) {
  return file && std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size() && std::fflush(file.get()) == 0;
}

bool store(const File& file, std::string_view bytes, const fs::path& replaced) {
  if (struct stat old{}; file && stat(replaced.c_str(), &old) == 0)
    fchmod(fileno(file.get()), old.st_mode & ACCESSPERMS);
  return write_all(file, bytes) && fsync(fileno(file.get())) == 0;
}

// The file gets its name only once it is whole, so a kill leaves nothing behind. Some file systems cannot do that.
bool store_unnamed(const fs::path& name, std::string_view bytes, const fs::path& replaced) {
  const int descriptor = ::open(name.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, DEFFILEMODE);
  const File file(fdopen(descriptor, "wb"));
  return store(file, bytes, replaced) && linkat(AT_FDCWD, fmt::format("/proc/self/fd/{}", descriptor).c_str(), AT_FDCWD,
                                                name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

}  // namespace

std::string read_file(const fs::path& path, std::uint64_t offset, std::uint64_t limit) {
  const File file(std::fopen(path.c_str(), "rbe"));
  struct stat status{};
  if (!file || fstat(fileno(file.get()), &status) != 0) fail_to("read", path);
  if (S_ISDIR(status.st_mode)) fail_to("read", path, EISDIR);
  if (!S_ISREG(status.st_mode)) fail("cannot read {}: it is not a regular file", path.string());
  const auto size = static_cast<std::uint64_t>(status.st_size);
  if (offset >= size) return {};
  std::string bytes;
  bytes.reserve(std::min(limit, size - offset));
  prefer_huge_pages(bytes.data(), bytes.capacity());
  bytes.resize(std::min(limit, size - offset));
  if (fseeko(file.get(), static_cast<off_t>(offset), SEEK_SET) != 0 ||
      std::fread(bytes.data(), 1, bytes.size(), file.get()) != bytes.size()) {
    fail_to("read", path);
  }
  return bytes;
}

void write_file(const fs::path& path, std::string_view bytes) {
  if (is_stream(path)) {
    if (!write_all(File(std::fopen(path.c_str(), "wbe")), bytes)) fail_to("write", path);
    return;
  }
  const fs::path target = resolved(path);
  // Not the process's number, which containers share.
  const fs::path partial = target.parent_path() / fmt::format(".octavo-{:x}.partial", std::random_device()());
  const bool is_stored =
      store_unnamed(partial, bytes, target) || store(File(std::fopen(partial.c_str(), "wbxe")), bytes, target);
  if (!is_stored || std::rename(partial.c_str(), target.c_str()) != 0) {
    const int error = errno;
    unlink(partial.c_str());
    fail_to("write", path, error);
  }
}

std::optional<fs::path> replace_keeping_old(const fs::path& path, std::string_view bytes) {
  // Builds that write one cache take turns, so that neither's is lost.
  const File folder(std::fopen(resolved(path).parent_path().c_str(), "re"));
  while (folder && flock(fileno(folder.get()), LOCK_EX) != 0 && errno == EINTR) {
  }
  std::error_code ignored;
  const std::string old = fs::is_regular_file(path, ignored) ? read_file(path) : "";
  std::optional<fs::path> kept;
  if (!old.empty() && old != bytes) {
    for (int number = 1; !kept || (fs::exists(*kept, ignored) && read_file(*kept) != old); ++number) {
      kept = fmt::format("{}.old{}", path.string(), number == 1 ? "" : std::to_string(number));
    }
    write_file(*kept, old);
  }
  write_file(path, bytes);
  return kept;
}

void check_outputs(const std::vector<fs::path>& outputs, std::vector<fs::path> inputs) {
  for (const fs::path& output : outputs) {
    if (output.empty()) continue;
    if (std::ranges::any_of(inputs, [&](const fs::path& other) { return same_file(output, other); }))
      fail("{} is given both to be written and for another purpose; choose another name", output.string());
    check_writable(output);
    inputs.push_back(output);
  }
}

bool lies_beside(const fs::path& relative, const fs::path& peer) {
  const fs::path folder = resolved(peer.parent_path() / "."), target = resolved(folder / relative);
  const auto is_under = [&](const fs::path& root) { return *target.lexically_relative(root).begin() != ".."; };
  return relative.is_relative() && (is_under(folder) || is_under(resolved(peer).parent_path()));
}

}  // namespace octavo
