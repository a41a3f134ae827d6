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
	Your key, or the cluster's.

*COORD_JOB*
	The job, for commands that need one and are given none.

*COORD_RANK*
	The rank, for *cat* and *vw-args*. The default is the launcher's.

*COORD_JOIN_TIMEOUT*
	How many seconds a worker's *cat* or *vw-args* waits for a daemon that is
	away, and a *run* on several hosts for the others. The default is 600.

*COORD_HOST*, *COORD_ADVERTISE*
	This host's name, and the address at which other hosts reach it, for a *run*
	on several hosts.

*OMP_NUM_THREADS*
	Unless it is set, *run* gives each worker its share of the usable cores.

# EXIT STATUS

0 on success, 1 on failure, 2 for a wrong command line, 124 if the *--timeout*
of *wait* or *drain* ran out, and 128 + _N_ if signal _N_ stopped *run*.

# SEE ALSO

*coordinatord*(8), *coordclient*(3), *coord-select*(1)
