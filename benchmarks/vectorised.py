"""Show which inner loops of the kernels LLVM vectorises, on x86 and on the boxes' ARM cores.

    python benchmarks/vectorised.py [WORD ...]     only the modules with such a word in their name

Every CPU gets a child process in which numba only compiles, with the cost model of that CPU.
"""

import argparse
import ast
import importlib
import inspect
import multiprocessing
import os
import pickle
import re
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

PROCESSORS = {
    "x86-64-v3": "x86_64-unknown-linux-gnu",  # AVX2
    "cortex-a72": "aarch64-unknown-linux-gnu",  # Raspberry Pi 4
    "cortex-a76": "aarch64-unknown-linux-gnu",  # Raspberry Pi 5
}
VECTOR_INSTRUCTION = re.compile(
    r"(?:= (?:f?add|f?sub|f?mul|fdiv|[fi]cmp|and|x?or|select|(?:tail )?call)|  store) "
    r"[\w ()]*<(\d+) x (\w+)>.*!dbg !(\d+)"
)


def list_imported_kernels():
    import numba

    return [
        value
        for name, module in sorted(sys.modules.items())
        if name.startswith("vedette_")
        for value in vars(module).values()
        if numba.extending.is_jitted(value) and value.__module__ == name
    ]


def collect_kernels(keywords):
    """Run every built-in model and public kernel, to record their argument types."""
    import numpy as np

    from vedette_edge import kernels
    from vedette_edge.bundle import load_bundle
    from vedette_hw.util.plugins import list_plugins

    for name in list_plugins("application"):
        load_bundle(name)
    kernels.savgol(np.ones(9), 5, 2)
    kernels.zero_crossing_rate(np.ones(9), 5, 2)
    kernels.glcm_map(np.zeros((3, 3)), 2, 3)
    return [
        (kernel.__module__, kernel.__name__, kernel.signatures)
        for kernel in list_imported_kernels()
        if any(keyword in kernel.__module__ for keyword in keywords or [""])
    ]


def set_numba_target(processor):
    os.environ.update(NUMBA_CPU_NAME=processor, NUMBA_CPU_FEATURES="")
    warnings.filterwarnings("ignore", "Could not find source")
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    binding.get_process_triple = lambda: PROCESSORS[processor]
    from numba.core.compiler import Flags
    from numba.core.cpu import CPUTargetOptions

    def enable_line_numbers(self, flags, options, finalize=CPUTargetOptions.finalize):
        finalize(self, flags, options)
        flags.debuginfo = True

    Flags.dbg_directives_only = True  # as for a profiler: the code stays the same
    CPUTargetOptions.finalize = enable_line_numbers


def find_vectorised_lines(processor, pickled, assembly):
    """Return the widest vector that every source line operates on, by file and line."""
    set_numba_target(processor)
    from numba.core.caching import NullCache

    jobs = [
        (module, name, getattr(importlib.import_module(module), name), signatures)
        for module, name, signatures in pickle.loads(pickled)
    ]
    for kernel in list_imported_kernels():
        kernel._cache = NullCache()  # cached code has no LLVM IR to inspect
    widest = {}
    for module, name, kernel, signatures in jobs:
        for signature in signatures:
            kernel.compile(signature)
            code = kernel.inspect_llvm(signature)
            nodes = dict(re.findall(r"^!(\d+) = (.*)", code, re.MULTILINE))
            for lanes, kind, node in VECTOR_INSTRUCTION.findall(code):
                for location in iter_source_locations(nodes, node):
                    vector = (kind != "i1", int(lanes), f"{lanes} x {kind}")
                    widest[location] = max(widest.get(location, vector), vector)
            if assembly:
                path = assembly / f"{module}.{name}.{processor}.s"
                path.write_text(kernel.inspect_asm(signature))
    return widest


def iter_source_locations(nodes, node):
    """Yield an instruction's line, and the lines of the calls that it was inlined into."""
    while node:
        fields = dict(re.findall(r"(\w+): !?(\d+)", nodes[node]))
        file = nodes[re.search(r"file: !(\d+)", nodes[fields["scope"]])[1]]
        name, directory = re.findall(r'"(.*?)"', file)
        yield f"{directory}/{name}", int(fields["line"])
        node = fields.get("inlinedAt")


def find_inner_loops(function):
    lines, first = inspect.getsourcelines(function)
    tree = ast.increment_lineno(ast.parse("".join(lines)), first - 1)
    loops = [node for node in ast.walk(tree) if isinstance(node, ast.For | ast.While)]
    inner = [loop for loop in loops if sum(node in loops for node in ast.walk(loop)) == 1]
    return sorted(inner, key=lambda loop: loop.lineno)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", help="such as kernels, planewave or radar")
    parser.add_argument("--assembly", type=Path, help="a directory to save the assembly in")
    arguments = parser.parse_args()
    kernels = collect_kernels(arguments.words)
    results = []
    for processor in PROCESSORS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
            job = (processor, pickle.dumps(kernels), arguments.assembly)
            results.append(child.submit(find_vectorised_lines, *job).result())
    print(f"{'inner loop':50}", *(f"{processor:12}" for processor in PROCESSORS))
    for module, name, _ in kernels:
        for loop in find_inner_loops(getattr(sys.modules[module], name).py_func):
            file = sys.modules[module].__file__
            lines = [(file, line) for line in range(loop.lineno, loop.end_lineno + 1)]
            cells = [max(widest.get(line, (0, 0, "-")) for line in lines)[-1] for widest in results]
            location = f"{'/'.join(module.split('.')[-2:])}.py:{loop.lineno} {name}"
            print(
                f"{location:50}",
                *(f"{cell:12}" for cell in cells),
                ast.unparse(loop).split("\n")[0],
            )


if __name__ == "__main__":
    main()
