coordinatord.conf(5)

# NAME

coordinatord.conf - settings of coordinatord

# DESCRIPTION

Each line of _/etc/coordinatord/coordinatord.conf_ is _name_ *=* _value_, or a
comment that starts with *#*. An unknown name or a bad value is refused with
its file and line. A comment may follow a value; where it could be more of a
path or a list, the daemon warns of it or, in *revoked_users*, refuses the line.

To check a file without starting the daemon:

```
coordinatord --config /etc/coordinatord/coordinatord.conf --check
```

# SETTINGS

@settings conf/coordinatord.conf

# SEE ALSO

*coordinatord*(8), *coordctl*(1)
