# The peers of test_mpirun.py, test_slurm.py and test_spark.py. Each target can also be made alone, ahead of the tests.

INTEROP_PACKAGES += openmpi-bin mpich openjdk-17-jre-headless python3-numpy
# Spark's core needs none of the package's dependencies, and runs on Debian's Python.
CONDA_spark := --no-deps --no-pyc pyspark=3.5.5
CONDA_openmpi5 := openmpi=5.0
CONDA_intelmpi := impi_rt=2021.17
interop-peers: conda-openmpi5 conda-intelmpi conda-spark $(PEERS)/slurm/usr/bin/srun
test-interop: python

# Unpacked, not installed: the packages would start servers.
INTEROP_PACKAGES += libhwloc15 libnuma1
$(PEERS)/slurm/usr/bin/srun: | interop-packages
	@mkdir -p $(PEERS)/slurm
	cd $(PEERS)/slurm && apt-get -qq download slurmd slurmctld slurm-wlm-basic-plugins slurm-client && \
	    for package in slurmd_* slurmctld_* slurm-wlm-* slurm-client_*; do dpkg -x $$package . || exit; done && rm *.deb
