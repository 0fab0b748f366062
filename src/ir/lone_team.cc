#include "ir/lone_team.h"

namespace octavo::ir {
namespace {

struct LoneTeam {
  static int rank() { return 0; }
  static int size() { return 1; }
  static void sync() {}
  static void raise(int* address, int value) { *address = std::max(*address, value); }
  static int sum_before(int value, int& total) {
    total = value;
    return 0;
  }
  template <class Before>
  static void sort(int* items, int count, const Before& before) {
    std::sort(items, items + count, before);
  }
};

}  // namespace

routines::Job job_for(const Routine& routine, const Sizes& sizes) {
  routines::Job job{};
  std::ranges::copy(evaluate(routine.sizes, sizes), job.sizes);
  return job;
}

void run_task(const Routine& routine, const routines::Job& job, int task) {
  LoneTeam team;
  visit_compute_type(routine.type, [&]<class T>(T) { routines::run<T>(routine.kind, job, task, team); });
}

}  // namespace octavo::ir
