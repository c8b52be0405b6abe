// A TVM RPC server for boards with no suitable Python. Each session runs in a process of its own,
// so a model that crashes costs one session. Like any TVM RPC server, it runs whatever it is sent.
#include <netdb.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <tvm/ffi/extra/module.h>
#include <tvm/ffi/function.h>
#include <unistd.h>

#include <filesystem>
#include <iostream>
#include <map>
#include <random>
#include <string>

using namespace tvm::ffi;
using std::string;

namespace {

constexpr int32_t kRpcMagic = 0xFF271, kKeyMismatch = kRpcMagic + 2, kTrackerMagic = 0x2F271;
constexpr int kPingMilliseconds = 2000, kMissedPings = 4, kSilenceSeconds = 10;

bool SendInt(int socket, int32_t value) { return send(socket, &value, 4, 0) == 4; }

bool SendText(int socket, const string& text) {
  const int32_t size = text.size();
  const string packet = string(reinterpret_cast<const char*>(&size), 4) + text;
  return send(socket, packet.data(), packet.size(), 0) == static_cast<ssize_t>(packet.size());
}

int32_t ReceiveInt(int socket) {
  int32_t value;
  return recv(socket, &value, 4, MSG_WAITALL) == 4 ? value : -1;
}

string ReceiveText(int socket) {
  const int32_t size = ReceiveInt(socket);
  if (size <= 0 || size > 1 << 20) return "";
  string text(size, 0);
  return recv(socket, text.data(), size, MSG_WAITALL) == size ? text : "";
}

void LimitSilence(int socket, int seconds) {
  const timeval limit{seconds, 0};
  setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
}

// A socket that listens at the address, or is connected to it; -1 on failure.
int Open(const string& host, const string& port, bool listening) {
  addrinfo hints{}, *found = nullptr;
  hints.ai_socktype = SOCK_STREAM;
  if (getaddrinfo(host.c_str(), port.c_str(), &hints, &found) != 0) return -1;
  const int opened = socket(found->ai_family, SOCK_STREAM, 0), yes = 1;
  setsockopt(opened, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  const bool done = listening
                        ? bind(opened, found->ai_addr, found->ai_addrlen) == 0 && listen(opened, 8) == 0
                        : connect(opened, found->ai_addr, found->ai_addrlen) == 0;
  freeaddrinfo(found);
  if (!done) close(opened);
  return done ? opened : -1;
}

string PortOf(int socket) {
  sockaddr_storage address;
  socklen_t size = sizeof address;
  char port[NI_MAXSERV];
  getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size);
  getnameinfo(reinterpret_cast<sockaddr*>(&address), size, nullptr, 0, port, sizeof port,
              NI_NUMERICSERV);
  return port;
}

// Keeps this server registered with a tracker, and reconnects when the connection is lost.
class Registration {
 public:
  Registration(string address, string key, string port) : address_(address), key_(key), port_(port) {}

  // The key that the next client must present.
  string Offer() {
    if (address_.empty()) return key_;
    if (socket_ < 0) Connect();
    if (!offer_.empty() && Ask("[7]").find('"' + offer_ + '"') == string::npos &&
        ++missed_ >= kMissedPings) {
      offer_.clear();  // a client reserved the server and never connected
    }
    if (offer_.empty() && socket_ >= 0) {
      offer_ = key_ + ":" + std::to_string(random_());
      missed_ = 0;
      Ask("[3,\"" + key_ + "\",[" + port_ + ",\"" + offer_ + "\"],null]");
    }
    return offer_;
  }

  void Taken() { offer_.clear(); }

 private:
  void Connect() {
    const size_t colon = address_.rfind(':');
    socket_ = Open(address_.substr(0, colon), address_.substr(colon + 1), false);
    if (socket_ < 0) return;
    LimitSilence(socket_, kSilenceSeconds);
    if (SendInt(socket_, kTrackerMagic)) ReceiveInt(socket_);
    Ask("[5,{\"key\":\"server:" + key_ + "\",\"addr\":[null," + port_ + "]}]");
  }

  string Ask(const string& request) {
    const string answer = SendText(socket_, request) ? ReceiveText(socket_) : "";
    if (answer.empty()) {
      close(socket_);
      socket_ = -1;
      offer_.clear();
    }
    return answer;
  }

  string address_, key_, port_, offer_;
  int socket_ = -1, missed_ = 0;
  std::mt19937_64 random_{std::random_device{}()};
};

void RunSession(int client, double timeout) {
  string folder = std::filesystem::temp_directory_path() / "tvm-rpc-XXXXXX";
  if (!mkdtemp(folder.data())) return;
  int alive[2];  // the pipe closes when the session's process ends
  if (pipe(alive) != 0) return;
  const pid_t session = fork();
  if (session == 0) {
    auto path = [folder](const string& name) { return folder + "/" + name; };
    Function::SetGlobal("tvm.rpc.server.workpath", Function::FromTyped(path), true);
    auto load = [path](const string& name) { return Module::LoadFromFile(path(name)); };
    Function::SetGlobal("tvm.rpc.server.load_module", Function::FromTyped(load), true);
    Function::GetGlobalRequired("rpc.ServerLoop")(client);
    _exit(0);
  }
  close(alive[1]);
  pollfd watch{alive[0], POLLIN, 0};
  if (session > 0) {
    const bool expired = poll(&watch, 1, timeout > 0 ? static_cast<int>(timeout * 1000) : -1) == 0;
    kill(session, SIGKILL);
    waitpid(session, nullptr, 0);
    try {
      if (expired) {
        Function::GetGlobalRequired("rpc.ReturnException")(
            client, "RPCSessionTimeoutError: the session has expired");
      }
    } catch (const std::exception&) {  // the client has disconnected too
    }
  }
  close(alive[0]);
  std::error_code ignored;
  std::filesystem::remove_all(folder, ignored);
}

// Whether the client had the right key, and so was served.
bool Serve(int client, const string& offer, const string& key) {
  LimitSilence(client, kSilenceSeconds);
  if (ReceiveInt(client) != kRpcMagic) return false;
  const string greeting = ReceiveText(client);
  if (greeting.substr(0, greeting.find(' ')) != "client:" + offer) {
    SendInt(client, kKeyMismatch);
    return false;
  }
  SendInt(client, kRpcMagic);
  SendText(client, "server:" + key);
  LimitSilence(client, 0);
  const size_t option = greeting.find("-timeout=");
  RunSession(client, option == string::npos ? 0 : atof(greeting.c_str() + option + 9));
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  std::map<string, string> options{
      {"--host", "127.0.0.1"}, {"--port", "9090"}, {"--tracker", ""}, {"--key", ""}};
  for (int i = 1; i < argc; ++i) {
    const string word = argv[i], name = word.substr(0, word.find('='));
    if (!options.count(name) || (name == word && i + 1 == argc)) {
      std::cerr << "usage: " << argv[0]
                << " [--host=127.0.0.1] [--port=9090] [--tracker=HOST:PORT] [--key=KEY]\n";
      return 2;
    }
    options[name] = name == word ? argv[++i] : word.substr(name.size() + 1);
  }
  const string key = options["--key"];
  if (key.find_first_of("\"\\ ") != string::npos || (key.empty() && !options["--tracker"].empty())) {
    std::cerr << "--tracker needs a --key, and a key holds no space, quote or backslash\n";
    return 2;
  }
  signal(SIGPIPE, SIG_IGN);
  const int listener = Open(options["--host"], options["--port"], true);
  if (listener < 0) {
    std::cerr << "cannot listen on " << options["--host"] << ":" << options["--port"] << '\n';
    return 1;
  }
  std::cout << "listening on " << options["--host"] << ":" << PortOf(listener) << std::endl;
  Registration registration(options["--tracker"], key, PortOf(listener));
  while (true) {
    const string offer = registration.Offer();
    pollfd watch{listener, POLLIN, 0};
    if (poll(&watch, 1, kPingMilliseconds) <= 0) continue;
    const int client = accept(listener, nullptr, nullptr);
    if (Serve(client, offer, key)) registration.Taken();
    close(client);
  }
}
