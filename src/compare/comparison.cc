#include "compare/comparison.h"

#include "engine/inputs.h"
#include "engine/session.h"
#include "engine/state.h"

namespace octavo::comparing {
namespace {

using engine::EngineFile;
using quantize::Judge;

constexpr int64_t kProbedRuns = 8;
constexpr std::size_t kWorstShown = 8;

Engine engine_for(onnx::ModelProto model, const EngineFile& file, const std::shared_ptr<plan::Backend>& backend) {
  EngineFile settings;
  settings.half = file.half;
  settings.fp32_tensors = file.fp32_tensors;
  settings.report = file.report;
  return engine::for_brief_use(std::move(model), backend, std::move(settings));
}

Tensors renamed(const Tensors& tensors, const std::vector<TensorInfo>& from, const std::vector<TensorInfo>& to) {
  if (std::ranges::all_of(to, [&](const TensorInfo& info) { return tensors.contains(info.name); })) return tensors;
  Tensors result;
  for (std::size_t i = 0; i < to.size(); ++i) result[to[i].name] = tensors.at(from[i].name);
  return result;
}

// One row of scores for each sample.
bool is_classifier_output(const Tensor& tensor, int64_t rows) {
  const Shape& shape = tensor.shape();
  return is_float(tensor.dtype()) && shape.size() > 1 && shape[0] == rows && shape[1] > 1 &&
         tensor.elements() == rows * shape[1];
}

int64_t top_class(const std::vector<float>& scores, int64_t row, int64_t classes) {
  const auto first = scores.begin() + row * classes;
  return std::max_element(first, first + classes) - first;
}

}  // namespace

Comparison::Comparison(const EngineFile& reference, const EngineFile& candidate, std::shared_ptr<plan::Backend> backend)
    : reference_file_(reference),
      candidate_file_(candidate),
      backend_(std::move(backend)),
      reference_(engine_for(reference.model, reference, backend_)),
      candidate_(engine_for(candidate.model, candidate, backend_)),
      judge_(reference.model),
      blank_meters_(judge_.meters()) {
  if (reference_.inputs().size() != candidate_.inputs().size() ||
      reference_.outputs().size() != candidate_.outputs().size()) {
    fail("one has {} inputs and {} outputs, and the other {} and {}; compare two forms of one model",
         reference_.inputs().size(), reference_.outputs().size(), candidate_.inputs().size(),
         candidate_.outputs().size());
  }
  const bool has_discrete_output = !std::ranges::all_of(reference_.outputs(), is_float, &TensorInfo::dtype);
  judges_inside_ =
      judge_.applies_to(candidate.model) && !blank_meters_.empty() && (judge_.has_choices() || has_discrete_output);
  if (!judges_inside_) {
    Judge::Meters of_outputs;
    for (const TensorInfo& info : reference_.outputs()) {
      if (is_float(info.dtype)) of_outputs.emplace(info.name, blank_meters_[info.name]);
    }
    blank_meters_ = std::move(of_outputs);
  }
  meters_ = blank_meters_;
}

void Comparison::look_inside(const Tensors& inputs, const Tensors& renamed, Judge::Meters& of_this_run) {
  if (!probes_) {
    times_ = candidate_.context().profile(renamed);
    probes_.emplace(reference_file_.model, candidate_file_,
                    engine::shapes_of(engine::in_order(candidate_.inputs(), renamed)));
    const onnx::ModelProto &exact = reference_file_.model, &judged = candidate_file_.model;
    opened_ = {engine_for(probes_->added_to(judges_inside_ ? judge_.exact_form(exact) : exact, true), reference_file_,
                          backend_),
               engine_for(probes_->added_to(judges_inside_ ? judge_.judged_form(judged) : judged, false),
                          candidate_file_, backend_)};
  }
  const Tensors exact = opened_[0].run(inputs),
                actual = opened_[1].run(judges_inside_ ? judge_.with_choices(renamed, exact) : renamed);
  if (runs_ < kProbedRuns) probes_->add(exact, actual);
  if (!judges_inside_) return;
  Judge::add(meters_, exact, actual);
  Judge::add(of_this_run, exact, actual);
}

void Comparison::add_outputs(const Tensors& exact, const Tensors& actual, Judge::Meters& of_this_run) {
  for (const auto& [name, theirs] : exact) {
    const Tensor& ours = actual.at(name);
    const bool is_set = judge_.is_reordered(name);
    if (!is_set && theirs.shape() != ours.shape()) {
      fail("output '{}' has the shape {} in one and {} in the other; compare two forms of one model", name,
           format_shape(theirs.shape()), format_shape(ours.shape()));
    }
    if (is_float(theirs.dtype())) {
      if (judges_inside_) continue;
      for (quantize::ErrorMeter* meter : {&meters_.at(name), &of_this_run.at(name)})
        is_set ? meter->add_sorted(theirs, ours) : meter->add(theirs, ours);
      continue;
    }
    std::vector<int64_t> a = to_vector<int64_t>(theirs), b = to_vector<int64_t>(ours), common;
    if (is_set) {
      std::ranges::sort(a);
      std::ranges::sort(b);
      std::ranges::set_intersection(a, b, std::back_inserter(common));
    }
    equal_values_[name].all += std::max(std::ssize(a), std::ssize(b));
    equal_values_[name].same +=
        is_set ? std::ssize(common)
               : std::inner_product(a.begin(), a.end(), b.begin(), int64_t{0}, std::plus{}, std::equal_to{});
  }
}

// Gives what changed in this run.
Json Comparison::add_answers(const quantize::Run& run, const Tensors& exact, const Tensors& actual) {
  Json changes = Json::object();
  if (runs_ == 0) detector_ = recognise_detector(run.inputs, exact);
  for (int64_t row = 0; row < run.samples; ++row) {
    if (detector_) {
      const auto [kept, lost, added] = match(detector_->read(exact, row), detector_->read(actual, row));
      detections_ = {detections_.kept + kept, detections_.lost + lost, detections_.added + added};
      changes.update({{"lost", changes.value("lost", 0) + lost}, {"added", changes.value("added", 0) + added}});
      continue;
    }
    for (const auto& [name, scores] : exact) {
      if (!is_classifier_output(scores, run.rows) || judge_.is_reordered(name)) continue;
      const int64_t theirs = top_class(to_vector<float>(scores), row, scores.shape()[1]),
                    ours = top_class(to_vector<float>(actual.at(name)), row, scores.shape()[1]);
      ++top_1_[name].all;
      top_1_[name].same += theirs == ours ? 1 : 0;
      if (theirs != ours) changes["classes"] = {theirs, ours};
    }
  }
  return changes;
}

void Comparison::add(const quantize::Run& run) {
  within(run.name, [&] {
    const Tensors inputs = renamed(run.inputs, reference_.inputs(), candidate_.inputs());
    if (runs_ == 0) range_warning_ = candidate_.range_warning(inputs);
    if (runs_ == 0 && range_warning_.empty()) range_warning_ = reference_.range_warning(run.inputs);
    const Tensors exact = reference_.run(run.inputs),
                  actual = renamed(candidate_.run(inputs), candidate_.outputs(), reference_.outputs());
    Judge::Meters of_this_run = blank_meters_;
    add_outputs(exact, actual, of_this_run);
    if (judges_inside_ || runs_ < kProbedRuns) look_inside(run.inputs, inputs, of_this_run);

    worst_.push_back({{"name", run.name}, {"error", quantize::worst_error(of_this_run)}});
    worst_.back().update(add_answers(run, exact, actual));
    std::ranges::stable_sort(worst_, std::greater{},
                             [](const Json& sample) { return sample.at("error").get<double>(); });
    worst_.resize(std::min(worst_.size(), kWorstShown));
  });
  ++runs_;
  samples_ += run.samples;
}

Json Comparison::result(std::optional<double> max_error) const {
  double error = quantize::worst_error(meters_);
  Json outputs = quantize::describe(meters_);
  for (Json& output : outputs) {
    const std::string name = output.at("name");
    if (top_1_.contains(name)) output["top_1_agreement"] = top_1_.at(name).share();
    if (std::ranges::count(reference_.outputs(), name, &TensorInfo::name) == 0) output["feeds_selection"] = true;
  }
  for (const auto& [name, agreement] : equal_values_) {
    outputs.push_back({{"name", name}, {"agreement", agreement.share()}});
    if (!judges_inside_)
      error = std::max(error, outputs.back().emplace("error", 1 - agreement.share()).first->get<double>());
  }
  Json result = {{"passed", !max_error || error <= *max_error},
                 {"error", error},
                 {"max_error", max_error ? Json(*max_error) : Json()},
                 {"samples", samples_},
                 {"warnings", range_warning_.empty() ? Json::array() : Json::array({range_warning_})},
                 {"outputs", outputs}};
  if (detector_) {
    result["detections"] = {{"layout", detector_->layout},
                            {"kept", detections_.kept},
                            {"lost", detections_.lost},
                            {"added", detections_.added}};
  }
  result["hardware"] = backend_->description();
  result["ms"] =
      std::transform_reduce(times_.begin(), times_.end(), 0.0, std::plus{}, std::mem_fn(&StepTime::milliseconds));
  result["layers"] = probes_ ? probes_->describe(times_) : Json::array();
  result["worst_samples"] = worst_;
  return result;
}

}  // namespace octavo::comparing
