add_library(core_fit STATIC backfill.c card_order.c growth.c obstacles.c placement.c quota_fit.c
    sizing.c)
target_link_libraries(core_fit PUBLIC core_books)
