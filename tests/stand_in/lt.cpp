// A stand-in for cuBLASLt and hipBLASLt. It computes D = epilogue(alpha * A^T B) as their manuals define it,
// in column-major order, and refuses what they would. Like hipBLASLt it cannot start during a capture.
#include <cmath>
#include <cstring>
#include <deque>
#include <map>
#include <numbers>
#include <numeric>
#include <utility>

#include "runtime/base/host_floats.hpp"
#include "runtime/device/capture.hpp"
#include "runtime/vendor/lt_api.hpp"
#include "tests/stand_in/machine.hpp"

namespace kiln::core::lt {
namespace {

using test::stand_in::give;

constexpr Status kInvalid = 3;
constexpr int kSuggested = 3;
// An algorithm is one of these words. The second adds up K in two halves, which it stores in the output's
// type.
constexpr std::string_view kWhole = "whole", kSplit = "split";

// An operation or a preference.
struct Attributes {
  std::int64_t operator[](int attribute) const {
    return values.contains(attribute) ? values.at(attribute) : 0;
  }

  std::map<int, std::int64_t> values;
};

struct Layout : Attributes {
  int type;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t leading;
};

struct Library {
  std::optional<Stream> stream;  // the first that it ran on, outside a capture
};

template <class Object>
Object& object_at(Handle handle) {
  return *static_cast<Object*>(handle);
}

template <class Object>
Status set(Handle object, int attribute, const void* value, std::size_t bytes) {
  std::memcpy(&(object_at<Object>(object).values[attribute] = 0), value, bytes);
  return 0;
}

template <class Object>
Status destroy(Handle object) {
  delete &object_at<Object>(object);
  return 0;
}

const DType& dtype_of(std::int64_t type) {
  const std::map<std::int64_t, const char*> names{
      {kF32, "f32"}, {kF16, "f16"}, {kBf16, "bf16"}, {kE4M3, "f8_e4m3"}, {kE4M3Fnuz, "f8_e4m3fnuz"}};
  return dtype_named(names.at(type));
}

std::vector<double> read(const void* memory, const DType& dtype, std::int64_t first, std::size_t count) {
  return decode_floats({static_cast<const char*>(memory) + (first * dtype.bytes(1)), count * dtype.bytes(1)},
                       dtype);
}

struct Product {
  struct Matrix {
    Layout layout;
    const void* data;
  };

  std::int64_t start_of(const Matrix& matrix, std::int64_t batch, std::int64_t column) const {
    return (batch * matrix.layout[dialect.batch_stride]) + (column * matrix.layout.leading);
  }

  std::vector<double> scaled_column(const Matrix& matrix, int pointer, int mode, std::int64_t batch,
                                    std::int64_t column) const {
    const Layout& layout = matrix.layout;
    std::vector<double> values =
        read(matrix.data, dtype_of(layout.type), start_of(matrix, batch, column), layout.rows);
    const auto* scales = std::bit_cast<const float*>(operation[pointer]);
    for (std::int64_t k = 0; scales != nullptr && k < layout.rows; ++k) {
      switch (operation[mode]) {
        case kScalePerRow: values[k] *= scales[column]; break;
        case kScalePer128: values[k] *= scales[(k / 128 * layout.columns) + column]; break;
        case kScalePer128Square:
          values[k] *= scales[(column / 128 * ((layout.rows + 511) / 512 * 4)) + (k / 128)];
          break;
        default: values[k] *= *scales;
      }
    }
    return values;
  }

  double after_epilogue(double x, std::int64_t row) const {
    const std::int64_t epilogue = operation[dialect.epilogue];
    if ((epilogue & kBias) != 0)
      x += read(std::bit_cast<const void*>(operation[dialect.bias_pointer]),
                dtype_of(operation[dialect.bias_type]), row, 1)[0];
    if ((epilogue & kRelu) != 0) return std::max(x, 0.0);
    const double inner = std::sqrt(2 / std::numbers::pi) * (x + (0.044715 * x * x * x));
    return (epilogue & kGelu) != 0 ? x / (1 + std::exp(-2 * inner)) : x;
  }

  double sum_of_products(const std::vector<double>& x, const std::vector<double>& y) const {
    const std::ptrdiff_t half = std::ssize(x) / 2;
    std::vector parts{std::inner_product(x.begin(), x.begin() + half, y.begin(), 0.0),
                      std::inner_product(x.begin() + half, x.end(), y.begin() + half, 0.0)};
    if (const DType& dtype = dtype_of(d.layout.type); is_split)
      parts = decode_floats(encode_floats(parts, dtype), dtype);
    return parts[0] + parts[1];
  }

  void operator()() const {
    for (std::int64_t batch = 0; batch < d.layout[dialect.batch_count]; ++batch) {
      std::vector<std::vector<double>> a_columns(d.layout.rows);
      for (std::int64_t i = 0; i < d.layout.rows; ++i)
        a_columns[i] = scaled_column(a, dialect.a_scale_pointer, kAScaleMode, batch, i);
      for (std::int64_t j = 0; j < d.layout.columns; ++j) {
        const std::vector<double> b_column = scaled_column(b, dialect.b_scale_pointer, kBScaleMode, batch, j);
        std::vector<double> sums(d.layout.rows);
        for (std::int64_t i = 0; i < d.layout.rows; ++i)
          sums[i] = after_epilogue(alpha * sum_of_products(a_columns[i], b_column), i);
        const DType& dtype = dtype_of(d.layout.type);
        std::ranges::copy(encode_floats(sums, dtype), output + (start_of(d, batch, j) * dtype.bytes(1)));
      }
    }
  }

  const Dialect& dialect;
  Attributes operation;
  float alpha;
  Matrix a;
  Matrix b;
  Matrix d;
  char* output;
  bool is_split;
};

template <const Dialect& Own>
Status multiply(Handle library, Handle operation, const void* alpha, const void* a, Handle a_layout,
                const void* b, Handle b_layout, const void* /*beta*/, const void* /*c*/, Handle /*c_layout*/,
                void* d, Handle d_layout, const void* algorithm, void* workspace, std::size_t /*bytes*/,
                Stream handle) {
  const Product product{Own,
                        object_at<Attributes>(operation),
                        *static_cast<const float*>(alpha),
                        {object_at<Layout>(a_layout), a},
                        {object_at<Layout>(b_layout), b},
                        {object_at<Layout>(d_layout), d},
                        static_cast<char*>(d),
                        static_cast<const char*>(algorithm) == kSplit};
  auto* stream = is_default_stream(handle) ? nullptr : static_cast<test::stand_in::Stream*>(handle);
  if (&Own == &kHipblasLt && (stream == nullptr || !stream->captured)) {
    std::optional<Stream>& first = object_at<Library>(library).stream;
    if (first.value_or(handle) != handle) return kInvalid;
    first = handle;
  }
  if (product.operation[Own.transpose_a] != Own.transposed || workspace == nullptr ||
      (!product.is_split && static_cast<const char*>(algorithm) != kWhole))
    return kInvalid;
  if (stream != nullptr) return test::stand_in::submit(*stream, product);
  product();
  return 0;
}

template <const Dialect& Own>
Api implement() {
  Api api{Own};
  api.create = [](Handle* made) {
    if (&Own == &kHipblasLt && test::stand_in::is_any_capture_under_way()) std::abort();
    static auto* const libraries = new std::deque<Library>;
    return give(made, &libraries->emplace_back());
  };
  api.create_operation = [](Handle* made, int compute, int scale) {
    return compute == Own.compute_f32 && scale == kF32 ? give(made, new Attributes) : kInvalid;
  };
  api.create_layout = [](Handle* made, int type, std::uint64_t rows, std::uint64_t columns,
                         std::int64_t leading) {
    const Layout layout{
        {}, type, static_cast<std::int64_t>(rows), static_cast<std::int64_t>(columns), leading};
    return leading >= layout.rows ? give(made, new Layout(layout)) : kInvalid;
  };
  api.create_preference = [](Handle* made) { return give(made, new Attributes); };
  api.set_in_operation = api.set_in_preference = set<Attributes>;
  api.destroy_operation = api.destroy_preference = destroy<Attributes>;
  api.set_in_layout = set<Layout>;
  api.destroy_layout = destroy<Layout>;
  api.suggest = [](Handle, Handle, Handle, Handle, Handle, Handle, Handle preference, int, void* suggestions,
                   int* count) {
    // By default cuBLASLt allows every way to add up a split sum.
    const auto& wishes = object_at<Attributes>(preference).values;
    const auto allowed = wishes.find(Own.reductions.value_or(-1));
    const bool splits = Own.reductions && (allowed == wishes.end() ||
                                           std::cmp_not_equal(allowed->second, kReduceInComputeType));
    for (int i = 0; i < kSuggested; ++i)
      (splits ? kSplit : kWhole)
          .copy(static_cast<char*>(suggestions) + (i * Own.suggestion_bytes), Own.suggestion_bytes);
    return give(count, kSuggested);
  };
  api.multiply = multiply<Own>;
  return api;
}

}  // namespace

// Each symbol resolves, when it is looked up, to its member of the table.
// NOLINTBEGIN(bugprone-macro-parentheses,readability-identifier-naming): declares the libraries' names
#define KILN_EXPORT_AS(symbol, dialect, member, signature)                                             \
  extern "C" std::add_pointer_t<signature> stand_in_##symbol() { return implement<dialect>().member; } \
  extern "C" std::type_identity_t<signature> symbol __attribute__((ifunc("stand_in_" #symbol)));
#define KILN_EXPORT(member, symbol, signature)                   \
  KILN_EXPORT_AS(cublasLt##symbol, kCublasLt, member, signature) \
  KILN_EXPORT_AS(hipblasLt##symbol, kHipblasLt, member, signature)
KILN_LT_FUNCTIONS(KILN_EXPORT)
// NOLINTEND(bugprone-macro-parentheses,readability-identifier-naming)

}  // namespace kiln::core::lt
