/* Tells the user what was left out of the table, and what in it is doubtful. */
#ifndef CLIENT_SELECT_NOTICES_H
#define CLIENT_SELECT_NOTICES_H

#include "client/select/survey.h"
#include "client/select/table.h"

void notices_give(const struct survey *survey, const struct table *table);

#endif
