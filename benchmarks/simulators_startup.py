"""Time spent compiling, and the whole of a short command, from an empty cache onwards.

python benchmarks/simulators_startup.py
"""

import os
import subprocess
import sys
import time
from tempfile import TemporaryDirectory

TIMED_CALL = """
import time
from dynflow import simulate
began = time.perf_counter()
simulate({}, n=1, burn_in=0, length=2)
print(time.perf_counter() - began)
"""
CALLS = {
    "First ODE after installing": "'lorenz'",
    "A new ODE": "'duffing'",
    "First SDE after installing": "'double_well'",
    "A new SDE": "'recharge_oscillator'",
    "First stiff ODE after installing": "'van_der_pol', parameters={'mu': 1000}, dt=100, initial=2",
    "Lorenz-96 with 400 variables": "'lorenz96', parameters={'size': 400}",
}

if __name__ == "__main__":
    with TemporaryDirectory() as folder:

        def run(*command):
            env = os.environ | {"NUMBA_CACHE_DIR": folder}
            return subprocess.check_output(command, env=env, cwd=folder, text=True)

        for label, arguments in CALLS.items():
            seconds = float(run(sys.executable, "-c", TIMED_CALL.format(arguments)))
            print(f"| {label} | {seconds:.1f} s |")
        began = time.perf_counter()
        run("dynflow", "simulate", "system=lorenz", "n=1000", "out=lorenz.nc")
        print(f"| The whole command, for the second time | {time.perf_counter() - began:.1f} s |")
