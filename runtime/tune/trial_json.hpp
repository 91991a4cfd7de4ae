// Trials as JSON: in the journal, between processes, and for `kiln tune --json`.
#pragma once

#include <nlohmann/json.hpp>

#include "runtime/tune/trial.hpp"

namespace kiln::core {

using TrialJson = nlohmann::ordered_json;

inline void to_json(TrialJson& json, const Overrides& choice) {
  json = {{"variant", choice.variant}, {"params", choice.params}};
}

inline void from_json(const TrialJson& json, Overrides& choice) {
  json.at("variant").get_to(choice.variant);
  json.at("params").get_to(choice.params);
}

inline void to_json(TrialJson& json, const Trial& trial) {
  to_json(json, trial.choice);
  json["outcome"] = trial.outcome_name();
  if (trial.is_timed()) {
    json["us"] = trial.us;
  } else {
    json["detail"] = trial.detail;
  }
  json["key"] = trial.key;
}

// An outcome that is unknown, or a time that cannot be, is taken as one that must be tried again.
inline void from_json(const TrialJson& json, Trial& trial) {
  from_json(json, trial.choice);
  trial.us = json.value("us", 0.0);
  trial.detail = json.value("detail", "");
  trial.key = json.value("key", "");
  const auto* name = std::ranges::find(Trial::kOutcomeNames, json.at("outcome").get<std::string>());
  trial.outcome = static_cast<Trial::Outcome>(name - Trial::kOutcomeNames.begin());
  if (name == Trial::kOutcomeNames.end() || (trial.is_timed() && trial.us <= 0))
    trial.outcome = Trial::Outcome::kUnfit;
}

}  // namespace kiln::core
