#pragma once

#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "models/whisper/window_decoder.h"

namespace warploom::whisper {

/// Runs the windows of every request in one batch, on a thread of its own. A window joins between
/// two steps when there is a seat, and leaves when it is done.
class Scheduler {
 public:
  class Client;

  struct Job {
    WindowDecoder decoder;
    Client* client = nullptr;
    Seat seat;
    std::size_t rows = 0;  ///< In the current step.
    std::exception_ptr error;
    bool returned = false;  ///< The scheduler has let go of it.
  };

  /// `model` must outlive the scheduler, and the scheduler its clients.
  explicit Scheduler(Model& model) : model_(model) {}
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler();

 private:
  void serve();
  bool await_work();
  void return_jobs();
  void seat_jobs();
  void begin_jobs(std::size_t first);
  void step();

  Model& model_;

  std::mutex mutex_;
  std::condition_variable work_, progress_;
  std::vector<Job*> waiting_;
  bool stopping_ = false;

  // For the thread alone.
  Capacity capacity_;
  std::unique_ptr<Listener> listener_;
  std::vector<std::int32_t> free_windows_, free_slots_;
  std::vector<Job*> running_;
  std::vector<Row> rows_;

  std::thread thread_;
};

/// One request's use of a scheduler, from one thread at a time.
class Scheduler::Client {
 public:
  explicit Client(Scheduler& scheduler) : scheduler_(scheduler) {}
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  /// Cancels its jobs, which must still exist.
  ~Client();

  void submit(Job& job);

  /// Whether `job` is finished. Throws its error, if it has one.
  bool is_finished(const Job& job) const;

  /// Whether one more job would be taken soon.
  bool has_room() const;

  /// Returns when a job has finished since the last call, or there is room if that is wanted.
  void wait(bool for_room, std::chrono::milliseconds timeout);

 private:
  friend class Scheduler;

  bool is_short_of_work() const;

  Scheduler& scheduler_;
  int waiting_ = 0;
  int running_ = 0;
  bool has_news_ = false;
  bool cancelled_ = false;
};

}  // namespace warploom::whisper
