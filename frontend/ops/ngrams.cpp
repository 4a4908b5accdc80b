// TfIdfVectorizer counts the n-grams of each row of tokens that are in its pool. A hash table
// finds each n-gram in the pool, and a Scatter adds it to its column. The table's buckets are
// sorted and bisected, so even a pool whose hashes collide is searched quickly.

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

#include "frontend/ops/elementwise.h"
#include "frontend/ops/indices.h"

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

/// A GramTable lists n-grams by their buckets, and in ascending order within each.
class GramTable {
 public:
  GramTable(OpBuilder& b, const GramColumns& grams)
      : b_(b), count_(std::ssize(grams)), bits_(std::bit_width(grams.size()) + 1) {
    std::multimap<uint32_t, const GramColumns::value_type*> by_bucket;
    for (const auto& entry : grams) {
      uint32_t hash = 0;
      for (const int64_t token : entry.first)
        hash = (hash + static_cast<uint32_t>(token)) * kHashFactor;
      by_bucket.emplace(hash >> (32 - bits_), &entry);
    }
    Integers entries;
    std::vector<int32_t> starts((size_t{1} << bits_) + 1);
    for (const auto& [bucket, entry] : by_bucket) {
      entries.insert(entries.end(), entry->first.begin(), entry->first.end());
      entries.push_back(entry->second);
      largest_bucket_ = std::max(largest_bucket_, ++starts[bucket + 1]);
    }
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    entries_ = b.constant(
        Tensor::from({ElementType::Int64, {count_, std::ssize(entries) / count_}}, entries));
    starts_ = b.constant(Tensor::from({ElementType::Int32, {starts.size()}}, starts));
  }

  /// Returns the column of the n-gram of these Int64 tokens, or -1 if there is none.
  Expr column_of(const Elements& tokens) const {
    using enum ElementType;
    const int64_t n = std::ssize(tokens);
    Expr hash = literal(UInt32, 0);
    for (const Expr& token : tokens) hash = (hash + cast(token, UInt32)) * kHashFactor;
    const Expr bucket = index_below(cast(hash >> (32 - bits_), Int32), int64_t{1} << bits_);
    const auto entry = [&](const Expr& gram, int64_t i) {
      return b_.read(entries_, {index_below(gram, count_), i});
    };
    const auto is_reached = [&](const Expr& gram) {
      Expr result = boolean(true);
      for (int64_t i = n - 1; i >= 0; --i)
        result = (entry(gram, i) < tokens[i]) | (equal(entry(gram, i), tokens[i]) & result);
      return result;
    };
    const Expr found = last_where(b_.read(starts_, {bucket}), b_.read(starts_, {bucket + 1}) - 1,
                                  largest_bucket_, is_reached);
    Expr matches = boolean(true);
    for (int64_t i = 0; i < n; ++i) matches = matches & equal(entry(found, i), tokens[i]);
    return select(matches, entry(found, n), -1);
  }

 private:
  static constexpr uint32_t kHashFactor = 0x9E3779B1;  ///< About 2^32 over the golden ratio.

  OpBuilder& b_;
  int64_t count_;
  int bits_;
  int32_t largest_bucket_ = 0;
  ValueId entries_{};  ///< Each row has an n-gram's tokens, and then its column.
  ValueId starts_{};   ///< This holds each bucket's first row, and the end of the last.
};

/// Returns the column of the n-gram that starts at each token and skips each number of tokens, as
/// [rows, skips, tokens]. The column is -1 where the pool has no such n-gram.
ValueId columns_of_grams(OpBuilder& b, ValueId rows, const GramColumns& grams,
                         const Extent& skips) {
  const int64_t n = std::ssize(grams.begin()->first);
  if (n > kLongestGram) throw Unsupported("an n-gram has more than {} tokens", kLongestGram);
  const GramTable table(b, grams);
  const Shape shape = b.shape(rows);
  return b.map({shape[0], skips, shape[1]}, [&](const Coordinates& at) {
    const auto position = [&](int64_t i) { return at[2] + (at[1] + 1) * i; };
    Elements tokens;
    for (int64_t i = 0; i < n; ++i) tokens.push_back(b.read(rows, {at[0], position(i)}));
    return select(position(n - 1) < shape[1], table.column_of(tokens), -1);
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
