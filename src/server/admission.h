#pragma once

#include <cstdint>
#include <mutex>

namespace warploom::server {

/// Bounds the requests that run or wait, and the memory of all bodies. Thread-safe.
class Admission {
 public:
  Admission(int limit, std::uint64_t body_memory) : limit_(limit), body_memory_(body_memory) {}

  /// Lives from a request's headers until its response has been sent. It takes a place in the queue
  /// only once the body has come, so slow uploads keep nobody out.
  class Ticket {
   public:
    /// Throws 429 if the queue is full, and 503 once it is closed.
    explicit Ticket(Admission& admission);
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket();

    /// Each throws 429 if there is no room.
    void hold_bytes(std::uint64_t bytes);
    void take_place();

    /// Lets another request in. This comes before the response, or a client's next request could
    /// find the place taken.
    void release();

   private:
    Admission& admission_;
    std::uint64_t bytes_ = 0;
    bool has_place_ = false, is_released_ = false;
  };

  int in_flight() const;
  void throw_if_closed() const;

  /// Admits no more.
  void close();

  /// Whether it is closed, and every ticket has gone.
  bool is_drained() const;

 private:
  void throw_if_full() const;

  const int limit_;
  const std::uint64_t body_memory_;
  mutable std::mutex mutex_;
  int tickets_ = 0, in_flight_ = 0, places_ = 0;
  std::uint64_t bytes_ = 0;
  bool is_closed_ = false;
};

}  // namespace warploom::server
