# The Python package, as the component "python": its modules, the C that they load with ctypes, and
# the libraries that this needs, so that a wheel works on a machine that has none of them.
add_library(gpulease-python MODULE
    native/dlpack.c native/frameworks.c native/lease_ref.c native/quantity.c native/status.c)
target_link_libraries(gpulease-python PRIVATE gpulease channel dep::cuda Threads::Threads
    ${CMAKE_DL_LIBS})
# ctypes and the frameworks find its functions by name, so most are in no header.
target_compile_options(gpulease-python PRIVATE -Wno-missing-prototypes)
# An RPATH, unlike a RUNPATH, also serves libgpulease's own search.
target_link_options(gpulease-python PRIVATE LINKER:--disable-new-dtags LINKER:--exclude-libs,ALL)
set_target_properties(gpulease-python PROPERTIES
    INSTALL_RPATH "$ORIGIN" LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

set(into_package DESTINATION gpulease COMPONENT python EXCLUDE_FROM_ALL)
file(REAL_PATH "${protobuf_LIBRARY}" protobuf_file)
install(DIRECTORY gpulease/ ${into_package} PATTERN __pycache__ EXCLUDE)
install(TARGETS gpulease-python LIBRARY ${into_package})
install(FILES $<TARGET_FILE:gpulease> RENAME libgpulease.so.1 ${into_package})
install(FILES "${protobuf_file}" RENAME libprotobuf-c.so.1 ${into_package})
