coordinatord(8)

# NAME

coordinatord - coordinator for distributed training jobs

# DESCRIPTION

@help coordinatord

The daemon gives each worker of a job its rank, its share of the input and the
addresses of its peers. Workers then talk to each other, so running jobs go on
while it restarts.

# SIGNALS

*SIGHUP*
	Reads the configuration again. A bad file is refused, and the old settings
	stay. *--reload* and *coordctl reload* do the same, and say whether it worked.

*SIGTERM*, *SIGINT*
	Stops the daemon.

# RESTORING

*coordctl backup* copies the state while jobs run. To bring it back, here or on
another host, stop the service and its socket, run the daemon with its usual
*--config* and with *--restore* _FILE_, and start the service. No job id is given
twice.

# SYSTEMD

The units are _coordinatord.service_ and _coordinatord.socket_. A job's lines
in the journal have the fields *JOB_ID*, *JOB_NAME* and *RANK*. systemd has a
*JOB_ID* of its own, which *-t* leaves out:

```
journalctl -t coordinatord JOB_ID=7
```

# FILES

_/etc/coordinatord/coordinatord.conf_
	The settings that the service reads.

_/etc/credstore/coordinatord.key_
	The cluster's key. If it exists, systemd passes it as a credential.

_/etc/credstore/coordinatord.previous.key_
	The key before it, which is also accepted while the key is being changed.
	A change to either file needs a restart.

_/run/coordinatord/coordinatord.sock_
	The system socket. With a key, only root and the group _coordinatord_ may
	use it, unless *local_users* is set or the client has a user's key.

_/var/lib/coordinatord_
	The state of jobs.

# EXIT STATUS

0 after a clean stop, 2 for a wrong command line, and 1 for any other failure.

# SEE ALSO

*coordctl*(1), *coordclient*(3), *coordinatord.conf*(5)
