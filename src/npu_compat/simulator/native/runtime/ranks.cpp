#include "ranks.h"

#include <c10/util/Exception.h>
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <deque>
#include <mutex>
#include <set>

#include "state.h"

namespace sim {

static auto& sockets_mutex = immortal<std::mutex>();
static auto& open_sockets = immortal<std::set<int>>();

// A forked child, such as a DataLoader's worker, would keep a dead rank's sockets open.
[[maybe_unused]] static int forks_hang_up =
    pthread_atfork([] { sockets_mutex.lock(); }, [] { sockets_mutex.unlock(); },
                   [] {
                     for (int socket : open_sockets) close(socket);
                     open_sockets.clear();
                     sockets_mutex.unlock();
                   });

static int opened(int socket) {
  TORCH_CHECK(socket >= 0, "HCCL cannot open a socket: ", strerror(errno));
  std::lock_guard lock(sockets_mutex);
  open_sockets.insert(socket);
  return socket;
}

static void shut(int socket) {
  std::lock_guard lock(sockets_mutex);
  if (open_sockets.erase(socket)) close(socket);
}

// As in HCCL, 0 seconds is no limit.
static int timeout_ms(const char* variable, int default_seconds) {
  const char* text = getenv(variable);
  long seconds = text && *text ? atol(text) : default_seconds;
  return seconds > 0 ? std::min(seconds * 1000, long(INT32_MAX)) : INT32_MAX;
}

static bool await(pollfd* watched, size_t count, int milliseconds) {
  int ready;
  do {
    ready = poll(watched, count, milliseconds);
  } while (ready < 0 && errno == EINTR);
  return ready > 0;
}

static sockaddr_un address_of(const std::string& name, int rank) {
  sockaddr_un address{AF_UNIX};
  snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%s-%d", name.c_str(), rank);
  return address;
}

Ranks::Ranks(const std::string& name, int size, int rank)
    : size(size), rank(rank), sockets(size, -1) {
  try {
    join(name);
  } catch (...) {
    hang_up();
    throw;
  }
}

Ranks::~Ranks() { hang_up(); }

void Ranks::hang_up() {
  for (int& socket : sockets) shut(std::exchange(socket, -1));
}

// Each rank calls those below it, and listens for those above it in its own place in `sockets`.
void Ranks::join(const std::string& name) {
  int patience = timeout_ms("HCCL_CONNECT_TIMEOUT", 120);
  auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(patience);
  auto new_socket = [] { return opened(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)); };
  int listener = new_socket();
  sockets[rank] = listener;
  sockaddr_un own = address_of(name, rank);
  TORCH_CHECK(!bind(listener, (sockaddr*)&own, sizeof own) && !listen(listener, size),
              "HCCL cannot listen: ", strerror(errno));
  for (int peer = 0; peer < rank; ++peer) {
    sockaddr_un theirs = address_of(name, peer);
    sockets[peer] = new_socket();
    while (connect(sockets[peer], (sockaddr*)&theirs, sizeof theirs)) {
      TORCH_CHECK(std::chrono::steady_clock::now() < deadline, "HCCL: rank ", peer,
                  " did not join");
      usleep(2000);
    }
    send(sockets[peer], &rank, sizeof rank, MSG_NOSIGNAL);
  }
  for (int missing = size - 1 - rank; missing; --missing) {
    pollfd waiting{listener, POLLIN};
    TORCH_CHECK(await(&waiting, 1, patience), "HCCL: ", missing, " ranks did not join");
    int socket = opened(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
    int peer = -1;
    recv(socket, &peer, sizeof peer, MSG_WAITALL);
    TORCH_CHECK(peer > rank && peer < size, "HCCL: a rank left as it joined");
    sockets[peer] = socket;
  }
  shut(std::exchange(sockets[rank], -1));
}

// A rank that fails hangs up on all, so that none waits for it.
void Ranks::exchange(const std::vector<Message>& sends, const std::vector<Message>& receives) {
  try {
    transfer(sends, receives);
  } catch (...) {
    hang_up();
    throw;
  }
}

// What is left to move in one direction with one peer. Each message's size goes before it.
class Channel {
 public:
  void add(const Message& message) { left.push_back({message, message.size}); }
  bool is_done() const { return left.empty(); }

  void advance(int socket, bool sending) {
    while (!left.empty()) {
      auto& [message, announced, moved] = left.front();
      bool in_header = moved < sizeof announced;
      uint64_t offset = in_header ? moved : moved - sizeof announced;
      char* bytes = (in_header ? (char*)&announced : message.bytes) + offset;
      uint64_t wanted = (in_header ? sizeof announced : message.size) - offset;
      TORCH_CHECK(in_header || announced == message.size, "HCCL: rank ", message.peer, " sent ",
                  announced, " bytes where ", message.size, " were expected");
      if (!wanted) {
        left.pop_front();
        continue;
      }
      ssize_t step = sending ? send(socket, bytes, wanted, MSG_DONTWAIT | MSG_NOSIGNAL)
                             : recv(socket, bytes, wanted, MSG_DONTWAIT);
      if (step < 0 && (errno == EAGAIN || errno == EINTR)) return;
      TORCH_CHECK(step > 0, "HCCL: rank ", message.peer, " is gone");
      moved += step;
    }
  }

 private:
  struct Part {
    Message message;
    uint64_t announced, moved = 0;
  };
  std::deque<Part> left;
};

void Ranks::transfer(const std::vector<Message>& sends, const std::vector<Message>& receives) {
  std::vector<Channel> out(size), in(size);
  std::deque<Message> to_self;
  for (const Message& message : sends) {
    if (message.peer == rank) {
      to_self.push_back(message);
    } else {
      out.at(message.peer).add(message);
    }
  }
  for (const Message& message : receives) {
    if (message.peer != rank) {
      in.at(message.peer).add(message);
      continue;
    }
    TORCH_CHECK(!to_self.empty() && to_self[0].size == message.size,
                "HCCL: what this rank sends itself is not what it receives");
    memmove(message.bytes, to_self[0].bytes, message.size);
    to_self.pop_front();
  }
  while (true) {
    std::vector<pollfd> busy;
    for (int peer = 0; peer < size; ++peer) {
      out[peer].advance(sockets[peer], true);
      in[peer].advance(sockets[peer], false);
      short events = (out[peer].is_done() ? 0 : POLLOUT) | (in[peer].is_done() ? 0 : POLLIN);
      if (events) busy.push_back({sockets[peer], events});
    }
    if (busy.empty()) return;
    TORCH_CHECK(await(busy.data(), busy.size(), timeout_ms("HCCL_EXEC_TIMEOUT", 1836)),
                "HCCL: timed out waiting for another rank");
  }
}

}  // namespace sim
