// The entry points for memory, registrations and reduction operators.
#include "api/entry.h"
#include "comm/communicator.h"
#include "comm/handles.h"
#include "comm/user_memory.h"

using namespace tutti;

namespace {

void* addRegistration(ncclComm_t comm, RegistrationKind kind, void* buffer, size_t size, bool isSymmetric = false) {
  const CommunicatorPtr communicator = findCommunicator(comm);
  communicator->requireInitialised();
  if (size == 0) return nullptr;
  notNull(buffer, "buffer");
  const std::string fault = communicator->checksPointers() ? communicator->device()->findFault(buffer, size) : "";
  if (!fault.empty()) throw Error(ncclInvalidArgument, fmt::format("buffer {} {}.", buffer, fault));
  return Communicator::Use(communicator).engine().registrations.add(kind, buffer, size, isSymmetric);
}

void removeRegistration(ncclComm_t comm, RegistrationKind kind, void* handle) {
  const CommunicatorPtr communicator = findCommunicator(comm);
  if (handle == nullptr) return;
  if (!communicator->isInitialised()) throw notRegisteredError(kind, handle);
  const Communicator::Use use(communicator);
  use.engine().registrations.remove(kind, handle, *use.engine().executor);
}

}  // namespace

ncclResult_t pncclMemAlloc(void** buffer, size_t size) {
  return entry([&] {
    *notNull(buffer, "buffer") = nullptr;
    *buffer = allocateUserMemory(size);
  });
}
TUTTI_EXPORT(ncclMemAlloc);

ncclResult_t pncclMemFree(void* buffer) {
  return entry([&] { freeUserMemory(buffer); });
}
TUTTI_EXPORT(ncclMemFree);

ncclResult_t pncclCommRegister(ncclComm_t comm, void* buffer, size_t size, void** handle) {
  return entry([&] {
    *notNull(handle, "handle") = nullptr;
    *handle = addRegistration(comm, RegistrationKind::buffer, buffer, size);
  });
}
TUTTI_EXPORT(ncclCommRegister);

ncclResult_t pncclCommDeregister(ncclComm_t comm, void* handle) {
  return entry([&] { removeRegistration(comm, RegistrationKind::buffer, handle); });
}
TUTTI_EXPORT(ncclCommDeregister);

ncclResult_t pncclCommWindowRegister(ncclComm_t comm, void* buffer, size_t size, ncclWindow_t* window, int flags) {
  return entry([&] {
    *notNull(window, "window") = nullptr;
    // All but the first concern the device-side API.
    constexpr int kKnown =
        NCCL_WIN_COLL_SYMMETRIC | NCCL_WIN_STRICT_ORDERING | NCCL_WIN_GIN_ONLY | NCCL_WIN_CFT_COUNTED;
    if ((flags & ~kKnown) != 0)
      throw Error(ncclInvalidArgument, fmt::format("flags is {}, but must be made of the NCCL_WIN_ flags.", flags));
    if (size == 0) throw Error(ncclInvalidArgument, "size is 0, but a window cannot be empty.");
    const bool isSymmetric = (flags & NCCL_WIN_COLL_SYMMETRIC) != 0;
    *window = static_cast<ncclWindow_t>(addRegistration(comm, RegistrationKind::window, buffer, size, isSymmetric));
  });
}
TUTTI_EXPORT(ncclCommWindowRegister);

ncclResult_t pncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t window) {
  return entry([&] { removeRegistration(comm, RegistrationKind::window, window); });
}
TUTTI_EXPORT(ncclCommWindowDeregister);

ncclResult_t pncclWinGetUserPtr(ncclComm_t comm, ncclWindow_t window, void** buffer) {
  return entry([&] {
    *notNull(buffer, "buffer") = findCommunicator(comm)->findWindow(window).data();
    if (*buffer == nullptr && window != nullptr) throw notRegisteredError(RegistrationKind::window, window);
  });
}
TUTTI_EXPORT(ncclWinGetUserPtr);

ncclResult_t pncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* scalar, ncclDataType_t type,
                                       ncclScalarResidence_t residence, ncclComm_t comm) {
  return entry([&] {
    const CommunicatorPtr communicator = findCommunicator(comm);
    communicator->requireInitialised();
    notNull(op, "op");
    checkType(type);
    if (residence != ncclScalarDevice && residence != ncclScalarHostImmediate) {
      throw Error(ncclInvalidArgument,
                  fmt::format("residence is {}, but must be ncclScalarDevice or ncclScalarHostImmediate.",
                              static_cast<int>(residence)));
    }
    *op = communicator->redOps().addPreMulSum(type, notNull(scalar, "scalar"), residence);
  });
}
TUTTI_EXPORT(ncclRedOpCreatePreMulSum);

ncclResult_t pncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm) {
  return entry([&] { findCommunicator(comm)->redOps().removeOperator(op); });
}
TUTTI_EXPORT(ncclRedOpDestroy);
