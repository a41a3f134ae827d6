coordclient(3)

# NAME

coordclient - library for the workers of coordinatord

# SYNOPSIS

```
#include <coordclient.h>
```

# DESCRIPTION

@header client/include/coordclient.h

# ENVIRONMENT

The variables are listed with *coord_options* above. Where these leave the job,
rank or size open, a worker takes it from its launcher: torchrun, the mpirun of
Open MPI, MPICH or Intel MPI, Slurm's srun, or a Kubernetes indexed Job.

# SEE ALSO

*coordctl*(1), *coordinatord*(8)
