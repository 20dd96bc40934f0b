#include "server/admission.h"

#include <fmt/core.h>

#include <utility>

#include "server/api_error.h"

namespace warploom::server {

Admission::Ticket::Ticket(Admission& admission) : admission_(admission) {
  admission.throw_if_closed();
  const std::scoped_lock lock(admission.mutex_);
  admission.throw_if_full();
  ++admission.tickets_;
  ++admission.in_flight_;
}

Admission::Ticket::~Ticket() {
  release();
  const std::scoped_lock lock(admission_.mutex_);
  --admission_.tickets_;
}

void Admission::Ticket::hold_bytes(std::uint64_t bytes) {
  const std::scoped_lock lock(admission_.mutex_);
  if (admission_.bytes_ + bytes > admission_.body_memory_) {
    throw ApiError(429, "too much is being uploaded at once; try again soon", "queue_full");
  }
  admission_.bytes_ += bytes;
  bytes_ += bytes;
}

void Admission::Ticket::take_place() {
  const std::scoped_lock lock(admission_.mutex_);
  admission_.throw_if_full();
  ++admission_.places_;
  has_place_ = true;
}

void Admission::Ticket::release() {
  const std::scoped_lock lock(admission_.mutex_);
  if (std::exchange(is_released_, true)) return;
  --admission_.in_flight_;
  admission_.places_ -= has_place_ ? 1 : 0;
  admission_.bytes_ -= bytes_;
}

int Admission::in_flight() const {
  const std::scoped_lock lock(mutex_);
  return in_flight_;
}

void Admission::throw_if_full() const {
  if (places_ < limit_) return;
  throw ApiError(429, fmt::format("the queue is full, with {} requests; try again soon", limit_),
                 "queue_full");
}

void Admission::throw_if_closed() const {
  const std::scoped_lock lock(mutex_);
  if (is_closed_) throw ApiError(503, "the server is shutting down", "shutting_down");
}

void Admission::close() {
  const std::scoped_lock lock(mutex_);
  is_closed_ = true;
}

bool Admission::is_drained() const {
  const std::scoped_lock lock(mutex_);
  return is_closed_ && tickets_ == 0;
}

}  // namespace warploom::server
