#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "generate/scheduler.h"
#include "warploom/generator_load.h"

namespace warploom::generate {

/// Runs the jobs of every caller in one token loop, on a thread of its own. A job joins between two
/// steps when the model admits it, and leaves when it is done.
class Engine {
 public:
  class Client;

  /// See Scheduler. `model` must outlive the engine, and the engine its clients.
  explicit Engine(Model& model, bool takes_turns = false);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  GeneratorLoad load();

 private:
  struct Ticket {
    Job* job;
    Client* client;
  };

  void serve();
  bool await_work(bool is_busy);
  void admit();
  void report(bool has_failed);

  Model& model_;
  Scheduler scheduler_;  ///< For the thread alone.

  std::mutex mutex_;  ///< Taken before any client's.
  std::condition_variable work_;
  std::vector<Ticket> waiting_, running_;
  std::atomic<std::size_t> queued_ = 0;  ///< The size of `waiting_`, for those without the lock.
  GeneratorLoad load_;
  bool stopping_ = false;

  std::thread thread_;
};

/// One caller's use of an engine, from one thread at a time.
class Engine::Client {
 public:
  explicit Client(Engine& engine) : engine_(engine) {}
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  /// Cancels its jobs, which must still exist.
  ~Client();

  void submit(Job& job);

  /// Whether the engine has let go of `job`. Throws its error, if it has one.
  bool is_finished(const Job& job) const;

  /// Whether one more job would be taken soon.
  bool has_room() const;

  /// Returns when a job has finished or published since the last call, or there is room if that is
  /// wanted.
  void wait(bool for_room, std::chrono::milliseconds timeout);

  /// While this is held, none of its jobs publishes.
  std::unique_lock<std::mutex> lock() const { return std::unique_lock(mutex_); }

 private:
  friend class Engine;

  bool is_short_of_work() const;

  Engine& engine_;
  /// Its own, or hundreds of callers would queue for the engine's at every token.
  mutable std::mutex mutex_;
  std::condition_variable progress_;
  std::vector<const Job*> unfinished_;
  int running_ = 0;
  bool has_news_ = false, is_cancelled_ = false;
};

}  // namespace warploom::generate
