add_subdirectory(call)
add_subdirectory(encode)
add_subdirectory(methods)
add_subdirectory(transport)
