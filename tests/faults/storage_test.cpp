// A cache folder that is full, failing, read-only, absent or someone else's.
#include <sys/stat.h>

#include "cache/disk_cache.hpp"
#include "tests/faults/faults.hpp"

namespace kiln::core {
namespace {

constexpr std::array kWriteSteps{"mkdir", "write", "fsync", "link", "close", "rename"};
constexpr const char* kAnyWriteKills =
    "create=kill,create_unnamed=kill,mkdir=kill,lock=kill,touch=kill,unlink=kill";

class Storage : public Faults {
 protected:
  long warning_count() const { return std::ranges::count(warnings, '\n'); }

  static ino_t inode_of(const fs::path& path) {
    struct stat status{};
    ::stat(path.c_str(), &status);
    return status.st_ino;
  }

  // Root may write anywhere, so it runs the program as another user, who must be able to reach the files.
  void become_another_user() {
    environment["FAULT_USER"] = "54321";
    fs::permissions(scratch_dir(), fs::perms::others_exec, fs::perm_options::add);
    fs::permissions(folder.path(), fs::perms::all);
  }

  void use_default_cache() {
    environment["KILN_CACHE_DIR"] = "";
    environment["XDG_CACHE_HOME"] = folder / "cache";
  }
};

TEST_F(Storage, AFullDiskCostsOneWarningAndPublishesNothing) {
  for (const int error : {ENOSPC, EDQUOT}) {
    for (const char* step : kWriteSteps) {
      const std::string fault = fmt::format("{}={}", step, error);
      EXPECT_EQ(survives(fault), 1);
      EXPECT_THAT(warnings, mentions(describe_errno(error), "KILN_CACHE_DIR"));
      EXPECT_EQ(warning_count(), 1);
      const Outcome precompiled =
          run_program(command({"precompile", "scale", "--arch", "cpu"}), with_faults(fault));
      EXPECT_EQ(precompiled.status, 1) << fault;
      EXPECT_THAT(cache_files(), IsEmpty()) << fault;
    }
  }
}

TEST_F(Storage, AKillAtAnyStepLeavesNothingWrong) {
  // The second is a file system that has neither unnamed files nor a rename that refuses to replace.
  for (const std::string plainer : {"", ",create_unnamed=95,rename=22"}) {
    for (const std::string step :
         {"mkdir", "create", "lock", "write", "fsync", "link", "close", "rename", "replace", "count"}) {
      if (step == (plainer.empty() ? "replace" : "link")) continue;
      fs::remove_all(folder / "cache");
      EXPECT_EQ(start(fmt::format("{}=kill{}", step, plainer)).wait().status, 128 + SIGKILL)
          << step << plainer;
      EXPECT_EQ(run({"cache", "verify"}).status, 0);
      EXPECT_EQ(survives(plainer), step == "count" ? 0 : 1) << step;
      for (const fs::path& file : cache_files())
        fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(2));
      report({"cache", "prune"});
      EXPECT_EQ(cache_files().size(), 1) << step;
    }
  }
}

TEST_F(Storage, ItRunsFromItsOwnBytesWhenNothingCanBeReadBackOrRemoved) {
  environment["KILN_CACHE_MAX_SIZE"] = "1";
  EXPECT_EQ(survives("rename=pretend,open=2"), 1);
  EXPECT_EQ(survives("open=5,unlink=5,count=5,touch=5"), 1);
  EXPECT_EQ(warnings, "");
}

TEST_F(Storage, AStaleHandleIsAMissAndTheEntryIsNotOverwritten) {
  survives("");
  const fs::path entry = cache_files().at(0);
  fs::create_hard_link(entry, folder / "keeps the inode taken");
  for (const char* step : {"open", "read"}) {
    EXPECT_EQ(survives(fmt::format("{}={}", step, ESTALE)), 1);
    EXPECT_EQ(warning_count(), 1);
    EXPECT_THAT(cache_files(), ElementsAre(entry));
    EXPECT_EQ(inode_of(entry), inode_of(folder / "keeps the inode taken"));
  }
  EXPECT_EQ(run_program(command({"cache", "verify", "--repair"}), with_faults("read=5")).status, 1);
  EXPECT_EQ(survives(""), 0);
}

TEST_F(Storage, DamageToAnyOneFileCostsAtMostThatEntry) {
  const Words all{"precompile", "scale", "--arch", "cpu,cpu:wave64"};
  report(all);
  std::vector<fs::path> files = cache_files();
  files.emplace_back(folder / "cache/v1/locks");
  for (const fs::path& file : files) {
    folder.write(file, std::string(fs::file_size(file), '\0'));
    EXPECT_EQ(report(all)["compiles"], file == files.back() ? 0 : 1);
  }
}

TEST_F(Storage, NoUsableHomeCostsOneWarning) {
  environment["KILN_CACHE_DIR"] = environment["XDG_CACHE_HOME"] = "";
  for (const std::string& home : {std::string(), std::string("/"), input}) {
    environment["HOME"] = home;
    EXPECT_EQ(survives(""), 1);
    EXPECT_EQ(warning_count(), 1) << warnings;
  }
}

TEST_F(Storage, AUserWithNoAccountAndAReadOnlyHomeIsServedWithoutAnyWrite) {
  fs::create_directory(folder / "cache");
  report({"precompile", "scale", "--arch", "cpu", "-o",
          environment["KILN_BUNDLES"] = folder / "cache/kernels.kilnb"});
  fs::remove_all(folder / "cache/v1");
  environment["KILN_CACHE_DIR"] = environment["XDG_CACHE_HOME"] = "";
  environment["HOME"] = folder / "cache";
  const std::string program = install_without_workers();
  become_another_user();
  const Outcome outcome = run_program(command(running("scale"), program), with_faults(kAnyWriteKills));
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.err, "");
  EXPECT_THAT(written("y"), ElementsAre(3, 5, 7));
}

TEST_F(Storage, AReadOnlyCacheServesHitsUntouchedAndAMissCostsOneWarning) {
  survives("");
  const fs::path entry = cache_files().at(0);
  fs::last_write_time(entry, fs::last_write_time(entry) - std::chrono::hours(1));
  fs::permissions(entry, fs::perms::owner_read | fs::perms::others_read);
  folder.write("offset.h", std::string(kScaleHeader) + "// another kernel");
  EXPECT_EQ(survives(fmt::format("create={0},create_unnamed={0},mkdir={0}", EROFS)), 1);
  EXPECT_EQ(warning_count(), 1);
  write_scale_module(folder);
  become_another_user();
  output = folder / "another users output";
  EXPECT_EQ(run_program(command(running("scale")), with_faults(kAnyWriteKills)).status, 0);
}

TEST_F(Storage, TheDefaultFolderIsPrivateAndNotTrustedOnceItIsNot) {
  use_default_cache();
  const fs::path root = folder / "cache/kiln";
  EXPECT_EQ(survives(""), 1);
  EXPECT_EQ(fs::status(root).permissions(), fs::perms::owner_all);
  for (const fs::perms opened : {fs::perms::others_write, fs::perms::group_write}) {
    fs::permissions(root, fs::perms::owner_all | opened);
    EXPECT_EQ(survives(""), 1);
    EXPECT_THAT(warnings, mentions(root.native(), "not trusted", "others can write"));
    EXPECT_EQ(warning_count(), 1);
  }
  fs::permissions(root, fs::perms::owner_all);
  fs::permissions(fs::path(DiskCache(root).list().at(0).path).parent_path(), fs::perms::all);
  EXPECT_EQ(survives(""), 1);
  EXPECT_THAT(warnings, mentions("not trusted"));
  environment["KILN_CACHE_DIR"] = root;
  EXPECT_EQ(survives(""), 0);
}

TEST_F(Storage, TwoUsersNeverShareADefaultFolder) {
  if (::geteuid() != 0) GTEST_SKIP() << "only root can make another user's folder";
  use_default_cache();
  survives("");
  ASSERT_EQ(::chown((folder / "cache/kiln").c_str(), 54321, 54321), 0);
  EXPECT_EQ(survives(""), 1);
  EXPECT_THAT(warnings, mentions("not trusted", "user 54321 owns it"));
}

TEST_F(Storage, AGroupsCacheStaysTheGroupsUnderAStrictUmask) {
  fs::create_directory(folder / "cache");
  fs::permissions(folder / "cache", static_cast<fs::perms>(02770));
  const mode_t usual = ::umask(077);
  survives("");
  ::umask(usual);
  for (const auto& item : fs::recursive_directory_iterator(folder / "cache"))
    EXPECT_EQ(item.status().permissions(), static_cast<fs::perms>(item.is_directory() ? 02770 : 0660))
        << item;
}

}  // namespace
}  // namespace kiln::core
