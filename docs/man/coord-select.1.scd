coord-select(1)

# NAME

coord-select - choose the columns of a table that best predict its label

# DESCRIPTION

@help coord-select

# SEE ALSO

*coordctl*(1), *coordclient*(3)
