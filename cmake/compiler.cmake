# Language level, warnings, sanitizers and output folders, for every target.
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${TUTTI_WERROR})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
# Programs find the library relative to themselves, so a build folder can be copied to another machine.
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wshadow;-Wno-missing-field-initializers>")

# Most compile time is spent on system headers, so the sanitized builds and clang-tidy take each target as one file.
if(CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
endif()

if(TUTTI_SANITIZER)
  add_compile_options(-fsanitize=${TUTTI_SANITIZER} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TUTTI_SANITIZER})
  # The C ABI lets a caller pass any int as an enum, and we must read it to refuse it.
  add_compile_options(-fno-sanitize=enum)
  # AddressSanitizer catches what these do, and they take a quarter of the time to compile.
  add_compile_options(-fno-sanitize=null,object-size,pointer-overflow)
  # Asio has fences that ThreadSanitizer does not model. Our host code has none.
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
  # GCC's manual warns that sanitizers cause false reports of this warning. The release build still has it.
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
endif()
