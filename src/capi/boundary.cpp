#include "capi/boundary.h"

namespace warploom::capi {
namespace {

thread_local std::string last_error;

warploom_status status_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::invalid_argument: return WARPLOOM_INVALID_ARGUMENT;
    case ErrorKind::not_found: return WARPLOOM_NOT_FOUND;
    case ErrorKind::bad_data: return WARPLOOM_BAD_DATA;
    case ErrorKind::unsupported: return WARPLOOM_UNSUPPORTED;
    case ErrorKind::io: return WARPLOOM_IO_ERROR;
    case ErrorKind::network: return WARPLOOM_NETWORK_ERROR;
    case ErrorKind::device: return WARPLOOM_DEVICE_ERROR;
    case ErrorKind::out_of_memory: return WARPLOOM_OUT_OF_MEMORY;
    case ErrorKind::internal: break;
  }
  return WARPLOOM_INTERNAL_ERROR;
}

warploom_status report(warploom_status status, const char* message) noexcept {
  try {
    last_error = message;
  } catch (const std::exception&) {
    last_error.clear();
  }
  return status;
}

}  // namespace

warploom_status guarded(const std::function<void()>& body) noexcept {
  try {
    body();
    return WARPLOOM_OK;
  } catch (const Cancelled&) {
    return report(WARPLOOM_CANCELLED, "cancelled");
  } catch (const Error& error) {
    return report(status_of(error.kind()), error.what());
  } catch (const std::bad_alloc&) {
    return report(WARPLOOM_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return report(WARPLOOM_INTERNAL_ERROR, error.what());
  } catch (...) {
    return report(WARPLOOM_INTERNAL_ERROR, "a callback threw an exception");
  }
}

void Arena::free(const void* result) {
  Arena* arena = const_cast<Arena*>(static_cast<const Arena*>(result)) - 1;
  arena->destroy_(result);
  arena->~Arena();
  ::operator delete(arena);
}

}  // namespace warploom::capi

const char* warploom_version() { return WARPLOOM_VERSION; }

const char* warploom_last_error() { return warploom::capi::last_error.c_str(); }

void warploom_free(const void* object) {
  if (object != nullptr) warploom::capi::Arena::free(object);
}
