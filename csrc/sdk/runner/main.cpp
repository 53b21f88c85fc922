// npu-run: a .npu file on .npy files.
#include <getopt.h>
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>

#include "csrc/runtime/deploy/job.h"
#include "csrc/runtime/deploy/names.h"
#include "csrc/runtime/recording/recorder_options.h"
#include "csrc/sdk/runner/draft.h"
#include "csrc/sdk/runner/npy.h"
#include "device_model/targets/quantities.h"

namespace npu::runner {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr const char* kUsage =
    R"(usage: npu-run MODEL.npu [INPUT.npy ...] [--entry NAME] [--output-dir DIR] [--save OUTPUT ...] [--time RUNS]
               [--record FILE] [--seed NUMBER]

Runs an exported model once, on its inputs in the order that `npu inspect` lists them.

  --entry NAME      which entry to run, if the model has several
  --output-dir DIR  where to write output_0.npy, output_1.npy, ... (default: the current folder)
  --save OUTPUT     instead, write the output of this name, key or field as OUTPUT.npy; may be repeated
  --time RUNS       then run it this many more times, and print wall-clock times
  --record FILE     write a replay package of the first run, also if that faults, for `npu replay` and `npu debug`
  --seed NUMBER     the seed of the model's random numbers (default: 0)
)";

struct Settings {
  std::vector<std::string> files;
  std::optional<std::string> entry;
  fs::path output_dir = ".";
  std::vector<std::string> saved;
  int64_t timed_runs = 0;
  std::optional<fs::path> record;
  std::optional<int64_t> seed;
};

[[noreturn]] void exit_with_usage(const char* problem) {
  std::cerr << problem << kUsage;
  std::exit(2);
}

int64_t whole_option(const char* name, int64_t least, int64_t most) {
  try {
    return quantities::read_whole(optarg, quantities::Kind::kNumber, name, least, most);
  } catch (const std::invalid_argument& error) {
    exit_with_usage(("npu-run: " + std::string(error.what()) + '\n').c_str());
  }
}

Settings parse(int count, char** arguments) {
  const std::array<option, 8> options{{{"entry", required_argument, nullptr, 'e'},
                                       {"output-dir", required_argument, nullptr, 'o'},
                                       {"save", required_argument, nullptr, 's'},
                                       {"time", required_argument, nullptr, 't'},
                                       {"record", required_argument, nullptr, 'r'},
                                       {"seed", required_argument, nullptr, 'n'},
                                       {"help", no_argument, nullptr, 'h'},
                                       {}}};
  Settings settings;
  for (int found = 0; (found = getopt_long(count, arguments, "-h", options.data(), nullptr)) != -1;) {
    if (found == 1) {
      settings.files.emplace_back(optarg);
    } else if (found == 'e') {
      settings.entry = optarg;
    } else if (found == 's') {
      settings.saved.emplace_back(optarg);
    } else if (found == 'o') {
      settings.output_dir = optarg;
    } else if (found == 'r') {
      settings.record = optarg;
    } else if (found == 't') {
      settings.timed_runs = whole_option("--time", 1, INT32_MAX);
    } else if (found == 'n') {
      settings.seed = whole_option("--seed", 0, INT64_MAX);
    } else if (found == 'h') {
      std::cout << kUsage;
      std::exit(0);
    } else {
      exit_with_usage("");
    }
  }
  settings.files.insert(settings.files.end(), arguments + optind, arguments + count);
  if (settings.files.empty()) exit_with_usage("npu-run: no model was given\n");
  return settings;
}

Array read_input(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::system_error(errno, std::generic_category(), path);
  try {
    return read_npy(file);
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(path + ": " + error.what());
  }
}

// Which output each file receives.
using OutputFiles = std::map<fs::path, size_t>;

OutputFiles output_files(const Settings& settings, const Entry& entry) {
  OutputFiles files;
  for (std::string name : settings.saved) {
    const size_t index = runtime::find_output(entry, name);
    std::ranges::replace(name, '/', '_');
    if (files.emplace(settings.output_dir / (name + ".npy"), index).first->second != index) {
      throw std::invalid_argument("two outputs would be saved as " + name + ".npy");
    }
  }
  for (size_t index = 0; settings.saved.empty() && index < entry.outputs.size(); ++index) {
    files.emplace(settings.output_dir / ("output_" + std::to_string(index) + ".npy"), index);
  }
  return files;
}

// All are written before any replaces a file.
void write_outputs(const OutputFiles& files, std::span<const Array> outputs) {
  // Each draft keeps a descriptor open, and a model may have more outputs than the usual soft limit.
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
  std::deque<Draft> drafts;
  for (const auto& [path, index] : files) {
    std::ofstream file(drafts.emplace_back(path).path(), std::ios::binary);
    write_npy(file, outputs[index]);
    file.close();
    if (!file) throw std::system_error(errno, std::generic_category(), path);
  }
  for (Draft& draft : drafts) draft.finish();
}

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

void run_recorded(runtime::Driver& driver, runtime::Job& job, const Settings& settings) {
  const fs::path& path = *settings.record;
  if (fs::exists(path)) {
    if (!fs::is_regular_file(path))
      throw std::invalid_argument("a recording needs a regular file, not " + path.string());
    for (const std::string& given : settings.files) {
      if (fs::equivalent(path, given)) throw std::invalid_argument("the recording would replace " + given);
    }
  }
  Draft draft(path);
  driver.start_recording({draft.path(), "npu-run"});
  const auto finish = [&](const std::string& error) {
    driver.stop_recording(error);
    draft.finish();
  };
  try {
    job.submit()->synchronize();
  } catch (const std::exception& error) {
    finish(error.what());
    throw;
  }
  finish("");
}

void run(const Settings& settings) {
  const Clock::time_point start = Clock::now();
  runtime::Config config = runtime::Config::from_environment();
  config.device_count = 1;
  runtime::Driver driver(config);
  const auto model = std::make_shared<runtime::Model>(driver, ModelReader(settings.files[0]), runtime::Stream{});
  const Entry& entry = settings.entry ? runtime::find_entry(model->manifest(), *settings.entry)
                                      : runtime::only_entry(model->manifest(), "choose one with --entry");
  const OutputFiles files = output_files(settings, entry);
  std::vector<Array> inputs;
  std::vector<runtime::TensorType> types;
  for (const std::string& path : std::span(settings.files).subspan(1)) {
    types.push_back(inputs.emplace_back(read_input(path)).type);
  }
  std::vector<Array> outputs;
  for (const runtime::TensorType& type : largest_outputs(*model, model->plan(entry, types))) {
    outputs.push_back({type, std::vector<std::byte>(*tensor_bytes(type.dtype, type.sizes))});
  }
  fs::create_directories(settings.output_dir);

  runtime::Job job(model, entry, std::make_shared<runtime::RunQueue>(driver, runtime::Stream{}));
  const auto buffer_of = [&](Array& array) { return std::make_shared<runtime::HostBuffer>(driver, array.bytes, true); };
  for (size_t index = 0; index < inputs.size(); ++index) job.bind_input(index, buffer_of(inputs[index]), types[index]);
  for (size_t index = 0; index < outputs.size(); ++index) job.bind_output(index, buffer_of(outputs[index]));
  if (settings.seed) model->seed(*settings.seed, runtime::Stream{});
  if (settings.record) {
    run_recorded(driver, job, settings);
  } else {
    job.submit()->synchronize();
  }
  const double first_result = milliseconds_since(start);
  for (size_t index = 0; index < outputs.size(); ++index) outputs[index].type = job.result_types()[index];
  write_outputs(files, outputs);

  std::vector<double> times;
  while (std::ssize(times) < settings.timed_runs) {
    const Clock::time_point before = Clock::now();
    job.submit()->synchronize();
    times.push_back(milliseconds_since(before));
  }
  if (times.empty()) return;
  std::ranges::sort(times);
  std::cout << "first result: " << first_result << " ms\nmedian run: " << times[times.size() / 2] << " ms\n";
}

}  // namespace
}  // namespace npu::runner

int main(int count, char** arguments) {
  try {
    npu::runner::run(npu::runner::parse(count, arguments));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "npu-run: " << error.what() << '\n';
    return 1;
  }
}
