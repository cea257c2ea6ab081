// tegula-llm serve.
#include <algorithm>
#include <cstdlib>

#include "cli/local_model.hpp"
#include "hub/hub.hpp"
#include "model/encoding.hpp"
#include "server/server.hpp"

namespace tegula::llm {
namespace {

/// No flag takes the key itself, since any user can read a command line.
std::string api_key(const Options& options) {
  const char* variable = std::getenv("TEGULA_API_KEY");
  if (!options.api_key_file && variable == nullptr) return "";
  std::string key = options.api_key_file ? read_text(*options.api_key_file, 4096) : variable;
  key.erase(key.find_last_not_of(" \t\r\n") + 1);
  if (key.empty() || !std::ranges::all_of(key, [](char letter) { return letter > ' ' && letter < 0x7F; }))
    refuse_file(options.api_key_file.value_or("TEGULA_API_KEY"), "an API key must be one word of printable ASCII");
  return key;
}

}  // namespace

int serve_command(const Options& options) {
  const ServerOptions usual;
  Server server({options.host.value_or(usual.host), static_cast<int>(options.port.value_or(usual.port)),
                 api_key(options), options.max_queue.value_or(usual.max_queue),
                 options.max_connections.value_or(usual.max_connections)});
  const LocalModel model(options, find_model(options.model));
  const ServedModel served = model.served(options);
  const Device device = device_of(options);
  const std::unique_ptr<Engine> engine = model.load(options, device, true);
  const std::string news = joined("serving ", served.name, " at ", server.url(), "/v1 on ", device.name(), ", with ",
                                  engine->stats().pages, " pages of cache");
  server.run(served, *engine, [&] { warn(news); });
  return 0;
}

}  // namespace tegula::llm
