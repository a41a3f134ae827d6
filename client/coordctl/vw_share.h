/* Whether Vowpal Wabbit can learn rightly from the share that `coordctl cat` gives a node without --interleave. */
#ifndef CLIENT_COORDCTL_VW_SHARE_H
#define CLIENT_COORDCTL_VW_SHARE_H

#include "client/coordctl/place.h"

/* Why it cannot, under this command line; NULL if it can, or if the input cannot be read, which cat reports. */
const char *vw_share_fault(struct invocation *invocation, const struct place *place, char *const *words);

/* Whether the share is read as lines, and has blank ones between them. `is_cut` tells whether the job then parts the
 * lines of a paragraph, also without --interleave. */
bool vw_share_has_paragraphs_as_lines(struct invocation *invocation, const struct place *place, bool *is_cut);

#endif
