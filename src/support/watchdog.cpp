#include "support/watchdog.hpp"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "support/subprocess.hpp"

namespace tegula::detail {
namespace {

/// The script's input ends when this process does. The folder is passed as an argument, so the shell never parses its
/// name. rm runs twice, since a dying compiler may add a file during the first.
constexpr const char* watchdog_script = R"(
trap '' HUP INT PIPE TERM
exec >/dev/null 2>&1
group=0
while read -r line; do
  [ "$line" = dismissed ] && exit
  group=$line
done
[ "$group" = 0 ] || kill -s KILL -- "-$group"
command -p rm -rf -- "$1" || command -p rm -rf -- "$1"
)";

}  // namespace

Watchdog::Watchdog(const std::filesystem::path& folder) {
  // Unlike a pipe, a socket can be written to without the risk of SIGPIPE.
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return;
  const int error =
      spawn_in_own_group(process_, {"/bin/sh", "-c", watchdog_script, "tegula-watchdog", folder}, {}, ends[1], ends[1]);
  close(ends[1]);
  error == 0 ? void(socket_ = ends[0]) : void(close(ends[0]));
}

Watchdog::~Watchdog() {
  if (socket_ < 0) return;
  tell("dismissed");
  while (waitpid(process_, nullptr, 0) < 0 && errno == EINTR) continue;
  close(socket_);
}

void Watchdog::watch_group(pid_t group) const { tell(std::to_string(group)); }

void Watchdog::tell(const std::string& line) const {
  if (socket_ >= 0) send(socket_, (line + '\n').c_str(), line.size() + 1, MSG_NOSIGNAL);
}

}  // namespace tegula::detail
