// Keeps a cache under its size, without measuring all of it for each new entry.
#pragma once

#include <vector>

#include "cache/cache_folder.hpp"

namespace kiln::core {

// Counts an entry that was just published, and removes the least recently used if the cache is over
// `max_bytes`. 0 is no limit. Whatever fails here is put right by a later call.
void enforce_size_cap(const CacheFolder& folder, std::uint64_t added_bytes, std::uint64_t max_bytes,
                      fs::perms permissions);

// The least recently used of those files that must go to free `excess` bytes.
std::vector<CacheFile> least_recently_used(std::vector<CacheFile> files, std::uint64_t excess);

}  // namespace kiln::core
