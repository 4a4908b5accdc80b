#include <onnxc/runtime.h>
#include <cstring>

#include <atomic>
#include <filesystem>
#include <thread>

#include "runtime/cpu/cpu_features.h"
#include "runtime/support/memory.h"
#include "runtime/support/random_seed.h"
#include "runtime/support/system_file.h"
#include "tests/runtime/c_api_fixture.h"

namespace {

/// How many more allocations succeed. It counts on below 0, so it also tells how many there were.
std::atomic<int64_t> allocations_left{INT64_MAX};

std::atomic<int64_t> live_allocations{0};

void* allocate(size_t size) {
  ++live_allocations;
  return std::malloc(size);
}

void deallocate(void* memory) {
  if (memory != nullptr) --live_allocations;
  std::free(memory);
}

}  // namespace

void* operator new(size_t size) {
  if (const auto observe = onnxc::runtime::test::allocation_observer) observe();
  void* memory = allocations_left-- > 0 ? allocate(size) : nullptr;
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept { return allocate(size); }
void operator delete(void* memory) noexcept { deallocate(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { deallocate(memory); }

namespace onnxc::runtime::test {
namespace {

TEST_F(CApi, RunsOnAnyNumberOfThreads) {
  for (const size_t threads : {0, 1, 2, 5}) {
    ASSERT_EQ(load(sample_artifact()), ONNXC_OK);
    create_and_bind(threads);
    expect_sample_result();
    expect_sample_result();
  }
}

TEST_F(CApi, LoadsAFileAndAFolderThatMayThenVanish) {
  for (const bool unpacked : {false, true}) {
    {
      const Folder folder;
      const std::string tar = folder.write("model.tar", tar_of(sample_artifact()));
      ASSERT_EQ(folder.run("tar xf model.tar").status, 0);
      ASSERT_EQ(unpacked ? onnxc_module_load_folder(folder.path("").c_str(), nullptr, &module)
                         : onnxc_module_load_file(tar.c_str(), nullptr, &module),
                ONNXC_OK);
    }
    create_and_bind(1);
    onnxc_module_release(std::exchange(module, nullptr));
    expect_sample_result();
    release();
  }
}

TEST_F(CApi, DoesNotDependOnFilesThatAreOverwritten) {
  for (const bool unpacked : {false, true}) {
    const Folder folder;
    const Bytes tar = tar_of(sample_artifact());
    const std::string path = folder.write("model.tar", tar);
    ASSERT_EQ(folder.run("tar xf model.tar").status, 0);
    ASSERT_EQ(unpacked ? onnxc_module_load_folder(folder.path("").c_str(), nullptr, &module)
                       : onnxc_module_load_file(path.c_str(), nullptr, &module),
              ONNXC_OK);
    create_and_bind(1);
    for (const Bytes& content : {Bytes(tar.size(), 0x7F), Bytes()}) {
      for (const char* name : {"model.tar", "module.so", "weights.bin"})
        folder.write(name, content);
      expect_sample_result();
    }
    release();
  }
}

TEST_F(CApi, MapsAFileOnRequest) {
  const Folder folder;
  const std::string path = folder.write("model.tar", tar_of(sample_artifact()));
  const onnxc_module_options options = {.struct_size = sizeof options, .map_file = 1};
  ASSERT_EQ(onnxc_module_load_file(path.c_str(), &options, &module), ONNXC_OK);
  create_and_bind(1);
  expect_sample_result();
  EXPECT_THAT(read_system_file("/proc/self/maps"), HasSubstr(path));
}

TEST_F(CApi, GivesKernelsAlignedMemoryAndBorrowsWhereItCan) {
  const Bytes tar = tar_of(probe_artifact(
      "report", 4,
      {BufferRef{Space::Weights, 0, 0, 4}, BufferRef{Space::Arena, 1, 4, 4}, INT64_MIN}));
  const Pages memory(tar.size() + 1);
  for (const size_t shift : {0, 1}) {
    std::copy(tar.begin(), tar.end(), memory.data() + shift);
    const onnxc_module_options options = {sizeof options, 1};
    ASSERT_EQ(onnxc_module_load_memory(memory.data() + shift, tar.size(), &options, &module),
              ONNXC_OK);
    uint64_t words[4] = {};
    ASSERT_EQ(create(1), ONNXC_OK);
    ASSERT_EQ(onnxc_executor_bind_output(executor, 0, words, sizeof words), ONNXC_OK);
    ASSERT_EQ(onnxc_executor_run(executor), ONNXC_OK);
    const auto [weights, arena, integer, scratch] = words;
    EXPECT_EQ(weights - reinterpret_cast<uintptr_t>(memory.data()) < memory.size(), shift == 0);
    EXPECT_EQ(weights % 64, 0);
    EXPECT_EQ(arena % 64, 4);
    EXPECT_EQ(integer, uint64_t{1} << 63);
    EXPECT_EQ(scratch % 64, 0);
    release();
  }
}

TEST_F(CApi, DescribesTensorsAndNeedsNoBufferForEmptyOnes) {
  Artifact artifact = sample_artifact();
  artifact.manifest.variants[0].inputs.push_back({"none", ElementType::UInt16, {3, 0}});
  ASSERT_EQ(load(artifact), ONNXC_OK);
  EXPECT_EQ(onnxc_module_input_count(module), 2);
  EXPECT_EQ(onnxc_module_output_count(module), 1);
  const onnxc_tensor_info* info = nullptr;
  ASSERT_EQ(onnxc_module_output_info(module, 0, &info), ONNXC_OK);
  EXPECT_STREQ(info->name, "y");
  EXPECT_STREQ(onnxc_type_name(info->type), "float32");
  EXPECT_THAT(std::vector(info->shape, info->shape + info->rank), ElementsAre(1, kElements));
  EXPECT_EQ(info->bytes, kTensorBytes);
  ASSERT_EQ(onnxc_module_input_info(module, 1, &info), ONNXC_OK);
  EXPECT_EQ(info->type, ONNXC_UINT16);
  EXPECT_EQ(info->bytes, 0);
  expect_misuse(onnxc_module_output_info(module, 1, &info), "there is no output 1");
  EXPECT_EQ(info, nullptr);
  create_and_bind(1);
  expect_sample_result();
}

TEST_F(CApi, ListsMetadataAndFindsItByKey) {
  Artifact artifact = sample_artifact();
  const std::string odd("\"a\"\n\0b", 6);
  artifact.manifest.metadata = {{"alphabet", odd}, {"stride", "32"}};
  ASSERT_EQ(load(artifact), ONNXC_OK);
  EXPECT_EQ(onnxc_module_metadata_count(module), 2);
  onnxc_metadata_entry entry = {};
  ASSERT_EQ(onnxc_module_metadata_entry(module, 0, &entry), ONNXC_OK);
  EXPECT_EQ(std::string(entry.key, entry.key_bytes), "alphabet");
  EXPECT_EQ(std::string(entry.value, entry.value_bytes), odd);
  expect_misuse(onnxc_module_metadata_entry(module, 2, &entry), "there is no metadata entry 2");
  EXPECT_STREQ(onnxc_module_metadata_value(module, "stride"), "32");
  EXPECT_EQ(onnxc_module_metadata_value(module, "names"), nullptr);
  EXPECT_EQ(onnxc_module_metadata_value(nullptr, "stride"), nullptr);
}

TEST_F(CApi, HidesTheSeedInputAndAdvancesItAtEachRun) {
  // The only launch multiplies the seed's four words, taken as floats, by 1, 2, 3 and 4.
  Artifact artifact = sample_artifact();
  Variant& variant = artifact.manifest.variants[0];
  variant.inputs.push_back({RandomSeed::kInputName, ElementType::UInt32, {4}});
  variant.launches.resize(1);
  variant.launches[0].grid[0] = 4;
  variant.launches[0].arguments[0] = BufferRef{Space::Input, 1, 0, sizeof(RandomSeed)};
  variant.launches[0].arguments[2] = BufferRef{Space::Output, 0, 0, kTensorBytes};
  ASSERT_EQ(load(artifact), ONNXC_OK) << onnxc_last_error();
  EXPECT_EQ(onnxc_module_input_count(module), 1);
  const auto run = [&] {
    EXPECT_EQ(onnxc_executor_run(executor), ONNXC_OK) << onnxc_last_error();
    std::vector<uint32_t> words(4);
    std::memcpy(words.data(), output.data(), sizeof(RandomSeed));
    return words;
  };

  create_and_bind(1);
  const std::vector<uint32_t> first_executors = run();
  onnxc_executor_release(executor);
  create_and_bind(1);
  EXPECT_NE(run(), first_executors);
  for (int turn = 0; turn < 2; ++turn) {
    ASSERT_EQ(onnxc_executor_set_seed(executor, 77), ONNXC_OK);
    EXPECT_EQ(run(), (std::vector<uint32_t>{77, 0, 0, 0}));
    EXPECT_EQ(run(), (std::vector<uint32_t>{77, 0, 3, 0}));
  }
  expect_a_run_without_allocations();
  expect_misuse(onnxc_executor_bind_input(executor, 1, input.data(), sizeof(RandomSeed)),
                "there is no input 1");
}

TEST_F(CApi, RefusesNullArguments) {
  expect_misuse(onnxc_module_load_file(nullptr, nullptr, &module), "'path' is null");
  expect_misuse(onnxc_module_load_folder(".", nullptr, nullptr), "'out' is null");
  expect_misuse(onnxc_module_load_memory(nullptr, 8, nullptr, &module), "'data' is null");
  expect_misuse(onnxc_executor_create(nullptr, nullptr, &executor), "'module' is null");
  expect_misuse(onnxc_executor_bind_input(nullptr, 0, "", 1), "'executor' is null");
  expect_misuse(onnxc_executor_bind_output(nullptr, 0, nullptr, 0), "'executor' is null");
  expect_misuse(onnxc_executor_run(nullptr), "'executor' is null");
  EXPECT_EQ(onnxc_module_input_count(nullptr), 0);
  std::thread([] { EXPECT_STREQ(onnxc_last_error(), ""); }).join();
}

TEST_F(CApi, RefusesWrongBuffersAndCarriesOn) {
  ASSERT_EQ(load(sample_artifact()), ONNXC_OK);
  ASSERT_EQ(create(1), ONNXC_OK);
  expect_misuse(onnxc_executor_run(executor), "input 0 ('x') has no buffer");
  ASSERT_EQ(onnxc_executor_bind_input(executor, 0, input.data(), kTensorBytes), ONNXC_OK);
  expect_misuse(onnxc_executor_run(executor), "output 0 ('y') has no buffer");
  ASSERT_EQ(onnxc_executor_bind_output(executor, 0, output.data(), kTensorBytes), ONNXC_OK);
  expect_misuse(onnxc_executor_bind_input(executor, 1, input.data(), kTensorBytes), "no input 1");
  expect_misuse(onnxc_executor_bind_input(executor, 0, input.data(), 4),
                "float32[1, 100], which takes 400 bytes, but the buffer has 4");
  expect_misuse(onnxc_executor_bind_output(executor, 0, nullptr, kTensorBytes), "is null");
  char* unaligned = reinterpret_cast<char*>(output.data()) + 2;
  expect_misuse(onnxc_executor_bind_output(executor, 0, unaligned, kTensorBytes), "aligned to 4");
  expect_sample_result();
}

TEST_F(CApi, RefusesDeviceBuffersAndStreamsOnACpu) {
  ASSERT_EQ(load(sample_artifact()), ONNXC_OK);
  create_and_bind(1);
  expect_misuse(onnxc_executor_bind_device_input(executor, 0, input.data(), kTensorBytes),
                "is for a CPU");
  expect_misuse(onnxc_executor_run_on_stream(executor, nullptr), "is for a CPU");
  expect_sample_result();
}

TEST_F(CApi, RefusesOverlapButNotNeighbours) {
  ASSERT_EQ(load(sample_artifact()), ONNXC_OK);
  input.resize(2 * kElements);
  create_and_bind(1);
  expect_sample_result();
  ASSERT_EQ(onnxc_executor_bind_output(executor, 0, &input[kElements - 1], kTensorBytes), ONNXC_OK);
  expect_misuse(onnxc_executor_run(executor), "output 0 ('y') overlaps input 0 ('x')");
  ASSERT_EQ(onnxc_executor_bind_output(executor, 0, &input[kElements], kTensorBytes), ONNXC_OK);
  ASSERT_EQ(onnxc_executor_run(executor), ONNXC_OK);
  EXPECT_EQ(std::vector(input.begin() + kElements, input.end()), sample_output());
}

TEST_F(CApi, TakesOptionsFromOlderAndNewerPrograms) {
  ASSERT_EQ(load(sample_artifact()), ONNXC_OK);
  const auto create_with = [&](size_t size, size_t threads, size_t later_field) {
    const struct {
      onnxc_executor_options known;
      size_t later;
    } options = {{size * sizeof(size_t), threads}, later_field};
    onnxc_executor_release(executor);
    return onnxc_executor_create(module, &options.known, &executor);
  };
  EXPECT_EQ(create_with(1, SIZE_MAX, 0), ONNXC_OK);
  EXPECT_EQ(create_with(3, 1, 0), ONNXC_OK);
  expect_failure(create_with(3, 1, 7), ONNXC_UNSUPPORTED, "update");
  expect_misuse(create_with(0, 1, 0), "struct_size is 0");
  expect_misuse(create_with(2, SIZE_MAX, 0), "too many");
}

TEST_F(CApi, NamesBothSidesOfADeviceMismatch) {
  Artifact artifact = sample_artifact();
  artifact.manifest.device.features = cpu_features();
  EXPECT_EQ(load(artifact), ONNXC_OK);
  artifact.manifest.device.features.emplace_back("teleport");
  expect_failure(load(artifact), ONNXC_UNSUPPORTED, "needs teleport, but this CPU has");
  artifact.manifest.device.architecture = "riscv64";
  expect_failure(load(artifact), ONNXC_UNSUPPORTED,
                 std::string("is for riscv64, but this runtime is for ") + kArchitecture);
  artifact.manifest.device.backend = "abacus";
  expect_failure(load(artifact), ONNXC_UNSUPPORTED, "back end 'abacus'");
}

TEST_F(CApi, TellsFailuresApartByStatus) {
  expect_failure(onnxc_module_load_file("absent.tar", nullptr, &module), ONNXC_IO_ERROR,
                 "absent.tar: No such file");
  expect_failure(load(probe_artifact("absent", 1)), ONNXC_INVALID_ARTIFACT, "no kernel 'absent'");
  Artifact artifact = sample_artifact();
  artifact.manifest.variants[0].arena_bytes[0] = uint64_t{1} << 62;
  ASSERT_EQ(load(artifact), ONNXC_OK);
  expect_failure(create(1), ONNXC_OUT_OF_MEMORY, "cannot allocate");
}

TEST_F(CApi, RunsWithoutAllocating) {
  ASSERT_EQ(load(sample_artifact()), ONNXC_OK);
  create_and_bind(2);
  const int64_t before = allocations_left;
  for (int run = 0; run < 100; ++run) ASSERT_EQ(onnxc_executor_run(executor), ONNXC_OK);
  EXPECT_EQ(allocations_left, before);
}

TEST_F(CApi, SurvivesAFailureOfEachAllocation) {
  const Bytes tar = tar_of(sample_artifact());
  int64_t budget = 0;
  for (onnxc_status status = ONNXC_OUT_OF_MEMORY; status != ONNXC_OK; ++budget) {
    ASSERT_EQ(status, ONNXC_OUT_OF_MEMORY) << onnxc_last_error();
    release();
    allocations_left = budget;
    status = onnxc_module_load_memory(tar.data(), tar.size(), nullptr, &module);
    if (status == ONNXC_OK) status = create(3);
    allocations_left = INT64_MAX;
  }
  EXPECT_GT(budget, 100);
}

TEST_F(CApi, SharesAModuleBetweenThreads) {
  ASSERT_EQ(load(sample_artifact()), ONNXC_OK);
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads) {
    thread = std::jthread([this] {
      onnxc_executor* own = nullptr;
      std::vector<float> result(kElements);
      EXPECT_EQ(onnxc_executor_create(module, nullptr, &own), ONNXC_OK);
      onnxc_executor_bind_input(own, 0, input.data(), kTensorBytes);
      onnxc_executor_bind_output(own, 0, result.data(), kTensorBytes);
      for (int run = 0; run < 200; ++run) EXPECT_EQ(onnxc_executor_run(own), ONNXC_OK);
      EXPECT_EQ(result, sample_output());
      onnxc_executor_release(own);
    });
  }
}

TEST_F(CApi, ListsVariantsAndPicksOneBySizeWithoutAllocatingAgain) {
  ASSERT_EQ(load(shaped_artifact({{1, 10}, {10, 10}})), ONNXC_OK);
  EXPECT_EQ(onnxc_module_variant_count(module), 2);
  const onnxc_tensor_info* info = nullptr;
  ASSERT_EQ(onnxc_module_variant_output_info(module, 1, 0, &info), ONNXC_OK);
  EXPECT_EQ(info->shape[0], 10);
  ASSERT_EQ(onnxc_module_input_info(module, 0, &info), ONNXC_OK);
  EXPECT_EQ(info->bytes, 40);
  expect_misuse(onnxc_module_variant_input_info(module, 2, 0, &info), "no variant 2");

  create_and_bind(2);
  expect_sample_result();
  expect_misuse(onnxc_executor_bind_input(executor, 0, input.data(), 80),
                "takes 40 bytes as float32[1, 10] or 400 bytes as float32[10, 10]");
  ASSERT_EQ(onnxc_executor_bind_input(executor, 0, input.data(), 40), ONNXC_OK);
  expect_misuse(onnxc_executor_run(executor), "output 0 ('y') is float32[1, 10]");

  static int allocations = 0;
  for (const size_t elements : {10, 100, 10}) {
    std::vector<float> expected = sample_output();
    std::fill(expected.data() + elements, expected.data() + kElements, -1);
    output.assign(kElements, -1);
    allocation_observer = [] { ++allocations; };
    onnxc_executor_bind_input(executor, 0, input.data(), elements * sizeof(float));
    onnxc_executor_bind_output(executor, 0, output.data(), elements * sizeof(float));
    const onnxc_status status = onnxc_executor_run(executor);
    allocation_observer = nullptr;
    EXPECT_EQ(status, ONNXC_OK);
    EXPECT_EQ(output, expected);
  }
  EXPECT_EQ(allocations, 0);
}

TEST_F(CApi, FailsARunWithAnIndexOutOfRange) {
  ASSERT_EQ(load(with_checks(sample_artifact())), ONNXC_OK) << onnxc_last_error();
  expect_findings_to_fail_a_run();
  expect_a_run_without_allocations();
}

TEST_F(CApi, NeedsShapesWhereSizesAreEqual) {
  Artifact artifact = shaped_artifact({{4, 25}, {25, 4}, {1, 4}});
  artifact.manifest.variants[0].launches[1].arguments[1] = int64_t{0};
  ASSERT_EQ(load(artifact), ONNXC_OK);
  create_and_bind(1);
  expect_misuse(onnxc_executor_run(executor), "fit several");
  const int64_t shape[] = {25, 4};
  expect_misuse(onnxc_executor_set_input_shape(executor, 0, shape, 1), "(float32[25, 4])");
  expect_misuse(onnxc_executor_set_input_shape(executor, 1, shape, 2), "no input 1");
  expect_misuse(onnxc_executor_set_input_shape(executor, 0, nullptr, 2), "'shape' is null");
  ASSERT_EQ(onnxc_executor_set_input_shape(executor, 0, shape, 2), ONNXC_OK);
  size_t variant = 0;
  EXPECT_EQ(onnxc_executor_prepare_variant(executor, &variant), ONNXC_OK);
  EXPECT_EQ(variant, 1);
  expect_sample_result();
  ASSERT_EQ(onnxc_executor_bind_input(executor, 0, input.data(), 16), ONNXC_OK);
  EXPECT_EQ(onnxc_executor_prepare_variant(executor, &variant), ONNXC_OK);
  EXPECT_EQ(variant, 2);
  // A shape that the bound buffer is too small for must not be run.
  ASSERT_EQ(onnxc_executor_set_input_shape(executor, 0, shape, 2), ONNXC_OK);
  expect_misuse(onnxc_executor_run(executor), "the buffer has 16");

  artifact.manifest.variants[1].inputs[0].name = "other";
  expect_failure(load(artifact), ONNXC_INVALID_ARTIFACT, "differ in their tensors' names");
}

TEST_F(CApi, KeepsSeveralModulesApart) {
  Artifact other = sample_artifact();
  other.manifest.variants[0].launches[1].arguments[1] = int64_t{7};
  ASSERT_EQ(load(other), ONNXC_OK);
  create_and_bind(2);
  onnxc_executor* first = std::exchange(executor, nullptr);
  ASSERT_EQ(load(sample_artifact()), ONNXC_OK);  // This releases the first module.
  create_and_bind(2);
  for (int turn = 0; turn < 10; ++turn) {
    ASSERT_EQ(onnxc_executor_run(first), ONNXC_OK);
    EXPECT_EQ(output[5], sample_output()[5] + 10);
    expect_sample_result();
  }
  onnxc_executor_release(first);
  expect_sample_result();
}

/// The folders of this process's open files, or of its threads.
std::vector<std::string> own_entries(const std::string& kind) {
  std::vector<std::string> entries;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/" + kind))
    entries.push_back(entry.path());
  return entries;
}

/// Does `action` so many times, and expects the process to hold as much afterwards as before.
void expect_flat_memory(int times, const std::function<void()>& action) {
  const auto mapped_pages = [] { return std::stoll(read_system_file("/proc/self/statm")); };
  for (int warm_up = 0; warm_up < 100; ++warm_up) action();
  const size_t files = own_entries("fd").size();
  const int64_t pages = mapped_pages();
  const int64_t allocations = live_allocations;
  for (int time = 0; time < times && !::testing::Test::HasFailure(); ++time) action();
  EXPECT_EQ(live_allocations, allocations);
  EXPECT_LT(mapped_pages() - pages, times / 2) << "a leak takes a page each time";
  EXPECT_EQ(own_entries("fd").size(), files);
}

TEST_F(CApi, HoldsNoMoreMemoryAfter10000Loads) {
  const Folder folder;
  const std::string path = folder.write("model.tar", tar_of(sample_artifact()));
  expect_flat_memory(10'000, [&] {
    ASSERT_EQ(onnxc_module_load_file(path.c_str(), nullptr, &module), ONNXC_OK);
    create_and_bind(2);
    expect_sample_result();
    release();
  });
}

TEST_F(CApi, HoldsNoMoreMemoryAfter100000Runs) {
  ASSERT_EQ(load(sample_artifact()), ONNXC_OK);
  create_and_bind(2);
  expect_flat_memory(100'000, [&] { ASSERT_EQ(onnxc_executor_run(executor), ONNXC_OK); });
  expect_sample_result();
}

TEST_F(CApi, HasOneArenaAndOneSetOfWorkersForAllVariants) {
  constexpr int64_t kVariants = 16;
  constexpr int64_t kStepBytes = 16 << 20;
  ASSERT_EQ(load(with_rising_variants(sample_artifact(), kVariants, kStepBytes)), ONNXC_OK);
  create_and_bind(3);
  const size_t threads = own_entries("task").size();
  const auto mapped_bytes = [] {
    return std::stoll(read_system_file("/proc/self/statm")) * static_cast<int64_t>(page_bytes());
  };
  const int64_t before = mapped_bytes();
  expect_each_variant_to_work(kVariants);
  EXPECT_EQ(own_entries("task").size(), threads);
  // An arena for each variant would come to 120 steps.
  EXPECT_LT(mapped_bytes() - before, 2 * kVariants * kStepBytes);
}

TEST_F(CApi, RunsSmallVariantsBeforeAndAfterOneThatIsTooLarge) {
  ASSERT_EQ(load(with_rising_variants(sample_artifact(), 2, uint64_t{1} << 62)), ONNXC_OK);
  expect_to_outlive_a_variant_that_is_too_large();
}

TEST_F(CApi, UsesNoCpuWhileIdle) {
  std::thread([] {}).join();  // A sanitizer may start a thread of its own with the first.
  const std::vector<std::string> earlier = own_entries("task");
  ASSERT_EQ(load(sample_artifact()), ONNXC_OK);
  create_and_bind(3);
  expect_sample_result();
  std::vector<std::string> workers = own_entries("task");
  std::erase_if(workers, [&](const auto& task) { return std::ranges::count(earlier, task) > 0; });
  ASSERT_EQ(workers.size(), 2);
  const auto switches = [](const std::string& task) {
    const std::string status = read_system_file(task + "/status");
    return status.substr(status.find("voluntary_ctxt_switches"));
  };
  for (const std::string& worker : workers) {
    ASSERT_TRUE(eventually([&] { return is_asleep(worker); }));
    const std::string before = switches(worker);
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    EXPECT_TRUE(is_asleep(worker));
    EXPECT_EQ(switches(worker), before) << "it woke";
  }
}

TEST(RuntimeExample, PrintsTheTopScore) {
  const Folder folder;
  folder.write("model.tar", tar_of(sample_artifact()));
  folder.write("input.raw", view_of(sample_input()));
  const std::string example = to_shell_word(EXAMPLE_PATH);
  EXPECT_EQ(folder.run(example + " model.tar input.raw").output, "top index 97, value 585\n");
  EXPECT_EQ(folder.run(example + " model.tar").output, "top index 0, value -4\n");
  EXPECT_THAT(folder.run(example + " absent.tar").output, HasSubstr("No such file"));
  EXPECT_EQ(folder.run(example + " model.tar model.tar").status, 1);
}

}  // namespace
}  // namespace onnxc::runtime::test
