"""Imports PyTorch once, which takes seconds, and then forks a process for each program that a test wants run.

A request is a line of JSON. Starting a program is answered with its pid, and {"wait": pid} with its exit status.
"""

import gc
import json
import multiprocessing
import os
import runpy
import signal
import sys
import traceback

import coordclient.torch
import torch

torch.optim.SGD([torch.zeros(1)]).step()  # an optimizer's first use imports as much again
gc.freeze()  # or each child would copy all the pages that a collection visits


def serve():
    """Returns only in a child, with its request."""
    children = set()
    for line in sys.stdin:
        request = json.loads(line)
        if "wait" in request:
            children.remove(request["wait"])
            print(os.waitstatus_to_exitcode(os.waitpid(request["wait"], 0)[1]), flush=True)
        elif "end" in request:
            while children:
                os.kill(pid := children.pop(), signal.SIGKILL)
                os.waitpid(pid, 0)
            print("ended", flush=True)
        elif pid := os.fork():
            children.add(pid)
            print(pid, flush=True)
        else:
            return request
    sys.exit()


request = serve()
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
os.dup2(os.open(request["output"], os.O_WRONLY | os.O_APPEND), 1)
os.dup2(os.open(request["log"], os.O_WRONLY | os.O_APPEND), 2)
os.environ.update(request["env"])
os.chdir(request["directory"])
status = 0
try:
    runpy.run_path(request["program"], run_name="__main__")
except coordclient.Retired:
    pass
except Exception:
    traceback.print_exc()
    status = 1
for child in multiprocessing.active_children():  # a loader's
    child.kill()
sys.stdout.flush()
os._exit(status)  # unloading PyTorch takes longer than most programs
