#include "driver/data/data_set.h"

#include <gmock/gmock.h>

#include <random>
#include <sstream>

#include "support/progress_bar.h"
#include "support/shell_words.h"
#include "tests/frontend/text_model.h"
#include "tests/support/shell.h"

namespace onnxc::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// These helpers write numpy's files without numpy. An array holds `first`, `first + 1` and so on.
constexpr const char* kWriters = R"(
import math, os, struct, zipfile
def npy(shape, first=0, kind='<f4', fortran=False):
    header = repr({'descr': kind, 'fortran_order': fortran, 'shape': tuple(shape)}).encode() + b'\n'
    code = kind[0] + str(math.prod(shape)) + {'f4': 'f', 'f8': 'd', 'i8': 'q'}[kind[1:]]
    data = struct.pack(code, *(first + i for i in range(math.prod(shape))))
    return b'\x93NUMPY\1\0' + struct.pack('<H', len(header)) + header + data
def save(path, content):
    os.makedirs(os.path.dirname(path) or '.', exist_ok=True)
    open(path, 'wb').write(content)
def savez(path, method=zipfile.ZIP_STORED, **arrays):
    save(path, b'')
    with zipfile.ZipFile(path, 'w', method) as archive:
        for name, content in arrays.items():
            archive.writestr(name + '.npy', content)
)";

class DataSets : public testing::Test {
 protected:
  void write(const std::string& python) {
    const Outcome outcome = workspace.shell(to_shell_line({"python3", "-c", kWriters + python}));
    ASSERT_EQ(outcome.status, 0) << outcome.errors;
  }

  Samples open(const std::string& data, const std::string& inputs = "float[1, 2] x") {
    return read_data_set(workspace / data,
                         import_text(17, "(" + inputs + ") => (float y) { y = Identity(x) }"), {},
                         console);
  }

  template <typename Error = UserError>
  void expect_refusal(const std::string& data, const std::string& inputs,
                      const std::string& words) {
    EXPECT_THAT([&] { open(data, inputs); }, ThrowsMessage<Error>(HasSubstr(words))) << data;
  }

  Workspace workspace;
  std::ostringstream notes;
  Console console{notes};
};

TEST_F(DataSets, AFolderHasASampleInEachFile) {
  write(R"(
save('d/b.npy', npy([2], 10, '>f8'))
save('d/a.NPY', npy([1, 2]))
savez('d/c.npz', label=npy([1]), x=npy([1, 2], 20))
for other in ['.hidden.npy', 'README.txt', 'labels.npy', 'outputs/a.npy']:
    save('d/' + other, b'no array')
save('classes/cat/1.npy', npy([2]))
save('classes/dog/1.npy', npy([2]))
os.mkdir('loop')
os.symlink('.', 'loop/a')
os.symlink('.', 'loop/b'))");
  const Samples samples = open("d");
  EXPECT_THAT(samples.names, ElementsAre(EndsWith("a.NPY"), EndsWith("b.npy"), EndsWith("c.npz")));
  for (int i = 0; i < 3; ++i)
    EXPECT_EQ(samples.read(i).at(0),
              Tensor::from<float>({ElementType::Float32, {1, 2}}, {10.f * i, 10.f * i + 1}));
  EXPECT_THAT(notes.str(), AllOf(HasSubstr("README.txt and 2 more"), HasSubstr("from float64")));
  EXPECT_EQ(count_of(notes.str(), "\n"), 2);
  EXPECT_EQ(open("classes").size(), 2);
  expect_refusal("loop", "float[1, 2] x", "has no samples");
}

TEST_F(DataSets, AFileStacksItsSamplesAndGivesThemInAnyOrder) {
  write(R"(
save('whole.npy', npy([5, 1, 9000]))
savez('stored.npz', x=npy([5, 9000]), y=npy([3]))
savez('packed.npz', zipfile.ZIP_DEFLATED, images=npy([5, 9000], 0, '>f4'), labels=npy([5]))
savez('each.npz', **{f'arr_{i}': npy([9000], 9000 * i) for i in range(5)})
save('turned.npy', npy([3, 2], fortran=True)))");
  for (const char* file : {"whole.npy", "stored.npz", "packed.npz", "each.npz"}) {
    const Samples samples = open(file, "float[batch, 9000] x");
    ASSERT_EQ(samples.size(), 5) << file;
    for (const int i : {3, 4, 0, 2, 2, 1}) {
      const Tensor x = samples.read(i).at(0);
      EXPECT_THAT(x.shape(), ElementsAre(1, 9000));
      EXPECT_EQ(x.float_at(8999), 9000 * i + 8999) << file;
    }
  }
  EXPECT_THAT(numbers_of(open("turned.npy").read(1).at(0)), ElementsAre(1, 4));
}

TEST_F(DataSets, AnArrayThatIsNoStackServesAllSamples) {
  write("savez('d.npz', rate=npy([], 8000, '<i8'), state=npy([2, 3]), x=npy([4, 2]))");
  const Samples samples = open("d.npz", "float[1, 2] x, float[2, 3] state, int64 rate");
  ASSERT_EQ(samples.size(), 4);
  EXPECT_THAT(numbers_of(samples.read(3).at(0)), ElementsAre(6, 7));
  EXPECT_THAT(samples.read(3).at(1).shape(), ElementsAre(2, 3));
  EXPECT_THAT(numbers_of(samples.read(3).at(2)), ElementsAre(8000));
}

TEST_F(DataSets, SingleSamplesFillAFixedBatch) {
  write("save('d.npy', npy([3, 2]))");
  const Samples samples = open("d.npy", "float[2, 2] x");
  ASSERT_EQ(samples.size(), 2);
  EXPECT_THAT(numbers_of(samples.read(1).at(0)), ElementsAre(4, 5, 0, 1));
}

TEST_F(DataSets, ARandomModelGetsTheSameSeedEachTime) {
  write("save('d.npy', npy([3, 2]))");
  const Graph graph = import_text(17, "(float[1, 2] x) => (float y) { y = RandomNormalLike(x) }");
  const Samples samples = read_data_set(workspace / "d.npy", graph, {}, console);
  EXPECT_EQ(samples.read(0).at(1), samples.read(0).at(1));
}

TEST_F(DataSets, ShapesMayDifferWhereTheModelAllows) {
  write(R"(
savez('d/1.npz', x=npy([1, 2]), mask=npy([1, 2]))
savez('d/2.npz', x=npy([1, 5]), mask=npy([5]))
savez('e/1.npz', x=npy([1, 2]), mask=npy([1, 3])))");
  const std::string open_inputs = "float[1, n] x, float[1, n] mask";
  EXPECT_THAT(open("d", open_inputs).read(1).at(1).shape(), ElementsAre(1, 5));
  expect_refusal<SampleShapeError>("d", "float[1, 2] x, float[1, 2] mask",
                                   "2.npz:x is float32[1, 5]");
  const Graph sum =
      import_text(17, "(" + open_inputs + ") => (float y) { y = Concat<axis=0>(x, mask) }");
  EXPECT_THAT([&] { read_data_set(workspace / "e", sum, {}, console); },
              ThrowsMessage<SampleShapeError>(HasSubstr("e/1.npz")));
}

TEST_F(DataSets, ACompressedStackIsUnpackedOnlyOnceIfItIsReadOutOfOrder) {
  write("savez('packed.npz', zipfile.ZIP_DEFLATED, x=npy([6, 100000]))");
  const Samples samples = open("packed.npz", "float[batch, 100000] x");
  EXPECT_EQ(samples.read(4).at(0).float_at(7), 400007);
  std::filesystem::resize_file(workspace / "packed.npz", 0);
  for (const int i : {3, 5, 0, 2}) EXPECT_EQ(samples.read(i).at(0).float_at(7), 100000 * i + 7);
}

TEST_F(DataSets, AnAttentionMaskMayHoldMinusInfinity) {
  write("save('mask.npy', npy([1, 2])[:-4] + struct.pack('<f', -math.inf))");
  EXPECT_THAT(numbers_of(open("mask.npy").read(0).at(0)), ElementsAre(0, -INFINITY));
}

TEST_F(DataSets, ABadSampleIsNamedAtOnce) {
  write(R"(
for folder, bad in dict(nan=npy([2], math.nan), big=npy([2], 1e300, '<f8'), cut=npy([2])[:-1],
                        text=b'hello', ids=npy([2], 0, '<i8')).items():
    save(folder + '/a.npy', npy([2]))
    save(folder + '/z.npy', bad)
save('stack.npy', npy([3, 2])[:-4] + struct.pack('<f', -math.inf))
savez('uneven.npz', x=npy([3, 2]), w=npy([4, 2]))
save('none.npy', npy([0, 2]))
save('notes/README.txt', b''))");
  const std::string x = "float[1, 2] x";
  expect_refusal("nan", x, "z.npy has a NaN");
  expect_refusal("big", x, "z.npy has an infinity");
  expect_refusal("cut", x, "z.npy: it has 7 bytes");
  expect_refusal("text", x, "z.npy: it is not a .npy file");
  expect_refusal("ids", x, "z.npy as the input \"x\": it is int64");
  expect_refusal("stack.npy", x, "stack.npy[2] has an infinity");
  expect_refusal("uneven.npz", x + ", float[1, 2] w", "x has 3 samples, but");
  expect_refusal("uneven.npz", x + ", float[1, 2] mask", "no array \"mask\"");
  expect_refusal("none.npy", x, "is empty");
  expect_refusal("notes", x, "has no samples");
  expect_refusal("missing", x, "No such file");
}

TEST_F(DataSets, ADamagedArchiveIsRefusedOrGivesItsOwnSamples) {
  write("savez('0.npz', x=npy([40, 2]))\nsavez('1.npz', zipfile.ZIP_DEFLATED, x=npy([40, 2]))");
  const Graph graph = import_text(17, "(float[1, 2] x) => (float y) { y = Identity(x) }");
  std::mt19937 random(1);
  for (int trial = 0; trial < 600; ++trial) {
    std::string archive = workspace.read(std::to_string(trial % 2) + ".npz");
    archive[random() % archive.size()] ^= static_cast<char>(1 << random() % 8);
    workspace.write("bad.npz", archive);
    try {
      const Samples samples = read_data_set(workspace / "bad.npz", graph, {}, console);
      ASSERT_EQ(samples.size(), 40);
      for (int i = 0; i < 40; ++i)
        ASSERT_THAT(numbers_of(samples.read(i).at(0)), ElementsAre(2 * i, 2 * i + 1));
    } catch (const UserError& error) {
      EXPECT_THAT(error.what(), HasSubstr("bad.npz"));
    }
  }
}

TEST(ProgressBars, ShowOnlyOnATerminalAndEraseThemselves) {
  for (const int columns : {0, 80}) {
    std::ostringstream screen;
    Console console(screen, columns);
    {
      const ProgressBar bar(console, "reading", 4);
    }
    EXPECT_EQ(screen.str(), columns == 0 ? "" : "[                    ] 0/4 reading\r\033[K");
  }
  EXPECT_EQ(draw_bar(0.5, 4), "[##  ]");
}

}  // namespace
}  // namespace onnxc::test
