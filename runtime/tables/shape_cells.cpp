#include "runtime/tables/shape_cells.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

std::string flag_in(std::string_view cell) {
  std::string word = lower_case(cell);
  if (word == "1" || word == "yes") return "true";
  return word == "0" || word == "no" ? "false" : word;
}

// One to three digits, and then groups of three behind one kind of mark.
std::optional<std::int64_t> grouped_number_in(std::string_view cell) {
  const std::size_t first = cell.find_first_not_of("0123456789");
  if (first == 0 || first > 3 || cell.front() == '0' ||
      std::string_view(", '_").find(cell[first]) == std::string_view::npos ||
      (cell.size() - first) % 4 != 0) {
    return std::nullopt;
  }
  std::string digits(cell.substr(0, first));
  for (std::size_t at = first; at < cell.size(); at += 4) {
    if (cell[at] != cell[first]) return std::nullopt;
    digits += cell.substr(at + 1, 3);
  }
  return parse_number<std::int64_t>(digits);
}

// As NumPy writes them: 4.096e+03. A spreadsheet shows 128256 as 1.28E+05, so every digit must be there.
std::optional<std::int64_t> scientific_number_in(std::string_view cell) {
  const double number = parse_number<double>(cell).value_or(0.5);
  if (cell.find_first_of("eE") == std::string_view::npos || std::abs(number) > 0x1p53 ||
      number != std::trunc(number))
    return std::nullopt;
  const auto digits = std::ranges::count_if(cell.substr(0, cell.find_first_of("eE")),
                                            [](char c) { return c >= '0' && c <= '9'; });
  if (std::abs(number) >= std::pow(10.0, static_cast<double>(digits))) return std::nullopt;
  return static_cast<std::int64_t>(number);
}

}  // namespace

std::string type_in(std::string_view cell) {
  constexpr auto kAliases =
      std::to_array<std::pair<std::string_view, std::string_view>>({{"bfloat16", "bf16"},
                                                                    {"float16", "f16"},
                                                                    {"fp16", "f16"},
                                                                    {"half", "f16"},
                                                                    {"float32", "f32"},
                                                                    {"fp32", "f32"},
                                                                    {"float", "f32"},
                                                                    {"float64", "f64"},
                                                                    {"fp64", "f64"},
                                                                    {"double", "f64"},
                                                                    {"int8", "i8"},
                                                                    {"int16", "i16"},
                                                                    {"int32", "i32"},
                                                                    {"int64", "i64"},
                                                                    {"uint8", "u8"},
                                                                    {"float8_e4m3fn", "f8_e4m3"},
                                                                    {"float8_e5m2", "f8_e5m2"},
                                                                    {"float8_e4m3fnuz", "f8_e4m3fnuz"},
                                                                    {"float8_e5m2fnuz", "f8_e5m2fnuz"}});
  std::string name = lower_case(cell);
  if (name.starts_with("torch.")) name.erase(0, 6);
  const auto* alias = std::ranges::find(kAliases, name, [](const auto& pair) { return pair.first; });
  return alias != kAliases.end() ? std::string(alias->second) : name;
}

std::optional<std::int64_t> whole_number_in(std::string_view cell) {
  if (const auto plain = parse_number<std::int64_t>(cell)) return plain;
  if (const auto scientific = scientific_number_in(cell)) return scientific;
  // Three digits after a point may be a group, as in 1.000, so those are refused. Other zeros are a fraction.
  const std::size_t mark = cell.find_last_of(".,");
  if (mark != std::string_view::npos && cell.size() - mark != 4 &&
      cell.find_first_not_of('0', mark + 1) == std::string_view::npos) {
    cell = cell.substr(0, mark);
    if (const auto plain = parse_number<std::int64_t>(cell)) return plain;
  }
  return cell.empty() ? std::nullopt : grouped_number_in(cell);
}

std::string symbol_for_column(const Module& module, std::string_view column) {
  const std::vector<std::string> symbols = module.symbols();
  if (std::ranges::count(symbols, column) > 0) return std::string(column);
  const std::string lowered = lower_case(column);
  for (const auto& [heading, symbol] : module.columns) {
    if (lower_case(heading) == lowered) return symbol;
  }
  for (const std::string& symbol : symbols) {
    if (lower_case(symbol) == lowered) return symbol;
  }
  return lowered == "dtype" && !module.types.empty() ? module.types.front().name : "";
}

std::string value_in_cell(const Module& module, const std::string& symbol, std::string_view cell) {
  const Argument* argument = find_named(module.args, symbol);
  std::string value(cell);
  if (find_named(module.types, symbol) != nullptr) {
    value = type_in(cell);
  } else if (argument != nullptr && (argument->is_tensor() || argument->type_name == "bool")) {
    value = flag_in(cell);
  } else if (argument == nullptr || !argument->dtype->is_float()) {
    if (const auto number = whole_number_in(cell)) {
      value = std::to_string(*number);
    } else if (value.find_first_of("eE") != std::string::npos && parse_number<double>(cell) >= 1.0) {
      fail(KILN_INVALID_ARGUMENT, "'{}' may have been rounded; write out all its digits", cell);
    }
  }
  Frame scratch;
  module.assign(symbol, value, scratch);
  return value;
}

}  // namespace kiln::core
