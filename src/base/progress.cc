#include <fmt/format.h>
#include <unistd.h>

#include <chrono>

#include "octavo/build.h"

namespace octavo {

Progress terminal_progress() {
  using Clock = std::chrono::steady_clock;
  struct Bar {
    Clock::time_point start = Clock::now(), drawn;
    ~Bar() { std::fputs(drawn == Clock::time_point() ? "" : "\r\x1b[K", stderr); }
  };
  if (isatty(STDERR_FILENO) == 0) return [](std::int64_t, std::int64_t) {};
  return [bar = std::make_shared<Bar>()](std::int64_t done, std::int64_t total) {
    const Clock::time_point now = Clock::now();
    if (now - bar->drawn < std::chrono::milliseconds(100) && done != total) return;
    bar->drawn = now;
    const double rate = static_cast<double>(done) / std::chrono::duration<double>(now - bar->start).count();
    constexpr std::int64_t kWidth = 30;
    if (total == 0) return fmt::print(stderr, "\r\x1b[Kread {} samples, {:.1f}/s", done, rate);
    fmt::print(stderr, "\r\x1b[Ksamples [{:<{}}] {}/{}, {:.1f}/s, {:.0f} s left",
               std::string(done * kWidth / total, '#'), kWidth, done, total, rate,
               static_cast<double>(total - done) / rate);
  };
}

}  // namespace octavo
