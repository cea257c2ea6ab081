#include "hub/hub.hpp"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "hub/download.hpp"
#include "hub/environment.hpp"
#include "model/checkpoint.hpp"
#include "model/config.hpp"
#include "model/json.hpp"

namespace tegula::llm {
namespace {

namespace fs = std::filesystem;

constexpr const char* weights_name = "model.safetensors";
constexpr const char* index_name = "model.safetensors.index.json";

/// Safe both in a URL and as a file's name.
bool is_plain_name(std::string_view name) {
  const auto is_allowed = [](unsigned char c) { return std::isalnum(c) || c == '-' || c == '_' || c == '.'; };
  return !name.empty() && name.size() <= 96 && name[0] != '.' && std::ranges::all_of(name, is_allowed);
}

bool is_commit(std::string_view revision) {
  return revision.size() == 40 && revision.find_first_not_of("0123456789abcdef") == revision.npos;
}

/// One commit of a repository in the cache.
struct Snapshot {
  fs::path repository;
  std::string commit;

  fs::path folder() const { return repository / "snapshots" / commit; }
  bool has(const std::string& file) const { return fs::exists(folder() / file); }
  /// An empty file there records that the hub has no such file.
  fs::path absence_record(const std::string& file) const { return repository / ".no_exist" / commit / file; }

  bool is_known_to_lack(const std::string& file) const {
    if (fs::exists(absence_record(file))) return true;
    try {
      // `hf download` keeps the list of all files instead.
      const Json tree = Json::read_if_present(repository / "trees" / (commit + ".json"));
      return tree["files"] && tree["format_version"].integer(0, INT32_MAX) == 1 && !tree["files"].has(file);
    } catch (const Error&) {
      return false;  // a damaged list says nothing, and the hub can be asked
    }
  }

  /// Of the files that every model has.
  std::vector<std::string> lacking_files(Needs needs) const {
    std::vector<std::string> files{"config.json", "tokenizer.json"};
    if (needs == Needs::weights_too && !has(weights_name)) {
      if (!has(index_name)) files.emplace_back(weights_name);
      if (has(index_name)) std::ranges::copy(shard_names(Json::read(folder() / index_name)), std::back_inserter(files));
    }
    std::erase_if(files, [&](const std::string& file) { return has(file); });
    return files;
  }

  /// Of the files that a model may have, those that would be read and that nobody has asked the hub for.
  std::vector<std::string> unknown_files(Needs needs) const {
    std::vector<std::string> files{"tokenizer_config.json", "chat_template.jinja"};
    if (needs == Needs::weights_too) files.emplace_back("generation_config.json");
    if (!has(files[0]) || !Json::read(folder() / files[0]).has("added_tokens_decoder"))
      files.insert(files.end(), {"special_tokens_map.json", "added_tokens.json"});
    std::erase_if(files, [&](const std::string& file) { return has(file) || is_known_to_lack(file); });
    return files;
  }
};

std::string with_commas(const std::vector<std::string>& files) {
  std::string text;
  for (const std::string& file : files) text += (text.empty() ? "" : ", ") + file;
  return text;
}

/// Has `make` write a file under another name, so that no reader sees half of it.
void publish(const fs::path& file, const std::function<void(const fs::path&)>& make) {
  const fs::path draft = joined(file.string(), '.', getpid(), ".tmp");
  fs::create_directories(file.parent_path());
  fs::remove(draft);
  make(draft);
  fs::rename(draft, file);
}

/// Completes `snapshot`, or if it has no commit or the hub no longer has that one, downloads `wanted`.
fs::path download_snapshot(const std::string& name, const std::string& wanted, Snapshot snapshot, Needs needs) {
  const HubServer server = configured_server();
  const auto describe = [&](const std::string& revision, const std::string& file) {
    return describe_remote(server, '/' + name + "/resolve/" + revision + '/' + file);
  };
  const bool is_new = snapshot.commit.empty() || !describe(snapshot.commit, "config.json");
  if (is_new) {
    const auto config = describe(wanted, "config.json");
    if (!config)
      throw Error(server.endpoint + (wanted == "main" ? " has no such model" : " has no such model or revision") +
                  ", or it has no config.json");
    snapshot.commit = config->commit;
  }
  const fs::path& repository = snapshot.repository;
  fs::path folder = snapshot.folder();

  const auto fetch = [&](const std::string& file) {
    if (!is_plain_name(file)) throw Error("its index lists a file with the unsupported name " + excerpt(file));
    if (snapshot.has(file)) return true;
    const auto remote = describe(snapshot.commit, file);
    if (!remote) return false;
    const fs::path locks = repository.parent_path() / ".locks" / repository.filename();
    download(server, *remote, repository / "blobs" / remote->digest, locks / (remote->digest + ".lock"));
    publish(folder / file, [&](const fs::path& link) { fs::create_symlink("../../blobs/" + remote->digest, link); });
    return true;
  };
  const auto require = [&](const std::string& file) {
    if (!fetch(file)) throw Error("the repository has no " + file);
  };
  require("config.json");
  if (needs == Needs::weights_too) read_model_config(folder);  // refuses before the gigabytes
  fetch("tokenizer_config.json");                              // which says whether two of the others are read
  for (const std::string& file : snapshot.unknown_files(Needs::weights_too)) {
    if (fetch(file)) continue;
    // Where the cache is read-only, the next run asks again.
    std::error_code ignored;
    fs::create_directories(snapshot.absence_record(file).parent_path(), ignored);
    std::ofstream(snapshot.absence_record(file)).close();
  }
  require("tokenizer.json");
  if (needs == Needs::weights_too && !snapshot.lacking_files(needs).empty() && !fetch(weights_name)) {
    if (!fetch(index_name)) throw Error("the repository has no safetensors weights");
    for (const std::string& shard : shard_names(Json::read(folder / index_name))) require(shard);
  }
  if (!is_new || is_commit(wanted)) return folder;
  publish(repository / "refs" / wanted, [&](const fs::path& file) {
    if (!(std::ofstream(file) << snapshot.commit << std::flush)) refuse_file(file, "cannot write it");
  });
  return folder;
}

fs::path find_in_cache(const std::string& name, const std::string& revision, const fs::path& repository, Needs needs) {
  Snapshot cached{repository, is_commit(revision) ? revision : first_word_in(repository / "refs" / revision)};
  if (!is_plain_name(cached.commit) || (is_commit(revision) && !fs::exists(cached.folder()))) cached.commit.clear();
  std::vector<std::string> lacking, unknown;
  if (!cached.commit.empty()) {
    lacking = cached.lacking_files(needs), unknown = cached.unknown_files(needs);
    if (lacking.empty() && unknown.empty()) return cached.folder();
  }
  try {
    if (const auto variable = offline_variable()) throw Error(*variable + " is set");
    return download_snapshot(name, revision, {repository, lacking.empty() ? cached.commit : ""}, needs);
  } catch (const Error& error) {
    const std::string cache = repository.parent_path();
    if (cached.commit.empty())
      refuse_file(name, "it is not a folder, is not in ", cache, ", and was not downloaded: ", error.what());
    if (lacking = cached.lacking_files(needs); !lacking.empty()) {
      refuse_file(name, "its copy in ", cache, " lacks ", with_commas(lacking),
                  ", and was not downloaded: ", error.what());
    }
    unknown = cached.unknown_files(needs);
    const std::string cause = joined("its copy in ", cache, " lacks ", with_commas(unknown),
                                     ", which the hub may have, and was not downloaded: ", error.what());
    // Nearly every model has the two configs. Most have none of the others, and a template is missed where it is used.
    if (std::ranges::any_of(unknown, [](const std::string& file) { return file.ends_with("_config.json"); }))
      refuse_file(name, cause, "; if the model has no such file, use --model ", cached.folder().string());
    if (!unknown.empty()) warn(joined(name, ": ", cause, "; going on with the files that are there"));
    return cached.folder();
  }
}

}  // namespace

fs::path find_model(const std::string& given, Needs needs) try {
  if (fs::is_directory(given)) return given;
  if (fs::exists(given)) refuse_file(given, "it is a file; give the folder that holds config.json");
  const std::size_t at = given.find('@');
  const std::string name = given.substr(0, at), revision = at == given.npos ? "main" : given.substr(at + 1);
  const std::size_t slash = name.find('/');
  if (slash == name.npos || !is_plain_name(name.substr(0, slash)) || !is_plain_name(name.substr(slash + 1)) ||
      name.find("--") != name.npos) {
    throw Error(excerpt(given) + " is neither a folder nor a Hugging Face name such as Qwen/Qwen3-0.6B");
  }
  if (!is_plain_name(revision))
    throw Error(excerpt(revision) + " is not a revision: give a commit, or a branch or tag with no slash in it");
  return find_in_cache(name, revision,
                       hub_cache() / ("models--" + name.substr(0, slash) + "--" + name.substr(slash + 1)), needs);
} catch (const fs::filesystem_error& error) {
  refuse_file(error.path1(), error.code().message());
}

}  // namespace tegula::llm
