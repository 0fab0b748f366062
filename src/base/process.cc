#include "base/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>

#include "base/error.h"
#include "base/system.h"

namespace octavo {

Child::Child(std::vector<std::string> command) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail("cannot make a pipe: {}", std::generic_category().message(errno));
  std::vector<char*> arguments;
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], 3);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  const int error = posix_spawnp(&process_, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  pipe_ = ends[0];
  if (error == 0) return;
  close(pipe_);
  fail("cannot start {}: {}", command[0], std::generic_category().message(error));
}

Child::~Child() {
  if (process_ != 0) kill(process_, SIGTERM);
  close(pipe_);
  wait();
}

std::optional<std::string> Child::read(std::size_t bytes) const {
  std::string data(bytes, '\0');
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t got = ::read(pipe_, &data[done], bytes - done);
    if (got == 0 || (got < 0 && errno != EINTR)) return std::nullopt;
    done += std::max<ssize_t>(got, 0);
  }
  return data;
}

void Child::wait() {
  while (process_ != 0 && waitpid(process_, nullptr, 0) < 0 && errno == EINTR) {
  }
  process_ = 0;
}

TemporaryFolder::TemporaryFolder()
    : path([] {
        std::error_code error;
        std::string name = std::filesystem::temp_directory_path(error) / "octavo-XXXXXX";
        if (error || mkdtemp(name.data()) == nullptr)
          fail("cannot make the folder {}; set TMPDIR to one that is writable", name);
        return name;
      }()) {}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

std::string users_python() {
  if (std::string chosen = environment("OCTAVO_PYTHON"); !chosen.empty()) return chosen;
  std::error_code ignored;
  const std::filesystem::path folder = std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path();
  return std::filesystem::exists(folder / "../pyvenv.cfg", ignored) ? (folder / "python3").string() : "python3";
}

}  // namespace octavo
