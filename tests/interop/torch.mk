# PyTorch as a peer, in the newest and the oldest version that we support.

CONDA_torch := pytorch-cpu=2.13 python=3.12 numpy pyarrow
CONDA_torch_old := pytorch-cpu=2.8.0=cpu_generic* python=3.12 numpy

interop-peers: conda-torch conda-torch_old
test-interop: python
