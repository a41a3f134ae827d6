/* From the values that a worker was dealt to the inputs of its models. */
#ifndef CLIENT_SELECT_INPUTS_H
#define CLIENT_SELECT_INPUTS_H

#include "client/select/survey.h"
#include "client/select/table.h"

/* Collective. Fills in the table's rows. A column that proves to be an identifier or constant leaves the table, and
 * gets that role in the survey. It spoils `dealt`. */
coord_status inputs_make(struct survey *survey, struct table *table, union value *dealt);

#endif
