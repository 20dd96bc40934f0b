#include "server/admission.h"

#include <fmt/format.h>

#include <utility>

#include "server/request.h"

namespace warploom::server {
namespace {

[[noreturn]] void refuse_as_closed() {
  throw ApiError(503, "the server is shutting down", "shutting_down");
}

}  // namespace

Admission::Place::Place(Admission& admission) : admission_(admission) {
  const std::scoped_lock lock(admission.mutex_);
  if (admission.is_closed_) refuse_as_closed();
  if (admission.in_flight_ == admission.limit_) {
    throw ApiError(
        429, fmt::format("the queue is full, with {} requests; try again soon", admission.limit_),
        "queue_full");
  }
  ++admission.in_flight_;
  ++admission.unanswered_;
}

void Admission::Place::vacate() {
  const std::scoped_lock lock(admission_.mutex_);
  if (!std::exchange(is_vacant_, true)) --admission_.in_flight_;
}

Admission::Place::~Place() {
  vacate();
  const std::scoped_lock lock(admission_.mutex_);
  --admission_.unanswered_;
  admission_.left_.notify_all();
}

int Admission::in_flight() const {
  const std::scoped_lock lock(mutex_);
  return in_flight_;
}

void Admission::throw_if_closed() const {
  const std::scoped_lock lock(mutex_);
  if (is_closed_) refuse_as_closed();
}

void Admission::close() {
  std::unique_lock lock(mutex_);
  is_closed_ = true;
  left_.wait(lock, [&] { return unanswered_ == 0; });
}

}  // namespace warploom::server
