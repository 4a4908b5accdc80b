// TfIdfVectorizer counts the n-grams of each row of tokens that are in its pool. A binary search
// finds each n-gram in the sorted pool, and a Scatter adds it to its column.

#include <algorithm>
#include <bit>
#include <map>

#include "frontend/ops/elementwise.h"

namespace onnxc {
namespace {

/// The search compares n-grams token by token, in one formula.
constexpr int64_t kLongestGram = 64;

/// A GramColumns maps each n-gram of one length to its column of the result.
using GramColumns = std::map<Integers, int64_t>;

/// Returns the pool's 1-grams, then its 2-grams, and so on.
std::vector<GramColumns> read_gram_pool(OpContext& op, const Integers& columns) {
  const auto tokens = op.attribute<Integers>("pool_int64s");
  Integers starts = op.attribute<Integers>("ngram_counts");
  starts.push_back(std::ssize(tokens));
  require(starts[0] >= 0 && std::ranges::is_sorted(starts),
          "ngram_counts must ascend within the pool's {} tokens", tokens.size());
  std::vector<GramColumns> pool(starts.size() - 1);
  size_t grams = 0;
  for (int64_t n = 1; n < std::ssize(starts); ++n) {
    for (int64_t start = starts[n - 1]; start < starts[n]; start += n) {
      require(start + n <= starts[n] && grams < columns.size(),
              "the pool must hold whole n-grams, and ngram_indexes an entry for each");
      pool[n - 1][{tokens.begin() + start, tokens.begin() + start + n}] = columns[grams++];
    }
  }
  return pool;
}

/// Returns the column of the n-gram that starts at each token and skips each number of tokens, as
/// [rows, skips, tokens]. The column is -1 where the pool has no such n-gram.
ValueId columns_of_grams(OpBuilder& b, ValueId rows, const GramColumns& grams,
                         const Extent& skips) {
  const int64_t n = std::ssize(grams.begin()->first);
  if (n > kLongestGram) throw Unsupported("an n-gram has more than {} tokens", kLongestGram);
  Integers entries;
  for (const auto& [gram, column] : grams) {
    entries.insert(entries.end(), gram.begin(), gram.end());
    entries.push_back(column);
  }
  const ValueId table =
      b.constant(Tensor::from({ElementType::Int64, {grams.size(), n + 1}}, entries));
  const Shape shape = b.shape(rows);
  return b.map({shape[0], skips, shape[1]}, [&](const Coordinates& at) {
    const auto position = [&](int64_t i) { return at[2] + (at[1] + 1) * i; };
    const auto token = [&](int64_t i) { return b.read(rows, {at[0], position(i)}); };
    const auto entry = [&](const Expr& gram, int64_t i) {
      return b.read(table, {cast(gram, ElementType::Index), i});
    };
    Expr found = literal(ElementType::Int32, 0);
    for (size_t step = std::bit_floor(grams.size()); step > 0; step /= 2) {
      const Expr next = min(found + step, grams.size() - 1);
      Expr is_reached = boolean(true);
      for (int64_t i = n - 1; i >= 0; --i)
        is_reached = (entry(next, i) < token(i)) | (equal(entry(next, i), token(i)) & is_reached);
      found = select(is_reached, next, found);
    }
    Expr matches = position(n - 1) < shape[1];
    for (int64_t i = 0; i < n; ++i) matches = matches & equal(entry(found, i), token(i));
    return select(matches, entry(found, n), -1);
  });
}

ValueId weighted_counts(OpContext& op, ValueId counts) {
  OpBuilder& b = op.b;
  const std::string_view mode = op.choice("mode", {"TF", "IDF", "TFIDF"});
  const auto weights = op.optional_attribute<std::vector<float>>("weights");
  if (mode == "IDF") counts = unary(b, counts, [](const Expr& count) { return min(count, 1); });
  if (mode == "TF" || !weights) return counts;
  const Extent columns = b.shape(counts)[1];
  require(columns.fixed() <= std::ssize(*weights), "weights must have {} entries", columns);
  const ValueId table =
      b.constant(Tensor::from({ElementType::Float32, {weights->size()}}, *weights));
  return b.map(b.shape(counts),
               [&](const Coordinates& at) { return b.read(counts, at) * b.read(table, {at[1]}); });
}

Results tf_idf_vectorizer(OpContext& op) {
  OpBuilder& b = op.b;
  const ValueId input = converted(b, op.input(0, Types::Integer), ElementType::Int64);
  Shape shape = b.shape(input);
  require(shape.size() == 1 || shape.size() == 2, "the input must be a list or a matrix");
  const Extent batch = shape.size() == 2 ? shape[0] : 1;
  const Extent length = shape.back();
  const ValueId rows = b.reshape(input, {batch, length});

  const auto columns = op.attribute<Integers>("ngram_indexes");
  require(!columns.empty() && std::ranges::min(columns) >= 0,
          "ngram_indexes must hold columns, from 0 on");
  const std::vector<GramColumns> pool = read_gram_pool(op, columns);
  const auto shortest = op.attribute<int64_t>("min_gram_length");
  const auto longest = op.attribute<int64_t>("max_gram_length");
  const auto most_skipped = op.attribute<int64_t>("max_skip_count");
  require(0 < shortest && shortest <= longest && most_skipped >= 0,
          "min_gram_length must be 1 to max_gram_length, and max_skip_count not negative");

  shape.back() = Extent(std::ranges::max(columns)) + 1;
  ValueId counts = filled(b, {batch, shape.back()}, literal(ElementType::Float32, 0));
  for (int64_t n = shortest; n <= std::min(longest, std::ssize(pool)); ++n) {
    if (pool[n - 1].empty()) continue;
    const Extent skips = n == 1 ? 1 : min(Extent(most_skipped), length / (n - 1)) + 1;
    const Shape found = {batch, skips * length};
    const ValueId places = b.reshape(columns_of_grams(b, rows, pool[n - 1], skips), found);
    counts = b.scatter(counts, places, filled(b, found, literal(ElementType::Float32, 1)), 1,
                       {Combiner::Sum});
  }
  return b.reshape(weighted_counts(op, counts), shape);
}

}  // namespace

OperatorFamily ngram_operators() {
  return {"Counting n-grams",
          {
              {"TfIdfVectorizer", 9, tf_idf_vectorizer, "Integers only, and n of at most 64"},
          }};
}

}  // namespace onnxc
