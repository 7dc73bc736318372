"""Record the tables on an H100: `python tests/fidelity/record.py [--raw FOLDER]`."""

import argparse
import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import lane_probes
import numpy as np
import product_probes
import torch
import triton
from probe import DIGESTS, VALUES, digest

from tf_contract.formats import bits_of

PROBES = lane_probes.PROBES + product_probes.PROBES


def run(index):
    return PROBES[index].run()


def save(outputs, gpu):
    exact = {
        probe.name: {name: digest(array) for name, array in outputs[probe.name].items()}
        for probe in PROBES
        if not probe.allowed_error
    }
    source = {"gpu": gpu, "torch": torch.__version__, "triton": triton.__version__}
    lines = [f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in {"recorded on": source, **exact}.items()]
    DIGESTS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    approximate = [probe.name for probe in PROBES if probe.allowed_error]
    np.savez_compressed(VALUES, **{f"{each} {name}": x for each in approximate for name, x in outputs[each].items()})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--raw", type=Path, help="also write every output's bits here, to see where a digest differs")
    raw = parser.parse_args().raw
    # Compiling takes most of the time. CUDA must not start here before the workers are forked.
    with ProcessPoolExecutor(min(os.cpu_count(), 12), multiprocessing.get_context("fork")) as pool:
        gpu = pool.submit(torch.cuda.get_device_name).result()
        if "H100" not in gpu:
            parser.error(f"the tables describe an H100, and this is {gpu}")
        outputs = {probe.name: x for probe, x in zip(PROBES, pool.map(run, range(len(PROBES))), strict=True)}
    save(outputs, gpu)
    if raw:
        for group in {name.partition("/")[0] for name in outputs}:
            chosen = [each for each in outputs if each.startswith(f"{group}/")]
            arrays = {f"{each} {name}": bits_of(x) for each in chosen for name, x in outputs[each].items()}
            np.savez_compressed(raw / group, **arrays)
    print(f"recorded {sum(map(len, outputs.values()))} tables from {len(outputs)} probes on {gpu}")


if __name__ == "__main__":
    main()
