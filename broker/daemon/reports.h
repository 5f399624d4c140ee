/* Taking in the workers' reports and Xids, and logging each card's condition. */
#pragma once

#include "broker/broker.h"

struct card_log {
    bool begun, open;
    enum health health;
    uint32_t xid; /* the last that was logged, and when */
    int64_t xid_ms;
    bool unsaved; /* its fatal Xid is not in the database yet */
};

/* Takes one report or Xid, if there is one. */
void reports_collect(struct broker *broker, struct card *card, struct card_log *log);

/* Logs that the card went into service or out of it, if it has. */
void reports_log_condition(const struct card *card, struct card_log *log);
