add_library(core_model STATIC changes.c deadlines.c lookup.c names.c wait_tree.c)
target_link_libraries(core_model PUBLIC values dep::uthash)
