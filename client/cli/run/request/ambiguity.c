#include "ambiguity.h"

#include <inttypes.h>

#include "client/cli/views/lease.h"
#include "proto/numbering.h"
#include "proto/values/text.h"
#include "proto/values/units.h"

/* Appends the options that ask for the same memory on the same cards, in `order`. */
static void add_options(struct lease_text *out, const PB(Lease) *lease, const int *order, int count)
{
    for (int i = 0; i < count; i++)
        APPEND_TEXT(out->text, "%s%" PRIu32, i ? "," : "--device ", lease->gpus[order[i]]->index);
    for (int i = 0; !has_equal_shares(lease) && !lease->whole_gpus && i < count; i++)
        APPEND_TEXT(out->text, "%s%s", i ? "," : " --mem ",
                    format_size_exact((int64_t)lease->gpus[order[i]]->bytes).text);
}

struct lease_text describe_ambiguity(const PB(Lease) *lease, const struct request *request,
                                     bool lazy)
{
    struct lease_text out = {""};
    int indices[MAX_LEASE_GPUS], order[MAX_LEASE_GPUS], count = 0;
    for (; count < MAX_LEASE_GPUS && (size_t)count < lease->n_gpus; count++)
        indices[count] = (int)local_index(&request->cards, lease->gpus[count]);

    /* Without the preload library, a number is always a card's index. */
    int position = lease->unheld ? -1 : find_ambiguous_card(indices, count);
    if (position < 0)
        return out;

    /* Before the grant, a lazy job's processes know no index, so their numbers are positions. */
    int number = indices[position];
    APPEND_TEXT(out.text,
                "in %s, " VISIBLE_VARIABLE "=%d means GPU %" PRIu32
                ", not the job's device %d (GPU %" PRIu32
                "): if a launcher sets it to the rank, %s ",
                lazy ? "what this process starts from now on" : "this job", number,
                lease->gpus[position]->index, number, lease->gpus[number]->index,
                request_count_gpus(request) ? "use" : "make the reservation with");
    find_unambiguous_order(indices, count, order);
    add_options(&out, lease, order, count);
    APPEND_TEXT(out.text, ", where the two agree");
    return out;
}
