#include "runtime/base/text.hpp"

#include <rapidjson/encodedstream.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/ostreamwrapper.h>

#include <algorithm>
#include <cstdint>
#include <sstream>

#include "runtime/base/error.hpp"

namespace kiln::core {
namespace {

// Insertions, deletions, substitutions and swaps of neighbours.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::vector<std::size_t>> cost(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      cost[i][j] = std::min(
          {cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost[a.size()][b.size()];
}

}  // namespace

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  for (std::size_t begin = 0; begin < text.size();) {
    const std::size_t end = std::min(text.find(separator, begin), text.size());
    if (end > begin) pieces.emplace_back(text.substr(begin, end - begin));
    begin = end + 1;
  }
  return pieces;
}

std::string join(const std::vector<std::string>& pieces, std::string_view separator) {
  std::string text;
  for (const std::string& piece : pieces) {
    if (&piece != pieces.data()) text += separator;
    text += piece;
  }
  return text;
}

bool is_identifier(std::string_view text) {
  const auto is_letter = [](char c) { return c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  return !text.empty() && is_letter(text.front()) &&
         std::ranges::all_of(text, [&](char c) { return is_letter(c) || (c >= '0' && c <= '9'); });
}

std::string decode_text(std::string bytes) {
  rapidjson::MemoryStream memory(bytes.data(), bytes.size());
  rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> in(memory);
  if (in.GetType() == rapidjson::kUTF8) return std::move(bytes.erase(0, in.HasBOM() ? 3 : 0));
  std::ostringstream text;
  rapidjson::OStreamWrapper out(text);
  bool is_whole = bytes.size() % 2 == 0;
  while (is_whole && in.Peek() != 0)
    is_whole = rapidjson::Transcoder<rapidjson::AutoUTF<unsigned>, rapidjson::UTF8<>>::Transcode(in, out);
  if (!is_whole || memory.Tell() != bytes.size())
    fail(KILN_INVALID_ARGUMENT, "the text is damaged UTF-16 near byte {}", memory.Tell());
  return std::move(text).str();
}

std::string suggest(std::string_view name, const std::vector<std::string>& known) {
  constexpr std::size_t kLongestCompared = 64;
  const std::string wanted = lower_case(name.substr(0, kLongestCompared));
  const std::string* nearest = nullptr;
  std::size_t distance_to_beat = 2 + wanted.size() / 4;
  for (const std::string& candidate : known) {
    const std::size_t distance = edit_distance(wanted, lower_case(candidate.substr(0, kLongestCompared)));
    if (distance < distance_to_beat && distance < wanted.size()) {
      nearest = &candidate;
      distance_to_beat = distance;
    }
  }
  if (nearest != nullptr) return fmt::format("did you mean '{}'?", *nearest);
  return known.empty() ? "there are none" : "the choices are " + join(known);
}

// sbatch refuses CR LF, and takes a line that starts with #PBS or #BSUB for an option. So the quotes close
// and open again after a line's end.
std::string shell_word(const std::string& word, bool is_program) {
  const std::string_view marks = is_program ? "_./-" : "_./:,=@%+-";
  const auto is_plain = [&](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
           marks.find(c) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  std::string text = "'";
  for (const char letter : word) {
    text += letter;
    if (letter == '\'') text += "\\''";
    if (letter == '\r' || letter == '\n') text += "''";
  }
  return text + '\'';
}

}  // namespace kiln::core
