#pragma once

#include <condition_variable>
#include <mutex>
#include <string>

namespace warploom::server {

/// Counts the requests that run or wait. Thread-safe.
class Admission {
 public:
  explicit Admission(int limit) : limit_(limit) {}

  /// A place in the queue, for as long as it lives.
  class Place {
   public:
    /// Throws 429 if there is none, and 503 once the queue is closed.
    explicit Place(Admission& admission);
    Place(const Place&) = delete;
    Place& operator=(const Place&) = delete;
    ~Place();

   private:
    Admission& admission_;
  };

  int in_flight() const;
  void throw_if_closed() const;

  /// Admits no more, and waits for the rest to end.
  void close();

 private:
  mutable std::mutex mutex_;
  std::condition_variable left_;
  int limit_, in_flight_ = 0;
  bool is_closed_ = false;
};

}  // namespace warploom::server
