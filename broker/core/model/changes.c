#include "changes.h"

#include <utlist.h>

void mark_changed(struct ledger *ledger, struct lease *lease, unsigned changes)
{
    if (!lease->changes)
        DL_APPEND2(ledger->changed, lease, prev_changed, next_changed);
    lease->changes |= changes;
    if (changes & CHANGED_VIEW)
        lease->cursor = next_serial(ledger);
}
