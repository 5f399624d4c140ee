add_library(core STATIC admission.c books.c buffers.c card_order.c deadlock.c drain.c draw.c
    estimate.c fairshare.c forecast.c growth.c health.c hold.c holders.c idle.c image.c lease.c
    ledger.c line.c names.c obstacles.c order.c placement.c queue.c quota.c resize.c shortfall.c
    sizing.c survey.c waiting.c)
target_link_libraries(core PUBLIC values dep::uthash m)
