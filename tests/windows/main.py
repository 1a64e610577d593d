"""Runs the tests whose names contain an argument, or all. They run three at a time, since they mostly wait."""

import shutil
import sys
import time
import unittest
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import DRIVE


def cases(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for test in suite:
        yield from cases(test) if isinstance(test, unittest.TestSuite) else [test]


def passes(test: unittest.TestCase) -> bool:
    start, result = time.monotonic(), unittest.TestResult()
    test.run(result)
    traces = "".join(f"\n{trace}" for _, trace in result.errors + result.failures)
    print(f"{'FAILED' if traces else 'ok'} {test.id()} ({time.monotonic() - start:.0f} s){traces}", flush=True)
    return not traces


found = cases(unittest.defaultTestLoader.discover(str(Path(__file__).parent)))
chosen = [test for test in found if any(word in test.id() for word in sys.argv[1:] or [""])]
if not chosen:
    sys.exit("error: no test matches")
with ThreadPoolExecutor(3) as pool:
    failed = [test for test, has_passed in zip(chosen, pool.map(passes, chosen)) if not has_passed]
# Under Wine, the `cc` crate's search for Visual Studio sometimes finds nothing while other tests run.
if failed:
    print("Running the failed tests once more, one at a time", flush=True)
    shutil.rmtree(DRIVE / "my projects")
    failed = [test for test in failed if not passes(test)]
print(f"{len(chosen) - len(failed)} of {len(chosen)} tests passed")
sys.exit(bool(failed))
