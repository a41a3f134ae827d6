/* The shortest job: start, join, barrier and exit. With WITH_MPI, the same under MPI. */
#ifdef WITH_MPI
#include <mpi.h>
#include <stddef.h>

int main(void)
{
    return MPI_Init(NULL, NULL) || MPI_Barrier(MPI_COMM_WORLD) || MPI_Finalize();
}
#else
#include <coordclient.h>

int main(void)
{
    coord_group *group;
    return coord_join(NULL, &group) || coord_barrier(group) || coord_leave(group);
}
#endif
