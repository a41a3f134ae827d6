"""The MPIs that we race, each started as it is fastest here, and on loopback alone."""

import os
from pathlib import Path

PEERS = Path(os.environ["COORD_PEERS"])
CORES = len(os.sched_getaffinity(0))
NAMES = {
    "openmpi4": "Open MPI 4",
    "openmpi5": "Open MPI 5",
    "ucx": "UCX",
    "ucc": "UCC",
    "mpich": "MPICH",
    "intelmpi": "Intel MPI",
}


def library_of(mpi: str) -> str:
    """The MPI whose programs it runs: UCX and UCC are parts of Open MPI 5."""
    return "openmpi5" if mpi in ("ucx", "ucc") else mpi


def can_race(mpi: str, ranks: int) -> bool:
    return mpi != "mpich" or ranks <= CORES  # it never yields a core


def open_mpi(mpi: str, ranks: int, tcp: bool) -> list[object]:
    flags = "--allow-run-as-root --oversubscribe --mca btl_tcp_if_include lo"
    if mpi == "openmpi4":
        flags += f" --mca oob_tcp_if_include lo --mca pml ob1 --mca btl self,{'tcp' if tcp else 'vader'}"
    elif mpi == "openmpi5":
        flags += f" --mca pml ob1 --mca btl self,{'tcp' if tcp else 'sm'}"
    else:
        flags += " --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any --mca btl self"
        flags += f" -x UCX_NET_DEVICES=lo -x UCX_TLS={'tcp' if tcp else 'sm'},self"
        if ranks > CORES:  # or it polls a hundred times for each yield
            flags += " --mca opal_common_ucx_progress_iterations 1"
    if mpi == "ucc":
        flags += " --mca coll_ucc_enable 1 --mca coll_ucc_priority 100"
    return ["mpirun.openmpi" if mpi == "openmpi4" else PEERS / "openmpi5/bin/mpirun", "-n", ranks, *flags.split()]


def mpich(ranks: int, tcp: bool) -> list[object]:
    flags = "-bind-to core -hosts 127.0.0.1 -genv UCX_NET_DEVICES lo -genv FI_PROVIDER tcp -genv FI_TCP_IFACE lo"
    if tcp:
        flags += " -genv MPIR_CVAR_NOLOCAL 1 -genv UCX_TLS tcp,self"
    return [PEERS / "mpich/bin/mpiexec", "-n", ranks, *flags.split()]


def intel_mpi(ranks: int, tcp: bool) -> list[object]:
    root = PEERS / "intelmpi"
    variables = [f"I_MPI_ROOT={root}", f"FI_PROVIDER_PATH={root}/lib", "I_MPI_HYDRA_BOOTSTRAP=fork"]
    if tcp:  # without the last, its collectives share memory whatever the fabric
        variables += ["I_MPI_FABRICS=ofi", "FI_PROVIDER=tcp", "FI_TCP_IFACE=lo", "I_MPI_COLL_INTRANODE=pt2pt"]
    else:
        variables += ["I_MPI_FABRICS=shm"]
    if ranks > CORES:
        variables += ["I_MPI_THREAD_YIELD=2", "I_MPI_SPIN_COUNT=1"]
    return ["env", *variables, root / "bin/mpiexec", "-host", "localhost", "-n", ranks]


def mpirun(mpi: str, ranks: int, transport: str) -> list[object]:
    tcp = transport == "tcp"
    if mpi == "mpich":
        return mpich(ranks, tcp)
    return intel_mpi(ranks, tcp) if mpi == "intelmpi" else open_mpi(mpi, ranks, tcp)
