#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <mutex>
#include <random>
#include <set>

#include "runtime/cpu/cpu_features.h"
#include "runtime/cpu/elf_image.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/executor.h"
#include "runtime/support/cpu_quota.h"
#include "runtime/support/system_file.h"
#include "tests/runtime/fixtures.h"

namespace onnxc::runtime::test {
namespace {

std::string load_error(ByteView module) {
  return error_of([&] { const ElfImage image(module); });
}

/// The permissions, such as "r-xp", of the mapping that holds `address`.
std::string permissions_at(uintptr_t address) {
  std::istringstream maps(read_system_file("/proc/self/maps"));
  for (std::string line; std::getline(maps, line);) {
    const uint64_t first = std::stoull(line, nullptr, 16);
    const uint64_t end = std::stoull(line.substr(line.find('-') + 1), nullptr, 16);
    if (first <= address && address < end) return line.substr(line.find(' ') + 1, 4);
  }
  return "unmapped";
}

TEST(ElfImage, RelocatesAndProtectsItsCode) {
  const ElfImage image(module_bytes());
  const Kernel kernel = image.kernel("read_relocated");
  uint64_t answer = 0;
  const uint64_t argument = reinterpret_cast<uintptr_t>(&answer);
  kernel(&argument, 0, 1, nullptr);
  EXPECT_EQ(answer, 42);
  EXPECT_EQ(permissions_at(reinterpret_cast<uintptr_t>(kernel)), "r-xp");
}

TEST(ElfImage, RefusesWhatItCannotProvide) {
  EXPECT_THAT(load_error(module_bytes("with_import")), HasSubstr("imports 'imported'"));
  EXPECT_THAT(load_error(module_bytes("with_constructor")), HasSubstr("constructors"));
  EXPECT_THAT(load_error(module_bytes("with_thread_local")), HasSubstr("thread-local"));
  EXPECT_THAT(load_error(Bytes(100)), HasSubstr("not an ELF file"));
  Bytes foreign = module_bytes();
  foreign[18] = 243;  // e_machine: RISC-V.
  EXPECT_THAT(load_error(foreign), AllOf(HasSubstr("machine 243"), HasSubstr(kArchitecture)));
}

TEST(ElfImage, SurvivesDamagedFiles) {
  const Bytes original = module_bytes();
  std::mt19937 random(2);
  std::set<std::string> outcomes;
  for (int trial = 0; trial < 4000; ++trial) {
    Bytes damaged = original;
    // The headers and most tables lie in the first bytes.
    const size_t reach = trial % 2 == 0 ? 1200 : damaged.size();
    for (int flip = 0; flip < 4; ++flip) damaged[random() % reach] ^= 1 << random() % 8;
    if (trial % 10 == 0) damaged.resize(random() % damaged.size());
    outcomes.insert(load_error(damaged));
  }
  EXPECT_GT(outcomes.size(), 10);
}

TEST(Executor, RunsOneLaunchAtATime) {
  const SharedBytes tar = copy_to_pages(tar_of(sample_artifact()));
  Executor executor(std::make_shared<Module>(load_artifact_tar(tar)), {2});
  const std::vector<float> input = sample_input();
  std::vector<float> output(kElements);
  executor.bind_input(0, input.data(), kTensorBytes);
  executor.bind_output(0, output.data(), kTensorBytes);
  executor.run_launches(0, 1);
  EXPECT_EQ(output, std::vector<float>(kElements));
  executor.run_launches(1, 2);
  EXPECT_EQ(output, sample_output());
  EXPECT_THAT(error_of([&] { executor.run_launches(2, 3); }), HasSubstr("the variant has 2"));
}

TEST(CpuFeatures, AgreeWithTheKernel) {
  const std::string cpuinfo = read_system_file("/proc/cpuinfo");
  const std::string flags =
      " " + value_of_key(cpuinfo, "flags") + value_of_key(cpuinfo, "Features") + " ";
  const std::map<std::string, std::string> llvm_names = {
      {"sse4_2", "sse4.2"},     {"popcnt", "popcnt"},
      {"avx", "avx"},           {"avx2", "avx2"},
      {"fma", "fma"},           {"f16c", "f16c"},
      {"bmi1", "bmi"},          {"bmi2", "bmi2"},
      {"abm", "lzcnt"},         {"movbe", "movbe"},
      {"avx512f", "avx512f"},   {"avx512bw", "avx512bw"},
      {"avx512cd", "avx512cd"}, {"avx512dq", "avx512dq"},
      {"avx512vl", "avx512vl"}, {"asimd", "neon"},
      {"asimdhp", "fullfp16"},  {"asimddp", "dotprod"},
      {"i8mm", "i8mm"},         {"avx512_vnni", "avx512vnni"},
      {"avx_vnni", "avxvnni"}};
  std::set<std::string> expected;
  for (const auto& [flag, name] : llvm_names) {
    if (flags.find(" " + flag + " ") != std::string::npos) expected.insert(name);
  }
  const std::vector<std::string> found = cpu_features();
  EXPECT_EQ(std::set(found.begin(), found.end()), expected);
}

TEST(Topology, FindsTheBigCores) {
  const Folder system;
  const auto set = [&](const std::string& file, const std::vector<int>& values) {
    for (size_t cpu = 0; cpu < values.size(); ++cpu) {
      const std::string folder = "cpu" + std::to_string(cpu) + "/";
      std::filesystem::create_directories(system.path(folder + "cpufreq"));
      system.write(folder + file, std::to_string(values[cpu]) + "\n");
    }
  };
  EXPECT_THAT(big_cpus({0, 1, 2, 3}, system.path("")), ElementsAre(0, 1, 2, 3));
  set("cpufreq/cpuinfo_max_freq", {1800000, 1800000, 2256000, 2352000});
  EXPECT_THAT(big_cpus({0, 1, 2, 3}, system.path("")), ElementsAre(2, 3));
  EXPECT_THAT(big_cpus({0, 1}, system.path("")), ElementsAre(0, 1));
  set("cpufreq/cpuinfo_max_freq", {1896000, 1896000, 1800000, 1800000});
  set("cpu_capacity", {592, 592, 1024, 1024});
  EXPECT_THAT(big_cpus({0, 1, 2, 3}, system.path("")), ElementsAre(2, 3));
}

/// A made-up /proc/self, whose cgroups are mounted in the same folder.
class CpuQuota : public ::testing::Test {
 protected:
  void mount(const std::string& root, const std::string& name, const std::string& type) {
    std::string point;
    for (const char letter : system.path(name))
      point += letter == ' ' ? "\\040" : std::string{letter};
    mounts += "37 36 0:33 " + root + " " + point + " rw shared:9 - " + type + "\n";
    system.write("mountinfo", mounts);
  }

  void set(const std::string& file, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(system.path(file)).parent_path());
    system.write(file, text + "\n");
  }

  uint64_t quota() const { return cpu_quota(system.path("")); }

  Folder system;
  std::string mounts = "27 1 8:1 / / rw - ext4 /dev/root rw\n";
};

TEST_F(CpuQuota, IsTheTightestOfNestedCgroupsInVersion2) {
  EXPECT_EQ(quota(), kNoCpuQuota);
  mount("/", "v2", "cgroup2 cgroup2 rw,nsdelegate");
  set("cgroup", "1:name=systemd:/other\n0::/pods/pod:1/app");
  set("v2/other/cpu.max", "100000 100000");
  set("v2/pods/pod:1/app/cpu.max", "max 100000");
  EXPECT_EQ(quota(), kNoCpuQuota);
  set("v2/pods/pod:1/app/cpu.max", "400000 50000");
  EXPECT_EQ(quota(), 8);
  set("v2/pods/cpu.max", "250000 100000");
  EXPECT_EQ(quota(), 3);
  set("cgroup", "0::/");  // A container with a cgroup namespace sees its own at the top.
  set("v2/cpu.max", "20000 100000");
  EXPECT_EQ(quota(), 1);
}

TEST_F(CpuQuota, IsFoundBelowAContainersMountInVersion1) {
  const auto limit = [&](const std::string& cgroup, const std::string& microseconds) {
    set(cgroup + "/cpu.cfs_quota_us", microseconds);
    set(cgroup + "/cpu.cfs_period_us", "100000");
  };
  mount("/", "unified", "cgroup2 cgroup2 rw");
  mount("/docker/a\\134x2db", "cpuset", "cgroup cgroup rw,cpuset");
  mount("/docker/a\\134x2db", "cpu", "cgroup cgroup rw,cpu,cpuacct");
  mount("/docker/neighbour", "foreign", "cgroup cgroup rw,cpu,cpuacct");
  set("cgroup", "4:cpuset:/docker/a\\x2db\n3:cpu,cpuacct:/docker/a\\x2db/job\n0::/");
  limit("cpuset", "100000");
  limit("foreign", "100000");
  limit("cpu", "-1");
  EXPECT_EQ(quota(), kNoCpuQuota);
  limit("cpu", "400000");
  EXPECT_EQ(quota(), 4);
  limit("cpu/job", "200000");
  EXPECT_EQ(quota(), 2);
}

using Body = std::function<void(uint32_t first, uint32_t end, void* scratch)>;

void run(ThreadPool& pool, uint32_t blocks, const Body& body) {
  const Kernel kernel = [](const uint64_t* arguments, uint32_t first, uint32_t end, void* scratch) {
    (*reinterpret_cast<const Body*>(arguments))(first, end, scratch);
  };
  pool.run(kernel, reinterpret_cast<const uint64_t*>(&body), blocks);
}

/// Calls `visit` once on each of the pool's threads, one at a time: no block ends until all began.
void on_every_thread(ThreadPool& pool, const std::function<void(void* scratch)>& visit) {
  std::mutex mutex;
  std::atomic<uint32_t> arrived = 0;
  run(pool, pool.threads(), [&](uint32_t, uint32_t, void* scratch) {
    ++arrived;
    EXPECT_TRUE(eventually([&] { return arrived == pool.threads(); }));
    const std::lock_guard lock(mutex);
    visit(scratch);
  });
}

/// The id of the one worker of a pool of two threads.
pid_t worker_of(ThreadPool& pool) {
  const pid_t caller = gettid();
  pid_t worker = 0;
  on_every_thread(pool, [&](void*) { worker = gettid() == caller ? worker : gettid(); });
  return worker;
}

bool falls_asleep(pid_t thread) {
  return eventually([&] { return is_asleep("/proc/self/task/" + std::to_string(thread)); });
}

TEST(ThreadPool, RunsEveryBlockExactlyOnce) {
  std::mt19937 random(3);
  for (const uint32_t threads : {1, 2, 3, 8}) {
    ThreadPool pool(threads);
    for (int launch = 0; launch < 3000; ++launch) {
      std::vector<int> visits(random() % (launch % 2 == 0 ? 6 : 3000));
      run(pool, visits.size(), [&](uint32_t first, uint32_t end, void*) {
        for (uint32_t block = first; block < end; ++block) ++visits.at(block);
      });
      ASSERT_EQ(std::count(visits.begin(), visits.end(), 1), visits.size());
      if (launch % 100 == 0) pool.rest();
    }
  }
}

TEST(ThreadPool, CoversTheLargestGrid) {
  ThreadPool pool(3);
  std::atomic<uint64_t> covered = 0;
  run(pool, UINT32_MAX, [&](uint32_t first, uint32_t end, void*) { covered += end - first; });
  EXPECT_EQ(covered, UINT32_MAX);
}

TEST(ThreadPool, GivesEachThreadItsOwnScratch) {
  ThreadPool pool(4);
  pool.reserve_scratch(100);
  pool.reserve_scratch(5000);
  std::set<uintptr_t> starts;
  on_every_thread(pool,
                  [&](void* scratch) { starts.insert(reinterpret_cast<uintptr_t>(scratch)); });
  ASSERT_EQ(starts.size(), 4);
  uintptr_t previous_end = 1;
  for (const uintptr_t start : starts) {
    EXPECT_EQ(start % kBufferAlignment, 0);
    EXPECT_GE(start, previous_end);
    previous_end = start + 5000;
  }
}

TEST(ThreadPool, StaysInsideTheAffinityMask) {
  const CpuList all = allowed_cpus();
  confine_thread_to({all.back()});
  EXPECT_EQ(ThreadPool(0).threads(), 1);
  ThreadPool pool(3);
  confine_thread_to(all);
  int confined = 0;
  on_every_thread(pool, [&](void*) { confined += allowed_cpus() == CpuList{all.back()} ? 1 : 0; });
  EXPECT_EQ(confined, all.size() == 1 ? 3 : 2);
}

TEST(ThreadPool, LeavingACpuKeepsTheMask) {
  const CpuList before = allowed_cpus();
  leave_cpu(sched_getcpu());
  EXPECT_EQ(allowed_cpus(), before);
}

TEST(ThreadPool, SleepsWhenIdleAndWakesAgain) {
  ThreadPool pool(2);
  const pid_t worker = worker_of(pool);
  EXPECT_TRUE(falls_asleep(worker));
  EXPECT_EQ(worker_of(pool), worker);
}

std::atomic<bool> frozen = false;

TEST(ThreadPool, StealsFromTheFarEndWithoutWaitingForAFrozenWorker) {
  ThreadPool pool(2);
  const pid_t worker = worker_of(pool);
  ASSERT_TRUE(falls_asleep(worker));
  const auto previous = std::signal(SIGTRAP, [](int) {
    for (frozen = true; frozen;) sleep(0);
  });
  syscall(SYS_tgkill, getpid(), worker, SIGTRAP);
  ASSERT_TRUE(eventually([] { return frozen.load(); }));
  std::vector<uint32_t> firsts;
  run(pool, 18, [&](uint32_t first, uint32_t, void*) { firsts.push_back(first); });
  EXPECT_THAT(firsts, ElementsAre(0, 3, 5, 7, 8, 15, 13, 11, 10, 9));
  frozen = false;
  std::signal(SIGTRAP, previous);
}

}  // namespace
}  // namespace onnxc::runtime::test
