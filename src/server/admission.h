#pragma once

#include <condition_variable>
#include <mutex>
#include <string>

namespace warploom::server {

/// Counts the requests that run or wait. Thread-safe.
class Admission {
 public:
  explicit Admission(int limit) : limit_(limit) {}

  /// A place in the queue. It lives until the response has been sent.
  class Place {
   public:
    /// Throws 429 if there is none, and 503 once the queue is closed.
    explicit Place(Admission& admission);
    Place(const Place&) = delete;
    Place& operator=(const Place&) = delete;
    ~Place();

    /// Lets another request in. This comes first, or a client's next request could find it taken.
    void vacate();

   private:
    Admission& admission_;
    bool is_vacant_ = false;
  };

  int in_flight() const;
  void throw_if_closed() const;

  /// Admits no more, and waits for the rest to end.
  void close();

 private:
  mutable std::mutex mutex_;
  std::condition_variable left_;
  int limit_, in_flight_ = 0, unanswered_ = 0;
  bool is_closed_ = false;
};

}  // namespace warploom::server
