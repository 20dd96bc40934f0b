#include "server/exchange.h"

namespace warploom::server {

std::optional<std::string_view> Exchange::header(const char* name) const {
  const char* value = MHD_lookup_connection_value(connection_, MHD_HEADER_KIND, name);
  if (value == nullptr) return std::nullopt;
  return value;
}

int Exchange::header_count() const {
  return MHD_get_connection_values(connection_, MHD_HEADER_KIND, nullptr, nullptr);
}

void Exchange::respond(Response response) {
  const std::scoped_lock lock(mutex_);
  has_ended_ = !response.is_stream;
  response_ = std::move(response);
  resume();
}

void Exchange::write(std::string_view bytes) {
  const std::scoped_lock lock(mutex_);
  response_->body += bytes;
  resume();
}

void Exchange::end() {
  const std::scoped_lock lock(mutex_);
  has_ended_ = true;
  resume();
}

bool Exchange::has_response() const {
  const std::scoped_lock lock(mutex_);
  return response_.has_value();
}

MHD_Result Exchange::send() {
  std::unique_lock lock(mutex_);
  if (!response_) {
    suspend();
    return MHD_YES;
  }
  constexpr std::size_t block = 16 << 10;
  const auto reader = [](void* self, std::uint64_t /*offset*/, char* bytes, std::size_t most) {
    return static_cast<Exchange*>(self)->read_stream(bytes, most);
  };
  std::string& body = response_->body;
  MHD_Response* response =
      response_->is_stream
          ? MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, block, reader, this, nullptr)
          : MHD_create_response_from_buffer(body.size(), body.data(), MHD_RESPMEM_PERSISTENT);
  if (response == nullptr) return MHD_NO;
  for (const auto& [name, value] : response_->headers) {
    MHD_add_response_header(response, name.c_str(), value.c_str());
  }
  const int status = response_->status;
  lock.unlock();  // The library may begin to read a stream at once.
  const MHD_Result result = MHD_queue_response(connection_, status, response);
  MHD_destroy_response(response);
  return result;
}

ssize_t Exchange::read_stream(char* bytes, std::size_t most) {
  const std::scoped_lock lock(mutex_);
  const std::size_t size = response_->body.copy(bytes, most, streamed_);
  streamed_ += size;
  if (size > 0) return static_cast<ssize_t>(size);
  if (has_ended_) return MHD_CONTENT_READER_END_OF_STREAM;
  response_->body.clear();
  streamed_ = 0;
  suspend();
  return 0;
}

std::optional<std::size_t> Exchange::final_size() const {
  const std::scoped_lock lock(mutex_);
  return has_ended_ ? std::optional(response_->body.size()) : std::nullopt;
}

void Exchange::suspend() {
  if (!std::exchange(is_suspended_, true)) MHD_suspend_connection(connection_);
}

// The library never closes a suspended connection, so this cannot meet one that has gone.
void Exchange::resume() {
  if (!std::exchange(is_suspended_, false)) return;
  MHD_resume_connection(connection_);
  poller_.wake();
}

}  // namespace warploom::server
