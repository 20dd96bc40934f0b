// Devices, and arrays to and from NumPy and DLPack.

#include <array>

#include "bindings.h"
#include "warploom/device.h"
#include "warploom/error.h"

namespace warploom::python {
namespace {

struct ElementType {
  DType ours;
  nb::dlpack::dtype_code code;
};

using Code = nb::dlpack::dtype_code;
constexpr std::array<ElementType, 13> element_types = {{{DType::f64, Code::Float},
                                                        {DType::f32, Code::Float},
                                                        {DType::f16, Code::Float},
                                                        {DType::bf16, Code::Bfloat},
                                                        {DType::i64, Code::Int},
                                                        {DType::i32, Code::Int},
                                                        {DType::i16, Code::Int},
                                                        {DType::i8, Code::Int},
                                                        {DType::u64, Code::UInt},
                                                        {DType::u32, Code::UInt},
                                                        {DType::u16, Code::UInt},
                                                        {DType::u8, Code::UInt},
                                                        {DType::boolean, Code::Bool}}};

nb::dlpack::dtype to_dlpack(DType dtype) {
  for (const ElementType& type : element_types) {
    if (type.ours != dtype) continue;
    return {static_cast<std::uint8_t>(type.code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
  }
  throw Error(ErrorKind::unsupported, "DLPack has no type for " + std::string(to_string(dtype)));
}

template <typename Foreign>
TensorType type_of(const Foreign& array) {
  for (const ElementType& type : element_types) {
    if (to_dlpack(type.ours) != array.dtype()) continue;
    return {type.ours, Shape(array.shape_ptr(), array.shape_ptr() + array.ndim())};
  }
  throw Error(ErrorKind::invalid_argument,
              "the array's type is not one of f64, f32, f16, bf16, the integers and bool");
}

/// An array for Python over memory that `owner` keeps alive.
template <typename Framework, typename Owner>
nb::object share(Owner owner, void* data, const TensorType& type, int device_type, int device_id) {
  const std::vector<std::size_t> shape(type.shape.begin(), type.shape.end());
  const nb::capsule keeper(new Owner(std::move(owner)),
                           [](void* kept) noexcept { delete static_cast<Owner*>(kept); });
  return nb::cast(nb::ndarray<Framework>(data, shape.size(), shape.data(), keeper, nullptr,
                                         to_dlpack(type.dtype), device_type, device_id));
}

nb::object export_buffer(const Buffer& buffer) {
  const std::string& device = buffer.device_name();
  if (buffer.address() == nullptr) {
    throw nb::buffer_error(("memory on " + device + " cannot be shared; use numpy()").c_str());
  }
  const bool is_host = device == "cpu";
  return share<nb::array_api>(buffer, buffer.address(), buffer.type(),
                              is_host ? nb::device::cpu::value : nb::device::cuda::value,
                              is_host ? 0 : std::stoi(device.substr(device.find(':') + 1)));
}

nb::object export_host_copy(const Buffer& buffer) {
  Array array = [&] {
    const nb::gil_scoped_release released;
    return buffer.read();
  }();
  void* data = array.mutable_bytes().data();
  return share<nb::array_api>(array, data, array.type(), nb::device::cpu::value, 0);
}

using AnyArray = nb::ndarray<nb::ro>;

std::string device_of(const AnyArray& array) {
  switch (array.device_type()) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value: return "cpu";
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value: return "cuda:" + std::to_string(array.device_id());
    default: return "DLPack device type " + std::to_string(array.device_type());
  }
}

bool is_dense(const AnyArray& array) {
  std::int64_t stride = 1;
  for (std::size_t axis = array.ndim(); axis-- > 0;) {
    if (array.shape(axis) != 1 && array.stride(axis) != stride) return false;
    stride *= static_cast<std::int64_t>(array.shape(axis));
  }
  return true;
}

Buffer borrow(const Device& device, const nb::object& source, bool writable) {
  const auto refuse = [](const std::string& why) {
    throw Error(ErrorKind::invalid_argument, "the array cannot be shared: " + why);
  };
  AnyArray array;
  if (!nb::try_cast(source, array, false)) refuse("it gives no DLPack tensor");
  if (nb::ndarray<> unused; writable && !nb::try_cast(source, unused, false)) {
    refuse("it is read-only");
  }
  if (!is_dense(array)) refuse("it is not contiguous");
  if (device_of(array) != device.info().name) {
    refuse("it is on " + device_of(array) + ", not on " + device.info().name);
  }
  return Buffer::borrow(device, type_of(array), const_cast<void*>(array.data()),
                        std::make_shared<AnyArray>(array));
}

void open_device(Device* self, std::string_view name, int threads, std::string cache_dir,
                 bool strict, std::size_t gpu_memory, const Reporter& reporter) {
  new (self)
      Device(name, {threads, {.folder = std::move(cache_dir)}, reporter, strict, gpu_memory});
}

}  // namespace

Array view_of(const HostArray& array) {
  return Array::borrow(type_of(array), static_cast<const std::byte*>(array.data()), nullptr);
}

nb::object to_numpy(Array array) {
  if (array.dtype() == DType::bf16 || is_quantised(array.dtype())) array = array.to(DType::f32);
  // NumPy may write to it, so it must share its bytes with no other array.
  void* data = array.mutable_bytes().data();
  return share<nb::numpy>(array, data, array.type(), nb::device::cpu::value, 0);
}

void bind_arrays(nb::module_& module) {
  picklable(nb::class_<DeviceInfo>(module, "DeviceInfo"), &DeviceInfo::name,
            &DeviceInfo::description, &DeviceInfo::memory_bytes, &DeviceInfo::available,
            &DeviceInfo::emulated)
      .def("__repr__", repr_of({"name", "description", "available"}))
      .def_ro("name", &DeviceInfo::name)
      .def_ro("description", &DeviceInfo::description, "The hardware, or why it is not available.")
      .def_ro("memory_bytes", &DeviceInfo::memory_bytes)
      .def_ro("available", &DeviceInfo::available)
      .def_ro("emulated", &DeviceInfo::emulated, "A driver in software, which auto never picks.");
  module.def("list_devices", list_devices, WithoutGil(),
             "Every device, and one unavailable entry for each backend that has none.");

  nb::class_<Device>(module, "Device")
      .def("__init__", open_device, WithoutGil())
      .def_prop_ro("name", [](const Device& self) { return self.info().name; })
      .def_prop_ro("description", [](const Device& self) { return self.info().description; });

  nb::class_<Buffer>(module, "Buffer")
      .def(nb::init<const Device&, const Array&>(), WithoutGil())
      .def_static("borrow", borrow)
      .def_prop_ro("device", &Buffer::device_name)
      .def_prop_ro("dtype", [](const Buffer& self) { return to_string(self.type().dtype); })
      .def_prop_ro("shape", [](const Buffer& self) { return self.type().shape; })
      .def("read", &Buffer::read, WithoutGil())
      .def(
          "copy",
          [](const Buffer& self, const Device& device) { return Buffer(device, self.read()); },
          WithoutGil())
      .def("export", export_buffer)
      .def("export_host_copy", export_host_copy);
}

}  // namespace warploom::python
