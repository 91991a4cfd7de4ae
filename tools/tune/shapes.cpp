#include "tools/tune/shapes.hpp"

#include "runtime/base/csv.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/dispatch/shape_cells.hpp"
#include "runtime/dispatch/trace.hpp"
#include "tools/measure/packed_call.hpp"

namespace kiln::core {
namespace {

constexpr std::size_t kMostCallsAShape = 8;
constexpr std::size_t kMostBadRowsShown = 10;

bool is_scalar(const Module& module, const std::string& name) {
  const Argument* argument = find_named(module.args, name);
  return argument != nullptr && !argument->is_tensor();
}

// The dimensions that every call has.
std::vector<std::string> required_dimensions(const Module& module) {
  std::vector<std::string> names;
  for (const Dimension& dimension : module.dimensions) {
    if (!module.fallback_for(dimension.slot)) names.push_back(dimension.name);
  }
  return names;
}

// The rows of a shape list, as assignments.
class ShapeRows {
 public:
  ShapeRows(const Module& module, const Assignments& settings, std::string bytes, const std::string& origin)
      : module_(module),
        required_(required_dimensions(module)),
        csv_(std::move(bytes), origin, [&](const Cells& cells) {
          return std::ranges::count_if(
              cells, [&](const std::string& cell) { return !symbol_for_column(module, cell).empty(); });
        }) {
    for (const std::string& heading : csv_.header()) {
      const std::string symbol = symbol_for_column(module, heading);
      if (!symbol.empty() && std::ranges::count(symbols_, symbol) > 0)
        fail(KILN_INVALID_ARGUMENT, "{}: two columns stand for {}; remove one", origin, symbol);
      if (symbol.empty() && lower_case(heading) == "module" &&
          std::ranges::count(csv_.header(), "variant", lower_case) > 0) {
        module_column_ = symbols_.size();
      } else if (symbol.empty() && !heading.empty()) {
        ignored.push_back(heading);
      }
      symbols_.push_back(assigned(settings, symbol) == nullptr ? symbol : "");
    }
    for (const std::string& name : required_) {
      if (std::ranges::count(symbols_, name) > 0 || assigned(settings, name) != nullptr) continue;
      fail(KILN_INVALID_ARGUMENT, "{} has no column {}; {} needs a header that names {}, or --set {}=VALUE",
           origin, name, module.name, join(required_), name);
    }
  }

  // False at the end. A tuned table will do for a list, so the rows of other modules are passed over.
  bool next() {
    while (csv_.next(cells_)) {
      if (!module_column_ || cells_[*module_column_].empty() || cells_[*module_column_] == module_.name)
        return true;
    }
    return false;
  }

  std::string place() const { return csv_.place(); }

  Assignments read() const {
    if (csv_.overflowed()) fail(KILN_INVALID_ARGUMENT, "{}: the row has more cells than the header", place());
    Assignments row;
    for (std::size_t i = 0; i < cells_.size(); ++i) try {
        if (cells_[i].empty() && std::ranges::count(required_, symbols_[i]) > 0)
          fail(KILN_INVALID_ARGUMENT, "it is empty");
        if (!cells_[i].empty() && !symbols_[i].empty())
          row.emplace_back(symbols_[i], value_in_cell(module_, symbols_[i], cells_[i]));
      } catch (const Error& error) {
        fail_in(csv_.place(i), error);
      }
    return row;
  }

  std::vector<std::string> ignored;

 private:
  const Module& module_;
  std::vector<std::string> required_;
  CsvReader csv_;
  std::vector<std::string> symbols_;  // one a column; empty for those that are not read
  std::optional<std::size_t> module_column_;
  Cells cells_;
};

}  // namespace

std::vector<Assignments> Shape::calls() const {
  std::vector<Assignments> all;
  all.reserve(scalars.size());
  for (const Assignments& rest : scalars) all.push_back(overridden(facts, rest));
  return all;
}

std::string served_calls(const Module& module, Assignments facts, const Frame& call) {
  std::erase_if(facts, [&](const auto& fact) {
    const Dimension* dimension = find_named(module.dimensions, fact.first);
    return dimension != nullptr && std::ranges::count(module.row_slots, dimension->slot) == 0;
  });
  // Such a dimension may still decide what is compiled in.
  std::string text = describe(facts);
  for (const Slot slot : module.key_slots) text += fmt::format(" {}", call[slot]);
  return text;
}

ShapeList::ShapeList(const Module& module, Assignments settings)
    : module_(module), facts_(module, CallShape::Detail::kWithoutLayout), settings_(std::move(settings)) {
  const Problem must_be_legal(module, settings_);
  if (!module.cases.empty()) usual_ = module.cases.front();
  std::erase_if(usual_, [&](const auto& pair) {
    return !is_scalar(module, pair.first) && find_named(module.types, pair.first) == nullptr;
  });
}

void ShapeList::add(const Assignments& stated, const Assignments& otherwise) {
  for (const auto& [name, text] : overridden(stated, settings_)) stated_.insert(name);
  const Assignments call = overridden(overridden(otherwise, stated), settings_);
  const PackedCall packed(module_, call);
  Assignments facts = facts_.describe(packed.frame);
  Assignments rest = call;
  std::erase_if(rest, [&](const auto& pair) {
    return !is_scalar(module_, pair.first) || assigned(facts, pair.first) != nullptr;
  });
  const auto [place, is_new] =
      places_.try_emplace(served_calls(module_, facts, packed.frame), shapes_.size());
  if (is_new) shapes_.emplace_back();
  Shape& shape = shapes_[place->second];
  if (is_new || shape.facts != facts) {
    if (!is_new && packed.bytes <= shape.bytes) return;
    shape = {std::move(facts), {}, packed.bytes, packed.flops};
  }
  std::vector<Assignments>& known = shape.scalars;
  if (known.size() < kMostCallsAShape && std::ranges::count(known, rest) == 0)
    known.push_back(std::move(rest));
}

void ShapeList::add_cases() {
  for (const Assignments& call : cases_of(module_, settings_)) try {
      add(call, {});
    } catch (const Error& error) {
      fail(error.status(), "{}{}", error.what(),
           module_.cases.empty() ? ", or name --shapes or --trace: the module has no cases"
                                 : " (in the case " + describe(call) + ')');
    }
}

void ShapeList::add_trace(const std::string& path) {
  read_trace(path, [&](const TracedCall& traced) {
    if (traced.module == module_.name) add(traced.call, usual_);
  });
}

void ShapeList::add_csv(std::string bytes, const std::string& origin) {
  ShapeRows rows(module_, settings_, std::move(bytes), origin);
  ignored_columns_.insert(rows.ignored.begin(), rows.ignored.end());
  std::vector<std::string> problems;
  while (problems.size() < kMostBadRowsShown && rows.next()) {
    std::string place;  // a cell's error has its own
    try {
      const Assignments row = rows.read();
      place = rows.place() + ": ";
      add(row, usual_);
    } catch (const Error& error) {
      problems.push_back(place + error.what());
    }
  }
  if (!problems.empty()) throw Error(KILN_INVALID_ARGUMENT, join(problems, "\n"));
}

}  // namespace kiln::core
