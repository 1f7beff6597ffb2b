// The ranks of a communicator, joined pair by pair with Unix sockets. These have abstract names,
// so nothing is left behind, and a rank that dies is an end of file to its peers.
#pragma once
#include <string>
#include <vector>

namespace sim {

struct Message {
  int peer;
  char* bytes;
  uint64_t size;
};

class Ranks {
 public:
  // Waits for the others. This and `exchange` throw if one does not answer in time.
  Ranks(const std::string& name, int size, int rank);
  ~Ranks();
  // Moves all the messages at once. Those to or from one peer keep their order.
  void exchange(const std::vector<Message>& sends, const std::vector<Message>& receives);

  const int size, rank;

 private:
  void join(const std::string& name);
  void transfer(const std::vector<Message>& sends, const std::vector<Message>& receives);
  void hang_up();

  std::vector<int> sockets;
};

}  // namespace sim
