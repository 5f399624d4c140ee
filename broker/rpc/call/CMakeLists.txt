add_library(rpc_call STATIC call.c lookup.c user_limits.c)
target_link_libraries(rpc_call PUBLIC rpc_encode)
