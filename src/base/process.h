#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace octavo {

/// A child process that sends data on its descriptor 3. What it prints goes to our standard error.
class Child {
 public:
  explicit Child(std::vector<std::string> command);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  /// Ends the child if it still runs.
  ~Child();

  /// Nothing if the child closes its end first.
  std::optional<std::string> read(std::size_t bytes) const;
  void wait();

 private:
  int process_ = 0, pipe_ = -1;
};

/// A private folder, which is removed with all that it holds.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path path;
};

/// $OCTAVO_PYTHON, or that of the virtual environment that this program is installed in, or python3 on the PATH.
std::string users_python();

}  // namespace octavo
