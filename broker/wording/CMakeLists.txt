add_library(wording STATIC growth.c idle.c phrases.c record.c requests.c)
target_link_libraries(wording PUBLIC core gpu host store)
