coordctl(1)

# NAME

coordctl - start, show and end the jobs of a coordinatord

# SYNOPSIS

*coordctl* _COMMAND_ [_OPTIONS_]

# COMMANDS

@commands coordctl

# ENVIRONMENT

*COORD_ADDRESS*
	The daemon: _host_:_port_, [_IPv6 address_]:_port_ or a socket's path. The
	default is _/run/coordinatord/coordinatord.sock_.

*COORD_KEY_FILE*
	The cluster's key.

*COORD_JOB*
	The job, for commands that need one and are given none.

# EXIT STATUS

0 on success, 2 for a wrong command line, and otherwise not 0.

# SEE ALSO

*coordinatord*(8), *coordclient*(3), *coord-select*(1)
