// What is cross-built for boards, and how the runtime sees their cores.

#include <filesystem>

#include "runtime/runner/describe_device.h"
#include "runtime/support/text.h"
#include "tests/runtime/fixtures.h"

namespace onnxc::runtime::test {
namespace {

namespace fs = std::filesystem;
using ::testing::Each;
using ::testing::FieldsAre;
using ::testing::IsEmpty;
using ::testing::MatchesRegex;
using ::testing::Not;

/// The /sys and /proc/cpuinfo of a board.
struct FakeBoard {
  struct Cores {
    int count;
    const char* part;
    int max_khz;
    int capacity = 0;  ///< Vendors' older kernels have none.
  };

  FakeBoard(std::initializer_list<Cores> kinds) {
    for (const Cores& kind : kinds) {
      for (int i = 0; i < kind.count; ++i) {
        const std::string cpu = std::to_string(all.size());
        all.push_back(static_cast<int>(all.size()));
        cpuinfo += "processor\t: " + cpu + "\nCPU part\t: " + kind.part + "\n\n";
        fs::create_directories(system.path("cpu" + cpu + "/cpufreq"));
        system.write("cpu" + cpu + "/cpufreq/cpuinfo_max_freq", std::to_string(kind.max_khz));
        if (kind.capacity != 0)
          system.write("cpu" + cpu + "/cpu_capacity", std::to_string(kind.capacity));
      }
    }
  }

  /// As 64-bit kernels give them since Linux 4.8, one for each core.
  void add_id_registers(const std::vector<std::string>& values) const {
    for (const int cpu : all) {
      const std::string folder = "cpu" + std::to_string(cpu) + "/regs/identification";
      fs::create_directories(system.path(folder));
      system.write(folder + "/midr_el1", "0x00000000" + values.at(cpu) + "\n");
    }
  }

  CpuList big(const CpuList& cpus) const { return big_cpus(cpus, system.path("")); }
  std::vector<CoreCluster> clusters() const { return find_clusters(all, cpuinfo, system.path("")); }

  Folder system;
  CpuList all;
  std::string cpuinfo;
};

TEST(BoardCores, Rk3399) {
  const FakeBoard board = {{4, "0xd03", 1416000}, {2, "0xd08", 1800000}};
  EXPECT_THAT(board.big(board.all), ElementsAre(4, 5));
  EXPECT_THAT(board.clusters(),
              ElementsAre(FieldsAre(2, 0xd08, 1800000, true), FieldsAre(4, 0xd03, 1416000, false)));
}

TEST(BoardCores, Rk3588WhoseBigClustersAreBinnedApart) {
  const FakeBoard board = {
      {4, "0xd05", 1800000, 414}, {2, "0xd0b", 2256000, 982}, {2, "0xd0b", 2352000, 1024}};
  EXPECT_THAT(board.big(board.all), ElementsAre(4, 5, 6, 7));
  EXPECT_THAT(board.clusters(),
              ElementsAre(FieldsAre(2, 0xd0b, 2352000, true), FieldsAre(2, 0xd0b, 2256000, true),
                          FieldsAre(4, 0xd05, 1800000, false)));
}

TEST(BoardCores, OdroidXu4) {
  const FakeBoard board = {{4, "0xc07", 1400000}, {4, "0xc0f", 2000000}};
  EXPECT_THAT(board.big(board.all), ElementsAre(4, 5, 6, 7));
  EXPECT_THAT(board.big({0, 1, 2, 3}), ElementsAre(0, 1, 2, 3));
}

TEST(BoardCores, OdroidN2WhoseLittleCoresHaveTheFasterClock) {
  const FakeBoard board = {{2, "0xd03", 1896000}, {4, "0xd09", 1800000}};
  board.add_id_registers({"410fd034", "410fd034", "410fd092", "410fd092", "410fd092", "410fd092"});
  EXPECT_THAT(board.big(board.all), ElementsAre(2, 3, 4, 5));
  EXPECT_THAT(board.big({0, 1}), ElementsAre(0, 1));
}

TEST(BoardCores, APrimeCoreDoesNotLeaveOutTheOtherBigOnes) {
  const FakeBoard board = {
      {1, "0x805", 1804800, 290}, {2, "0xd0d", 2419200, 780}, {1, "0xd0d", 3187200, 1024}};
  board.add_id_registers({"51df805e", "411fd0d0", "411fd0d0", "411fd0d0"});
  EXPECT_THAT(board.big(board.all), ElementsAre(1, 2, 3));
}

TEST(BoardCores, JetsonTx2WithAndWithoutItsDenverCores) {
  const FakeBoard board = {{1, "0xd07", 2035200}, {2, "0x003", 2035200}, {3, "0xd07", 2035200}};
  EXPECT_THAT(board.big({0, 3, 4, 5}), ElementsAre(0, 3, 4, 5));
  EXPECT_EQ(board.big(board.all), board.all);
  EXPECT_THAT(board.clusters(),
              ElementsAre(FieldsAre(4, 0xd07, 2035200, true), FieldsAre(2, 0x003, 2035200, true)));
}

class BoardBuild : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (!fs::exists(library)) GTEST_SKIP() << "build the target board-" << GetParam() << " first";
  }

  std::vector<std::string> lines_of(const std::string& command) const {
    return split(folder.run(command).output, '\n');
  }

  Folder folder;
  std::string built = BOARDS_FOLDER "/" + GetParam();
  std::string library = built + "/libonnxc_runtime.so";
};

TEST_P(BoardBuild, IsSmallNeedsOnlyAnOldGlibcAndExportsOnlyTheApi) {
  EXPECT_LT(fs::file_size(library), 750'000);
  for (const std::string& file : {library, built + "/onnxc-runner"}) {
    const std::string readelf = "LC_ALL=C readelf -W " + to_shell_word(file);
    EXPECT_THAT(
        lines_of(readelf + " -d | grep NEEDED"),
        AllOf(
            Not(IsEmpty()),
            Each(MatchesRegex(R"(.*\[(lib(c|m|dl|pthread|rt)|ld-linux[-a-z0-9]*)\.so\.[0-9]\])"))));
    EXPECT_THAT(
        lines_of(readelf + " -V | grep -o 'Name: [^ ]*'"),
        AllOf(Not(IsEmpty()), Each(MatchesRegex(R"(Name: GLIBC_2\.([0-9]|1[0-7])(\.[0-9]+)?)"))));
  }
  EXPECT_THAT(lines_of("LC_ALL=C readelf -W --dyn-syms " + to_shell_word(library) +
                       " | grep -E 'GLOBAL|WEAK' | grep -v ' UND '"),
              AllOf(Not(IsEmpty()), Each(HasSubstr(" onnxc_"))));
}

TEST_P(BoardBuild, RunsItsOwnCodeAndNamesBothSidesOfAMismatch) {
  const bool wide = GetParam() == "aarch64";
  const std::string triple = wide ? "aarch64-linux-gnu" : "arm-linux-gnueabihf";
  const std::string cc = to_shell_word(ZIG_PATH) + " cc -target " + triple + ".2.17 -O2 -s ";
  const std::string root = to_shell_word(SOURCE_FOLDER);
  const CommandResult compiled = folder.run(
      cc +
      "-fPIC -fno-stack-protector -fno-unwind-tables -fno-asynchronous-unwind-tables -nostdlib "
      "-shared -Wl,--hash-style=sysv " +
      root + "/tests/runtime/kernels.c -o module.so && " + cc + "-I " + root + "/runtime/include " +
      root + "/examples/run_model.c " + to_shell_word(library) + " -o example");
  ASSERT_EQ(compiled.status, 0) << compiled.output;

  Artifact artifact = sample_artifact();
  artifact.module = read_file(folder.path("module.so"));
  const auto output_for = [&](const std::string& architecture, const std::string& feature) {
    artifact.manifest.device = {"cpu", architecture, {feature}};
    folder.write("model.tar", tar_of(artifact));
    return folder
        .run((wide ? "qemu-aarch64 -cpu cortex-a53" : "qemu-arm -cpu cortex-a9") +
             (" -L /usr/" + triple) + " -E LD_LIBRARY_PATH=" + to_shell_word(built) +
             " example model.tar")
        .output;
  };
  EXPECT_EQ(output_for(GetParam(), "neon"), "top index 0, value -4\n");
  EXPECT_THAT(output_for("x86-64", "avx2"),
              HasSubstr("is for x86-64, but this runtime is for " + GetParam()));
  const std::string newer = wide ? "dotprod" : "vfp4";
  EXPECT_THAT(output_for(GetParam(), newer),
              HasSubstr("needs " + newer + ", but this CPU has only neon"));
}

INSTANTIATE_TEST_SUITE_P(Arm, BoardBuild, ::testing::Values("aarch64", "armv7"));

}  // namespace
}  // namespace onnxc::runtime::test
